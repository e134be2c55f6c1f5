"""The clustering methods. The first that a job can use is its default."""

from dataclasses import replace
from functools import partial

import numpy as np

from l1dist.errors import SettingsError
from l1dist.models import published
from l1dist.models.clustering import coarse, coordinates, job, model, paper, refinement
from l1dist.models.problem import Method, Problem

# LOBPCG's blocks, and the memberships beside them.
BLOCKS = 6.5
# A node of the coarse graph: its edges and coordinates, and the copies that merging makes.
GATHERED_NODE_BYTES = 3000
# The published method's blocks have a column for each cluster.
MOST_DENSE = 1000
# Until an open number of clusters is known, scores are projected for this many.
ASSUMED_CLUSTERS = 64


def _values(problem: Problem) -> tuple[float, float]:
    """Return how many values a solve holds for each node at its peak, and how many it sends."""
    columns = min(problem.columns or refinement.COLUMNS, refinement.COLUMNS)
    features = min(problem.columns or coordinates.COORDINATES, coordinates.COORDINATES)
    smoothing = features / 4 + 3 * columns  # a feature takes one byte, and a value four
    held = max(BLOCKS * columns, smoothing)
    if "scores" in problem.keep:
        clusters = problem.columns or problem.previous_width or ASSUMED_CLUSTERS
        held += 2 * clusters
    return held, columns


def _check_paper(problem: Problem) -> None:
    if not 0 < problem.columns <= MOST_DENSE:
        asked = f"{problem.columns:,}" if problem.columns else "auto"
        raise SettingsError(
            f"method 'paper' needs a number of clusters up to {MOST_DENSE:,}, not {asked}; give "
            "one, or use the default method"
        )


_AUTO = Method(
    "cluster",
    "auto",
    refinement.STOPPING,
    partial(job.cluster, method=model.cluster, skip_tiny=True),
    values=_values,
    shared=lambda problem, n: GATHERED_NODE_BYTES * min(n, coarse.most_gathered(problem.columns)),
    uses_points=True,
    predict=model.predict,
)
METHODS = (
    _AUTO,
    replace(_AUTO, name="multilevel", uses_points=False),
    Method(
        "cluster",
        "paper",
        published.STOPPING,
        partial(job.cluster, method=paper.cluster, skip_tiny=False),
        values=lambda problem: (14 * problem.columns, problem.columns),
        dtype=np.float64,
        check=_check_paper,
    ),
)
