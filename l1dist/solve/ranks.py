"""What each rank does: load its shard, run the model, checkpoint, and save the answer."""

import copy
import time
from collections.abc import Generator
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from l1dist.errors import L1DistError
from l1dist.events import IrlsStep
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.methods import choose
from l1dist.models.problem import (
    History,
    Known,
    Nodes,
    Problem,
    RowLabels,
    Solution,
    State,
)
from l1dist.runtime.base import advance
from l1dist.runtime.run import task_path
from l1dist.shard.comm import Comm
from l1dist.shard.partition import locate, offsets, split_cells
from l1dist.store import files, packs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray

# A checkpoint is due once the work since the last has taken this many times as long as saving it.
WORK_PER_CHECKPOINT = 30
LABELS_AT_ONCE = 1 << 22
REVIEW = "review.pack"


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
    token: str | None
    resume: Checkpoint | None


@dataclass(frozen=True)
class Round:
    """Rank 0's word to the driver, which commits `checkpoint`: every rank has written its part."""

    coming: str
    step: IrlsStep | None
    checkpoint: Checkpoint | None


def save_row_labels(folder: str, name: str, rows: Array, codes: Array) -> None:
    """Leave labels for the ranks, in slices, so that none has to hold them all."""
    runs = [
        slice(start, start + LABELS_AT_ONCE) for start in range(0, len(rows) + 1, LABELS_AT_ONCE)
    ]
    sections = [packs.section(rows=rows[run].astype(np.int32), codes=codes[run]) for run in runs]
    packs.write(files.join(folder, f"{name}.pack"), [*sections, Section()])


def run_rank(solve: Solve, comm: Comm) -> Generator[Round, None, dict[str, Any]]:
    """The program of every rank. Rank 0's result describes the whole solve."""
    problem, graph = solve.problem, solve.graph
    cuts = split_cells(graph.meta["nodes"], comm.size)
    cells = range(cuts[comm.rank], cuts[comm.rank + 1])
    method = choose(problem.job, problem.method)
    nodes = _load(graph, cells, comm, method.dtype)
    previous = None if problem.previous_width is None else _labels(solve, cells, "previous")
    state = _restored(solve.resume, cells) if solve.resume else State()
    components, figures = graph.components(), {}
    known = Known(components["size"], components["bridge"], previous=previous)
    if problem.job == "label":
        known = replace(
            known, given=_labels(solve, cells, "given"), held=_labels(solve, cells, "held")
        )
    steps = method.solve(nodes, replace(problem, knn="neighbors" in graph.meta), known, state)
    solution = yield from _with_checkpoints(steps, solve, cells, state, comm)
    if problem.job == "label" and comm.rank == 0:
        suspects = solution.tables["suspects"]
        given = np.array(problem.places, np.int32)[suspects["given"]]
        tables = [Section(suspects | {"given": given}), Section(solution.tables["next"])]
        packs.write(files.join(solve.folder, REVIEW), tables)
        figures["suspects"] = len(given)
    state.arrays.clear()
    yield Round("save", None, None)
    answer = _as_published(solution, problem)
    _save(solve, cells, nodes, answer)
    labels = answer["labels"]
    differing = (
        [0, 0]
        if previous is None
        else [(labels[previous.nodes] != previous.codes).sum(), len(previous.rows)]
    )
    changed, compared = comm.allreduce(differing).tolist()
    traffic = [*asdict(comm.traffic).values(), nodes.graph.n, len(nodes.graph.halo.nodes)]
    names = [*asdict(comm.traffic), "nodes", "halo"]
    shards = [
        dict(zip(names, values.tolist(), strict=True))
        for values in comm.allgather(np.array(traffic))
    ]
    return figures | {
        "history": asdict(state.history),
        "sizes": nodes.sizes(labels, problem.width).astype(int).tolist(),
        "changed": changed / compared if compared else None,
        "shards": [
            {n: round(v, 3) if n == "waited" else int(v) for n, v in s.items()} for s in shards
        ],
    }


