"""The labelling methods. The first that a job can use is its default."""

from dataclasses import replace

import numpy as np

from l1dist.errors import SettingsError
from l1dist.models import published
from l1dist.models.labelling import folds, head, spread
from l1dist.models.labelling.experts import kernel
from l1dist.models.labelling.prediction import predict
from l1dist.models.problem import Method, Problem

# At its peak a solve also holds, for each node: copies of its shortlist, single values such as its
# degree and its label, and copies of each dense block that the user keeps.
SHORTLIST_COPIES = 4
SINGLE_VALUES = 30
KEPT_COPIES = 3


def block_values(problem: Problem, blocks: int, width: int) -> tuple[float, float]:
    """Return `Method.values` for a solve that holds so many blocks of `width` slots at once."""
    c = problem.columns
    class_ids = width if width < c else 0  # only a shortlist needs them
    solving = blocks * width + SHORTLIST_COPIES * class_ids + SINGLE_VALUES
    kept = KEPT_COPIES * c * len(problem.keep)
    return solving + kept, width + class_ids


def _auto_values(problem: Problem) -> tuple[float, float]:
    return block_values(problem, 11, spread.slots(problem.columns))


def _spread_values(problem: Problem) -> tuple[float, float]:
    return block_values(problem, 8, spread.slots(problem.columns))


def _paper_values(problem: Problem) -> tuple[float, float]:
    return 16 * problem.columns + 20, problem.columns


def _core_bytes(problem: Problem, nodes: int) -> float:
    """Return the core's size, for a few hundred dimensions and labels on a third of the nodes."""
    landmarks = min(kernel.most_landmarks(nodes, 384, problem.columns), nodes // 3)
    return 5_000 * min(nodes, folds.sample_size(problem.columns)) + 4 * landmarks**2


def _check_paper(problem: Problem) -> None:
    if problem.shares is not None:
        raise SettingsError("the published method has no class_shares; use the method spread")


# `model.estimate` with every expert.
AUTO = Method(
    job="label",
    name="auto",
    stopping=spread.STOPPING,
    solve=head.solve,
    values=_auto_values,
    shared=_core_bytes,
    uses_points=True,
    predict=predict,
)
# `model.estimate` without the points, which leaves only the graph's expert.
SPREAD = Method(
    job="label",
    name="spread",
    stopping=spread.STOPPING,
    solve=head.solve,
    values=_spread_values,
    predict=predict,
)
# `paper.estimate`.
PAPER = replace(
    SPREAD,
    name="paper",
    stopping=published.STOPPING,
    values=_paper_values,
    dtype=np.float64,
    check=_check_paper,
)
METHODS = (AUTO, SPREAD, PAPER)
