"""Comparing points in 8 bits, at several times the rate of a float32 matrix product.

Pairs are first compared by their rough copies, which `rough_points` makes. Rough distances only
rule pairs out, and the distances in the neighbour lists are exact. For 8-bit points it is all
integer arithmetic, so every CPU gives the same lists.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from l1dist.neighbors.rough_points import Rough, aligned_zeros
from l1dist.neighbors.search import squared_distance
from l1dist.neighbors.tiles import (
    GROUP,
    HEAD_RUN,
    OFFSET,
    TILE_POINTS,
    TILE_QUERIES,
    head_distance,
    pack_panel,
    prefetch_row,
    store_tile,
    within_bounds,
)

Array = np.ndarray

# A pair is scored exactly unless its rough distance is this many standard errors too long.
SLACK = 2.5
# Pairs are scored once this many are waiting. With more, their bounds would be out of date.
_CANDIDATES_AT_ONCE = 64


class Lists(NamedTuple):
    """Points with their ids and neighbour lists, in a form that a kernel can take."""

    points: Array
    ids: Array
    neighbours: Array
    distance: Array


class _Workspace(NamedTuple):
    """The working arrays of a kernel, which cannot allocate its own."""

    queries: Array  # the positions of the panel's queries
    panel: Array  # their coordinates; see `tiles`
    query_terms: Array  # what each of them adds to a product to give half a squared distance
    base_terms: Array  # the same for each point of the base
    halves: Array  # those distances, by point of the current range and by query of the panel
    query_bounds: Array  # the largest of them at which each query of the panel may take a point
    base_bounds: Array  # the same for each point of the current range
    candidates: Array  # the places in `halves` of the pairs that wait to be scored exactly
    lengths: Array  # their exact squared distances


# Counting references to arrays would cost as much as scoring a pair, and nothing here allocates.
_kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False, forceinline=True)


@_kernel
def _bound(distance: float, scale: np.float32, noise: np.float32) -> np.float32:
    """Return half the rough squared distance that a pair this far apart will hardly exceed."""
    square = np.float32(distance * scale * scale + noise)
    slack = np.float32(SLACK / 6**0.5) * np.sqrt(square)
    bound = square * np.float32(0.5) + slack + np.float32(1)
    return min(bound, np.float32(65535))


@_kernel
def _offer(index: Array, distance: Array, i: int, neighbour: int, length: float) -> bool:
    """Put a neighbour in list i if it is near enough and not listed yet. Return whether it was.

    Ties go to the lower id. The list is shifted without branches, which the CPU would mispredict.
    """
    row = np.uint64(i)
    one = np.uint64(1)
    last = np.uint64(index.shape[1] - 1)
    if length > distance[row, last]:
        return False
    ahead = np.uint64(0)  # how many listed neighbours come before this one
    known = np.uint64(0)
    for slot in range(last + one):
        other = index[row, slot]
        far = distance[row, slot]
        ahead += np.uint64((far < length) | ((far == length) & (other < neighbour)))
        known |= np.uint64(other == neighbour)
    if known or ahead > last:
        return False
    for step in range(last):
        to = last - step
        source = to - np.uint64(to > ahead)
        index[row, to] = index[row, source]
        distance[row, to] = distance[row, source]
    index[row, ahead] = neighbour
    distance[row, ahead] = length
    return True


def _exact(X: Array, i: Any, Y: Array, j: Any) -> np.float32:
    """Return the exact squared distance of X[i] from Y[j]. Only kernels can call this."""
    raise NotImplementedError


@overload(_exact, jit_options={"_nrt": False, "forceinline": True})
def _by_type(X: Any, i: Any, Y: Any, j: Any) -> Any:
    def whole(X: Any, i: Any, Y: Any, j: Any) -> Any:
        square = head_distance(X, i, Y, j)
        for k in range(X.shape[1] & -HEAD_RUN, X.shape[1]):
            square += (X[i, k] - Y[j, k]) ** 2
        return np.float32(square)

    def real(X: Any, i: Any, Y: Any, j: Any) -> Any:
        return squared_distance(X, i, Y, j)

    return whole if X.dtype == types.int8 else real


def compare(
    queries: Lists,
    rough_queries: Rough,
    base: Lists,
    rough_base: Rough,
    query_order: Array,
    ranges: Array,
    mutual: bool,
) -> None:
    """For each row (a, b, c, d) of `ranges`, compare the queries `query_order[a:b]` with base[c:d].

    The queries' lists are filled in place, and so are those of the base if `mutual` is set. They
    get squared distances in the points' own units.
    """
    work = _workspace(rough_base, ranges)
    _compare(queries, rough_queries, base, rough_base, query_order, ranges, mutual, work)


def ranked(
    rough_queries: Rough, rough_base: Rough, query_order: Array, ranges: Array, count: int
) -> Array:
    """Return the positions of the `count` roughly nearest points to each query, padded with −1.

    `query_order` and `ranges` are as for `compare`, but must not give the same pair twice.
    """
    # A key has half a squared distance in its high bits, and a position in its low bits. Writing
    # down all the keys and selecting afterwards is quicker than keeping a list in order.
    key_type: np.dtype = np.dtype(np.uint32 if len(rough_base.half) < 1 << 16 else np.uint64)
    shift = key_type.type(4 * key_type.itemsize)
    no_key = np.iinfo(key_type).max
    query_count = len(rough_queries.half) - TILE_POINTS
    range_queries = ranges[:, 1] - ranges[:, 0]
    range_points = ranges[:, 3] - ranges[:, 2]
    compared = np.bincount(query_order, range_points.repeat(range_queries), minlength=1)
    keys = np.full((query_count, max(int(compared.max()), count)), no_key, key_type)
    filled = np.zeros(query_count, np.uint64)
    work = _workspace(rough_base, ranges)
    _rank(rough_queries, rough_base, query_order, ranges, keys, shift, filled, work)

    keys.partition(count - 1, axis=1)
    keys = np.sort(keys[:, :count], axis=1)
    positions = (keys & (no_key >> shift)).astype(np.int32)
    return np.where(keys < no_key, positions, -1)


def squares(X: Array, Y: Array, index: Array) -> Array:
    """Return the squared distances of each X[i] from Y[index[i]]. Index −1 reads Y[0]."""
    out = np.empty(index.shape, np.float32)
    _squares(X, Y, np.require(index, np.int32, ["C", "W"]), out)
    return out


@_kernel
def _squares(X: Array, Y: Array, index: Array, out: Array) -> None:
    for i in range(len(index)):
        for slot in range(index.shape[1]):
            out[i, slot] = _exact(X, i, Y, max(index[i, slot], 0))


def _workspace(rough_base: Rough, ranges: Array) -> _Workspace:
    longest_range = int((ranges[:, 3] - ranges[:, 2]).max(initial=0))
    halves = aligned_zeros(longest_range + TILE_POINTS, 2 * TILE_QUERIES).view(np.uint16)
    most_candidates = _CANDIDATES_AT_ONCE + TILE_QUERIES
    return _Workspace(
        queries=np.zeros(TILE_QUERIES, np.int64),
        panel=aligned_zeros(rough_base.values.shape[1] // GROUP, GROUP * TILE_QUERIES),
        query_terms=np.zeros(TILE_QUERIES, np.uint16),
        # The second part cancels the offset that is added to the queries.
        base_terms=rough_base.half + np.uint16(OFFSET) * rough_base.total,
        halves=halves,
        query_bounds=np.zeros(TILE_QUERIES, np.uint16),
        base_bounds=np.zeros(longest_range, np.uint16),
        candidates=np.zeros(most_candidates, np.uint32),
        lengths=np.zeros(most_candidates, np.float32),
    )


@_kernel
def _load_queries(rough_queries: Rough, positions: Array, work: _Workspace) -> None:
    """Pack up to `TILE_QUERIES` queries into the panel. Spare lanes repeat the last of them."""
    for a in range(TILE_QUERIES):
        i = positions[min(a, len(positions) - 1)]
        work.queries[a] = i
        work.query_terms[a] = rough_queries.half[i]
    pack_panel(rough_queries.values, work.queries, work.panel)


@_kernel
def _fill_tile(rough_base: Rough, start: int, left: int, work: _Workspace) -> None:
    """Fill a tile of `work.halves` from row `left` on, for the range that begins at `start`."""
    groups = (rough_base.dimensions + GROUP - 1) // GROUP
    points = rough_base.values[start:]
    terms = work.base_terms[start:]
    store_tile(work.panel, groups, points, left, work.query_terms, terms, work.halves)


@_kernel
def _rank(
    rough_queries: Rough,
    rough_base: Rough,
    query_order: Array,
    ranges: Array,
    keys: Array,
    shift: int,
    filled: Array,
    work: _Workspace,
) -> None:
    """Append to each query's row of `keys` a key for every point in its ranges."""
    for r in range(len(ranges)):
        start = ranges[r, 2]
        size = ranges[r, 3] - start
        for first in range(ranges[r, 0], ranges[r, 1], TILE_QUERIES):
            positions = query_order[first : min(first + TILE_QUERIES, ranges[r, 1])]
            _load_queries(rough_queries, positions, work)
            for left in range(0, size, TILE_POINTS):
                _fill_tile(rough_base, start, left, work)
            for a in range(len(positions)):
                i = np.uint64(positions[a])
                at = filled[i]
                for j in range(np.uint64(size)):
                    point = np.uint64(start) + j
                    keys[i, at + j] = np.uint64(work.halves[j, a]) << shift | point
                filled[i] = at + np.uint64(size)


