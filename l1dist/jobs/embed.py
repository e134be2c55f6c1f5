"""The embed job: a table of texts becomes the input of the other jobs.

A vector is found by the hash of its text, in the last output or in saved work. So rows may be
added, changed or sorted, also between a kill and the rerun, and no text is embedded twice.
"""

import contextlib
import os
import tempfile
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

from l1dist.checks.verdicts import Verdicts
from l1dist.embedding import destination, loading, tasks
from l1dist.embedding.destination import Destination
from l1dist.embedding.encoder import Encoder
from l1dist.embedding.readability import too_many_unreadable
from l1dist.embedding.text_rows import TextRows
from l1dist.embedding.text_table import TextTable
from l1dist.embedding.vector_store import VectorStore
from l1dist.errors import Finding
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.context import Context
from l1dist.jobs.job import Job, Plan
from l1dist.jobs.summaries import Summary
from l1dist.runtime.base import InProcess
from l1dist.runtime.clusters import CPU_COUNT
from l1dist.runtime.run import Run, key_of
from l1dist.settings import Settings
from l1dist.store import files
from l1dist.store.work import Work

# This many distinct texts show whether the model can read the table.
SAMPLE_TEXTS = 2000
# Unless workers are asked for, this many tasks run in this process, which has the model loaded.
MOST_TASKS_IN_PROCESS = 8


@dataclass(frozen=True)
class EmbeddingCounts:
    """What a run of the job did."""

    status: str
    unreadable: int  # how many rows have a text that the model cannot read
    embedded: int = 0  # how many distinct texts were embedded
    cut: int = 0  # how many of those were too long to be read whole


