"""The embed job: a table of texts becomes the input of the other jobs.

A vector is found by the hash of its text, in the last output or in saved work. So rows may be
added, changed or sorted, also between a kill and the rerun, and no text is embedded twice.
"""

import contextlib
import hashlib
import os
import tempfile
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from l1dist.errors import DamagedError, InputError, SettingsError, some
from l1dist.events import Event, Listener, StageStarted
from l1dist.io import embedded, encoder, parquet
from l1dist.io.columns import plain
from l1dist.io.table_reader import Table, named, open_table
from l1dist.jobs import summaries
from l1dist.runtime.clusters import Site
from l1dist.runtime.run import Run, check_reach, key_of
from l1dist.settings import Settings
from l1dist.store import files, packs
from l1dist.store.packs import Section
from l1dist.store.work import Work

Array = np.ndarray

# A task takes seconds, which is all that a kill can lose, and sorts enough texts to pad little.
TASK_TEXTS = 1024
KEY = np.dtype("S16")
_EMPTY = b""


@dataclass(frozen=True)
class Plan:
    table: Table
    text: int  # the position of the column
    output: str
    model: str
    last: embedded.Record | None  # of the OUTPUT whose vectors may be kept


def plan(settings: Settings, held: Any = None) -> Plan:
    """Raises what the job would raise before its first task."""
    encoder.require()
    output = files.absolute(settings.output)
    if not output.lower().endswith(parquet.SUFFIXES):
        raise SettingsError(f"embed writes Parquet; end the name {settings.output} in .parquet")
    source = settings.input if held is not None else files.absolute(settings.input)
    if held is None and files.holds(source, output):
        raise InputError(f"OUTPUT {output} is, or is inside, the input; choose another OUTPUT")
    column = settings.as_written("text")
    table = open_table(source, [column], held=held)
    text = table.position(column, "name the one with the texts in --text")
    if twice := sorted({repr(name) for name in table.header if table.header.count(name) > 1}):
        raise InputError(f"{source} has several columns called {some(twice)}; rename all but one")
    if named(table.header, embedded.COLUMN):
        raise InputError(f'{source} has a column "{embedded.COLUMN}" already; rename or remove it')
    is_folder = settings.model and os.path.isdir(settings.model)
    model = encoder.model_name(settings.model if is_folder else settings.as_written("model"))
    last = embedded.record(output)
    if files.exists(output) and not (last and last.model == model):
        if not settings.overwrite:
            what = f"vectors of the model {last.model}" if last else "what embed did not write"
            raise InputError(
                f"OUTPUT {output} holds {what}; add --overwrite to replace it, or choose another "
                + ("OUTPUT or that --model" if last else "OUTPUT")
            )
        last = None
    return Plan(table, text, output, model, last)


def run_embed(
    settings: Settings, site: Site, listener: Listener, held: Any = None
) -> dict[str, Any]:
    began = time.perf_counter()
    with files.explained(), contextlib.ExitStack() as stack:
        job = plan(settings, held)
        work = Work(job.output, settings.scratch and files.absolute(settings.scratch))
        work.sources = sources = [] if held is not None else [job.table.name]
        stack.enter_context(work.claimed())

        def heard(event: Event) -> None:
            if isinstance(event, StageStarted):
                work.enter_stage(event.stage)
            listener(event)

        run = Run(site.quick_look(heard), work.scratch)
        disk = stack.enter_context(_on_disk(run))
        with run.stage("scan"):
            rows = _Rows.copy(job, os.path.join(disk, "rows"))
        summary: dict[str, Any] = {"status": "up-to-date", "job": "embed"}
        summary |= {"output": files.redact(job.output)}
        summary |= {"model": job.model, "embedded": 0, "cut": 0}
        text, last = job.table.header[job.text], job.last
        if not (last and (last.table, last.text) == (rows.fingerprint, text)):
            known = _Vectors(os.path.join(disk, "vectors"), job)
            done = run.folder("vectors", key_of(job.model))
            with run.stage("reuse"):
                for texts, vectors in embedded.read(job.output, last.text) if last else ():
                    known.add(_keys(_strings(texts, job.output)), vectors)
                saved = known.add_saved(done)
                run.resumed = bool(saved)
                tasks = _tasks(run, rows, known)
            if tasks:
                work.keep()
                with run.stage("start"):
                    opened = site.open(len(rows.keys), files.redact(job.output), heard)
                    run.runtime = stack.enter_context(opened)
                    if site.is_remote:
                        check_reach(run, [job.model] * os.path.isdir(job.model))
                with run.stage("embed"):
                    run.runtime.map("embed", _embed, [(job.model, path, done) for path in tasks])
            with run.stage("write"):
                count = known.add_saved(done) - saved
                made = embedded.Record(
                    job.model, text, job.table.header, rows.fingerprint, known.probe
                )
                with files.replacing(job.output, sources) as path:
                    embedded.write(path, made, rows.schema, known.beside(rows))
            summary |= {"status": "done", "embedded": count, "cut": known.cut}
        counts = {"rows": len(rows.keys), "empty": int((rows.keys == _EMPTY).sum())}
        return summary | counts | summaries.of_run(run, time.perf_counter() - began)


@contextlib.contextmanager
def _on_disk(run: Run) -> Iterator[str]:
    """A local folder for the driver's own copies, in scratch where that is local."""
    home = run.folder("copies", uuid.uuid4().hex) if files.is_local(run.scratch) else None
    if home:
        os.makedirs(home)
    with tempfile.TemporaryDirectory(dir=home) as folder:
        yield folder