def _load(graph: StoredGraph, cells: range, comm: Comm, dtype: type) -> Nodes:
    starts = graph.starts[cells.start : cells.stop + 1] - graph.starts[cells.start]
    ends = offsets(graph.meta["entries"][cells.start : cells.stop])
    indptr = np.zeros(starts[-1] + 1, np.int64)
    columns, weights = np.empty(ends[-1], np.int32), np.empty(ends[-1], dtype)
    rows, first, component = (np.empty(starts[-1], np.int32) for _ in range(3))
    of_piece = graph.components()["of_piece"]
    for i, cell in enumerate(cells):
        edges, members = graph.edges(cell), graph.members(cell)
        own, entries = slice(starts[i], starts[i + 1]), slice(ends[i], ends[i + 1])
        indptr[1:][own] = ends[i] + edges["indptr"][1:]
        columns[entries], weights[entries] = edges["columns"], edges["weights"]
        rows[own], component[own] = np.bincount(members["nodes"]), of_piece[members["piece"]]
        first[own][members["nodes"][::-1]] = members["rows"][::-1]  # the last write stays
    return Nodes(ShardGraph.build(comm, indptr, columns, weights, starts), rows, first, component)


def _labels(solve: Solve, cells: range, name: str) -> RowLabels:
    """This shard's part of what `save_row_labels` left."""
    graph, found = solve.graph, [np.zeros((3, 0), np.int32)]
    members, index = [graph.members(cell) for cell in cells], 0
    while (part := packs.read(files.join(solve.folder, f"{name}.pack"), index)).arrays:
        for cell, table in zip(cells, members, strict=True):
            mine, places = locate(part["rows"], table["rows"])
            nodes = table["nodes"][mine] + (graph.starts[cell] - graph.starts[cells.start])
            found.append(np.array([table["rows"][mine], nodes, part["codes"][places]], np.int32))
        index += 1
    return RowLabels(*np.hstack(found))


def _with_checkpoints(
    steps: Generator[Any, None, Any], solve: Solve, cells: range, state: State, comm: Comm
) -> Generator[Round, None, Any]:
    """Pass on a model's pauses, saving its state by cell, so that any shards can take it up."""
    due, count = 0.0, 0
    while True:
        finished, pause = advance(steps)
        if finished:
            return pause
        checkpoint = None
        if solve.token and state.arrays and comm.from_root(lambda: time.monotonic() > due):  # noqa: B023
            began, count = time.monotonic(), count + 1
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

    # An empty shard still needs the arrays' names and types.
    parts = [part(cell) for cell in cells] or [
        Section({n: a[:0] for n, a in part(0).arrays.items()})
    ]
    arrays = {name: packs.joined(parts, name) for name in parts[0].arrays}
    return State(copy.deepcopy(checkpoint.history), arrays)


def _as_published(solution: Solution, problem: Problem) -> dict[str, Array]:
    if not (
        (solution.Q is None or np.isfinite(solution.Q).all())
        and np.isfinite(solution.confidence).all()
    ):
        raise L1DistError("the solve gave non-finite scores; nothing was published")
    places = problem.places or list(range(problem.columns))
    answer = {
        "labels": np.array([*places, -1], np.int32)[solution.labels],
        "confidence": np.clip(solution.confidence, 0, 1).astype(np.float32),
    }
    for name, block in {"scores": solution.Q, "probabilities": solution.probabilities}.items():
        if name in problem.keep and block is not None:
            answer[name] = np.zeros((len(block), problem.width), block.dtype)
            answer[name][:, places] = block
    return answer


def _save(solve: Solve, cells: range, nodes: Nodes, answer: dict[str, Array]) -> None:
    """Write each cell's answer by row, with a section for each chunk of the result."""
    bounds = np.arange(0, solve.graph.rows + solve.chunk_rows, solve.chunk_rows)
    for cell, start in zip(cells, nodes.graph.cells, strict=False):
        members = solve.graph.members(cell)
        cuts = np.searchsorted(members["rows"], bounds)
        sections = []
        for run in map(slice, cuts[:-1], cuts[1:]):
            values = {name: array[start + members["nodes"][run]] for name, array in answer.items()}
            sections.append(packs.section(rows=members["rows"][run], **values))
        packs.write(task_path(solve.folder, "answer", cell), sections)
