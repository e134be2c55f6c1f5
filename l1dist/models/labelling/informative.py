"""Ordering candidate rows so that any first few teach the most when answered together.

It is the greedy variance reduction of Cohn et al., for the Gaussian process that the kernel's
expert stands for. Each next row is the one whose label would remove most of the uncertainty left
about the candidates. So it is like many of them, and unlike the labelled rows and the rows before
it. Nothing here communicates.
"""

import numpy as np
from scipy import linalg

from l1dist.models.labelling.experts.kernel import RIDGE, gaussian

Array = np.ndarray

# Rows are taken in stages of this many, each from a pool of the best candidates that are left.
STAGE = 250
POOL = 1_000
# A candidate at this place in the pool counts half as much as the first.
HALF_WEIGHT = 600
# The uncertainty is that left by at most this many rows, which are the latest.
MOST_KNOWN = 750


def order(candidates: Array, known: Array, gamma: Array, count: int) -> Array:
    """Return the places of `count` candidates, the most informative first.

    `candidates` are centred points, the closest to a border first. `known` are the points of
    labelled rows, and `gamma` is the kernel's.
    """
    taken = np.zeros(0, np.int64)
    while len(taken) < count:
        pool = np.setdiff1d(np.arange(len(candidates)), taken)[:POOL]
        answered = np.vstack([known, candidates[taken]])[-MOST_KNOWN:]
        wanted = min(STAGE, count - len(taken))
        stage = _greedy(_posterior(candidates[pool], answered, gamma), wanted)
        taken = np.append(taken, pool[stage])
    return taken


def _posterior(X: Array, answered: Array, gamma: Array) -> Array:
    """Return the covariance of the scores at X that is left once `answered` have labels."""
    K = gaussian(answered, answered, gamma)
    K += 1  # the intercept
    K[np.diag_indices(len(K))] += RIDGE
    lower = linalg.cholesky(K.T, lower=True, overwrite_a=True, check_finite=False)
    between = gaussian(X, answered, gamma)
    between += 1
    explained = linalg.solve_triangular(
        lower, between.T, lower=True, overwrite_b=True, check_finite=False
    )
    C = gaussian(X, X, gamma)
    C += 1
    C -= explained.T @ explained
    return C


def _greedy(C: Array, count: int) -> Array:
    """Return `count` pivots of a Cholesky factorisation of the covariance C, the best first.

    The covariance that is left after some steps is C − VᵀV, and is never formed.
    """
    n = len(C)
    weight = 1 / (1 + np.square(np.arange(n, dtype=np.float32) / HALF_WEIGHT))
    variance = C.diagonal().copy()
    influence = np.square(C) @ weight  # each row's weighted squared covariances with all the rows
    V = np.zeros((count, n), np.float32)
    pivots = np.zeros(count, np.int64)
    for step in range(count):
        gain = weight * influence / (variance.clip(0) + RIDGE)
        gain[pivots[:step]] = -np.inf
        pivot = gain.argmax()
        pivots[step] = pivot

        earlier = V[:step]
        v = (C[pivot] - earlier[:, pivot] @ earlier) / np.sqrt(max(variance[pivot], 0) + RIDGE)
        weighted = weight * v
        left = C @ weighted - (earlier @ weighted) @ earlier
        influence += v * v * (v @ weighted) - 2 * v * left
        variance -= v * v
        V[step] = v
    return pivots
