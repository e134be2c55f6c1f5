"""Comparing points in 8 bits, at several times the rate of a float32 matrix product.

Each point first gets a rough copy, which is scaled, rounded to 7 bits, and pulled into a ball so
small that half a squared distance fits in 16 bits. Products can then be summed in 16-bit lanes,
because sums that wrap round on the way still end right. Rough distances only rule pairs out, and
the distances in the neighbour lists are exact. For 8-bit points it is all integer arithmetic, so
every CPU gives the same lists.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from l1dist.neighbors.search import squared_distance
from l1dist.neighbors.tiles import (
    ROW_ALIGNMENT,
    TILE_POINTS,
    TILE_QUERIES,
    head_distance,
    prefetch_row,
    store_tile,
    tile_hits,
)

Array = np.ndarray

# Two rough points lie within 2 BALL of each other, and (2 BALL)² / 2 < 2¹⁶.
BALL = 180.0
# The length of a typical rough point. Longer is more exact, until many are pulled into the ball.
TYPICAL = 150.0
# A pair is scored exactly unless its rough distance is this many standard errors too long.
SLACK = 2.5
# The CPU's instruction must not saturate, which limits the rough coordinates to this size.
_LARGEST = 63
# It also needs one factor unsigned, so this is added to the coordinates of the queries.
_OFFSET = 64


class Rough(NamedTuple):
    """Rough copies of some points, padded to whole tiles."""

    values: Array  # the 7-bit coordinates
    half: Array  # half the squared length of each point
    total: Array  # the sum of each point's coordinates
    scale: float  # the factor from the points' units to the rough ones


class Lists(NamedTuple):
    """Points with their ids and neighbour lists, in a form that a kernel can take."""

    points: Array
    ids: Array
    neighbours: Array
    distance: Array


def rough_scale(codes: Array) -> float:
    """Return the factor that gives 8-bit points like these the typical rough length."""
    squared_lengths = np.square(codes, dtype=np.float64).sum(axis=1)
    length = max(np.sqrt(np.median(squared_lengths)), 1)
    return float(min(0.5, TYPICAL / length))


def frame(points: Array) -> tuple[Array, float]:
    """Return an origin and a scale that make these float points rough with little clipping."""
    sample = points[:: max(1, len(points) // 512)].astype(np.float64)
    origin = np.median(sample, axis=0)
    sample -= origin
    length = np.median(np.linalg.norm(sample, axis=1))
    largest_coordinate = np.median(np.abs(sample).max(axis=1))
    return origin, 1 / max(length / TYPICAL, 1.5 * largest_coordinate / _LARGEST, 1e-12)


def roughen(points: Array, origin: Array, scale: float) -> Rough:
    """Return rough copies of the points, shifted by `origin` and multiplied by `scale`."""
    rows = len(points) + TILE_QUERIES
    values = _aligned(rows, -(-points.shape[1] // ROW_ALIGNMENT) * ROW_ALIGNMENT)
    half, total = np.zeros((2, rows), np.uint16)
    _roughen(points, origin.astype(np.float32), np.float32(scale), values, half, total)
    return Rough(values, half, total, scale)


def _aligned(rows: int, width: int) -> Array:
    """Return a matrix of zeros, placed so that no load is split between cache lines."""
    memory = np.zeros(rows * width + ROW_ALIGNMENT, np.int8)
    start = -memory.ctypes.data % ROW_ALIGNMENT
    return memory[start : start + rows * width].reshape(rows, width)


@njit(cache=True, nogil=True)
def _roughen(
    points: Array, origin: Array, scale: float, values: Array, half: Array, total: Array
) -> None:
    most = np.float32(_LARGEST)
    for i in range(len(points)):
        point = points[i]
        row = values[i]
        factor = np.float32(scale)
        while True:
            squares = sums = np.int32(0)
            for k in range(len(point)):
                scaled = (np.float32(point[k]) - origin[k]) * factor
                value = np.int32(np.rint(max(min(scaled, most), -most)))
                row[k] = value
                squares = np.int32(squares + value * value)
                sums = np.int32(sums + value)
            if squares <= BALL**2:
                break
            factor *= np.float32(0.99 * BALL / np.sqrt(squares))
        half[i] = (squares + 1) // 2
        total[i] = sums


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
        for k in range(X.shape[1] & -16, X.shape[1]):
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
    buffers = _buffers(rough_base, (TILE_QUERIES,), rough_base.half.shape)
    _compare(queries, rough_queries, base, rough_base, query_order, ranges, mutual, buffers)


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
    query_count = len(rough_queries.half) - TILE_QUERIES
    range_queries = ranges[:, 1] - ranges[:, 0]
    range_points = ranges[:, 3] - ranges[:, 2]
    compared = np.bincount(query_order, range_points.repeat(range_queries), minlength=1)
    keys = np.full((query_count, max(int(compared.max()), count)), no_key, key_type)
    filled = np.zeros(query_count, np.uint64)
    buffers = _buffers(rough_base, (len(rough_base.half), TILE_QUERIES))
    _rank(rough_queries, rough_base, query_order, ranges, keys, shift, filled, buffers)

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


def _buffers(rough_base: Rough, *shapes: tuple[int, ...]) -> tuple:
    """Return the working arrays of a kernel, which cannot allocate its own.

    They are a tile's queries, the terms that its queries and the base add to the products to give
    distances, and one array of zeros for each of `shapes`.
    """
    tile_queries = _aligned(TILE_QUERIES, rough_base.values.shape[1])
    query_terms = np.zeros(TILE_QUERIES, np.uint16)
    # The second part cancels the offset that is added to the queries.
    base_terms = rough_base.half + np.uint16(_OFFSET) * rough_base.total
    others = [np.zeros(shape, np.uint16) for shape in shapes]
    return tile_queries, query_terms, base_terms, *others


@_kernel
def _load_query(rough_queries: Rough, i: int, U: Array, query_terms: Array, a: int) -> None:
    """Copy query i into row `a` of the tile's queries U, with the offset that makes it unsigned."""
    query_terms[a] = rough_queries.half[i]
    for k in range(np.uint64(U.shape[1])):
        U[np.uint64(a), k] = rough_queries.values[np.uint64(i), k] + _OFFSET


