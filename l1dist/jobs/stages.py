"""A job from start to end: claim, scan, build, solve, judge, write, publish."""

import contextlib
import time
import uuid
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from l1dist.errors import DamagedError, InputError, RejectedError
from l1dist.events import Event, JobEnded, Listener, StageStarted
from l1dist.index import graphing, scanning
from l1dist.inputs.features import Features, GivenGraph
from l1dist.jobs import predicting, reruns, summaries, writing
from l1dist.jobs.opening import Held, Inputs, open_inputs, reference_rows, rows_changed
from l1dist.jobs.summaries import Summary
from l1dist.runtime.clusters import Site
from l1dist.runtime.run import Run, check_reach, key_of
from l1dist.settings import Settings
from l1dist.solve import sizing, solving
from l1dist.store import files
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
            return _Job(inputs, site, listener, stack, began).run_to_the_end()


@dataclass(frozen=True)
class _Source:
    """What the first pass learnt. `graph` is set if the input is a graph already."""

    fingerprint: str
    scan: scanning.Scan | None = None
    graph: StoredGraph | None = None


class _Job:
    def __init__(
        self,
        inputs: Inputs,
        site: Site,
        listener: Listener,
        stack: contextlib.ExitStack,
        began: float,
    ) -> None:
        self.inputs, self.settings, self.work = inputs, inputs.settings, inputs.work
        self.site, self.listener, self.stack, self.began = site, listener, stack, began
        self.run = Run(site.quick_look(self.heard), self.work.scratch)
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
        # With a result in place the job may be up to date, which needs no cluster to find out.
        if self.existing is None or self.site.is_remote:
            self.start_cluster(fits=self.existing is None)
        with self.run.stage("scan"):
            source = self.scan()
            fingerprints = {"input": source.fingerprint, **self.inputs.fingerprints()}
            key = reruns.result_key(self.inputs, fingerprints)
            current = reruns.is_up_to_date(self.inputs, self.existing, key)
        if current:
            return self.up_to_date()
        self.start_cluster(fits=True)
        summary = summaries.start(self.settings, self.inputs.rows)
        if self.inputs.model and source.scan:
            draft = self.predict(self.inputs.model, source.scan, key, summary)
        else:
            draft = self.solve(source, key, summary)
        with self.run.stage("publish"):
            record: dict[str, Any] = {
                "fingerprint": fingerprints,
                "key": key,
                "previous": reruns.previous_record(self.inputs),
            }
            record |= {"features": self.features_record(source), "summary": self.finished(summary)}
            writing.seal(draft, self.inputs, record)
            self.work.publish(draft.path)
        return record["summary"]

    def start_cluster(self, *, fits: bool) -> None:
        """Start or join the cluster once and, if asked, refuse a job that does not fit it."""
        if fits and not self.site.is_remote:
            self.check_memory(self.site.planned_workers(self.inputs.rows))
        if not self.started:
            with self.run.stage("start"):
                name = files.redact(self.settings.output)
                runtime = self.site.open(self.inputs.rows, name, self.heard)
                self.run.runtime, self.started = self.stack.enter_context(runtime), True
                if self.site.is_remote:
                    check_reach(self.run, [self.settings.input])
        if fits and self.site.is_remote:
            self.check_memory(self.run.runtime.workers())

    def check_memory(self, workers: list) -> None:
        sizing.check(workers, self.inputs.memory(workers))

    def scan(self) -> _Source:
        source, settings = self.inputs.source, self.settings
        if isinstance(source, Result):
            return _Source(source.graph.meta["key"], graph=source.graph)
        if isinstance(source, GivenGraph):
            folder = self.run.folder("given", uuid.uuid4().hex)
            (graph,) = self.run.runtime.map("import", graphing.import_graph, [(source, folder)])
            return _Source(graph.meta["key"], graph=graph)
        if self.inputs.model:
            scan = scanning.scan(self.run, source, cosine=settings.metric == "cosine")
        else:
            scan = scanning.scan_for_graph(self.run, source, settings)
        return _Source(scan.fingerprint, scan)

    def features_record(self, source: _Source) -> dict[str, Any] | None:
        """Where `predict` will find the rows that the result was made from."""
        rows = self.inputs.source
        if not isinstance(rows, Features):
            return rows.record["features"] if isinstance(rows, Result) else None
        path = files.redact(rows.path)
        return {"path": path, "shape": rows.shape, "fingerprint": source.fingerprint}

    def up_to_date(self) -> Summary:
        assert self.existing is not None
        self.run.warn(self.existing.summary["warnings"])
        summary = self.finished(self.existing.summary) | {"status": "up-to-date"}
        summary["output"] = files.redact(self.settings.output)
        summaries.check_gates(self.settings, summary)
        return summary

    def finished(self, summary: Summary) -> Summary:
        return summary | summaries.of_run(self.run, time.perf_counter() - self.began)

    def solve(self, source: _Source, key: str, summary: Summary) -> Draft:
        """Get the graph and, unless that is the whole job, solve on it and apply the gates."""
        inputs, settings, run = self.inputs, self.settings, self.run
        labels = solving.labels_for(inputs.given, settings.seed)
        if inputs.previous:
            labels["previous"] = inputs.previous_labels()
        wanted = graphing.graph_key(source.fingerprint, settings)
        graph = source.graph or reruns.earlier_graph(run, wanted, [inputs.previous, self.existing])
        reused = graph is not None and not isinstance(inputs.source, GivenGraph)
        if graph is None:
            assert source.scan is not None
            graph = graphing.build_knn(run, source.scan, settings)
            run.flush(graph.folder)
        graphing.check_distinct(settings.input, graph.rows, graph.nodes, settings.cluster_count)
        if source.graph is None:
            self.work.keep()
        run.warn(graph.meta["warnings"])
        summary |= summaries.of_graph(graph, reused=reused)
        answer = None
        if inputs.problem:
            name = key_of(key, graph.meta["key"], reruns.previous_record(inputs), writing.version())
            answer = solving.solve(run, name, graph, inputs.problem, labels)
            summary |= summaries.of_solve(answer.outcome, inputs.rows)
            summaries.check_gates(settings, self.finished(summary))
        self.work.keep()
        with run.stage("write"):
            chunk_rows = answer.chunk_rows if answer else solving.CHUNK_ROWS
            draft = writing.start_draft(inputs, run.folder("draft", uuid.uuid4().hex), chunk_rows)
            writing.write_graph(run, draft, graph)
            if answer:
                writing.write_answer(run, draft, answer)
        return draft

    def predict(self, model: Result, new: scanning.Scan, key: str, summary: Summary) -> Draft:
        run, queries, reference = self.run, new.features, reference_rows(model)
        with run.stage("scan"):
            try:
                old = scanning.scan(run, reference, cosine=False)
            except InputError:
                raise rows_changed(model) from None
            if old.fingerprint != model.record["features"]["fingerprint"]:
                raise rows_changed(model)
        sizes = np.zeros(len(model.summary["sizes"]) + 1, np.int64)
        with run.stage("predict"):
            folder = run.folder("predict", key_of(key, queries.block_rows, reference.block_rows))
            predictor = predicting.Predictor(model.graph, folder, len(sizes) - 1)
            staged = run.folder("draft", uuid.uuid4().hex)
            draft = writing.start_draft(self.inputs, staged, queries.block_rows)
            for wave in predicting.predict(run, predictor, old, partial(_known, model), new):
                chunks = [(draft, v.start, v.folder, v.name, v.sources, v.chunk) for v in wave]
                for counts in run.runtime.map("write", writing.write_chunk, chunks):
                    sizes[: len(counts)] += counts
        summary |= summaries.of_sizes(sizes[1:].tolist(), self.inputs.rows)
        return draft


def _known(model: Result, start: int, stop: int) -> tuple[np.ndarray, np.ndarray]:
    return model.read("labels", start, stop), model.read("confidence", start, stop)