@_kernel
def _prefetch_queries(queries: Lists, rough_queries: Rough, positions: Array) -> None:
    for i in positions:
        prefetch_row(rough_queries.values, i)
        prefetch_row(queries.distance, i)
        prefetch_row(queries.neighbours, i)
        prefetch_row(queries.points, i)


@_kernel
def _compare(
    queries: Lists,
    rough_queries: Rough,
    base: Lists,
    rough_base: Rough,
    query_order: Array,
    ranges: Array,
    mutual: bool,
    work: _Workspace,
) -> None:
    """Find the pairs that are roughly near enough, a tile at a time, and score those exactly."""
    query_bounds = work.query_bounds
    base_bounds = work.base_bounds
    scale = np.float32(rough_base.scale)
    last = queries.neighbours.shape[1] - 1
    noise = np.float32(rough_base.dimensions / 6)  # rounding each end adds 1/12 a coordinate
    for r in range(len(ranges)):
        start = ranges[r, 2]
        size = ranges[r, 3] - start
        if mutual:
            for j in range(size):
                base_bounds[j] = _bound(base.distance[start + j, last], scale, noise)
        for first in range(ranges[r, 0], ranges[r, 1], TILE_QUERIES):
            count = min(TILE_QUERIES, ranges[r, 1] - first)
            _load_queries(rough_queries, query_order[first : first + count], work)
            for a in range(count):
                query_bounds[a] = _bound(queries.distance[work.queries[a], last], scale, noise)
            upcoming = query_order[first + count : first + count + TILE_QUERIES]
            for left in range(0, size, TILE_POINTS):
                # The next queries are fetched two at a time, since the CPU would wait for a burst.
                _prefetch_queries(queries, rough_queries, upcoming[:2])
                upcoming = upcoming[2:]
                _fill_tile(rough_base, start, left, work)
            _prefetch_queries(queries, rough_queries, upcoming)

            found = 0
            for j in range(size):
                hits = within_bounds(work.halves, j, query_bounds, base_bounds)
                hits &= (1 << count) - 1  # the last panel may have fewer queries
                found = _note_candidates(hits, j, work.candidates, found)
                if found >= _CANDIDATES_AT_ONCE or j == size - 1:
                    _score_candidates(queries, base, start, found, mutual, scale, noise, work)
                    found = 0


