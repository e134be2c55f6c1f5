"""What each rank does: load its shard, run the model, checkpoint, and save the answer."""

import copy
import time
from collections.abc import Generator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from l1dist.events import IrlsStep
from l1dist.linalg.comm import Comm
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.partition import offsets, split_cells
from l1dist.models import methods
from l1dist.models.points import Points
from l1dist.models.problem import (
    History,
    Known,
    Nodes,
    Problem,
    State,
)
from l1dist.neighbors.space import Space
from l1dist.runtime.base import advance
from l1dist.solve import answers
from l1dist.solve.delivery import delivered
from l1dist.store import files, groups, packs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray

# A checkpoint is due once the work since the last has taken this many times as long as saving it.
WORK_PER_CHECKPOINT = 30


@dataclass(frozen=True)
class Checkpoint:
    folder: str
    history: History


@dataclass(frozen=True)
class Solve:
    """One attempt. `token` names its checkpoints; without one it saves none."""

    problem: Problem
    graph: StoredGraph
    folder: str
    chunk_rows: int
    kinds: tuple[str, ...]  # of the labels that were delivered
    previous_model: str | None  # the path of the arrays that the previous result fitted
    token: str | None
    resume: Checkpoint | None
    most_clusters: int | None  # whose scores fit in the workers' memory, if that is a limit


@dataclass(frozen=True)
class Round:
    """Rank 0's word to the driver, which commits `checkpoint`: every rank has written its part."""

    coming: str
    step: IrlsStep | None
    checkpoint: Checkpoint | None


def run_rank(solve: Solve, comm: Comm) -> Generator[Round, None, dict[str, Any]]:
    """The program of every rank. Rank 0's result describes the whole solve."""
    graph = solve.graph
    problem = replace(solve.problem, knn="neighbors" in graph.meta)
    cuts = split_cells(graph.meta["nodes"], comm.size)
    cells = range(cuts[comm.rank], cuts[comm.rank + 1])
    method = methods.of(problem)
    nodes = _load(graph, cells, comm, method.dtype)
    if method.uses_points:
        nodes = replace(nodes, points=_points(graph, cells, nodes.graph.cells))
    state = _restored(solve.resume, cells) if solve.resume else State()
    components = graph.components()
    labels: dict[str, Any] = {
        kind: delivered(solve.folder, kind, cells, nodes.graph.cells) for kind in solve.kinds
    }
    known = Known(
        components["size"], components["bridge"], most_clusters=solve.most_clusters, **labels
    )
    if solve.previous_model:
        model = groups.read(solve.previous_model).arrays
        known = replace(known, previous_model=model)
    solution = yield from _with_checkpoints(
        method.solve(nodes, problem, known, state), solve, cells, state, comm
    )
    state.arrays.clear()
    yield Round("save", None, None)
    figures = answers.save(
        solve.folder, graph, cells, solve.chunk_rows, problem, nodes, known, solution
    )
    return figures | {"history": asdict(state.history), "shards": _shard_figures(nodes.graph)}


def _shard_figures(graph: ShardGraph) -> list[dict[str, float]]:
    """Return every shard's traffic and size. Communicates."""
    own = asdict(graph.comm.traffic) | {"nodes": graph.n, "halo": len(graph.halo.nodes)}
    shards = []
    for values in graph.comm.allgather(np.array(list(own.values()))):
        measured = dict(zip(own, values.tolist(), strict=True))
        counts = {name: int(value) for name, value in measured.items()}
        shards.append(counts | {"waited": round(measured["waited"], 3)})
    return shards


def _load(graph: StoredGraph, cells: range, comm: Comm, dtype: type) -> Nodes:
    starts = graph.starts[cells.start : cells.stop + 1] - graph.starts[cells.start]
    ends = offsets(graph.meta["entries"][cells.start : cells.stop])
    indptr = np.zeros(starts[-1] + 1, np.int64)
    columns = np.empty(ends[-1], np.int32)
    weights = np.empty(ends[-1], dtype)
    rows, first, component = (np.empty(starts[-1], np.int32) for _ in range(3))
    of_piece = graph.components()["of_piece"]
    for i, cell in enumerate(cells):
        edges = graph.edges(cell)
        members = graph.members(cell)
        own = slice(starts[i], starts[i + 1])
        entries = slice(ends[i], ends[i + 1])
        indptr[1:][own] = ends[i] + edges["indptr"][1:]
        columns[entries] = edges["columns"]
        weights[entries] = edges["weights"]
        rows[own] = np.bincount(members["nodes"])
        component[own] = of_piece[members["piece"]]
        first[own][members["nodes"][::-1]] = members["rows"][::-1]  # the last write stays
    return Nodes(ShardGraph.build(comm, indptr, columns, weights, starts), rows, first, component)


def _points(graph: StoredGraph, cells: range, starts: Array) -> Points:
    space = Space.from_arrays(graph.geometry().arrays)
    codes = np.empty((starts[-1], space.dimensions), np.int8 if space.step else np.float32)
    for cell, start, stop in zip(cells, starts, starts[1:], strict=False):
        codes[start:stop] = graph.parts.read("points", cell)["points"]
    return Points(codes, starts, float(space.step) or 1.0)


def _with_checkpoints(
    steps: Generator[Any, None, Any], solve: Solve, cells: range, state: State, comm: Comm
) -> Generator[Round, None, Any]:
    """Pass on a model's pauses, saving its state by cell, so that any shards can take it up."""
    due = 0.0
    count = 0
    while True:
        finished, pause = advance(steps)
        if finished:
            return pause
        checkpoint = None
        if solve.token and state.arrays and comm.from_root(lambda: time.monotonic() > due):  # noqa: B023
            began = time.monotonic()
            count += 1
            folder = files.join(solve.folder, f"checkpoint-{solve.token}-{count}")
            for i, cell in enumerate(cells):
                own = slice(state.cells[i], state.cells[i + 1])
                part = Section({name: array[own] for name, array in state.arrays.items()})
                packs.write(files.join(folder, f"{cell}.pack"), [part])
            comm.allreduce(0)  # now every rank has written
            due = time.monotonic() + WORK_PER_CHECKPOINT * (time.monotonic() - began)
            checkpoint = Checkpoint(folder, state.history)
        yield Round(pause.coming, pause.step, checkpoint)


def _restored(checkpoint: Checkpoint, cells: range) -> State:
    def part(cell: int) -> Section:
        return packs.read(files.join(checkpoint.folder, f"{cell}.pack"))

    parts = [part(cell) for cell in cells]
    if not parts:  # an empty shard still needs the arrays' names and types
        parts = [Section({name: array[:0] for name, array in part(0).arrays.items()})]
    arrays = {name: packs.joined(parts, name) for name in parts[0].arrays}
    return State(copy.deepcopy(checkpoint.history), arrays)
