"""Plain k-means on a sample of rows. Nothing here communicates.

scikit-learn's would take each worker longer to load than this takes to run.
"""

import numpy as np
from scipy import sparse

Array = np.ndarray

LLOYD_STEPS = 20


def fit(X: Array, k: int, random: np.random.Generator) -> Array:
    """Return at most k centres of the rows X. One that loses all its rows is dropped."""
    centres = seeds(X, k, random)
    for _ in range(LLOYD_STEPS):
        labels = np.unique(nearest(X, centres), return_inverse=True)[1]
        shares = (1 / np.bincount(labels))[labels].astype(X.dtype)
        centres = sparse.csc_array((shares, labels, np.arange(len(X) + 1))) @ X
    return centres


def seeds(X: Array, k: int, random: np.random.Generator) -> Array:
    """Return k rows of X that lie far apart, by greedy k-means++."""
    tries = 2 + int(np.log(k))
    squares = np.square(X).sum(axis=1)
    chosen = [int(random.integers(len(X)))]
    to_nearest = np.square(X - X[chosen[0]]).sum(axis=1)
    while len(chosen) < k:
        cumulative = np.cumsum(to_nearest, dtype=float)
        drawn = np.searchsorted(cumulative, random.random(tries) * cumulative[-1])
        to_drawn = squares[drawn, None] - 2 * X[drawn] @ X.T + squares
        outcomes = np.clip(to_drawn, 0, to_nearest)
        best = outcomes.sum(axis=1).argmin()
        chosen.append(int(drawn[best]))
        to_nearest = outcomes[best]
    return X[chosen]


def nearest(X: Array, centres: Array) -> Array:
    """Return the nearest centre to each row of X."""
    closeness = X @ centres.T - np.square(centres).sum(axis=1) / 2
    return closeness.argmax(axis=1).astype(np.int32)
