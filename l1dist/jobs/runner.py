"""A job from start to end: claim, scan, build, solve, judge, write, publish."""

import contextlib
import time
from typing import Any

from l1dist.errors import DamagedError, RejectedError
from l1dist.events import Event, JobEnded, Listener, StageStarted, TasksDone
from l1dist.io.features import GivenGraph
from l1dist.jobs import (
    drafts,
    first_pass,
    label_inputs,
    prediction,
    reruns,
    row_checks,
    solution,
    summaries,
)
from l1dist.jobs.first_pass import Source
from l1dist.jobs.inputs import Held, Inputs
from l1dist.jobs.preflight import open_inputs
from l1dist.jobs.summaries import Summary
from l1dist.labels import made_labels
from l1dist.models.methods import choose
from l1dist.neighbors.index import builder
from l1dist.runtime.clusters import Site
from l1dist.runtime.run import Run, check_reach
from l1dist.settings import Settings
from l1dist.solve import footprint
from l1dist.store import files, snapshots
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Draft, Result
from l1dist.store.work import Work


def run_job(
    settings: Settings, site: Site, listener: Listener, held: Held | None = None
) -> Summary:
    began = time.perf_counter()
    with files.explained():
        Work(files.absolute(settings.output)).recover()  # `previous` may name OUTPUT
        inputs = open_inputs(settings, held)
        with inputs.work.claimed(), contextlib.ExitStack() as stack:
            estimator = bool(held and held.estimator)
            return _Job(inputs, site, listener, stack, began, estimator).run_to_the_end()


def _outcome(summary: Summary) -> str:
    groups = sum(size > 0 for size in summary["sizes"])
    noun = "clusters" if summary["job"] == "cluster" else "labels"
    found = f", {groups:,} {noun}, {summary['unknown']:,} unknown" if groups else ""
    return f"{summary['rows']:,} rows{found}"


