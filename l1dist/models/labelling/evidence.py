"""Evidence: log odds against a node's best class, in units of the median margin between the two
best. That unit lets one set of weights suit any data."""

import numpy as np

from l1dist.linalg.blocks import normalise, row_max
from l1dist.linalg.comm import Comm

Array = np.ndarray

# No class is more than this many margins behind, so that one expert cannot veto the others.
DEPTH = 6.0


def softmax(Z: Array) -> Array:
    """By row, in place."""
    Z -= row_max(Z)[:, None]
    # Lower values would be denormal numbers, which are slow.
    return normalise(np.exp(np.maximum(Z, -30, out=Z), out=Z))


def behind(Z: Array) -> Array:
    """Scores in margins as evidence, in place."""
    Z -= row_max(Z)[:, None]
    return np.maximum(Z, -DEPTH, out=Z)


def typical_margin(comm: Comm, Z: Array) -> float:
    """The median lead of the best class in a sharded sample of rows. Communicates."""
    top = np.sort(Z, axis=1)[:, -2:]
    return max(float(np.median(comm.concatenate(top[:, -1] - top[:, 0]))), 1e-3)
