"""Neighbour lists: filling them by exact search, and merging what several searches found.

A neighbour list is a row of `index` with its row of squared `distance`, nearest first, padded with
index −1 at distance infinity.
"""

from collections.abc import Iterable

import numpy as np
from numba import njit
from numba.cpython.unsafe.numbers import trailing_zeros

from l1dist.linalg.lanes import WIDTH, below, count_below, lane, lesser, load, total

Array = np.ndarray

# Products are made in tiles that stay in cache.
_TILE_POINTS, _TILE_VALUES = 512, 1 << 17
# With so few points on one side, preparing a product costs more than it saves.
_FEW = 6


def empty_lists(rows: int, k: int) -> tuple[Array, Array]:
    return np.full((rows, k), -1, np.int32), np.full((rows, k), np.inf, np.float32)


def exact_search(
    queries: Array, points: Array, k: int, skip: Array | None = None
) -> tuple[Array, Array]:
    """The k nearest `points` to each query, leaving out the point `skip[query]`."""
    index, distance = empty_lists(len(queries), k)
    skip = np.full(len(queries), -1) if skip is None else skip
    everything = np.arange(len(queries)), np.arange(len(points))
    compare(queries, points, [everything], skip, everything[1], index, distance)
    return index, distance


def compare(
    queries: Array,
    points: Array,
    pairs: Iterable[tuple[Array, Array]],
    skip: Array,
    names: Array,
    index: Array,
    distance: Array,
) -> None:
    """For each pair of positions, offer the lists of those `queries` all of those `points`.

    Lists hold the points' `names`, but never `skip[query]`. Matrix products only rule points out,
    with room for their rounding: ‖x‖² − 2xy + ‖y‖² cancels badly in float32. Listed distances are
    summed directly.
    """
    queries, points = (np.require(X, np.float32, ["C", "W"]) for X in (queries, points))
    lists = *(np.require(given, np.int32, ["C", "W"]) for given in (skip, names)), index, distance
    shrink = 1 - (points.shape[1] + 8) * 2.0**-22  # the room: a few roundings for each term
    for asking, offered in pairs:
        if min(len(asking), len(offered)) <= _FEW:
            _one_by_one(queries, asking, points, offered, *lists)
            continue
        for left in range(0, len(offered), _TILE_POINTS):
            tile = offered[left : left + _TILE_POINTS]
            origin = points[tile[len(tile) // 2]]
            Y, y2 = _centred(points, tile, origin, shrink)
            Y *= -2
            Y[:, -1] = y2
            height = max(128, _TILE_VALUES // max(Y.shape))
            for top in range(0, len(asking), height):
                rows = asking[top : top + height]
                X, x2 = _centred(queries, rows, origin, shrink)
                _select(X @ Y.T, x2, queries, rows, points, tile, *lists)


def _centred(X: Array, rows: Array, origin: Array, shrink: float) -> tuple[Array, Array]:
    """X[rows] − origin with a column of ones, and `shrink` times its squared lengths."""
    out = np.empty((len(rows), X.shape[1] + 1), np.float32)
    squares = np.empty(len(rows), np.float32)
    _centre(X, rows, origin, np.float32(shrink), out, squares)
    return out, squares


def recall(found: Array, truth: Array) -> float:
    """The share of true neighbours found, from squared distances, so that ties count as found."""
    real = np.isfinite(truth)
    farthest = np.where(real, truth, 0).max(axis=1, keepdims=True)
    return float(((found <= farthest * (1 + 1e-5)) & real).sum() / max(real.sum(), 1))


def merge_lists(index: Array, distance: Array, rows: Array, more: Array, lengths: Array) -> None:
    """Offer list `rows[i]` the neighbours `more[i]`, keeping the nearest distinct ones in place."""
    _merge(
        index,
        distance,
        np.require(rows, np.int64, ["C", "W"]),
        np.require(more, index.dtype, ["C", "W"]),
        np.require(lengths, np.float32, ["C", "W"]),
    )


@njit(cache=True, nogil=True, inline="always")
def _insert(index: Array, distance: Array, i: int, neighbour: int, length: float) -> None:
    """Ties go to the lower number, so that a list does not depend on the order of the offers."""
    last = index.shape[1] - 1
    for slot in range(last, -2, -1):
        if slot < 0 or (distance[i, slot], index[i, slot]) < (length, neighbour):
            if slot < last:
                index[i, slot + 1], distance[i, slot + 1] = neighbour, length
            break
        if slot < last:
            index[i, slot + 1], distance[i, slot + 1] = index[i, slot], distance[i, slot]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _centre(
    X: Array, rows: Array, origin: Array, shrink: float, out: Array, squares: Array
) -> None:
    for r in range(len(rows)):
        i, square = np.uint64(rows[r]), np.float32(0)
        for k in range(len(origin)):
            out[r, k] = value = X[i, k] - origin[k]
            square += value * value
        out[r, len(origin)], squares[r] = 1, shrink * square


@njit(cache=True, nogil=True)
def _select(
    partial: Array,
    x2: Array,
    queries: Array,
    rows: Array,
    points: Array,
    tile: Array,
    skip: Array,
    names: Array,
    index: Array,
    distance: Array,
) -> None:
    """`partial[r, j] + x2[r]` is at most the squared distance of `rows[r]` from `tile[j]`."""
    last = index.shape[1] - 1
    for r in range(len(rows)):
        i = rows[r]
        # A list that is not full would take most of the first points, only to drop them again. So
        # those under a guess at its last distance come first, and the others in a second pass.
        guess = _guess(partial, r, last + 2) if distance[i, last] == np.inf else np.float32(np.inf)
        for second in range(1 + (guess < np.inf)):
            bound = distance[i, last] - x2[r] if second else min(distance[i, last] - x2[r], guess)
            if second and bound <= guess:
                break
            for first in range(0, len(tile), WIDTH):
                lanes = load(partial, partial, r, first)
                hits = below(lanes, bound) & ~(below(lanes, guess) * second)
                while hits:
                    j = first + trailing_zeros(hits)
                    hits &= hits - 1
                    name = names[tile[j]] if j < len(tile) else skip[i]
                    if name != skip[i] and _new(index, i, name):
                        length = squared_distance(queries, i, points, tile[j])
                        _insert(index, distance, i, name, length)
                        bound = min(bound, distance[i, last] - x2[r])


@njit(cache=True, nogil=True)
def _one_by_one(
    queries: Array,
    rows: Array,
    points: Array,
    tile: Array,
    skip: Array,
    names: Array,
    index: Array,
    distance: Array,
) -> None:
    for i in rows:
        for j in tile:
            length = squared_distance(queries, i, points, j)
            if length <= distance[i, -1] and names[j] != skip[i] and _new(index, i, names[j]):
                _insert(index, distance, i, names[j], length)


@njit(cache=True, nogil=True)
def _new(index: Array, i: int, name: int) -> bool:
    known = False
    for slot in range(index.shape[1]):
        known |= index[i, slot] == name
    return not known


@njit(cache=True, nogil=True)
def _guess(X: Array, row: int, count: int) -> np.float32:
    """A value with `count` of the row's values below it, and few more; or infinity."""
    guess = np.float32(np.inf)
    if count < WIDTH <= X.shape[1]:
        least = load(X, X, row, 0)
        for first in range(WIDTH, X.shape[1] - WIDTH + 1, WIDTH):
            least = lesser(least, load(X, X, row, first))
        for k in range(WIDTH):
            value = lane(least, k)
            guess = min(guess, value if count_below(least, value) >= count else guess)
    return guess


@njit(cache=True, nogil=True, _nrt=False, forceinline=True)
def squared_distance(X: Array, i: int, Y: Array, j: int) -> float:
    gap = load(X, X, i, 0) - load(Y, Y, j, 0)
    squares = gap * gap
    for k in range(WIDTH, X.shape[1], WIDTH):
        gap = load(X, X, i, k) - load(Y, Y, j, k)
        squares = squares + gap * gap
    return total(squares)


@njit(cache=True, nogil=True)
def _merge(index: Array, distance: Array, rows: Array, more: Array, lengths: Array) -> None:
    last = index.shape[1] - 1
    for r in range(len(rows)):
        i = rows[r]
        for s in range(more.shape[1]):
            if (
                more[r, s] >= 0
                and lengths[r, s] <= distance[i, last]
                and _new(index, i, more[r, s])
            ):
                _insert(index, distance, i, more[r, s], lengths[r, s])
