"""The graph job, which is also the first half of the cluster and label jobs."""

import logging
import uuid
from dataclasses import dataclass, replace
from typing import Any, Self

from l1dist.checks.new_rows import ComparedModels
from l1dist.checks.scanned_rows import KnownItems
from l1dist.checks.verdicts import Verdicts
from l1dist.errors import DamagedError, RejectedError
from l1dist.io.text import changed
from l1dist.jobs import drafts, gates, paths, summaries
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.context import Context
from l1dist.jobs.input_rows import open_rows
from l1dist.jobs.model_writer import write_model
from l1dist.jobs.reruns import Recipe
from l1dist.jobs.result_job import ResultJob
from l1dist.jobs.sources import ScannedInput, ScanRequest
from l1dist.jobs.summaries import Summary
from l1dist.models import methods
from l1dist.models.problem import Problem
from l1dist.neighbors.index import builder
from l1dist.neighbors.index.scanner import Scan
from l1dist.runtime.base import Worker
from l1dist.runtime.run import Run
from l1dist.settings import Settings
from l1dist.solve import driver
from l1dist.solve.outcomes import FinishedSolve
from l1dist.store import files, snapshots
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Draft, Result

log = logging.getLogger("l1dist")


@dataclass(frozen=True)
class GraphJob(ResultJob):
    """It builds the graph of the input, or reuses or updates an earlier one, and stores it."""

    problem: Problem | None = None  # what a subclass solves on the graph
    keeps_solver_types: bool = False  # for an estimator: store scores in the solver's own type

    @classmethod
    def open(cls, settings: Settings, data: CallerData) -> Self:
        verdicts = Verdicts.of(settings, lenient=data.is_estimator)
        absolute, work = paths.open_work(settings, data)
        settled, rows = open_rows(absolute, settings, data, verdicts)
        return cls(settled, work, rows, None, verdicts, keeps_solver_types=data.is_estimator)

    def answer(self, run: Run, graph: StoredGraph, key: str, summary: Summary) -> Draft:
        """Return the draft of the result, given its graph. A subclass solves its problem here."""
        return self.write_draft(run, graph, None)

    def scan(self, context: Context, *, is_fresh: bool) -> ScannedInput:
        if self.previous:
            self.verdicts.run(ComparedModels(self.rows.source.model, self.previous.result))
        return self._scan(context, self._previous_result, is_fresh=is_fresh)

    def _scan(self, context: Context, previous: Result | None, *, is_fresh: bool) -> ScannedInput:
        """Scan the input. Its rows are not decoded if they are stored as those of `previous`."""
        run = context.run
        old_graph = _graph_of(run, self._previous_result)
        request = ScanRequest(
            self.settings,
            self.verdicts,
            in_process=self.settings.workers == 0 and not context.site.is_remote,
            is_fresh=is_fresh,
            old_graph=old_graph,
            items=self.known_items(),
            previous=previous if old_graph else None,
        )
        scanned = self.rows.source.scan(run, request)
        if scanned.scan is None or not self.settings.reads_words:
            return scanned
        return replace(scanned, scan=replace(scanned.scan, text=self.rows.text))

    def write(self, context: Context, scanned: ScannedInput, key: str, summary: Summary) -> Draft:
        run = context.run
        settings = self.settings
        with snapshots.unchanged(self._previous_result):
            graph, is_reused = self._get_graph(context, scanned)
            builder.check_distinct(settings.input, graph.rows, graph.nodes, settings.cluster_count)
            if not scanned.graph and not is_reused:
                self.work.keep()
            run.warn(graph.meta["warnings"])
            summary.update(summaries.of_graph(graph, reused=is_reused))
            try:
                draft = self.answer(run, graph, key, summary)
                gates.check(settings, summary)
            except RejectedError as error:
                error.summary = self.finished(context, summary) | {"status": "rejected"}
                raise
        return draft

    def write_draft(
        self,
        run: Run,
        graph: StoredGraph,
        answer: FinishedSolve | None,
        classes: list[str] | None = None,
    ) -> Draft:
        """Write the rows' names, the graph and any answer into a new draft."""
        self.work.keep()
        with run.stage("write"):
            chunk_rows = answer.chunk_rows if answer else driver.CHUNK_ROWS
            rows = self.rows
            if self.settings.lean and self.settings.words != 0:
                rows = replace(rows, text=None)  # it must not give the texts' words away
            draft = drafts.start(run, rows, classes, chunk_rows)
            drafts.write_feature_names(draft, self.rows.source.feature_names())
            solve_folder = answer.folder if answer else None
            write_model(run, draft, graph, solve_folder, lean=self.settings.lean)
            if answer:
                members = answer.outcome.figures.members
                own_types = self.keeps_solver_types
                drafts.write_answer(run, draft, answer.chunks, members, own_types=own_types)
        return draft

    def known_items(self) -> KnownItems:
        """Return what can show that a repeated vector is a real item."""
        return KnownItems(self.rows.text)

    def memory(self, workers: list[Worker]) -> dict[str, int]:
        return self.rows.source.memory(workers, self.settings, self.problem)

    def recipe(self, fingerprints: dict[str, Any]) -> Recipe:
        return Recipe(
            self.settings,
            fingerprints,
            self.rows.names.index,
            feature_names=self.rows.source.feature_names(),
            problem=self.problem,
            previous=self.previous,
        )

    @property
    def _previous_result(self) -> Result | None:
        return self.previous.result if self.previous else None

    def _get_graph(self, context: Context, scanned: ScannedInput) -> tuple[StoredGraph, bool]:
        """Return the graph, and whether it was taken as it is from an earlier job."""
        if scanned.graph:
            return scanned.graph, self.rows.source.store is not None

        run = context.run
        settings = self.settings
        if scanned.scan:
            key = builder.graph_key(scanned.scan, settings)
        else:
            assert scanned.same_as is not None
            key = scanned.same_as.graph.meta["key"]
        solves_with_points = self.problem is not None and methods.of(self.problem).uses_points
        needs_points = solves_with_points or not settings.lean
        for result in (self._previous_result, Result.find(settings.output)):
            graph = _graph_of(run, result)
            if result is None or graph is None or graph.meta["key"] != key:
                continue
            if needs_points and not graph.has_points:
                continue
            whole = _checked(run, graph, copy=files.is_local(run.scratch) and not settings.lean)
            if whole:
                log.info("the rows have not changed: reusing the graph of %s", result.path)
                return whole, True

        old_graph = _graph_of(run, self._previous_result)
        scan = scanned.scan or self._decoded(context, scanned)
        graph = builder.build_knn(run, scan, settings, old_graph)
        if not settings.lean:
            run.flush(graph.folder)
        return graph, False

    def _decoded(self, context: Context, undecoded: ScannedInput) -> Scan:
        """Return the scan of rows whose earlier graph has proved to be of no use."""
        with context.run.stage("scan"):
            scanned = self._scan(context, None, is_fresh=True)
        if scanned.scan is None or scanned.fingerprint != undecoded.fingerprint:
            raise changed(self.rows.source.path)
        return scanned.scan


def _graph_of(run: Run, result: Result | None) -> StoredGraph | None:
    """Return the graph of a result, or None if it has none that can be read."""
    if result is None or result.job == "predict":
        return None
    try:
        return result.graph
    except DamagedError as error:
        _warn_of_damage(run, error)
        return None


def _checked(run: Run, graph: StoredGraph, *, copy: bool) -> StoredGraph | None:
    """Return the graph once every file of it has passed its checksum, and otherwise None.

    With `copy`, it is copied to scratch as it is read, and goes to the disk while the job solves.
    """
    cells = [(graph.kinds, cell) for cell in range(graph.cells)]
    try:
        graph.verify_whole()
        if not copy:
            run.map_short("verify", graph.parts.verify, cells)
            return graph
        folder = run.folder("graph", uuid.uuid4().hex)
        run.map_short("verify", graph.parts.copy, [(*cell, folder, False) for cell in cells])
        copied = graph.copy_description(folder, graph.meta)
    except DamagedError as error:
        _warn_of_damage(run, error)
        return None
    run.flush(folder)
    return copied


def _warn_of_damage(run: Run, error: DamagedError) -> None:
    run.warn([f"{error.path} could not be read, so the graph was built again"])


JOB = GraphJob
