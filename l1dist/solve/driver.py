"""The solve, as the driver runs it: committing checkpoints, and trying again."""

import logging
import uuid
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any

import numpy as np

from l1dist.errors import DamagedError, InputError, TemporaryError, WorkerLostError
from l1dist.models.problem import History, Problem
from l1dist.runtime.base import Worker
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, collect
from l1dist.solve import footprint, ranks
from l1dist.solve.delivery import deliver
from l1dist.solve.ranks import Checkpoint, Round, Solve
from l1dist.store import files, groups, packs, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray

ATTEMPTS = 4
# A chunk of the result has this many rows, or fewer if its scores would exceed this many values.
CHUNK_ROWS = 1 << 18
CHUNK_VALUES = 1 << 24

log = logging.getLogger("l1dist")


@dataclass(frozen=True)
class Answer:
    """A finished solve, still in scratch. `outcome` is what `ranks.run_rank` returned."""

    folder: str
    chunk_rows: int
    chunks: list[Inbox]
    outcome: dict[str, Any]

    def table(self, name: str) -> Mapping[str, Array]:
        """Return the columns of a table that the solve has left."""
        return groups.read(files.join(self.folder, results.MODEL, results.TABLES, name)).arrays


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
    previous_model: str | None = None,
    *,
    checkpoints: bool = True,
    kind: str = "solve",
) -> Answer:
    """Return the finished solve. `labels` has rows and codes for each label field of `Known`.

    A solve deletes the saved work of earlier ones of its `kind`.
    """
    folder = run.folder(kind, key)
    length = chunk_rows(problem)
    done = files.join(folder, "outcome.pack")
    if files.exists(done):
        run.resumed = True
    else:
        with run.stage("solve"):
            if labels:
                deliver(run, folder, graph, labels)
            run.resumed |= files.exists(files.join(folder, "checkpoint.pack"))
            task = partial(Solve, problem, graph, folder, length, tuple(labels), previous_model)
            size = footprint.Solve.of(graph, problem)
            finished = _until_done(run, task, size, folder, checkpoints)
            packs.write(done, [Section(meta=finished)])
    outcome = packs.read(done).meta
    for choice in outcome["history"]["choices"]:
        log.info("%s", choice)
    run.warn(outcome["history"]["warnings"])
    chunks = collect(run, files.join(folder, "answer"), graph.cells, -(-graph.rows // length))
    return Answer(folder, length, chunks, outcome)


def _until_done(
    run: Run, task: "partial[Solve]", size: footprint.Solve, folder: str, checkpoints: bool
) -> dict[str, Any]:
    """Solve on the workers there are, from the last checkpoint, until tries stop gaining steps."""
    pointer = files.join(folder, "checkpoint.pack")
    failures = 0
    furthest = -1

    def heard(report: Round) -> None:
        nonlocal failures, furthest
        if report.checkpoint:
            packs.write(pointer, [Section(meta=asdict(report.checkpoint))])
            steps = len(report.checkpoint.history.objective)
            if steps > furthest:
                failures = 0
                furthest = steps
            for name in files.names(folder):
                if name.startswith("checkpoint-") and not report.checkpoint.folder.endswith(name):
                    files.remove(files.join(folder, name))
        if report.step:
            run.runtime.emit(report.step)

    def check(workers: list[Worker]) -> None:
        footprint.check(
            workers, {name: footprint.IDLE + held for name, held in size.memory(workers).items()}
        )

    wanted = 1
    cause = ""
    while failures < ATTEMPTS:
        workers = run.runtime.workers(wanted) if cause else run.runtime.workers(check=check)
        wanted = len(workers)
        try:
            check(workers)
        except InputError as error:
            if not cause:
                raise
            raise TemporaryError(f"too few workers are left: {error}") from None
        try:
            resume = None
            if files.exists(pointer):
                saved = packs.read(pointer).meta
                name = saved["folder"].rsplit("/", 1)[1]
                resume = Checkpoint(files.join(folder, name), History(**saved["history"]))
                log.info("going on from IRLS step %d", len(resume.history.objective))
            token = uuid.uuid4().hex[:8] if checkpoints else None
            attempt = task(token, resume, size.most_clusters(workers))
            program = partial(ranks.run_rank, attempt)
            return run.runtime.lockstep(program, size.places(workers), heard)[0]
        except WorkerLostError as error:
            cause = str(error)
            log.warning("%s; trying again with the workers there are", cause)
        except DamagedError as error:
            if not error.path.startswith(files.join(folder, "checkpoint")):
                raise
            cause = "a checkpoint was damaged"
            run.warn([f"{cause}, so the solve started again"])
            files.remove(pointer)
        failures += 1
    raise TemporaryError(
        f"the solve failed {ATTEMPTS} times in a row, last because {cause}; check the workers and "
        "their memory, then run the same command to resume"
    )
