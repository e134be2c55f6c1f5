"""Nodes of a stored graph that cover its points evenly, rare kinds included."""

import math
from collections.abc import Iterator

import numpy as np

from l1dist.covering.greedy import CompactSquares, cover, row_blocks, squares_between
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# The rows are chosen from a pool of at least POOL nodes, and of POOL_PER_ROW for each row.
POOL = 12_000
POOL_PER_ROW = 5
# If the pool is not all nodes, the choices are then centred in a pool this many times as large.
WIDER = 4
# A pool beyond POOL is cut into regions of this size, which bounds the matrix of distances.
REGION = 2_500
# The points of this many regions are read at once, since neighbouring regions share a cell.
REGIONS_READ = 8
# A row whose squared distance from the sample is over this many times the mean is a rare kind.
REACH = 2.4
# A node is unusual if its squared distance from its leaf's mean is this many times the average,
# or if its leaf is this many times smaller than the average.
UNUSUAL = 3


def covering_nodes(
    graph: StoredGraph, count: int, among: Array | None = None, least_pool: int | None = None
) -> Array:
    """Return up to `count` nodes that cover the others, the most useful first.

    Given some ascending nodes `among`, it chooses from those and covers only those. A `least_pool`
    replaces POOL, and the memory grows with its square.
    """
    if among is None:
        among = np.arange(graph.nodes)
    least_pool = least_pool or POOL
    count = min(count, len(among))
    pool_size = min(max(least_pool, POOL_PER_ROW * count), len(among))
    priority = _priority(graph)
    wide_pool = among[_highest(priority[among], WIDER * pool_size)]

    # Nodes are numbered leaf by leaf, so a run of them is a region of the space.
    regions = 1 if pool_size <= least_pool else pool_size // REGION
    region_nodes = np.array_split(wide_pool, regions)
    region_points = _points_of(graph, region_nodes)
    quotas = [len(part) for part in np.array_split(range(count), regions)]
    chosen = []
    for nodes, points, quota in zip(region_nodes, region_points, quotas, strict=True):
        pool = _highest(priority[nodes], math.ceil(pool_size / regions))
        picks = pool[cover(CompactSquares(points[pool]), quota, reach=REACH)]
        if len(pool) < len(nodes):
            picks = _centred(points, picks)
        chosen.append(nodes[picks])

    # Take the first choice of every region, then the second, and so on.
    turn = np.concatenate([np.arange(len(part)) for part in chosen])
    return np.concatenate(chosen)[np.argsort(turn, kind="stable")]


def _points_of(graph: StoredGraph, regions: list[Array]) -> Iterator[Array]:
    """Yield the points of each region's nodes, without holding those of all regions."""
    for first in range(0, len(regions), REGIONS_READ):
        some = regions[first : first + REGIONS_READ]
        points = graph.take("points", "points", np.concatenate(some))
        ends = np.cumsum([len(nodes) for nodes in some])
        yield from np.split(points, ends[:-1])


def _priority(graph: StoredGraph) -> Array:
    """Return each node's priority for the pool, as in priority sampling.

    The highest priorities come from every leaf in proportion to its size, and favour unusual nodes.
    """
    from_leaf_mean = []
    share_of_leaf = []
    for cell in range(graph.cells):
        starts = graph.parts.read("leaves", cell)["starts"]
        points = graph.parts.read("points", cell)["points"]
        for leaf in np.split(points, starts[1:-1]):
            if len(leaf):
                from_leaf_mean.append(_squares_from_mean(leaf))
                share_of_leaf.append(np.full(len(leaf), 1 / len(leaf)))
    remoteness = _over_mean(np.concatenate(from_leaf_mean))
    rarity = _over_mean(np.concatenate(share_of_leaf))
    weight = np.maximum(np.maximum(remoteness, rarity) / UNUSUAL, 1) ** 2
    # Multiples of the golden ratio serve as random numbers that are evenly spread.
    uniform = np.arange(len(weight)) * (5**0.5 - 1) / 2 % 1
    return weight / (1 - uniform)


def _centred(points: Array, picks: Array) -> Array:
    """Return each pick moved to the middle of the points nearest to it, but clear of other picks.

    `picks` and the result are positions in `points`.
    """
    nearest_pick = np.full(len(points), -1)
    nearest_pick[picks] = np.arange(len(picks))
    from_other_picks = np.empty(len(points))
    for rows in row_blocks(len(points)):
        squares = squares_between(points[rows], points[picks])
        nearest = np.where(nearest_pick[rows] < 0, squares.argmin(axis=1), nearest_pick[rows])
        nearest_pick[rows] = nearest
        squares[np.arange(len(squares)), nearest] = np.inf
        from_other_picks[rows] = squares.min(axis=1).clip(1e-30, 1e30)
    centred = np.empty_like(picks)
    for pick in range(len(picks)):
        members = np.flatnonzero(nearest_pick == pick)
        cost = _squares_from_mean(points[members]) / from_other_picks[members]
        centred[pick] = members[cost.argmin()]
    return centred


def _highest(values: Array, count: int) -> Array:
    """Return the positions of the `count` highest values, in ascending order of position."""
    last = min(count, len(values)) - 1
    return np.sort(np.argpartition(-values, last)[:count])


def _squares_from_mean(points: Array) -> Array:
    centred = points - points.mean(axis=0, dtype=np.float32)
    return np.einsum("ij,ij->i", centred, centred)


def _over_mean(values: Array) -> Array:
    return values / (values.mean(dtype=float) or 1)