@_kernel
def _note_candidates(hits: int, j: int, candidates: Array, found: int) -> int:
    """Append a candidate for each bit of point j's `hits`, and return how many there now are.

    Most points have few hits. Those are noted without a branch, which the CPU would mispredict.
    """
    while True:
        for _ in range(3):
            candidates[np.uint64(found)] = j * TILE_QUERIES + trailing_zeros(hits)
            found += hits != 0
            hits &= hits - 1
        if not hits:
            return found


@_kernel
def _score_candidates(
    queries: Lists,
    base: Lists,
    start: int,
    found: int,
    mutual: bool,
    scale: np.float32,
    noise: np.float32,
    work: _Workspace,
) -> None:
    """Offer the first `found` candidates to the lists, and tighten the bounds of those that change.

    All the distances come first, since the CPU can then work on several at once.
    """
    last = queries.neighbours.shape[1] - 1
    for c in range(found):
        j, lane = divmod(work.candidates[c], np.uint32(TILE_QUERIES))
        work.lengths[c] = _exact(queries.points, work.queries[lane], base.points, start + j)
    for c in range(found):
        j, lane = divmod(work.candidates[c], np.uint32(TILE_QUERIES))
        i = work.queries[lane]
        point = start + j
        length = work.lengths[c]
        if queries.ids[i] == base.ids[point]:
            continue
        if _offer(queries.neighbours, queries.distance, i, base.ids[point], length):
            work.query_bounds[lane] = _bound(queries.distance[i, last], scale, noise)
        if not mutual:
            continue
        if _offer(base.neighbours, base.distance, point, queries.ids[i], length):
            work.base_bounds[j] = _bound(base.distance[point, last], scale, noise)
