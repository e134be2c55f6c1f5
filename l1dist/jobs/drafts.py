"""Writing a result in scratch, ready to be published."""

import importlib.metadata
import uuid
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.errors import L1DistError
from l1dist.io.text import Text
from l1dist.jobs.inputs import Inputs
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox
from l1dist.store import files, groups, results
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.packs import Section
from l1dist.store.results import Draft

LIBRARIES = ("l1dist", "dask", "dask-ml", "numba", "numpy", "pynndescent", "scipy", "zarr")
# What a row without an answer has in place of the members' fill values.
UNKNOWN = {"novelty": 1, "distance": np.nan, "nearest": -1}

Members = dict[str, np.ndarray]


def version() -> str:
    return importlib.metadata.version("l1dist")


def start_draft(run: Run, inputs: Inputs, chunk_rows: int) -> Draft:
    """An empty result with its ids, classes and text."""
    draft = Draft(run.folder("draft", uuid.uuid4().hex), inputs.rows, chunk_rows)
    # The driver writes text itself, so its chunks need not fit those that the tasks write.
    texts = replace(draft, chunk_rows=Text.RUN_ROWS)
    if inputs.ids is not None:
        ids = draft if inputs.ids.dtype.kind in "iu" else texts
        ids.create("ids", dtype=inputs.ids.dtype)
        for start in range(0, ids.rows, ids.chunk_rows):  # all at once would copy them all
            ids.write(start, {"ids": inputs.ids[start : start + ids.chunk_rows]})
    if inputs.index is not None:
        texts.add("index", inputs.index)
    if inputs.classes is not None:
        draft.add("classes", np.array(inputs.classes, np.dtypes.StringDType()))
    if inputs.text is not None:
        # By the driver, since text that the caller holds would travel whole with every task.
        texts.create("text")
        for start in range(0, draft.rows, texts.chunk_rows):
            stop = min(start + texts.chunk_rows, draft.rows)
            texts.write(start, {"text": inputs.text.read(start, stop)})
    names = inputs.feature_names()
    if names:
        path = files.join(draft.path, results.MODEL, results.FEATURES)
        groups.write(path, Section(meta=names))
    return draft


def forget(members: Members, rows: np.ndarray) -> None:
    """Make some rows unknown."""
    for name, values in members.items():
        even = 1 / values.shape[1] if name == "probabilities" else results.MEMBERS[name][2]
        values[rows] = UNKNOWN.get(name, even)


def write_answer(
    run: Run,
    draft: Draft,
    chunks: list[Inbox],
    members: dict[str, list],
    *,
    own_types: bool = False,
    finish: Callable[[Members], Members] = dict,
) -> None:
    """`members` has the type and the shape of a row of each array to store.

    Tasks pass each chunk's mail through `finish`. The blank rows of the draft's graph get no mail.
    """
    for name, (dtype, shape) in members.items():
        own = own_types or results.MEMBERS[name][1] is None
        draft.create(name, columns=shape[0] if shape else 0, dtype=np.dtype(dtype) if own else None)
    graph = files.join(draft.path, results.MODEL, results.GRAPH)
    blank = StoredGraph.open(graph).blank_rows() if groups.exists(graph) else np.zeros(0, int)
    starts = np.arange(len(chunks)) * draft.chunk_rows
    each = zip(
        starts.tolist(), chunks, np.split(blank, blank.searchsorted(starts[1:])), strict=True
    )
    work = [(draft, *chunk, members, finish) for chunk in each]
    run.runtime.map("write", write_chunk, work)


def write_chunk(
    draft: Draft,
    start: int,
    inbox: Inbox,
    blank: np.ndarray,
    members: dict[str, list],
    finish: Callable[[Members], Members],
) -> None:
    """The task that fills one chunk of every member."""
    values = inbox.read().get("answer", {"rows": blank[:0]})
    order = np.argsort(rows := np.append(values.pop("rows"), blank), kind="stable")
    if not np.array_equal(rows[order], np.arange(start, min(start + draft.chunk_rows, draft.rows))):
        raise L1DistError(f"the answer lacks rows after row {start:,}; nothing was published")
    values = values and finish(values)
    if len(blank):
        unknown = {n: np.empty((len(blank), *shape), kind) for n, (kind, shape) in members.items()}
        forget(unknown, np.arange(len(blank)))
        values = {n: np.concatenate([values.get(n, v[:0]), v]) for n, v in unknown.items()}
    draft.write(start, {name: column[order] for name, column in values.items()})


def write_model(
    run: Run, draft: Draft, graph: StoredGraph, solved: str | None, *, lean: bool
) -> None:
    """Store the graph and, from the folder of a solve, what that left."""
    model = files.join(draft.path, results.MODEL)
    meta = {
        name: value for name, value in graph.meta.items() if not (lean and name == "point_bytes")
    }
    target = StoredGraph(files.join(model, results.GRAPH), meta)
    # Scratch is about to go, so its files can be taken over. Two results never share one.
    ours = files.holds(run.scratch, graph.folder)
    copies = [(graph.parts, target.kinds, target.folder, ours)]
    if solved:
        left = files.join(solved, results.MODEL)
        for name in results.fitted_groups(left):
            groups.copy(files.join(left, name), files.join(model, name), may_link=True)
        if target.has_points:
            copies.append((Parts(left), (results.ANSWERS,), model, True))
            groups.write(files.join(model, results.ANSWERS), Section())
    run.runtime.map("store-graph", _store, [(copies, cell) for cell in range(graph.cells)])
    whole = graph.components().arrays, graph.geometry().arrays, graph.blank_rows()
    StoredGraph.commit(target.folder, meta, *whole)


def _store(copies: list[tuple[Parts, tuple[str, ...], str, bool]], cell: int) -> None:
    for parts, kinds, target, may_link in copies:
        parts.copy(kinds, cell, target, may_link)


def seal(draft: Draft, inputs: Inputs, record: dict[str, Any]) -> None:
    settings = inputs.settings.model_dump()
    if inputs.problem:
        settings |= {"method": inputs.problem.method, **vars(inputs.problem.stopping)}
    record |= {
        "settings": {n: files.redact(v) if isinstance(v, str) else v for n, v in settings.items()},
        "versions": {name: importlib.metadata.version(name) for name in LIBRARIES},
        "finished": results.now(),
    }
    draft.seal(record)
