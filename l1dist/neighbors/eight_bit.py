"""Comparing points in 8 bits, at several times the rate of a float32 matrix product.

Points are first made rough: scaled and rounded to 7 bits, and pulled into a ball so small that half
a squared distance fits 16 bits. Products may then be summed in 16-bit lanes, since sums that wrap
round on the way still end right. Rough distances only rule pairs out; listed ones are exact. For
8-bit points it is all integer arithmetic, so every CPU gives the same lists.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import njit, types
from numba.cpython.unsafe.numbers import trailing_zeros
from numba.extending import overload

from l1dist.neighbors.search import squared_distance
from l1dist.neighbors.tiles import STEP, TALL, WIDE, ask_for_row, head_distance, hits_of, put_tile

Array = np.ndarray

# Two rough points lie within 2 BALL of each other, and (2 BALL)² / 2 < 2¹⁶.
BALL = 180.0
# The length of a typical rough point. Longer is more exact, until many are pulled into the ball.
TYPICAL = 150.0
# A pair is scored exactly unless its rough distance is this many standard errors too long.
SLACK = 2.5
_LARGEST, _OFFSET = 63, 64  # the instruction wants one factor unsigned, and must not saturate


class Rough(NamedTuple):
    """Rough points, padded to whole tiles. `half` is ‖·‖² / 2, and `total` the coordinates' sum."""

    values: Array
    half: Array
    total: Array
    scale: float


class Lists(NamedTuple):
    """Points with their names and neighbour lists."""

    points: Array
    names: Array
    found: Array
    distance: Array


def rough_scale(codes: Array) -> float:
    """The factor that gives points like these their typical rough length."""
    squares = np.square(codes, dtype=np.float64).sum(axis=1)
    return float(min(0.5, TYPICAL / max(np.sqrt(np.median(squares)), 1)))


