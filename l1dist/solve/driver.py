"""The solve, as the driver runs it: starting the ranks, and trying again when a worker is lost."""

import logging
import math
import uuid
from dataclasses import replace
from functools import partial

import numpy as np

from l1dist.errors import DamagedError, InputError, TemporaryError, WorkerLostError
from l1dist.models.problem import Problem
from l1dist.runtime.base import Worker
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import collect
from l1dist.solve import checkpoints, footprint, ranks
from l1dist.solve.delivery import deliver
from l1dist.solve.outcomes import FinishedSolve, SolveOutcome
from l1dist.solve.ranks import RankTask, RoundReport
from l1dist.store import files, packs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray

# A solve gives up after so many attempts in a row that get no further.
ATTEMPTS = 4
# A chunk of the result has this many rows, or fewer if its scores would exceed this many values.
CHUNK_ROWS = 1 << 18
CHUNK_VALUES = 1 << 24

log = logging.getLogger("l1dist")


def chunk_rows(problem: Problem) -> int:
    """Return how many rows a chunk of the result has."""
    if not problem.keep:
        return CHUNK_ROWS
    return min(CHUNK_ROWS, CHUNK_VALUES // max(1, problem.width))


def solve(
    run: Run,
    key: str,
    graph: StoredGraph,
    problem: Problem,
    labels: dict[str, tuple[Array, Array]],
    earlier_model: str | None = None,
    *,
    saves_checkpoints: bool = True,
    kind: str = "solve",
) -> FinishedSolve:
    """Return the finished solve. `labels` has rows and codes for each label field of `Known`.

    `earlier_model` is the folder `model` of the result or the solve that this one follows.
    It resumes any saved work that has the same `key`, and deletes other work of its `kind`.
    """
    folder = run.folder(kind, key)
    task = RankTask(problem, graph, folder, chunk_rows(problem), tuple(labels), earlier_model)
    outcome_path = files.join(folder, "outcome.pack")
    saved = run.saved_in(folder)
    if "outcome.pack" in saved:
        run.resumed = True
    else:
        with run.stage("solve"):
            if labels:
                deliver(run, folder, graph, labels)
            if checkpoints.POINTER in saved:
                run.resumed = True
            outcome = _until_done(run, task, saves_checkpoints)
            packs.write(outcome_path, [Section(meta=outcome.as_json())])

    outcome = SolveOutcome.from_json(packs.read(outcome_path).meta)
    for choice in outcome.history.choices:
        log.info("%s", choice)
    run.warn(outcome.history.warnings)
    chunk_count = math.ceil(graph.rows / task.chunk_rows)
    chunks = collect(run, files.join(folder, "answer"), graph.cells, chunk_count)
    return FinishedSolve(folder, task.chunk_rows, chunks, outcome)


def _until_done(run: Run, task: RankTask, saves_checkpoints: bool) -> SolveOutcome:
    """Return the outcome of the first attempt that finishes.

    Each attempt goes on from the last checkpoint, on the workers that there are by then.
    """
    attempts = _Attempts(run, task, saves_checkpoints)
    workers = run.runtime.workers(check=attempts.check_memory)
    while True:
        team = attempts.choose_team(workers)
        try:
            return attempts.start(team)
        except WorkerLostError as error:
            cause = str(error)
            log.warning("%s; trying again with the workers there are", cause)
        except DamagedError as error:
            if not error.path.startswith(files.join(task.folder, checkpoints.PREFIX)):
                raise
            cause = "a checkpoint was damaged"
            run.warn([f"{cause}, so the solve started again"])
            files.remove(checkpoints.pointer(task.folder))

        attempts.failures += 1
        if attempts.failures >= ATTEMPTS:
            raise TemporaryError(
                f"the solve failed {ATTEMPTS} times in a row, last because {cause}; check the "
                "workers and their memory, then run the same command to resume"
            )
        try:
            workers = run.runtime.workers(len(workers), attempts.check_memory)
        except InputError as error:
            raise TemporaryError(f"too few workers are left: {error}") from None


class _Attempts:
    """The attempts at one solve, and how far they have got."""

    def __init__(self, run: Run, task: RankTask, saves_checkpoints: bool) -> None:
        self.run = run
        self.task = task
        self.saves_checkpoints = saves_checkpoints
        self.size = footprint.Solve.of(task.graph, task.problem)
        self.most_steps = -1  # of any committed checkpoint
        self.failures = 0  # since that checkpoint

    def check_memory(self, workers: list[Worker]) -> None:
        """Raise `InputError` unless the solve fits on these workers."""
        held = self.size.memory(workers)
        needs = {worker.name: footprint.idle(worker) + held[worker.name] for worker in workers}
        footprint.check(workers, needs)

    def choose_team(self, workers: list[Worker]) -> list[Worker]:
        """Return the workers for the next attempt, and warn of any that are left out."""
        team = self.run.runtime.team(workers, self.check_memory)
        self.run.warn(team.warnings)
        try:
            self.check_memory(team.workers)
        except InputError as error:
            raise TemporaryError(f"too few workers reach each other: {error}") from None
        return team.workers

    def start(self, workers: list[Worker]) -> SolveOutcome:
        """Run the ranks from the last checkpoint to the end, and return their outcome."""
        resume = checkpoints.committed(self.task.folder)
        if resume:
            log.info("going on from IRLS step %d", resume.steps)
        task = replace(
            self.task,
            token=uuid.uuid4().hex[:8] if self.saves_checkpoints else None,
            resume=resume,
            most_clusters=self.size.most_clusters(workers),
        )
        program = partial(ranks.run_rank, task)
        by_rank = self.run.runtime.lockstep(program, self.size.places(workers), self._on_report)
        return by_rank[0]

    def _on_report(self, report: RoundReport) -> None:
        if report.checkpoint:
            checkpoints.commit(self.task.folder, report.checkpoint)
            if report.checkpoint.steps > self.most_steps:
                self.most_steps = report.checkpoint.steps
                self.failures = 0
        if report.step:
            self.run.runtime.emit(report.step)
