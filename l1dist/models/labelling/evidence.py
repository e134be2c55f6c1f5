"""The unit in which the experts' scores are compared. Nothing here communicates.

Evidence is the log odds of each class against a node's best one, in units of the median margin
between the two best classes. So one set of default weights suits any data.
"""

import numpy as np

from l1dist.linalg.blocks import normalise, row_max

Array = np.ndarray

# No class is more than this many margins behind, so that one expert cannot veto the others.
DEPTH = 6.0
# Evidence becomes probabilities at this many nats a margin.
SHARPNESS = 3.0
# This is added to probabilities before they become evidence.
FLOOR = 0.01


def softmax(Z: Array) -> Array:
    """Turn each row of Z into probabilities, in place, and return it."""
    Z -= row_max(Z)[:, None]
    # Lower values would be denormal numbers, which are slow.
    return normalise(np.exp(np.maximum(Z, -30, out=Z), out=Z))


def margin(Z: Array) -> np.float32:
    """Return the median gap between the two highest scores of a row."""
    return np.float32(max(np.median(lead(Z[:: len(Z) // 4096 + 1])), 1e-3))


def lead(Z: Array) -> Array:
    """Return the gap between the two highest scores of each row, or 0 if it has only one."""
    top = np.sort(Z, axis=1)[:, -2:]
    return top[:, -1] - top[:, 0]


def in_margins(Z: Array, unit: float | np.floating | None = None) -> Array:
    """Turn scores into evidence, in place, and return it. By default the unit is their margin."""
    Z /= margin(Z) if unit is None else unit
    Z -= row_max(Z)[:, None]
    return np.maximum(Z, -DEPTH, out=Z)


def of_probabilities(Q: Array) -> Array:
    """Return probabilities as evidence."""
    return np.log(Q.clip(0) + FLOOR) / SHARPNESS


def of_counts(counts: Array) -> Array:
    """Return the log of each class's count over the largest count."""
    return np.log(counts / counts.max(), dtype=np.float32)
