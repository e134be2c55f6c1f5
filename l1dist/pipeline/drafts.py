"""Writing a result in scratch, ready to be published."""

import importlib.metadata
import uuid
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.errors import L1DistError
from l1dist.pipeline.inputs import Inputs
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox
from l1dist.store import files, groups, results
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.packs import Section
from l1dist.store.results import Draft

LIBRARIES = ("l1dist", "dask", "dask-ml", "numba", "numpy", "pynndescent", "scipy", "zarr")


def version() -> str:
    return importlib.metadata.version("l1dist")


def start_draft(run: Run, inputs: Inputs, chunk_rows: int) -> Draft:
    """An empty result with its ids, classes and text."""
    draft = Draft(run.folder("draft", uuid.uuid4().hex), inputs.rows, chunk_rows)
    if inputs.ids is not None:
        draft.add("ids", inputs.ids)
    if inputs.classes is not None:
        draft.add("classes", np.array(inputs.classes, np.dtypes.StringDType()))
    if inputs.text is not None:
        # By the driver, since text that the caller holds would travel whole with every task.
        texts = replace(draft, chunk_rows=inputs.text.RUN_ROWS)
        texts.create("text")
        for start in range(0, draft.rows, texts.chunk_rows):
            stop = min(start + texts.chunk_rows, draft.rows)
            texts.write(start, {"text": inputs.text.read(start, stop)})
    return draft


def write_answer(
    run: Run,
    draft: Draft,
    chunks: list[Inbox],
    members: dict[str, list],
    *,
    own_types: bool = False,
) -> None:
    """`members` has the type and the shape of a row of each array in the mail."""
    for name, (dtype, shape) in members.items():
        draft.create(name, columns=shape[0] if shape else 0, dtype=dtype if own_types else None)
    work = [(draft, index * draft.chunk_rows, inbox) for index, inbox in enumerate(chunks)]
    run.runtime.map("write", write_chunk, work)


def write_chunk(draft: Draft, start: int, inbox: Inbox) -> None:
    """The task that fills one chunk of every member."""
    values = inbox.read().get("answer", {"rows": np.zeros(0, int)})
    order = np.argsort(rows := values.pop("rows"), kind="stable")
    if not np.array_equal(rows[order], np.arange(start, min(start + draft.chunk_rows, draft.rows))):
        raise L1DistError(f"the answer lacks rows after row {start:,}; nothing was published")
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
    StoredGraph.commit(target.folder, meta, graph.components().arrays, graph.geometry().arrays)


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
        "keeps_method": inputs.keeps_method,
        "finished": results.now(),
    }
    draft.seal(record)
