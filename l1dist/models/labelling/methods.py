"""The labelling methods. The first that a job can use is its default."""

from dataclasses import replace
from functools import partial

import numpy as np

from l1dist.errors import SettingsError
from l1dist.models import published
from l1dist.models.labelling import folds, job, kernel, model, paper, spread
from l1dist.models.labelling.prediction import predict
from l1dist.models.problem import Method, Problem


def _values(blocks: int, problem: Problem) -> tuple[float, float]:
    c = problem.columns
    width, ids = (c, 0) if c <= spread.DENSE_CLASSES else (spread.LISTED, spread.LISTED)
    return blocks * width + 4 * ids + 30 + 3 * c * len(problem.keep), width + ids


def _core_bytes(problem: Problem, nodes: int) -> float:
    """For points of a few hundred dimensions, with a label on up to a third of them."""
    landmarks = min(kernel.most_landmarks(nodes, 384, problem.columns), nodes // 3)
    return 5_000 * min(nodes, folds.sample_size(problem.columns)) + 4 * landmarks**2


def _without_shares(problem: Problem) -> None:
    if problem.shares is not None:
        raise SettingsError("the published method has no class_shares; use the method spread")


_SPREAD = Method(
    "label",
    "spread",
    spread.STOPPING,
    partial(job.label, model.label),
    values=partial(_values, 8),
    predict=predict,
)
METHODS = (
    replace(
        _SPREAD, name="auto", uses_points=True, values=partial(_values, 11), shared=_core_bytes
    ),
    _SPREAD,
    Method(
        "label",
        "paper",
        published.STOPPING,
        partial(job.label, paper.answer),
        values=lambda problem: (16 * problem.columns + 20, problem.columns),
        dtype=np.float64,
        check=_without_shares,
        predict=predict,
    ),
)
