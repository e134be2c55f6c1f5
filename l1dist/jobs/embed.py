"""The embed job: a table of texts becomes the input of the other jobs.

A vector is found by the hash of its text, in the last output or in saved work. So rows may be
added, changed or sorted, also between a kill and the rerun, and no text is embedded twice.
"""

import contextlib
import os
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from l1dist.checks.verdicts import Checks
from l1dist.embedding import destination, loading, tasks
from l1dist.embedding.destination import Destination
from l1dist.embedding.encoder import Encoder
from l1dist.embedding.readability import too_many_unreadable
from l1dist.embedding.text_rows import TextRows
from l1dist.embedding.text_table import TextTable
from l1dist.embedding.vector_store import VectorStore
from l1dist.events import Event, Listener, StageStarted
from l1dist.jobs import summaries
from l1dist.runtime.base import InProcess
from l1dist.runtime.clusters import CPU_COUNT, Site
from l1dist.runtime.run import Run, check_reach, key_of
from l1dist.settings import Settings
from l1dist.store import files
from l1dist.store.work import Work

# This many distinct texts show whether the model can read the table.
SAMPLE_TEXTS = 2000
# Unless workers are asked for, this many tasks run in this process, which has the model loaded.
MOST_TASKS_IN_PROCESS = 8


@dataclass(frozen=True)
class Plan:
    """An embed job whose input, model and output have been opened."""

    settings: Settings
    source: TextTable
    encoder: Encoder
    destination: Destination
    checks: Checks
    sources: list[str]  # the path of the input, unless that is a frame


@dataclass(frozen=True)
class Tally:
    """What a run of the job did."""

    status: str
    unreadable: int  # how many rows have a text that the model cannot read
    embedded: int = 0  # how many distinct texts were embedded
    cut: int = 0  # how many of those were too long to be read whole


def plan(settings: Settings, held: Any = None) -> Plan:
    """Open everything that the job needs, and raise what it would raise before reading the rows."""
    is_folder = settings.model and os.path.isdir(settings.model)
    model = loading.model_name(settings.model if is_folder else settings.as_written("model"))
    loading.require_extra(model)
    path = files.absolute(settings.input) if held is None else None
    output = destination.checked_path(settings.output, path)
    source = TextTable.open(path or settings.input, settings.as_written("text"), held)
    checks = Checks(settings.allow or ())
    for name, message in source.doubts:
        checks.fail(name, message)
    encoder = loading.load_encoder(
        model, getattr(settings, "prompt", None), int8=getattr(settings, "int8", False)
    )
    opened = Destination.open(output, encoder.identity, overwrite=settings.overwrite)
    return Plan(settings, source, encoder, opened, checks, [path] if path else [])


def run_embed(
    settings: Settings, site: Site, listener: Listener, held: Any = None
) -> dict[str, Any]:
    """Run the job, and return its summary."""
    began = time.perf_counter()
    with files.explained(), contextlib.ExitStack() as stack:
        job = plan(settings, held)
        work = Work(job.destination.path, settings.scratch and files.absolute(settings.scratch))
        work.sources = job.sources
        stack.enter_context(work.claimed())

        def heard(event: Event) -> None:
            if isinstance(event, StageStarted):
                work.enter_stage(event.stage)
            listener(event)

        run = Run(site.quick_look(heard), work.scratch)

        def start_workers(rows: int) -> None:
            opened = site.open(rows, files.redact(job.destination.path), heard)
            run.runtime = stack.enter_context(opened)

        disk = stack.enter_context(_local_folder(run))
        rows = _scan(run, job, disk)
        if job.destination.last and job.destination.is_current(rows):
            tally = Tally("up-to-date", job.destination.last.unreadable)
        else:
            work.keep()
            tally = _embed(run, job, rows, disk, site, start_workers)
        return _summary(job, rows, tally) | summaries.of_run(run, time.perf_counter() - began)


@contextlib.contextmanager
def _local_folder(run: Run) -> Iterator[str]:
    """Yield a local folder for the driver's own copies, in scratch where that is local."""
    home = run.folder("copies", uuid.uuid4().hex) if files.is_local(run.scratch) else None
    if home:
        os.makedirs(home)
    with tempfile.TemporaryDirectory(dir=home) as folder:
        yield folder


def _scan(run: Run, job: Plan, disk: str) -> TextRows:
    """Copy the table, and check that the model can read it."""
    with run.stage("scan"):
        rows = TextRows.copy(job.source, os.path.join(disk, "rows"))
        sample = rows.sample(SAMPLE_TEXTS)
        readable = job.encoder.can_read(sample)
        message = too_many_unreadable(sample, readable, job.encoder.identity.name)
        job.checks.judge("unreadable-texts", message)
    run.warn([*job.source.warnings, *job.checks.warnings])
    return rows


def _embed(
    run: Run, job: Plan, rows: TextRows, disk: str, site: Site, start_workers: Callable[[int], None]
) -> Tally:
    """Embed the texts that have no vector yet, and write the output."""
    model = job.encoder.identity
    store = VectorStore(os.path.join(disk, "vectors"), rows, job.encoder.width)
    saved = tasks.SavedVectors(run.folder("vectors", key_of(model.name, model.prompt)), model)
    with run.stage("reuse"):
        job.destination.reuse(store, job.encoder)
        if job.destination.has_table(rows) and not store.missing.any():
            return Tally("up-to-date", store.unreadable_rows)
        run.resumed = saved.collect(store).embedded > 0
        folder = run.folder("texts", uuid.uuid4().hex)
        packs = tasks.save_texts(rows.texts(store.missing), model, folder)
    if packs:
        settings = job.settings
        is_small = settings.workers is None and len(packs) <= MOST_TASKS_IN_PROCESS
        stays = not site.is_remote and (settings.workers == 0 or is_small)
        if stays:
            run.runtime = InProcess(listener=run.runtime.emit)
        else:
            with run.stage("start"):
                start_workers(len(rows))
                if site.is_remote:
                    check_reach(run, [model.name] if os.path.isdir(model.name) else [])
        # A worker runs a task on each of its threads. This process runs one on all of its cores.
        threads = (settings.threads or CPU_COUNT) if stays else 1
        with run.stage("embed"):
            calls = [
                (pack, saved.folder, getattr(settings, "int8", False), threads) for pack in packs
            ]
            run.runtime.map("embed", tasks.embed_pack, calls)
    with run.stage("write"):
        new = saved.collect(store)
        job.destination.write(rows, store, job.sources)
    return Tally("done", store.unreadable_rows, new.embedded, new.cut)


def _summary(job: Plan, rows: TextRows, tally: Tally) -> dict[str, Any]:
    model = job.encoder.identity
    return {
        "status": tally.status,
        "job": "embed",
        "output": files.redact(job.destination.path),
        "model": model.name,
        "prompt": model.prompt or None,
        "rows": len(rows),
        "embedded": tally.embedded,
        "cut": tally.cut,
        "empty": rows.empty,
        "unreadable": tally.unreadable,
    }
