"""What each rank does: load its shard, run the method, checkpoint, and save the answer."""

import time
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

from l1dist.events import IrlsStep
from l1dist.linalg.comm import Comm
from l1dist.models import methods
from l1dist.models.problem import Known, Nodes, Pause, Problem, Solution, State
from l1dist.runtime.base import advance
from l1dist.solve import carrying, checkpoints, shards
from l1dist.solve.checkpoints import Checkpoint
from l1dist.solve.delivery import delivered
from l1dist.solve.outcomes import SolveOutcome
from l1dist.solve.saving import AnswerWriter
from l1dist.store import cache, concurrency, files, groups, results
from l1dist.store.graphs import StoredGraph

# A checkpoint is due once the work since the last has taken this many times as long as saving it.
WORK_PER_CHECKPOINT = 30


@dataclass(frozen=True)
class RankTask:
    """What every rank is told. The last three fields are set anew for each attempt."""

    problem: Problem
    graph: StoredGraph
    folder: str  # of the solve, in scratch
    chunk_rows: int  # the rows in each chunk of the result
    label_kinds: tuple[str, ...]  # the fields of `Known` for which labels were delivered
    earlier_model: str | None  # the folder `model` of the result or solve that this one follows
    token: str | None = None  # it names this attempt's checkpoints; without one none are saved
    resume: Checkpoint | None = None
    most_clusters: int | None = None  # whose scores fit in the workers' memory, if that is a limit


@dataclass(frozen=True)
class RoundReport:
    """What rank 0 tells the driver whenever the ranks pause."""

    coming: str  # the name of the next round
    step: IrlsStep | None = None  # the step that has just been taken
    checkpoint: Checkpoint | None = None  # every rank has saved it, and the driver commits it


def run_rank(task: RankTask, comm: Comm) -> Generator[RoundReport, None, SolveOutcome]:
    """Run one rank's part of the solve, and return the outcome of all of it. Communicates."""
    graph = task.graph
    problem = replace(task.problem, knn="neighbors" in graph.meta)
    method = methods.of(problem)
    cells = shards.cells_of(graph, comm)
    nodes = shards.load_nodes(graph, cells, comm, method.dtype)
    if method.uses_points:
        nodes = replace(nodes, points=shards.load_points(graph, cells, nodes.graph.cells))
    state = task.resume.load(cells) if task.resume else State()
    known = _load_known(task, cells, nodes)
    carrier = carrying.Carrier(nodes, cells, graph.cells)
    if task.earlier_model and method.uses_points:
        known = replace(known, carried=carrier.load(task.earlier_model))
    cache.shrink()  # to make room for the solve

    steps = method.solve(nodes, problem, known, state)
    solution = yield from _with_checkpoints(steps, task, cells, state, comm)
    state.arrays.clear()

    yield RoundReport("save")
    writer = AnswerWriter(task.folder, graph, cells, task.chunk_rows)
    with concurrency.writing_together():
        figures = writer.save(problem, nodes, known, solution)
        if solution.carried:
            carrier.save(files.join(task.folder, results.MODEL), solution.carried)
    return SolveOutcome(figures, state.history, shards.figures(nodes.graph))


def _load_known(task: RankTask, cells: range, nodes: Nodes) -> Known:
    """Return what the method knows besides the graph: this shard's labels, and the last model."""
    components = task.graph.components()
    labels: dict[str, Any] = {
        kind: delivered(task.folder, kind, cells, nodes.graph.cells) for kind in task.label_kinds
    }
    known = Known(
        components["size"], components["bridge"], most_clusters=task.most_clusters, **labels
    )
    if task.earlier_model:
        fitted = groups.read(files.join(task.earlier_model, results.FITTED))
        known = replace(known, previous_model=fitted.arrays)
    return known


def _with_checkpoints(
    steps: Generator[Pause, None, Solution], task: RankTask, cells: range, state: State, comm: Comm
) -> Generator[RoundReport, None, Solution]:
    """Report each pause of a method, saving its state when that is due. Return its solution."""
    due = 0.0
    saved = 0

    def is_due() -> bool:
        return time.monotonic() > due

    while True:
        end = advance(steps)
        if end.finished:
            return end.value
        pause = end.value
        checkpoint = None
        # Rank 0's clock decides, so that all ranks save at the same pause.
        if task.token and state.arrays and comm.from_root(is_due):
            began = time.monotonic()
            saved += 1
            folder = files.join(task.folder, f"{checkpoints.PREFIX}-{task.token}-{saved}")
            checkpoint = Checkpoint(folder, state.history)
            checkpoint.save(cells, state)
            comm.allreduce(0)  # now every rank has written
            ended = time.monotonic()
            due = ended + WORK_PER_CHECKPOINT * (ended - began)
        yield RoundReport(pause.coming, pause.step, checkpoint)
