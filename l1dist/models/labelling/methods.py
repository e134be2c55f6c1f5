"""The labelling methods. The first that a job can use is its default."""

from functools import partial

import numpy as np

from l1dist.errors import SettingsError
from l1dist.models import published
from l1dist.models.labelling import job, spread
from l1dist.models.problem import Method, Problem


def _without_shares(problem: Problem) -> None:
    if problem.shares is not None:
        raise SettingsError("the published method has no class_shares; use the method spread")


METHODS = (
    Method(
        "label",
        "spread",
        spread.STOPPING,
        partial(job.label, spreads=True),
        values=lambda problem: (8 * problem.columns, problem.columns),
    ),
    Method(
        "label",
        "paper",
        published.STOPPING,
        partial(job.label, spreads=False),
        values=lambda problem: (14 * problem.columns, problem.columns),
        dtype=np.float64,
        check=_without_shares,
    ),
)
