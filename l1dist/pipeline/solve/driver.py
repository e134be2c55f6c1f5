"""The solve, as the driver runs it: posing the problem, committing checkpoints, trying again."""

import logging
import uuid
from dataclasses import asdict, dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from l1dist.errors import DamagedError, InputError, TemporaryError, WorkerLostError, some
from l1dist.io.labels import GivenLabels
from l1dist.models.methods import choose
from l1dist.models.problem import History, Problem
from l1dist.pipeline.solve import footprint, ranks
from l1dist.pipeline.solve.delivery import deliver
from l1dist.pipeline.solve.ranks import Before, Checkpoint, Round, Solve
from l1dist.runtime.base import Worker
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, collect
from l1dist.settings import Settings
from l1dist.store import files, packs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray

ATTEMPTS = 4
# A chunk of the result has this many rows, or fewer if its scores would exceed this many values.
CHUNK_ROWS, CHUNK_VALUES = 1 << 18, 1 << 24

log = logging.getLogger("l1dist")


@dataclass(frozen=True)
class Answer:
    """A finished solve, still in scratch. `outcome` is what `ranks.run_rank` returned."""

    folder: str
    chunk_rows: int
    chunks: list[Inbox]
    outcome: dict[str, Any]


def chunk_rows(problem: Problem) -> int:
    return min(CHUNK_ROWS, CHUNK_VALUES // max(1, problem.width * bool(problem.keep)))


def pose(
    settings: Settings,
    given: GivenLabels | None,
    classes: list[str] | None = None,
    *,
    has_points: bool = False,
) -> Problem:
    """`classes` are the result's, which may hold more than the given labels do."""
    method = choose(settings.job, settings.method, has_points=has_points)
    stopping = replace(
        method.stopping, **settings.model_dump(include={"max_iter", "tol"}, exclude_none=True)
    )
    k, cosine = settings.cluster_count or 0, settings.metric == "cosine"
    problem = Problem(settings.job, method.name, k, stopping, settings.seed, cosine=cosine, width=k)
    problem = replace(problem, reject=settings.reject, min_cluster_size=settings.min_cluster_size)
    if given is not None:
        place = {name: index for index, name in enumerate(classes or given.classes)}
        problem = replace(
            problem,
            columns=len(given.classes),
            width=len(place),
            names=given.classes,
            places=[place[name] for name in given.classes],
            fidelity=settings.fidelity,
            shares=class_shares(settings.class_shares, given),
        )
    method.check(problem)
    return problem


def class_shares(wanted: str | dict[str, float] | None, given: GivenLabels) -> list[float] | None:
    if wanted is None:
        return None
    if isinstance(wanted, str):
        shares = np.bincount(given.codes) if wanted == "labels" else np.ones(len(given.classes))
    elif set(wanted) != set(given.classes):
        odd = [repr(name) for name in sorted(set(wanted) ^ set(given.classes))]
        raise InputError(
            f"the class shares and the labels disagree on the classes {some(odd)}; give one share "
            f"for each of {some(given.classes, 20)}"
        )
    else:
        shares = np.array([wanted[name] for name in given.classes])
    return (shares / shares.sum()).tolist()


def labels_for(given: GivenLabels | None) -> dict[str, tuple[Array, Array]]:
    """What `solve` takes."""
    if given is None:
        return {}
    labels = {"given": (given.rows, given.codes)}
    if given.verified is not None:
        labels["verified"] = given.rows[given.verified], given.codes[given.verified]
    return labels


def solve(
    run: Run,
    key: str,
    graph: StoredGraph,
    problem: Problem,
    labels: dict[str, tuple[Array, Array]],
    before: Before | None = None,
    *,
    checkpoints: bool = True,
) -> Answer:
    """`labels` has rows and codes for each kind of label that `Known` has."""
    folder, length = run.folder("solve", key), chunk_rows(problem)
    done = files.join(folder, "outcome.pack")
    if files.exists(done):
        run.resumed = True
    else:
        with run.stage("solve"):
            if labels:
                deliver(run, folder, graph, labels)
            run.resumed |= files.exists(files.join(folder, "checkpoint.pack"))
            task = partial(Solve, problem, graph, folder, length, tuple(labels), before)
            size = footprint.Solve.of(graph, problem)
            packs.write(done, [Section(meta=_until_done(run, task, size, folder, checkpoints))])
    outcome = packs.read(done).meta
    for choice in outcome["history"]["choices"]:
        log.info("%s", choice)
    run.warn(outcome["history"]["warnings"])
    chunks = collect(run, files.join(folder, "answer"), graph.cells, -(-graph.rows // length))
    return Answer(folder, length, chunks, outcome)


def _until_done(
    run: Run, task: "partial[Solve]", size: footprint.Solve, folder: str, checkpoints: bool
) -> dict[str, Any]:
    """Solve on the workers there are, from the last checkpoint, a bounded number of times."""
    pointer = files.join(folder, "checkpoint.pack")

    def heard(report: Round) -> None:
        if report.checkpoint:
            packs.write(pointer, [Section(meta=asdict(report.checkpoint))])
            for name in files.names(folder):
                if name.startswith("checkpoint-") and not report.checkpoint.folder.endswith(name):
                    files.remove(files.join(folder, name))
        if report.step:
            run.runtime.emit(report.step)

    def check(workers: list[Worker]) -> None:
        footprint.check(
            workers, {name: footprint.IDLE + held for name, held in size.memory(workers).items()}
        )

    wanted, cause = 1, ""
    for attempt in range(ATTEMPTS):
        workers = run.runtime.workers(wanted) if attempt else run.runtime.workers(check=check)
        wanted = len(workers)
        try:
            check(workers)
        except InputError as error:
            if not attempt:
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
            program = partial(ranks.run_rank, task(token, resume))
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
    raise TemporaryError(
        f"the solve failed {ATTEMPTS} times, last because {cause}; check the workers and their "
        "memory, then run the same command to resume"
    )
