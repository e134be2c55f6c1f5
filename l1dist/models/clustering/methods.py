"""The clustering methods. The first that a job can use is its default."""

from collections.abc import Generator
from functools import partial

import numpy as np

from l1dist.errors import SettingsError
from l1dist.models import published
from l1dist.models.clustering import auto, clouds, job, multilevel, paper, pieces, refining
from l1dist.models.problem import Known, Method, Nodes, Pause, Problem, Solution, State

# LOBPCG's blocks, and the memberships beside them.
BLOCKS = 6.5
# A node of the gathered level: its edges and coordinates, and the copies that merging makes.
GATHERED_NODE_BYTES = 3000


def _is_dense(problem: Problem) -> bool:
    return 0 < problem.columns <= multilevel.MOST_CLUSTERS


def _by_graph(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    return (multilevel if _is_dense(problem) else auto).cluster(nodes, problem, known, state)


def _auto_values(problem: Problem) -> tuple[float, float]:
    columns = refining.columns_for(problem.columns or refining.FEW)
    averaging = clouds.COORDINATES / 4 + 3 * clouds.WIDTH
    scores = 2 * problem.columns * ("scores" in problem.keep)
    return max(BLOCKS * columns, averaging) + scores, max(columns, clouds.WIDTH)


def _multilevel_values(problem: Problem) -> tuple[float, float]:
    k = problem.columns
    return (BLOCKS * k, k) if _is_dense(problem) else _auto_values(problem)


def _gathered_bytes(problem: Problem, nodes: int) -> int:
    return GATHERED_NODE_BYTES * min(nodes, pieces.most_gathered(problem.columns))


def _check_paper(problem: Problem) -> None:
    if not _is_dense(problem):
        asked = f"{problem.columns:,}" if problem.columns else "auto"
        raise SettingsError(
            f"method 'paper' needs a number of clusters up to {multilevel.MOST_CLUSTERS:,}, not "
            f"{asked}; give one, or use the default method"
        )


METHODS = (
    Method(
        "cluster",
        "auto",
        refining.STOPPING,
        partial(job.cluster, inside=auto.cluster, crumbs=True),
        values=_auto_values,
        shared=_gathered_bytes,
        uses_points=True,
        predict=auto.predict,
    ),
    Method(
        "cluster",
        "multilevel",
        refining.STOPPING,
        partial(job.cluster, inside=_by_graph, crumbs=True),
        values=_multilevel_values,
        shared=_gathered_bytes,
        predict=auto.predict,
    ),
    Method(
        "cluster",
        "paper",
        published.STOPPING,
        partial(job.cluster, inside=paper.cluster, crumbs=False),
        values=lambda problem: (14 * problem.columns, problem.columns),
        dtype=np.float64,
        check=_check_paper,
    ),
)