@_kernel
def _rank(
    rough_queries: Rough,
    rough_base: Rough,
    query_order: Array,
    ranges: Array,
    keys: Array,
    shift: int,
    filled: Array,
    buffers: tuple,
) -> None:
    """Append to each query's row of `keys` a key for every point in its ranges."""
    U, query_terms, base_terms, halves = buffers
    S = rough_base.values
    for r in range(len(ranges)):
        start = ranges[r, 2]
        stop = ranges[r, 3]
        for first in range(ranges[r, 0], ranges[r, 1], TILE_QUERIES):
            count = min(TILE_QUERIES, ranges[r, 1] - first)
            for a in range(count):
                next_query = query_order[min(first + TILE_QUERIES + a, len(query_order) - 1)]
                prefetch_row(rough_queries.values, next_query)
                _load_query(rough_queries, query_order[first + a], U, query_terms, a)
            for left in range(start, stop, TILE_POINTS):
                store_tile(left, U, S, query_terms, base_terms, halves)
            for a in range(count):
                i = np.uint64(query_order[first + a])
                at = filled[i]
                for j in range(np.uint64(start), np.uint64(stop)):
                    keys[i, at] = np.uint64(halves[j, a]) << shift | j
                    at += np.uint64(1)
                filled[i] = at


@_kernel
def _compare(
    queries: Lists,
    rough_queries: Rough,
    base: Lists,
    rough_base: Rough,
    query_order: Array,
    ranges: Array,
    mutual: bool,
    buffers: tuple,
) -> None:
    """Find the pairs that are roughly near enough, a tile at a time, and score those exactly."""
    U, query_terms, base_terms, query_bounds, base_bounds = buffers
    S = rough_base.values
    scale = np.float32(rough_base.scale)
    X = queries.points
    Y = base.points
    last = queries.neighbours.shape[1] - 1
    noise = np.float32(Y.shape[1] / 6)  # rounding each end adds 1/12 a coordinate
    for r in range(len(ranges)):
        start = ranges[r, 2]
        stop = ranges[r, 3]
        if mutual:
            for j in range(start, stop):
                base_bounds[j] = _bound(base.distance[j, last], scale, noise)
        for first in range(ranges[r, 0], ranges[r, 1], TILE_QUERIES):
            count = min(TILE_QUERIES, ranges[r, 1] - first)
            for a in range(count):
                i = query_order[first + a]
                next_query = query_order[min(first + TILE_QUERIES + a, len(query_order) - 1)]
                prefetch_row(rough_queries.values, next_query)
                prefetch_row(queries.distance, next_query)
                prefetch_row(queries.neighbours, next_query)
                prefetch_row(X, i)
                _load_query(rough_queries, i, U, query_terms, a)
                query_bounds[a] = _bound(queries.distance[i, last], scale, noise)
            for left in range(start, stop, TILE_POINTS):
                hits = tile_hits(left, U, S, query_terms, base_terms, query_bounds, base_bounds)
                hits &= (1 << TILE_POINTS * count) - 1  # the last tile may have fewer queries
                while hits:
                    lowest_bit = np.uint64(trailing_zeros(hits))
                    hits &= hits - 1
                    tile_row, tile_column = divmod(lowest_bit, np.uint64(TILE_POINTS))
                    i = query_order[first + np.int64(tile_row)]
                    point = left + np.int64(tile_column)
                    if point >= stop or queries.ids[i] == base.ids[point]:
                        continue
                    length = _exact(X, i, Y, point)
                    if _offer(queries.neighbours, queries.distance, i, base.ids[point], length):
                        query_bounds[tile_row] = _bound(queries.distance[i, last], scale, noise)
                    if not mutual:
                        continue
                    if _offer(base.neighbours, base.distance, point, queries.ids[i], length):
                        base_bounds[point] = _bound(base.distance[point, last], scale, noise)