class _Job:
    def __init__(
        self,
        inputs: Inputs,
        site: Site,
        listener: Listener,
        stack: contextlib.ExitStack,
        began: float,
        estimator: bool,
    ) -> None:
        self.inputs, self.settings, self.work = inputs, inputs.settings, inputs.work
        self.site, self.listener, self.stack, self.began = site, listener, stack, began
        self.run = Run(site.quick_look(self.heard), self.work.scratch, quiet=estimator)
        self.estimator = estimator  # it passes the warnings on, and keeps the solver's own types
        self.existing = Result.find(self.settings.output)
        self.started = False

    def heard(self, event: Event) -> None:
        if isinstance(event, StageStarted):
            self.work.enter_stage(event.stage)
        self.listener(event)

    def run_to_the_end(self) -> Summary:
        try:
            self.run.warn(self.inputs.warnings)
            try:
                summary = self.attempt()
            except DamagedError as error:
                if not files.holds(self.run.scratch, error.path):
                    raise
                self.run.warn(["saved work was damaged, so the job started again"])
                self.run.clear()
                self.run.resumed = False
                summary = self.attempt()
            self.run.runtime.emit(JobEnded(summary["status"], _outcome(summary)))
            return summary
        except RejectedError as error:
            self.work.keep()
            self.work.record("rejected", summary=error.summary, reason=str(error))
            raise

    def attempt(self) -> Summary:
        inputs = self.inputs
        store = inputs.source if isinstance(inputs.source, Result) else None
        with snapshots.unchanged(inputs.model, store):
            # With a result in place the job may be up to date, which needs no cluster to find out.
            # But a given graph is read whole to tell, which is a worker's business.
            if (
                self.existing is None
                or self.site.is_remote
                or isinstance(inputs.source, GivenGraph)
            ):
                self.start_cluster(
                    fits=self.existing is None or isinstance(inputs.source, GivenGraph)
                )
            with self.run.stage("scan"):
                source = first_pass.scan(
                    self.run, inputs, remote=self.site.is_remote, fresh=self.existing is None
                )
                inputs.check_unchanged()
                fingerprints = {"input": source.fingerprint, **inputs.fingerprints()}
                key = reruns.result_key(inputs, fingerprints)
                current = reruns.is_up_to_date(inputs, self.existing, fingerprints)
            if current:
                return self.up_to_date()
            self.start_cluster(fits=True)
            summary = summaries.start(self.settings, inputs.rows)
            if inputs.model and source.scan:
                draft = prediction.predict(
                    self.run, inputs, inputs.model, source.scan, key, summary
                )
            else:
                with snapshots.unchanged(inputs.previous):
                    draft = self.solve(source, key, summary)
        with self.run.stage("publish"):
            record: dict[str, Any] = {
                "fingerprint": fingerprints,
                "key": key,
                "previous": reruns.previous_record(inputs),
                "predicted_from": inputs.model and reruns.identity(inputs.model),
                "defaults": reruns.defaults(inputs),
                "patterns": label_inputs.matched_patterns(self.settings),
            }
            record |= {
                "features": first_pass.features_record(inputs, source),
                "summary": self.finished(summary),
            }
            drafts.seal(draft, inputs, record)
            self.work.publish(
                draft.path, lambda *count: self.run.runtime.emit(TasksDone("copy", *count))
            )
        return record["summary"]

    def start_cluster(self, *, fits: bool) -> None:
        """Start or join the cluster once and, if asked, refuse a job that does not fit it."""
        if self.inputs.model and self.settings.workers is None and not self.site.is_remote:
            self.check_memory(self.run.runtime.workers())  # predicting starts none unasked
            return
        if fits and not self.site.is_remote:
            self.check_memory(self.site.planned_workers(self.inputs.rows))
        if not self.started:
            with self.run.stage("start"):
                name = files.redact(self.settings.output)
                runtime = self.site.open(self.inputs.rows, name, self.heard)
                self.run.runtime, self.started = self.stack.enter_context(runtime), True
                if self.site.is_remote:
                    check_reach(self.run, self.inputs.reached)
        if fits and self.site.is_remote:
            self.run.runtime.workers(check=self.check_memory)

    def check_memory(self, workers: list) -> None:
        inputs = self.inputs
        footprint.check(workers, inputs.memory(workers))
        footprint.check_driver(inputs.driver_memory())

    def up_to_date(self) -> Summary:
        assert self.existing is not None
        self.run.warn(self.existing.summary["warnings"])
        summary = self.finished(self.existing.summary) | {"status": "up-to-date"}
        summary["output"] = files.redact(self.settings.output)
        summaries.check_gates(self.settings, summary)
        return summary

    def finished(self, summary: Summary) -> Summary:
        self.run.warn(self.inputs.checks.warnings)
        return summary | summaries.of_run(self.run, time.perf_counter() - self.began)

    def graph(self, source: Source) -> tuple[StoredGraph, bool]:
        """The graph, and whether it was there already."""
        inputs, settings, run = self.inputs, self.settings, self.run
        if source.scan is None:
            assert source.graph is not None
            return source.graph, isinstance(inputs.source, Result)
        uses_points = bool(
            inputs.problem and choose(settings.job, inputs.problem.method).uses_points
        )
        wanted, earlier = (
            builder.graph_key(source.scan, settings),
            [inputs.previous, self.existing],
        )
        if graph := reruns.earlier_graph(
            run, wanted, earlier, points=uses_points or not settings.lean
        ):
            return graph, True
        graph = builder.build_knn(run, source.scan, settings, reruns.graph_of(run, inputs.previous))
        if not settings.lean:
            run.flush(graph.folder)
        return graph, False

    def solve(self, source: Source, key: str, summary: Summary) -> Draft:
        """Get the graph and, unless that is the whole job, solve on it."""
        inputs, settings, run = self.inputs, self.settings, self.run
        graph, reused = self.graph(source)
        builder.check_distinct(settings.input, graph.rows, graph.nodes, settings.cluster_count)
        if source.graph is None and not reused:
            self.work.keep()
        run.warn(graph.meta["warnings"])
        made_labels.complete(inputs, graph)
        row_checks.check_labelled(inputs, graph)
        summary |= summaries.of_graph(graph, reused=reused)
        return solution.solve(
            run, inputs, graph, key, summary, self.finished, own_types=self.estimator
        )