@dataclass(frozen=True)
class EmbedJob(Job):
    source: TextTable
    encoder: Encoder
    destination: Destination
    verdicts: Verdicts
    is_first_step: bool = False  # whether another job goes on from its output

    @classmethod
    def open(cls, settings: Settings, data: CallerData) -> Self:
        return cls._open(settings, settings.output, "OUTPUT", data.input, None)

    @classmethod
    def as_first_step(
        cls, settings: Settings, output: str, held: Any, encoder: Encoder | None
    ) -> Self:
        """Return the job that embeds another job's input, or the frame `held`, to `output`.

        Without an `encoder`, the settings choose the model.
        """
        return replace(cls._open(settings, output, "--embed", held, encoder), is_first_step=True)

    @classmethod
    def _open(
        cls, settings: Settings, output: str, role: str, held: Any, encoder: Encoder | None
    ) -> Self:
        """`role` is what messages call the output."""
        verdicts = Verdicts.of(settings)
        model = encoder.identity.name if encoder else _chosen_model(settings)
        loading.require_extra(model)
        path = files.absolute(settings.input) if held is None else None
        output = destination.checked_path(output, path, role)
        source = TextTable.open(path or settings.input, settings.as_written("text"), held)
        verdicts.judge(*(Finding(*doubt) for doubt in source.doubts))
        encoder = encoder or loading.load_encoder(model, settings.prompt, int8=settings.int8)
        opened = Destination.open(output, encoder.identity, role, overwrite=settings.overwrite)

        work = Work(opened.path, files.absolute(settings.scratch) if settings.scratch else None)
        work.sources = [path] if path else []
        return cls(settings, work, source, encoder, opened, verdicts)

    def run(self, context: Context) -> Summary:
        with _local_folder(context.run) as disk:
            rows = self._scan(context.run, disk)
            if self.destination.last and self.destination.is_current(rows):
                counts = EmbeddingCounts("up-to-date", self.destination.last.unreadable)
            else:
                self.work.keep()
                counts = self._embed(context, rows, disk)
            return context.finished(self._summary(rows, counts))

    def plan(self) -> Plan:
        facts = {
            "job": "embed",
            "input": files.redact(self.source.name),
            "model": self.encoder.identity.name,
            "output": files.redact(self.destination.path),
        }
        return Plan(facts)

    def _stage(self, run: Run, name: str) -> contextlib.AbstractContextManager[None]:
        """A first step is all one stage, since the next step has a `scan` and a `write` too."""
        return run.stage("embed" if self.is_first_step else name)

    def _scan(self, run: Run, disk: str) -> TextRows:
        """Copy the table, and check that the model can read it."""
        with self._stage(run, "scan"):
            rows = TextRows.copy(self.source, os.path.join(disk, "rows"))
            sample = rows.sample(SAMPLE_TEXTS)
            readable = self.encoder.can_read(sample)
            message = too_many_unreadable(sample, readable, self.encoder.identity.name)
            if message:
                self.verdicts.judge(Finding("unreadable-texts", message))
        run.warn([*self.source.warnings, *self.verdicts.warnings])
        return rows

    def _embed(self, context: Context, rows: TextRows, disk: str) -> EmbeddingCounts:
        """Embed the texts that have no vector yet, and write the output."""
        run = context.run
        model = self.encoder.identity
        store = VectorStore(os.path.join(disk, "vectors"), rows, self.encoder.width)
        saved = tasks.SavedVectors(run.folder("vectors", key_of(model.name, model.prompt)), model)
        with self._stage(run, "reuse"):
            self.destination.reuse(store, self.encoder)
            if self.destination.has_table(rows) and not store.missing.any():
                return EmbeddingCounts("up-to-date", store.unreadable_rows)
            run.resumed = saved.collect(store).embedded > 0
            folder = run.folder("texts", uuid.uuid4().hex)
            packs = tasks.save_texts(rows.texts(store.missing), model, folder)
        if packs:
            threads = self._choose_runtime(context, len(rows), len(packs))
            with self._stage(run, "embed"):
                calls = [(pack, saved.folder, self.settings.int8, threads) for pack in packs]
                run.runtime.map("embed", tasks.embed_pack, calls)
        with self._stage(run, "write"):
            new = saved.collect(store)
            self.destination.write(rows, store, self.work.sources)
        return EmbeddingCounts("done", store.unreadable_rows, new.embedded, new.cut)

    def _choose_runtime(self, context: Context, rows: int, task_count: int) -> int:
        """Start a cluster if that pays, and return how many threads each task may use."""
        settings = self.settings
        is_small = settings.workers is None and task_count <= MOST_TASKS_IN_PROCESS
        if not context.site.is_remote and (settings.workers == 0 or is_small):
            context.run.runtime = InProcess(listener=context.run.runtime.emit)
            return settings.threads or CPU_COUNT  # one task at a time, on all cores
        model = self.encoder.identity.name
        context.start_cluster(rows, [model] if os.path.isdir(model) else [])
        return 1  # a worker runs a task on each of its threads

    def _summary(self, rows: TextRows, counts: EmbeddingCounts) -> Summary:
        model = self.encoder.identity
        return {
            "status": counts.status,
            "job": "embed",
            "output": files.redact(self.destination.path),
            "model": model.name,
            "prompt": model.prompt or None,
            "rows": len(rows),
            "embedded": counts.embedded,
            "cut": counts.cut,
            "empty": rows.empty,
            "unreadable": counts.unreadable,
        }


def _chosen_model(settings: Settings) -> str:
    """Return the name of the model that --model names, as a folder or on the hub."""
    is_folder = settings.model and os.path.isdir(settings.model)
    return loading.model_name(settings.model if is_folder else settings.as_written("model"))


@contextlib.contextmanager
def _local_folder(run: Run) -> Iterator[str]:
    """Yield a local folder for the driver's own copies, in scratch where that is local."""
    home = run.folder("copies", uuid.uuid4().hex) if files.is_local(run.scratch) else None
    if home:
        os.makedirs(home)
    with tempfile.TemporaryDirectory(dir=home) as folder:
        yield folder


JOB = EmbedJob
