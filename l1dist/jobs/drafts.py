"""Writing a result in scratch, ready to be published."""

import importlib.metadata
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.errors import L1DistError
from l1dist.io.text import Text
from l1dist.jobs.input_rows import InputRows
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox
from l1dist.store import concurrency, files, groups, kept_columns, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section
from l1dist.store.results import Draft

LIBRARIES = ("l1dist", "dask", "dask-ml", "numba", "numpy", "pynndescent", "scipy", "zarr")
# What a row without an answer has, where that is not the member's fill value.
UNKNOWN = {"novelty": 1, "distance": np.nan, "nearest": -1}
# A reader needs several times the size of a chunk of texts, so long texts get fewer rows in each.
TEXT_CHUNK_BYTES = 8 << 20

Members = dict[str, np.ndarray]  # some rows of the result's arrays, by their names


def version() -> str:
    return importlib.metadata.version("l1dist")


def start(run: Run, rows: InputRows, classes: list[str] | None, chunk_rows: int) -> Draft:
    """Return a new draft that has the rows' ids, text and kept columns, and the classes."""
    draft = Draft(run.folder("draft", uuid.uuid4().hex), rows.count, chunk_rows)
    # The driver writes text itself, since text that the caller holds would travel whole with every
    # task. So its chunks need not fit those that the tasks write.
    of_text = replace(draft, chunk_rows=Text.RUN_ROWS)
    ids = rows.names.ids
    if ids is not None:
        of_ids = draft if ids.dtype.kind in "iu" else of_text
        of_ids.create("ids", dtype=ids.dtype)
        _write_by_chunks(of_ids, "ids", lambda first, stop: ids[first:stop])
    if rows.names.index is not None:
        of_text.add("index", rows.names.index)
    if classes is not None:
        draft.add("classes", np.array(classes, np.dtypes.StringDType()))
    if rows.text is not None:
        replace(draft, chunk_rows=_text_chunk_rows(rows.text)).create("text")
        _write_by_chunks(of_text, "text", rows.text.read)
    if rows.kept is not None:
        kept_columns.write(files.join(draft.path, results.MODEL), rows.kept)
    return draft


def _text_chunk_rows(text: Text) -> int:
    """Return the rows of a stored chunk of texts. It divides `Text.RUN_ROWS`."""
    chunk_rows = Text.RUN_ROWS
    while chunk_rows % 2 == 0 and chunk_rows * text.row_bytes > TEXT_CHUNK_BYTES:
        chunk_rows //= 2
    return chunk_rows


def _write_by_chunks(draft: Draft, name: str, read: Callable[[int, int], np.ndarray]) -> None:
    """Write a member a chunk at a time, since writing it at once would copy it whole."""
    for first in range(0, draft.rows, draft.chunk_rows):
        stop = min(first + draft.chunk_rows, draft.rows)
        draft.write(first, {name: read(first, stop)})


def write_feature_names(draft: Draft, names: list[str] | None) -> None:
    if names:
        groups.write(files.join(draft.path, results.MODEL, results.FEATURES), Section(meta=names))


def forget(members: Members, rows: np.ndarray) -> None:
    """Make some rows unknown, in place."""
    for name, values in members.items():
        if name == "probabilities":
            values[rows] = 1 / values.shape[1]
        else:
            values[rows] = UNKNOWN.get(name, results.MEMBERS[name].fill_value)


def write_answer(
    run: Run,
    draft: Draft,
    chunks: list[Inbox],
    members: dict[str, list],
    *,
    own_types: bool = False,
    finish: Callable[[Members], Members] = dict,
) -> None:
    """Write the answers, in a task for each chunk of rows, which passes them through `finish`.

    `members` has the type of each array and the shape of one of its rows. With `own_types` that
    type is stored, and not the format's. No answer comes for the blank rows of the draft's graph.
    """
    with concurrency.writing_together():
        for name, (dtype, shape) in members.items():
            keeps_type = own_types or results.MEMBERS[name].dtype is None
            columns = shape[0] if shape else 0
            draft.create(name, columns=columns, dtype=np.dtype(dtype) if keeps_type else None)

    graph_folder = files.join(draft.path, results.MODEL, results.GRAPH)
    blank = np.zeros(0, int)
    if groups.exists(graph_folder):
        blank = StoredGraph.open(graph_folder).blank_rows()
    starts = np.arange(len(chunks)) * draft.chunk_rows
    blank_by_chunk = np.split(blank, blank.searchsorted(starts[1:]))
    calls = [
        (draft, first, inbox, blank_rows, members, finish)
        for first, inbox, blank_rows in zip(starts.tolist(), chunks, blank_by_chunk, strict=True)
    ]
    run.runtime.map("write", write_chunk, calls)


def write_chunk(
    draft: Draft,
    first: int,
    inbox: Inbox,
    blank: np.ndarray,
    members: dict[str, list],
    finish: Callable[[Members], Members],
) -> None:
    """The task that fills the chunk of every member that begins at the row `first`."""
    values = inbox.read().get("answer", {"rows": blank[:0]})
    rows = np.append(values.pop("rows"), blank)
    order = np.argsort(rows, kind="stable")
    expected = np.arange(first, min(first + draft.chunk_rows, draft.rows))
    if not np.array_equal(rows[order], expected):
        raise L1DistError(f"the answer lacks rows after row {first:,}; nothing was published")

    if values:
        values = finish(values)
    if len(blank):
        unknown = {
            name: np.empty((len(blank), *shape), dtype) for name, (dtype, shape) in members.items()
        }
        forget(unknown, np.arange(len(blank)))
        for name, of_blank in unknown.items():
            values[name] = np.concatenate([values.get(name, of_blank[:0]), of_blank])
    draft.write(first, {name: column[order] for name, column in values.items()})


def seal(draft: Draft, settings: dict[str, Any], record: dict[str, Any]) -> None:
    """Write the draft's record, which makes it a finished result."""
    versions = {name: importlib.metadata.version(name) for name in LIBRARIES}
    draft.seal(record | {"settings": settings, "versions": versions, "finished": results.now()})