def frame(points: Array) -> tuple[Array, float]:
    """An origin and a scale that make float points like these rough with little clipping."""
    some = points[:: max(1, len(points) // 512)].astype(np.float64)
    some -= (origin := np.median(some, axis=0))
    length, reach = np.median(np.linalg.norm(some, axis=1)), np.median(np.abs(some).max(axis=1))
    return origin, 1 / max(length / TYPICAL, 1.5 * reach / _LARGEST, 1e-12)


def roughen(points: Array, origin: Array, scale: float) -> Rough:
    rows = len(points) + TALL
    values = _aligned(rows, -(-points.shape[1] // STEP) * STEP)
    half, total = np.zeros((2, rows), np.uint16)
    _roughen(points, origin.astype(np.float32), np.float32(scale), values, half, total)
    return Rough(values, half, total, scale)


def _aligned(rows: int, width: int) -> Array:
    """Zeros, placed so that no load is split between cache lines."""
    room = np.zeros(rows * width + STEP, np.int8)
    return room[-room.ctypes.data % STEP :][: rows * width].reshape(rows, width)


@njit(cache=True, nogil=True)
def _roughen(
    points: Array, origin: Array, scale: float, values: Array, half: Array, total: Array
) -> None:
    most = np.float32(_LARGEST)
    for i in range(len(points)):
        point, row, factor = points[i], values[i], np.float32(scale)
        while True:
            squares = sums = np.int32(0)
            for k in range(len(point)):
                scaled = (np.float32(point[k]) - origin[k]) * factor
                value = np.int32(np.rint(max(min(scaled, most), -most)))
                row[k] = value
                squares, sums = np.int32(squares + value * value), np.int32(sums + value)
            if squares <= BALL**2:
                break
            factor *= np.float32(0.99 * BALL / np.sqrt(squares))
        half[i], total[i] = (squares + 1) // 2, sums


# Counting references to arrays would cost as much as scoring a pair, and nothing here allocates.
_kernel = njit(cache=True, nogil=True, error_model="numpy", _nrt=False, forceinline=True)


@_kernel
def _bound(distance: float, scale: np.float32, noise: np.float32) -> np.float32:
    """Half the rough squared distance that a pair this far apart will hardly exceed."""
    square = np.float32(distance * scale * scale + noise)
    return min(
        square * np.float32(0.5) + np.float32(SLACK / 6**0.5) * np.sqrt(square) + np.float32(1),
        np.float32(65535),
    )


@_kernel
def _offer(index: Array, distance: Array, i: int, name: int, length: float) -> bool:
    """Ties go to the lower name. The list is shifted without branches, which would mispredict."""
    row, one, last = np.uint64(i), np.uint64(1), np.uint64(index.shape[1] - 1)
    if length > distance[row, last]:
        return False
    ahead = known = np.uint64(0)
    for slot in range(last + one):
        other, far = index[row, slot], distance[row, slot]
        ahead += np.uint64((far < length) | ((far == length) & (other < name)))
        known |= np.uint64(other == name)
    if known or ahead > last:
        return False
    for step in range(last):
        to = last - step
        source = to - np.uint64(to > ahead)
        index[row, to], distance[row, to] = index[row, source], distance[row, source]
    index[row, ahead], distance[row, ahead] = name, length
    return True


def _exact(X: Array, i: Any, Y: Array, j: Any) -> np.float32:
    """The squared distance of two points, by their type. Only kernels can call it."""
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


def meet(
    guests: Lists,
    queries: Rough,
    hosts: Lists,
    points: Rough,
    asking: Array,
    runs: Array,
    mutual: bool,
) -> None:
    """For each run (a, b, c, d), compare the guests `asking[a:b]` with the hosts c to d.

    Their lists get squared distances in the points' own units.
    """
    _meet(
        guests,
        queries,
        hosts,
        points,
        asking,
        runs,
        mutual,
        _room(points, (TALL,), points.half.shape),
    )


def ranked(queries: Rough, points: Rough, asking: Array, runs: Array, count: int) -> Array:
    """The `count` roughly nearest points that each query meets, padded with −1.

    `asking` and `runs` are as for `meet`. A query must not meet a point twice.
    """
    # A key is half a squared distance and a position in one number. Writing them all down and
    # selecting afterwards is quicker than keeping a list in order.
    kind: np.dtype = np.dtype(np.uint32 if len(points.half) < 1 << 16 else np.uint64)
    rows, shift, none = len(queries.half) - TALL, kind.type(4 * kind.itemsize), np.iinfo(kind).max
    met = np.bincount(asking, (runs[:, 3] - runs[:, 2]).repeat(runs[:, 1] - runs[:, 0]), 1)
    keys = np.full((rows, max(int(met.max()), count)), none, kind)
    room = _room(points, (len(points.half), TALL))
    _rank(queries, points, asking, runs, keys, shift, np.zeros(rows, np.uint64), room)
    keys.partition(count - 1, axis=1)
    keys = np.sort(keys[:, :count], axis=1)
    return np.where(keys < none, (keys & (none >> shift)).astype(np.int32), -1)


def squares(X: Array, Y: Array, index: Array) -> Array:
    """The squared distances of each point of X from the points `index[i]` of Y; −1 counts as 0."""
    out = np.empty(index.shape, np.float32)
    _squares(X, Y, np.require(index, np.int32, ["C", "W"]), out)
    return out


@_kernel
def _squares(X: Array, Y: Array, index: Array, out: Array) -> None:
    for i in range(len(index)):
        for slot in range(index.shape[1]):
            out[i, slot] = _exact(X, i, Y, max(index[i, slot], 0))


def _room(points: Rough, *more: tuple[int, ...]) -> tuple:
    """A tile's queries and their terms, the points' terms, and `more` arrays of these shapes."""
    terms = points.half + np.uint16(_OFFSET) * points.total  # the queries' offset is taken out
    term, *others = (np.zeros(shape, np.uint16) for shape in ((TALL,), *more))
    return _aligned(TALL, points.values.shape[1]), term, terms, *others


@_kernel
def _take(queries: Rough, i: int, U: Array, term: Array, a: int) -> None:
    term[a] = queries.half[i]
    for k in range(np.uint64(U.shape[1])):
        U[np.uint64(a), k] = queries.values[np.uint64(i), k] + _OFFSET


@_kernel
def _rank(
    queries: Rough,
    points: Rough,
    asking: Array,
    runs: Array,
    keys: Array,
    shift: int,
    filled: Array,
    room: tuple,
) -> None:
    (U, term, terms, halves), S = room, points.values
    for run in range(len(runs)):
        start, stop = runs[run, 2], runs[run, 3]
        for first in range(runs[run, 0], runs[run, 1], TALL):
            count = min(TALL, runs[run, 1] - first)
            for a in range(count):
                ask_for_row(queries.values, asking[min(first + TALL + a, len(asking) - 1)])
                _take(queries, asking[first + a], U, term, a)
            for left in range(start, stop, WIDE):
                put_tile(left, U, S, term, terms, halves)
            for a in range(count):
                i = np.uint64(asking[first + a])
                at = filled[i]
                for j in range(np.uint64(start), np.uint64(stop)):
                    keys[i, at] = np.uint64(halves[j, a]) << shift | j
                    at += np.uint64(1)
                filled[i] = at


@_kernel
def _meet(
    guests: Lists,
    queries: Rough,
    hosts: Lists,
    points: Rough,
    asking: Array,
    runs: Array,
    mutual: bool,
    room: tuple,
) -> None:
    (U, term, terms, tall, wide), S, scale = room, points.values, np.float32(points.scale)
    X, Y, last = guests.points, hosts.points, guests.found.shape[1] - 1
    noise = np.float32(Y.shape[1] / 6)  # rounding each end adds 1/12 a coordinate
    for run in range(len(runs)):
        start, stop = runs[run, 2], runs[run, 3]
        if mutual:
            for j in range(start, stop):
                wide[j] = _bound(hosts.distance[j, last], scale, noise)
        for first in range(runs[run, 0], runs[run, 1], TALL):
            count = min(TALL, runs[run, 1] - first)
            for a in range(count):
                i, coming = asking[first + a], asking[min(first + TALL + a, len(asking) - 1)]
                ask_for_row(queries.values, coming)
                ask_for_row(guests.distance, coming)
                ask_for_row(guests.found, coming)
                ask_for_row(X, i)
                _take(queries, i, U, term, a)
                tall[a] = _bound(guests.distance[i, last], scale, noise)
            for left in range(start, stop, WIDE):
                hits = hits_of(left, U, S, term, terms, tall, wide) & ((1 << WIDE * count) - 1)
                while hits:
                    down, across = divmod(np.uint64(trailing_zeros(hits)), np.uint64(WIDE))
                    hits &= hits - 1
                    i, host = asking[first + np.int64(down)], left + np.int64(across)
                    if host >= stop or guests.names[i] == hosts.names[host]:
                        continue
                    length = _exact(X, i, Y, host)
                    if _offer(guests.found, guests.distance, i, hosts.names[host], length):
                        tall[down] = _bound(guests.distance[i, last], scale, noise)
                    if mutual and _offer(
                        hosts.found, hosts.distance, host, guests.names[i], length
                    ):
                        wide[host] = _bound(hosts.distance[host, last], scale, noise)
