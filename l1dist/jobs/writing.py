"""Writing a result in scratch, ready to be published."""

import importlib.metadata
from typing import Any

import numpy as np

from l1dist.errors import L1DistError
from l1dist.jobs.opening import Inputs
from l1dist.runtime.run import Run
from l1dist.solve import ranks, solving
from l1dist.store import files, packs, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Draft

LIBRARIES = ("l1dist", "dask", "dask-ml", "numba", "numpy", "pynndescent", "scipy", "zarr")
CELLS_AT_ONCE = 4


def version() -> str:
    return importlib.metadata.version("l1dist")


def start_draft(inputs: Inputs, folder: str, chunk_rows: int) -> Draft:
    """An empty result with its ids and classes."""
    draft = Draft(folder, inputs.rows, chunk_rows)
    if inputs.ids is not None:
        draft.add("ids", inputs.ids)
    if inputs.classes is not None:
        draft.add("classes", np.array(inputs.classes, np.dtypes.StringDType()))
    if inputs.settings.job != "graph":
        draft.create("labels")
        draft.create("confidence")
    if inputs.problem and inputs.settings.scores:
        draft.create("scores", columns=inputs.problem.width)
    return draft


def write_chunk(
    draft: Draft, start: int, folder: str, name: str, sources: list[int] | range, chunk: int
) -> np.ndarray:
    """The task that fills one chunk of every member. Returns the rows by label, from −1."""
    values = solving.read_chunk(folder, name, sources, chunk)
    if len(values["labels"]) != min(draft.chunk_rows, draft.rows - start):
        raise L1DistError(f"the answer lacks rows after row {start:,}; nothing was published")
    draft.write(start, values)
    return np.bincount(values["labels"] + 1)


def write_answer(run: Run, draft: Draft, answer: solving.Answer) -> None:
    cells = range(answer.cells)
    chunks = [
        (draft, i * draft.chunk_rows, answer.folder, "answer", cells, i) for i in answer.chunks
    ]
    run.runtime.map("write", write_chunk, chunks)
    if "suspects" in answer.outcome:
        review = packs.verified(files.join(answer.folder, ranks.REVIEW))
        files.write(files.join(draft.path, results.REVIEW), [review])


def write_graph(run: Run, draft: Draft, graph: StoredGraph) -> None:
    target = StoredGraph(files.join(draft.path, results.GRAPH), graph.meta)
    # Scratch is about to go, so its files can be taken over. Two results never share one.
    ours = files.holds(run.scratch, graph.folder)
    pairs = list(zip(graph.paths, target.paths, strict=True))
    batches = [(pairs[i : i + CELLS_AT_ONCE], ours) for i in range(0, len(pairs), CELLS_AT_ONCE)]
    run.runtime.map("store-graph", _store, batches)


def _store(pairs: list[tuple[str, str]], may_link: bool) -> None:
    for source, target in pairs:
        content = packs.verified(source)
        if not (may_link and files.link(source, target)):
            files.write(target, [content])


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
