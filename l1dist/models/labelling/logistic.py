"""Logistic regression on the labelled rows, which stay on their shards.

It draws the borders between close classes, which class means place badly. A row is weighed only
against the classes of its shortlist, and the steps are fixed, so cost follows the labels and no
rank branches on a rounded sum.
"""

import numpy as np

from l1dist.models.labelling.evidence import softmax
from l1dist.models.labelling.gaussians import Linear, Sample
from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.problem import RowLabels

Array = np.ndarray

# The ridge penalty, for rows with a mean square length of 1.
PENALTY = 0.1
STEPS, MOMENTUM = 30, 0.75
# The intercept is the slope of one more coordinate, of this size.
CONSTANT = 0.5


def fit(sample: Sample, shortlist: Shortlist, training: RowLabels, trust: Array) -> Linear:
    """As `gaussians.fit`. Each label counts by its `trust`, from 0 to 1. Communicates."""
    labelled = np.searchsorted(sample.nodes, training.nodes)
    unit = np.float32(max(sample.variance.sum(), 1e-30) ** -0.5)
    X = np.pad(unit * sample.X[labelled], ((0, 0), (0, 1)), constant_values=CONSTANT)
    listed, total = shortlist[labelled], sample.comm.allreduce
    right, squares = listed.holds(training.codes), np.einsum("ij,ij->i", X, X)[:, None]
    trust = (trust * right.any(axis=1)).astype(np.float32)[:, None]
    A, before = np.zeros((2, shortlist.c, X.shape[1]), np.float32)
    curvature = np.zeros((shortlist.c, 1))
    for _ in range(STEPS):
        ahead = A + MOMENTUM * (A - before)
        P = softmax(listed.products(X, ahead))
        # The trace of a class's Hessian bounds its step. It may fall only slowly, or a class whose
        # rows are all sure would leap.
        trace = total(listed.sums(trust * P * (1 - P), squares)[0])
        curvature = np.maximum(trace, 0.8 * curvature)
        slope = total(listed.sums(trust * (right - P), X)[0]) - PENALTY * ahead
        A, before = (ahead + slope / (curvature + PENALTY)).astype(np.float32), A
    return sample.in_margins(Linear(unit * A[:, :-1], CONSTANT * A[:, -1]), shortlist)
