"""Sets of points in float32 or in 8 bits, and the comparisons that fill their neighbour lists.

Each comparison takes `queries` and a `base`, which holds the points that are searched. It changes
the neighbour lists in place. Everything here works on arrays in memory and does not communicate.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from l1dist.linalg.partition import offsets
from l1dist.neighbors import eight_bit, rough_points, search

Array = np.ndarray

# Points with at least this many dimensions are called wide. Only wide points are stored in 8 bits,
# and their neighbours are spread over more leaves than those of narrow points.
WIDE_DIMENSIONS = 96
# Among fewer points than this, a prefilter saves nothing.
FEWEST_PREFILTERED = 128
# The points of the base are compared in blocks of about this many values, which stay in the cache.
_BLOCK_VALUES = 1 << 17


@dataclass(frozen=True)
class PointSet:
    """Some points of the search space, one in each row of `points`."""

    points: Array  # int8 or float32
    scale: float  # `rough_points.rough_scale` for 8-bit points, and 0 for float32 ones

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", np.require(self.points, None, ["C", "W"]))

    def __len__(self) -> int:
        return len(self.points)

    @property
    def is_eight_bit(self) -> bool:
        return bool(self.scale)

    @property
    def is_wide(self) -> bool:
        return self.points.shape[1] >= WIDE_DIMENSIONS

    def compares_roughly(self, *, prefilter: bool) -> bool:
        """Return whether rough copies rule out pairs when these points are searched.

        That is always so for 8-bit points. A `prefilter` is not used on wide float points, which
        are float only because 8 bits do not tell their neighbours apart.
        """
        if self.is_eight_bit:
            return True
        return prefilter and not self.is_wide and len(self) >= FEWEST_PREFILTERED

    @cached_property
    def frame(self) -> tuple[Array, float]:
        """The origin and scale of the rough copies of these points and of their queries."""
        if self.is_eight_bit:
            return np.zeros(self.points.shape[1]), self.scale
        return rough_points.frame(self.points)

    @cached_property
    def rough(self) -> rough_points.Rough:
        return rough_points.roughen(self.points, *self.frame)

    def rough_for(self, base: "PointSet") -> rough_points.Rough:
        """Return rough copies of these points that can be compared with those of `base`."""
        if self.is_eight_bit or self is base:
            return self.rough
        return rough_points.roughen(self.points, *base.frame)

    def like(self, values: Array) -> "PointSet":
        """Return other points of the same space, such as means, in the same type as these."""
        if self.is_eight_bit and values.dtype.kind == "f":
            values = np.rint(values)
        return PointSet(values.astype(self.points.dtype, copy=False), self.scale)

    def take(self, positions: Array) -> "PointSet":
        return PointSet(self.points.take(positions, axis=0), self.scale)


@dataclass(frozen=True)
class NeighborLists:
    """Some points, each with an id and a list of the nearest neighbours found so far."""

    point_set: PointSet
    ids: Array  # a list never holds the id of its own point
    index: Array  # (points, k): the neighbours' ids, nearest first, padded with −1
    distance: Array  # (points, k): their squared distances

    @classmethod
    def empty(
        cls, point_set: PointSet, k: int, ids: Array | None = None, bound: Array | None = None
    ) -> "NeighborLists":
        """Return empty lists. List i will take no neighbour that is farther than `bound[i]`."""
        index, distance = search.empty_lists(len(point_set), k)
        if bound is not None:
            distance[:] = bound[:, None]
        if ids is None:
            ids = np.full(len(point_set), -1)
        return cls(point_set, np.array(ids, np.int32), index, distance)

    @classmethod
    def numbered(cls, point_set: PointSet, k: int = 1, first: int = 0) -> "NeighborLists":
        """Return empty lists for points whose ids count up from `first`."""
        return cls.empty(point_set, k, first + np.arange(len(point_set)))


def compare_ranges(
    queries: NeighborLists,
    base: NeighborLists,
    query_order: Array,
    ranges: Array,
    *,
    mutual: bool = False,
    prefilter: bool = False,
) -> None:
    """For each row (a, b, c, d) of `ranges`, compare the queries `query_order[a:b]` with base[c:d].

    If `mutual` is set, the lists of the base are filled too. With `prefilter`, float points may
    lose a rare neighbour for speed, as 8-bit ones always may.
    """
    query_order = np.require(query_order, np.int64, ["C", "W"])
    ranges = np.require(ranges, np.int64, ["C", "W"])
    if base.point_set.compares_roughly(prefilter=prefilter):
        eight_bit.compare(
            _kernel_lists(queries),
            queries.point_set.rough_for(base.point_set),
            _kernel_lists(base),
            base.point_set.rough,
            query_order,
            ranges,
            mutual,
        )
        return
    pairs = [(query_order[a:b], np.arange(c, d)) for a, b, c, d in ranges.tolist()]
    _compare_exactly(queries, base, pairs)
    if mutual:
        _compare_exactly(base, queries, [(second, first) for first, second in pairs])


def _kernel_lists(lists: NeighborLists) -> eight_bit.Lists:
    return eight_bit.Lists(lists.point_set.points, lists.ids, lists.index, lists.distance)


def _compare_exactly(
    queries: NeighborLists, base: NeighborLists, pairs: list[tuple[Array, Array]]
) -> None:
    search.compare(
        queries.point_set.points,
        base.point_set.points,
        pairs,
        queries.ids,
        base.ids,
        queries.index,
        queries.distance,
    )


def compare_all(queries: NeighborLists, base: NeighborLists, *, prefilter: bool = False) -> None:
    """Compare every query with every point of the base."""
    query_count = len(queries.point_set)
    base_count, dimensions = base.point_set.points.shape
    if base.point_set.compares_roughly(prefilter=prefilter):
        block = max(256, _BLOCK_VALUES // dimensions)
    else:
        block = base_count + 1  # exact search makes its own blocks
    ranges = [
        (0, query_count, start, min(start + block, base_count))
        for start in range(0, base_count, block)
    ]
    every_query = np.arange(query_count)
    compare_ranges(queries, base, every_query, np.reshape(ranges, (-1, 4)), prefilter=prefilter)


def compare_leaves(
    queries: NeighborLists,
    base: NeighborLists,
    leaf_starts: Array,
    query: Array,
    leaf: Array,
    *,
    mutual: bool = False,
    prefilter: bool = True,
) -> None:
    """Compare the query at position `query[i]` with the points of the leaf `leaf[i]`.

    The base is sorted by leaf, and leaf j starts at its position `leaf_starts[j]`.
    """
    query_order, ranges = _ranges_by_leaf(leaf_starts, query, leaf)
    compare_ranges(queries, base, query_order, ranges, mutual=mutual, prefilter=prefilter)


def _ranges_by_leaf(leaf_starts: Array, query: Array, leaf: Array) -> tuple[Array, Array]:
    """Return the `query_order` and `ranges` of `compare_ranges`, a range for each probed leaf."""
    # NumPy sorts 16-bit keys by radix, which is much quicker.
    keys = leaf.astype(np.uint16) if len(leaf_starts) <= 2**16 else leaf
    query_order = query[np.argsort(keys, kind="stable")].astype(np.int64, copy=False)
    query_starts = offsets(np.bincount(leaf, minlength=len(leaf_starts) - 1))
    ranges = np.column_stack(
        [query_starts[:-1], query_starts[1:], leaf_starts[:-1], leaf_starts[1:]]
    )
    is_probed = query_starts[:-1] < query_starts[1:]
    return query_order, ranges[is_probed]


def roughly_nearest(
    queries: PointSet, base: PointSet, starts: Array, groups: Array, k: int
) -> Array:
    """Return the positions in `base` of about the k nearest points to each query.

    Query i is compared only with the groups `groups[i]`, nearest first and padded with −1. Group j
    starts at position `starts[j]` of the base.
    """

    def ranges_for(some_groups: Array) -> tuple[Array, Array]:
        listed = some_groups >= 0
        return _ranges_by_leaf(starts, np.nonzero(listed)[0], some_groups[listed])

    if base.is_eight_bit:
        return eight_bit.ranked(queries.rough, base.rough, *ranges_for(groups), k)
    found = NeighborLists.empty(queries, k)
    numbered_base = NeighborLists.numbered(base)
    # The nearest group goes first, since few points of the others will then enter a list.
    for some_groups in (groups[:, :1], groups[:, 1:]):
        compare_ranges(found, numbered_base, *ranges_for(some_groups), prefilter=True)
    return found.index


def nearest(queries: PointSet, base: PointSet, k: int) -> tuple[Array, Array]:
    """Return the positions and squared distances of each query's k nearest points in `base`."""
    found = NeighborLists.empty(queries, min(k, len(base)))
    compare_all(found, NeighborLists.numbered(base))
    return found.index, found.distance
