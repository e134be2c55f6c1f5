"""Near-duplicates. They would fill each other's lists and cut themselves off from the graph."""

import numpy as np

from l1dist.neighbors.cells import group_means
from l1dist.neighbors.clouds import Side
from l1dist.neighbors.components import connect
from l1dist.neighbors.leaves import gaps
from l1dist.neighbors.weights import radius

Array = np.ndarray

# Points differ only by rounding if they are this much closer than their cell is wide, or than a
# usual neighbourhood is.
ROUNDING, NEGLIGIBLE = 3e-6, 1e-3
# A clump is this much smaller than a usual neighbourhood, which is this quantile's: high, because
# the clumps' own points may be most of all.
TIGHT, USUAL = 0.3, 0.8
# A larger share of the rows is a dense cluster, however tight.
LARGEST_SHARE = 0.01


def representatives(side: Side, rows: int, every: int = 1) -> Array:
    """For each point, the first of its clump, or itself.

    Every so many points must have met their leaf, and so must any that may be in a clump.
    """
    X, (n, k) = side.cloud.points, side.index.shape
    first = np.arange(n)
    if n < 2:
        return first
    some = X[:: max(1, n // 512)]
    width = np.quantile(gaps(some, np.median(some, axis=0)), USUAL)
    usual = np.quantile(radius(side.distance[::every]), USUAL)
    kinds = (
        (max(ROUNDING**2 * width, NEGLIGIBLE**2 * usual), 2, n),
        (TIGHT**2 * usual, k // 2 + 2, LARGEST_SHARE * rows),
    )
    for limit, fewest, most in kinds:
        tail, slot = np.nonzero(side.distance <= limit)
        if not len(tail):
            continue
        clump = connect(n, tail, side.index[tail, slot])
        size = np.bincount(clump)[clump]
        members = np.flatnonzero((size >= fewest) & (size <= most))
        if not len(members):
            continue
        _, leader, clump = np.unique(clump[members], return_index=True, return_inverse=True)
        points = X[members] - X[members[leader[clump]]].astype(np.float32)
        # A clump is no wider than one link. Longer chains are dense lines or cores.
        chained = (
            np.bincount(clump, gaps(points, group_means(points, clump)[clump]) > limit / 4) > 0
        )
        first[members[~chained[clump]]] = members[leader[clump[~chained[clump]]]]
    return first[first]
