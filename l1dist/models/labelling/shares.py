"""Making class sizes fit given shares."""

import numpy as np

from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.problem import Nodes

Array = np.ndarray

MOST_STEPS = 60
CLOSE_ENOUGH = 0.002  # the share of rows that may sit in a class with too many


def fitted_offsets(nodes: Nodes, shortlist: Shortlist, Z: Array, shares: Array) -> Array:
    """b such that argmax(Z + b) gives the classes about these shares of the rows. Communicates.

    Each class has its own step length, halved when it overshoots and otherwise grown.
    """
    c, target = len(shares), shares * nodes.total_rows()
    b, step, last = np.zeros(c, Z.dtype), np.full(c, 0.5), np.zeros(c)
    best, least = b, np.inf
    for _ in range(MOST_STEPS):
        gap = target - nodes.sizes(shortlist.best(Z + shortlist.by_slot(b)), c)
        if np.abs(gap).sum() < least:
            best, least = b, np.abs(gap).sum()
        if least <= CLOSE_ENOUGH * target.sum() + c:
            break
        step *= np.where(gap * last < 0, 0.5, 1.2)
        b = b + np.clip(step * gap / np.maximum(target, 1), -0.5, 0.5).astype(Z.dtype)
        last = gap
    return best
