"""The clustering methods. The first that a job can use is its default."""

from functools import partial

import numpy as np

from l1dist.models import published
from l1dist.models.clustering import job, multilevel, paper
from l1dist.models.problem import Method

METHODS = (
    Method(
        "cluster",
        "multilevel",
        multilevel.STOPPING,
        partial(job.cluster, inside=multilevel.cluster, crumbs=True),
        values=lambda problem: (6.5 * problem.columns, problem.columns),
    ),
    Method(
        "cluster",
        "paper",
        published.STOPPING,
        partial(job.cluster, inside=paper.cluster, crumbs=False),
        values=lambda problem: (14 * problem.columns, problem.columns),
        dtype=np.float64,
    ),
)