def _strings(column: pa.Array | pa.ChunkedArray, name: str) -> list[str]:
    chunks = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    values = plain(chunks, name).cast(pa.large_string())
    return [text.strip() for text in values.fill_null("").to_pylist()]


def _keys(texts: Iterable[str]) -> Array:
    digests = (text and hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts)
    return np.array([digest or _EMPTY for digest in digests], KEY)


@dataclass(frozen=True)
class _Rows:
    """A copy of the input, which cannot change under the job, and the key of each row's text."""

    path: str
    schema: pa.Schema
    text: int
    keys: Array
    fingerprint: str

    @classmethod
    def copy(cls, job: Plan, path: str) -> "_Rows":
        table, keys, writer = job.table, [], None
        where = f'{table.name} column "{table.header[job.text]}"'
        with contextlib.ExitStack() as stack:
            for cells in table.batches(range(len(table.header))):
                part = pa.table(cells.columns, table.header).combine_chunks()
                keys.append(_keys(_strings(part[job.text], where)))
                writer = writer or stack.enter_context(pa.ipc.new_stream(path, part.schema))
                writer.write_table(part, embedded.GROUP_ROWS)
        if not any((part != _EMPTY).any() for part in keys):
            raise InputError(f"{where} holds no text; name the one with the texts in --text")
        with open(path, "rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(path, part.schema, job.text, np.concatenate(keys), fingerprint)

    def batches(self) -> Iterator[tuple[pa.RecordBatch, slice]]:
        stop = 0
        with pa.OSFile(self.path) as file:
            for batch in pa.ipc.open_stream(file):
                stop += len(batch)
                yield batch, slice(stop - len(batch), stop)


class _Vectors:
    """The vectors that are known, in a file, and their keys in memory."""

    def __init__(self, path: str, job: Plan) -> None:
        self._path, self._job = path, job
        self._packs: set[str] = set()
        self.keys = [np.zeros(0, KEY)]
        self.probe = job.last.probe if job.last else []
        self.embedded = self.cut = 0

    def add(self, keys: Array, vectors: Array) -> None:
        self.keys.append(keys)
        with open(self._path, "ab") as file:
            file.write(np.ascontiguousarray(vectors, np.float32).data)

    def add_saved(self, folder: str) -> int:
        """Take up what tasks have left, and return how many texts they embedded."""
        for name in files.names(folder):
            if name in self._packs or not name.endswith(".pack"):
                continue
            try:
                saved = packs.read(files.join(folder, name))
            except DamagedError:  # its texts count as new again
                files.remove(files.join(folder, name))
                continue
            self.probe = self.probe or saved.meta["probe"]
            if not encoder.same_model(self.probe, saved.meta["probe"]):
                files.remove(folder)
                raise InputError(
                    f"the model {self._job.model} has changed since some texts of "
                    f"{self._job.output} were embedded; restore it, or choose another OUTPUT"
                )
            self.add(saved["keys"].view(KEY), saved["vectors"])
            self._packs.add(name)
            self.embedded += len(saved["vectors"])
            self.cut += saved.meta["cut"]
        return self.embedded

    def beside(self, rows: _Rows) -> Iterator[tuple[pa.RecordBatch, Array]]:
        """Each batch of rows with its vectors. An empty text gets zeros: an unknown row."""
        keys, first = np.unique(np.concatenate(self.keys), return_index=True)
        for batch, run in rows.batches():
            wanted = rows.keys[run]
            places = np.searchsorted(keys, wanted).clip(max=len(keys) - 1)
            if ((keys[places] != wanted) & (wanted != _EMPTY)).any():
                raise DamagedError("saved vectors were damaged; run the same command again")
            # Mapped anew for each batch, so that the pages that were read do not add up.
            stored = np.memmap(self._path, np.float32, "r").reshape(-1, len(self.probe))
            yield batch, stored[first[places]] * (wanted != _EMPTY)[:, None]


def _tasks(run: Run, rows: _Rows, known: _Vectors) -> list[str]:
    """Save the distinct texts that have no vector yet, in one pack for each task."""
    keys, first = np.unique(rows.keys, return_index=True)
    new = np.zeros(len(rows.keys), bool)
    new[first[~np.isin(keys, np.concatenate(known.keys)) & (keys != _EMPTY)]] = True
    folder, paths, left = run.folder("texts", uuid.uuid4().hex), [], int(new.sum())
    waiting: list[str] = []
    for batch, places in rows.batches():
        waiting += _strings(batch[rows.text].filter(new[places]), rows.path)
        while waiting and len(waiting) >= min(TASK_TEXTS, left):
            texts, waiting = waiting[:TASK_TEXTS], waiting[TASK_TEXTS:]
            paths.append(files.join(folder, f"{key_of(texts)}.pack"))
            packs.write(paths[-1], [Section(meta=texts)])
            left -= len(texts)
    return paths


def _embed(model: str, path: str, done: str) -> None:
    texts = packs.read(path).meta
    found = encoder.encode(model, texts)
    arrays = {"keys": _keys(texts).view(np.uint8), "vectors": found.vectors}
    saved = Section(arrays, {"cut": found.cut, "probe": found.probe})
    packs.write(files.join(done, path.rpartition("/")[2]), [saved])
