"""Finding clumps, which are groups of near-duplicate points.

The points of a clump would fill each other's neighbour lists, and so cut themselves off from the
rest of the graph. Each clump therefore becomes a single node.
"""

import numpy as np

from l1dist.neighbors.cells import group_means
from l1dist.neighbors.components import connect
from l1dist.neighbors.point_sets import NeighborLists
from l1dist.neighbors.weights import radius

Array = np.ndarray

# Two points differ only by rounding if their distance is this share of their cell's width,
ROUNDING = 3e-6
# or this share of a usual neighbourhood's radius.
NEGLIGIBLE = 1e-3
# The links inside a clump are at most this share of a usual neighbourhood's radius.
TIGHT = 0.3
# "Usual" means this quantile. It is high because most points may be in clumps.
USUAL_QUANTILE = 0.8
# A group with a larger share of all the rows is a dense cluster, however tight it is.
LARGEST_SHARE = 0.01


def representatives(lists: NeighborLists, rows: int, stride: int = 1) -> Array:
    """Return the position of the first point of each point's clump, or else its own position.

    `lists` has one cell's points, and `rows` counts the whole input. Every `stride`-th point must
    have been compared with its own leaf, and so must any point that may be in a clump.
    """
    X = lists.point_set.points
    count, k = lists.index.shape
    first = np.arange(count)
    if count < 2:
        return first
    sample = X[:: max(1, count // 512)]
    cell_width = np.quantile(_squared_norms(sample, np.median(sample, axis=0)), USUAL_QUANTILE)
    usual_radius = np.quantile(radius(lists.distance[::stride]), USUAL_QUANTILE)

    rounding = max(ROUNDING**2 * cell_width, NEGLIGIBLE**2 * usual_radius)
    _mark_clumps(lists, first, limit=rounding, fewest=2, most=count)
    tight = TIGHT**2 * usual_radius
    _mark_clumps(lists, first, limit=tight, fewest=k // 2 + 2, most=LARGEST_SHARE * rows)
    return first[first]


def _mark_clumps(
    lists: NeighborLists, first: Array, *, limit: float, fewest: int, most: float
) -> None:
    """Set `first` for groups of `fewest` to `most` points linked within the squared `limit`."""
    source, slot = np.nonzero(lists.distance <= limit)
    if not len(source):
        return
    component = connect(len(first), source, lists.index[source, slot])
    size = np.bincount(component)[component]
    members = np.flatnonzero((size >= fewest) & (size <= most))
    if not len(members):
        return
    _, first_member, group = np.unique(component[members], return_index=True, return_inverse=True)
    leaders = members[first_member[group]]

    # A clump is no wider than one link. A longer chain of links is a dense line or core.
    X = lists.point_set.points
    points = X[members] - X[leaders].astype(np.float32)
    is_far = _squared_norms(points, group_means(points, group)[group]) > limit / 4
    is_chain = np.bincount(group, is_far) > 0
    in_clump = ~is_chain[group]
    first[members[in_clump]] = leaders[in_clump]


def _squared_norms(X: Array, origin: Array) -> Array:
    return np.square(np.subtract(X, origin, dtype=np.float32)).sum(axis=-1)
