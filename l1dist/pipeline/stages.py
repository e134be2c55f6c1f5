"""A job from start to end: claim, scan, build, solve, judge, write, publish."""

import contextlib
import logging
import time
import uuid
from dataclasses import dataclass
from typing import Any

import numpy as np

from l1dist.errors import DamagedError, RejectedError
from l1dist.events import Event, JobEnded, Listener, StageStarted, TasksDone
from l1dist.io.features import Features, GivenGraph
from l1dist.models.methods import choose
from l1dist.neighbors.index import builder, importer, scanner
from l1dist.pipeline import drafts, prediction, reruns, summaries, transient
from l1dist.pipeline.inputs import Inputs
from l1dist.pipeline.prediction import Predictor
from l1dist.pipeline.preflight import Held, open_inputs
from l1dist.pipeline.solve import driver, footprint
from l1dist.pipeline.solve.ranks import Before
from l1dist.pipeline.summaries import Summary
from l1dist.runtime.clusters import Site
from l1dist.runtime.run import Run, check_reach, key_of
from l1dist.runtime.tasks import run_tasks
from l1dist.settings import Settings
from l1dist.store import files, results, snapshots
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Draft, Result
from l1dist.store.work import Work

log = logging.getLogger("l1dist")


def run_job(
    settings: Settings, site: Site, listener: Listener, held: Held | None = None
) -> Summary:
    began = time.perf_counter()
    with files.explained():
        Work(files.absolute(settings.output)).recover()  # `previous` may name OUTPUT
        inputs = open_inputs(settings, held)
        with inputs.work.claimed(), contextlib.ExitStack() as stack:
            estimator = bool(held and held.keep)
            return _Job(inputs, site, listener, stack, began, estimator).run_to_the_end()


