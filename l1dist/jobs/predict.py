"""The predict job: it labels new rows from a finished result, without solving again."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np

from l1dist.checks.verdicts import Verdicts
from l1dist.io.features import Features
from l1dist.jobs import drafts, memory, paths, prediction, reference_data, transient
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.context import Context
from l1dist.jobs.input_rows import open_rows
from l1dist.jobs.job import Plan
from l1dist.jobs.prediction import Predictor
from l1dist.jobs.reruns import Recipe
from l1dist.jobs.result_job import ResultJob
from l1dist.jobs.sources import ScannedInput, needs_features
from l1dist.jobs.summaries import Summary
from l1dist.models.tagging import sets
from l1dist.neighbors.index import scanner, texts
from l1dist.runtime.base import Worker
from l1dist.runtime.run import key_of
from l1dist.runtime.tasks import Mail, Outcome, run_tasks
from l1dist.settings import GRAPH_OPTIONS, Settings
from l1dist.solve import driver
from l1dist.solve.answers import as_sets, unknown
from l1dist.store import files
from l1dist.store.packs import Section
from l1dist.store.results import Draft, Result


@dataclass(frozen=True)
class PredictJob(ResultJob):
    model: Result  # the result that it predicts from
    features: Features  # the new rows

    @classmethod
    def open(cls, settings: Settings, data: CallerData) -> Self:
        verdicts = Verdicts.of(settings)
        absolute, work = paths.open_work(settings, data)
        settled, rows = open_rows(absolute, settings, data, verdicts)
        features = rows.source.features
        if features is None:
            raise needs_features(rows.source, settings)
        model = reference_data.open_model(str(settled.result))
        reference_data.check_width(features, model)

        built_with = model.settings
        options = {name: built_with[name] for name in GRAPH_OPTIONS if name in built_with}
        settled = settled.model_copy(update=options)
        return cls(settled, work, rows, None, verdicts, model, features)

    def start_cluster(self, context: Context) -> None:
        """Predicting is quick, so it starts no cluster unless it is asked to."""
        if self.settings.workers is None and not context.site.is_remote:
            self.check_memory(context.run.runtime.workers())
        else:
            super().start_cluster(context)

    def scan(self, context: Context, *, is_fresh: bool) -> ScannedInput:
        features = reference_data.matched(self.features, self.model, self.verdicts)
        in_process = not self.settings.workers and not context.site.is_remote
        features = transient.within_reach(context.run, features, in_process=in_process)
        scan = scanner.scan(context.run, features)
        if self._labels_foreign_rows:
            return ScannedInput(f"{scan.fingerprint}+foreign", scan)
        return ScannedInput(scan.fingerprint, scan)

    def write(self, context: Context, scanned: ScannedInput, key: str, summary: Summary) -> Draft:
        run = context.run
        model = self.model
        scan = scanned.scan
        assert scan is not None
        chunk_rows = driver.CHUNK_ROWS
        with run.stage("predict"):
            ready = Predictor.of(run, model).rejecting(model, self.settings.reject)
            ready = replace(ready, guesses=self._labels_foreign_rows)
            folder = run.folder("predict", key_of(key, scan.features.blocks))
            batches = _batches(scan)
            text_paths = self._save_texts(folder, batches)
            calls = [
                (ready, scan.features, blocks, text_path, chunk_rows)
                for blocks, text_path in zip(batches, text_paths, strict=True)
            ]
            chunks = math.ceil(self.rows.count / chunk_rows)
            done = run_tasks(run, folder, "predict", predict_batch, calls, receivers=chunks)
        if self.rows.text is not None:
            run.warn(prediction.unread_text_warnings(model.graph, sum(done.each("unrelated"))))
        blank = sum(done.each("blank"))
        foreign = sum(done.each("foreign"))
        run.warn(prediction.unknown_row_warnings(blank, foreign, model.path, guesses=ready.guesses))

        with run.stage("write"):
            draft = drafts.start(run, self.rows, model.classes, chunk_rows)
            members = done.each("members")[0]
            if model.has("ids"):
                members["nearest"] = [model.read("ids", 0, 1).dtype, []]
            finish = partial(prediction.with_ids, model)
            drafts.write_answer(run, draft, done.inboxes, members, finish=finish)
        summary["sizes"] = np.sum([report["sizes"] for report in done.reports], axis=0).tolist()
        summary["unknown"] = sum(done.each("unknown"))
        summary["novel_rows"] = sum(done.each("rejected"))
        summary["words"] = model.graph.word_weight
        return draft

    def _save_texts(self, folder: str, batches: list[list[scanner.Block]]) -> list[str | None]:
        """Save each batch's texts and return their paths, which are None if they do not count."""
        if self.rows.text is None or not self.model.graph.has_lexicon:
            return [None] * len(batches)
        lengths = [blocks[-1].stop - blocks[0].start for blocks in batches]
        saved: list[str | None] = []
        for batch in texts.in_runs(self.rows.text, lengths):
            path = files.join(folder, "texts", f"{len(saved)}.pack")
            texts.write_texts(path, batch)
            saved.append(path)
        return saved

    def recipe(self, fingerprints: dict[str, Any]) -> Recipe:
        return Recipe(self.settings, fingerprints, self.rows.names.index, model=self.model)

    def memory(self, workers: list[Worker]) -> dict[str, int]:
        return memory.predicting(workers, self.features, self.model)

    def results_in_use(self) -> list[Result | None]:
        return [self.model]

    def plan(self) -> Plan:
        if not self.model.graph.has_points:
            reference_data.reference_rows(self.model)  # raises if a lean result's rows are gone
        plan = super().plan()
        classes = self.model.classes
        return replace(plan, facts=plan.facts | {"classes": len(classes) if classes else None})

    @property
    def _labels_foreign_rows(self) -> bool:
        return "foreign-rows" in self.verdicts.allowed


def _batches(scan: scanner.Scan) -> list[list[scanner.Block]]:
    """Return the scanned blocks, in runs for one task each."""
    block_bytes = scan.features.block_rows * scan.features.row_bytes
    count = max(1, memory.BATCH_BYTES // block_bytes)
    return [scan.blocks[first : first + count] for first in range(0, len(scan.blocks), count)]


def predict_batch(
    ready: Predictor,
    features: Features,
    blocks: list[scanner.Block],
    text_path: str | None,
    chunk_rows: int,
) -> Outcome:
    """The task that predicts some blocks of rows, and sends each answer to its chunk's writer."""
    X = np.vstack([scanner.read_again(features, *block) for block in blocks])
    found = ready(X, texts.read_texts(text_path) if text_path else None)
    counts = {name: int(found.pop(name).sum()) for name in prediction.MASKS}
    counts["unknown"] = int(unknown(found).sum())
    members = {name: [values.dtype.name, values.shape[1:]] for name, values in found.items()}
    sizes = sets.counts(as_sets(found), ready.problem.width)
    rows = np.arange(blocks[0].start, blocks[-1].stop)
    mail = {"answer": Mail(rows // chunk_rows, {"rows": rows, **found})}
    return Outcome(Section({"sizes": sizes}, counts | {"members": members}), mail=mail)


JOB = PredictJob