@dataclass(frozen=True)
class _Source:
    """What the first pass learnt. `graph` is set if the input is a graph already."""

    fingerprint: str
    scan: scanner.Scan | None = None
    graph: StoredGraph | None = None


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
        status = "failed"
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
            status = summary["status"]
            return summary
        except RejectedError as error:
            status = "rejected"
            self.work.keep()
            self.work.record(status, summary=error.summary, reason=str(error))
            raise
        finally:
            self.run.runtime.emit(JobEnded(status))

    def attempt(self) -> Summary:
        inputs = self.inputs
        store = inputs.source if isinstance(inputs.source, Result) else None
        if inputs.keeps_method:
            log.info(
                "keeping the earlier result's method, %s; name the method auto to switch to the "
                "new default",
                self.settings.method,
            )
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
                source = self.scan()
                inputs.check_unchanged()
                fingerprints = {"input": source.fingerprint, **inputs.fingerprints()}
                key = reruns.result_key(inputs, fingerprints)
                current = reruns.is_up_to_date(inputs, self.existing, key)
            if current:
                return self.up_to_date()
            self.start_cluster(fits=True)
            summary = summaries.start(self.settings, inputs.rows)
            if inputs.model and source.scan:
                draft = self.predict(inputs.model, source.scan, key, summary)
            else:
                with snapshots.unchanged(inputs.previous):
                    draft = self.solve(source, key, summary)
        with self.run.stage("publish"):
            record: dict[str, Any] = {
                "fingerprint": fingerprints,
                "key": key,
                "previous": reruns.previous_record(inputs),
            }
            record |= {"features": self.features_record(source), "summary": self.finished(summary)}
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
        footprint.check(workers, self.inputs.memory(workers))

    def scan(self) -> _Source:
        source, settings = self.inputs.source, self.settings
        if isinstance(source, Result):
            return _Source(source.graph.meta["key"], graph=source.graph)
        if isinstance(source, GivenGraph):
            folder = self.run.folder("given", uuid.uuid4().hex)
            (graph,) = self.run.runtime.map("import", importer.import_graph, [(source, folder)])
            return _Source(graph.meta["key"], graph=graph)
        stays = settings.workers == 0 or (settings.workers is None and bool(self.inputs.model))
        in_process = stays and not self.site.is_remote
        source = transient.within_reach(self.run, source, in_process=in_process)
        if self.inputs.model:
            scan = scanner.scan(self.run, source, cosine=settings.metric == "cosine")
        else:
            old = reruns.graph_of(self.run, self.inputs.previous)
            space = builder.space_to_keep(old, settings, source.shape[1])
            scan = scanner.scan_for_graph(
                self.run, source, settings, space, park=self.existing is None
            )
        return _Source(scan.fingerprint, scan)

    def features_record(self, source: _Source) -> dict[str, Any] | None:
        """Where `predict` will find the rows that the result was made from."""
        rows = self.inputs.source
        if not isinstance(rows, Features):
            return rows.record["features"] if isinstance(rows, Result) else None
        path = files.redact(rows.path)
        return {
            "path": path,
            "shape": rows.shape,
            "fingerprint": source.fingerprint,
            "column": self.settings.vector_column,
        }

    def up_to_date(self) -> Summary:
        assert self.existing is not None
        self.run.warn(self.existing.summary["warnings"])
        summary = self.finished(self.existing.summary) | {"status": "up-to-date"}
        summary["output"] = files.redact(self.settings.output)
        summaries.check_gates(self.settings, summary)
        return summary

    def finished(self, summary: Summary) -> Summary:
        return summary | summaries.of_run(self.run, time.perf_counter() - self.began)

    def graph(self, source: _Source) -> tuple[StoredGraph, bool]:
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

    def solve(self, source: _Source, key: str, summary: Summary) -> Draft:
        """Get the graph and, unless that is the whole job, solve on it and apply the gates."""
        inputs, settings, run = self.inputs, self.settings, self.run
        labels = driver.labels_for(inputs.given)
        if inputs.previous:
            labels["previous"] = inputs.previous_labels()
        graph, reused = self.graph(source)
        builder.check_distinct(settings.input, graph.rows, graph.nodes, settings.cluster_count)
        if source.graph is None:
            self.work.keep()
        run.warn(graph.meta["warnings"])
        summary |= summaries.of_graph(graph, reused=reused)
        answer = None
        if inputs.problem:
            name = key_of(key, graph.meta, reruns.previous_record(inputs), drafts.version())
            before, durable = self.model_before(graph), not run.scratch.startswith("memory://")
            answer = driver.solve(
                run, name, graph, inputs.problem, labels, before, checkpoints=durable
            )
            summary |= summaries.of_solve(settings.job, answer.outcome, inputs.rows)
            summaries.check_gates(settings, self.finished(summary))
        self.work.keep()
        with run.stage("write"):
            draft = drafts.start_draft(
                run, inputs, answer.chunk_rows if answer else driver.CHUNK_ROWS
            )
            drafts.write_model(
                run, draft, graph, answer.folder if answer else None, lean=settings.lean
            )
            if answer:
                drafts.write_answer(
                    run, draft, answer.chunks, answer.outcome["members"], own_types=self.estimator
                )
        return draft

    def model_before(self, graph: StoredGraph) -> Before | None:
        previous = self.inputs.previous
        if previous is None or not previous.has_fitted:
            return None
        old = reruns.graph_of(self.run, previous)
        same_space = (
            old is not None and "space" in old.meta and old.meta["space"] == graph.meta.get("space")
        )
        return Before(previous.model(results.FITTED), same_space)

    def predict(self, model: Result, new: scanner.Scan, key: str, summary: Summary) -> Draft:
        run, rows, length = self.run, self.inputs.rows, driver.CHUNK_ROWS
        with run.stage("predict"):
            predictor = Predictor.of(run, model).rejecting(model, self.settings.reject)
            work = [(predictor, new.features, blocks, length) for blocks in prediction.batches(new)]
            folder = run.folder("predict", key_of(key, new.features.blocks))
            done = run_tasks(
                run, folder, "predict", prediction.predict_batch, work, receivers=-(-rows // length)
            )
        run.warn(prediction.strangers(sum(done.each("far")), rows, model.path))
        with run.stage("write"):
            draft = drafts.start_draft(run, self.inputs, length)
            drafts.write_answer(run, draft, done.inboxes, done.each("members")[0])
        sizes = np.sum([report["sizes"] for report in done.reports], axis=0).tolist()
        summary |= summaries.of_sizes(sizes, rows) | {"novel_rows": sum(done.each("rejected"))}
        return draft
