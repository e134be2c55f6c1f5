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
_TILE_POINTS = 512
_TILE_VALUES = 1 << 17
# With so few points on one side, preparing a product costs more than it saves.
_FEW = 6


def empty_lists(rows: int, k: int) -> tuple[Array, Array]:
    """Return the `index` and `distance` of `rows` empty lists with room for k neighbours."""
    return np.full((rows, k), -1, np.int32), np.full((rows, k), np.inf, np.float32)


def exact_search(
    queries: Array, points: Array, k: int, skip: Array | None = None
) -> tuple[Array, Array]:
    """Return the lists of the k nearest `points` to each query, without the point `skip[query]`."""
    index, distance = empty_lists(len(queries), k)
    if skip is None:
        skip = np.full(len(queries), -1)
    every_query = np.arange(len(queries))
    every_point = np.arange(len(points))
    compare(queries, points, [(every_query, every_point)], skip, every_point, index, distance)
    return index, distance


def compare(
    queries: Array,
    points: Array,
    pairs: Iterable[tuple[Array, Array]],
    skip: Array,
    ids: Array,
    index: Array,
    distance: Array,
) -> None:
    """For each pair of arrays of positions, compare those `queries` with those `points`.

    The queries' lists are filled in place with the points' `ids`, but never with `skip[query]`.
    Matrix products only rule points out, with room for their rounding, because ‖x‖² − 2xy + ‖y‖²
    cancels badly in float32. The distances in the lists are summed directly.
    """
    queries = np.require(queries, np.float32, ["C", "W"])
    points = np.require(points, np.float32, ["C", "W"])
    skip = np.require(skip, np.int32, ["C", "W"])
    ids = np.require(ids, np.int32, ["C", "W"])
    shrink = 1 - (points.shape[1] + 8) * 2.0**-22  # the room: a few roundings for each term
    for query_rows, point_rows in pairs:
        if min(len(query_rows), len(point_rows)) <= _FEW:
            _one_by_one(queries, query_rows, points, point_rows, skip, ids, index, distance)
            continue
        for left in range(0, len(point_rows), _TILE_POINTS):
            tile = point_rows[left : left + _TILE_POINTS]
            origin = points[tile[len(tile) // 2]]
            Y, y2 = _centred(points, tile, origin, shrink)
            Y *= -2
            Y[:, -1] = y2
            height = max(128, _TILE_VALUES // max(Y.shape))
            for top in range(0, len(query_rows), height):
                rows = query_rows[top : top + height]
                X, x2 = _centred(queries, rows, origin, shrink)
                _select(X @ Y.T, x2, queries, rows, points, tile, skip, ids, index, distance)


def _centred(X: Array, rows: Array, origin: Array, shrink: float) -> tuple[Array, Array]:
    """Return X[rows] − origin with a column of ones, and `shrink` times its squared lengths."""
    out = np.empty((len(rows), X.shape[1] + 1), np.float32)
    squares = np.empty(len(rows), np.float32)
    _centre(X, rows, origin, np.float32(shrink), out, squares)
    return out, squares


def recall(found: Array, truth: Array) -> float:
    """Return the share of true neighbours found. Both are squared distances, so that ties count."""
    is_listed = np.isfinite(truth)
    farthest = np.where(is_listed, truth, 0).max(axis=1, keepdims=True)
    is_found = (found <= farthest * (1 + 1e-5)) & is_listed
    return float(is_found.sum() / max(is_listed.sum(), 1))


def merge_lists(index: Array, distance: Array, rows: Array, more: Array, lengths: Array) -> None:
    """Merge the neighbours `more[i]`, at the squared distances `lengths[i]`, into list `rows[i]`.

    Each list keeps its nearest distinct neighbours, and is changed in place.
    """
    _merge(
        index,
        distance,
        np.require(rows, np.int64, ["C", "W"]),
        np.require(more, index.dtype, ["C", "W"]),
        np.require(lengths, np.float32, ["C", "W"]),
    )


@njit(cache=True, nogil=True, inline="always")
def _insert(index: Array, distance: Array, i: int, neighbour: int, length: float) -> None:
    """Put a neighbour in list i. Ties go to the lower id, whatever the order of insertion."""
    last = index.shape[1] - 1
    for slot in range(last, -2, -1):
        if slot < 0 or (distance[i, slot], index[i, slot]) < (length, neighbour):
            if slot < last:
                index[i, slot + 1] = neighbour
                distance[i, slot + 1] = length
            break
        if slot < last:
            index[i, slot + 1] = index[i, slot]
            distance[i, slot + 1] = distance[i, slot]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _centre(
    X: Array, rows: Array, origin: Array, shrink: float, out: Array, squares: Array
) -> None:
    for r in range(len(rows)):
        i = np.uint64(rows[r])
        square = np.float32(0)
        for k in range(len(origin)):
            value = X[i, k] - origin[k]
            out[r, k] = value
            square += value * value
        out[r, len(origin)] = 1
        squares[r] = shrink * square


@njit(cache=True, nogil=True)
def _select(
    partial: Array,
    x2: Array,
    queries: Array,
    rows: Array,
    points: Array,
    tile: Array,
    skip: Array,
    ids: Array,
    index: Array,
    distance: Array,
) -> None:
    """Score exactly, and insert, the points of a tile that the matrix product did not rule out.

    `partial[r, j] + x2[r]` is a lower bound on the squared distance of `rows[r]` from `tile[j]`.
    """
    last = index.shape[1] - 1
    for r in range(len(rows)):
        i = rows[r]
        # A list that is not full would take most of the first points, only to drop them again. So
        # those under a guess at its last distance come first, and the others in a second pass.
        guess = (
            _guess_bound(partial, r, last + 2)
            if distance[i, last] == np.inf
            else np.float32(np.inf)
        )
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
                    neighbour = ids[tile[j]] if j < len(tile) else skip[i]
                    if neighbour != skip[i] and _is_unlisted(index, i, neighbour):
                        length = squared_distance(queries, i, points, tile[j])
                        _insert(index, distance, i, neighbour, length)
                        bound = min(bound, distance[i, last] - x2[r])


@njit(cache=True, nogil=True)
def _one_by_one(
    queries: Array,
    rows: Array,
    points: Array,
    tile: Array,
    skip: Array,
    ids: Array,
    index: Array,
    distance: Array,
) -> None:
    """Compare the queries `rows` with the points `tile`, without a matrix product."""
    for i in rows:
        for j in tile:
            length = squared_distance(queries, i, points, j)
            if length <= distance[i, -1] and ids[j] != skip[i] and _is_unlisted(index, i, ids[j]):
                _insert(index, distance, i, ids[j], length)


@njit(cache=True, nogil=True)
def _is_unlisted(index: Array, i: int, neighbour: int) -> bool:
    known = False
    for slot in range(index.shape[1]):
        known |= index[i, slot] == neighbour
    return not known


@njit(cache=True, nogil=True)
def _guess_bound(X: Array, row: int, count: int) -> np.float32:
    """Return a value with `count` of the row's values below it and few more, or else infinity."""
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
    """Return the squared distance of X[i] from Y[j]."""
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
                and _is_unlisted(index, i, more[r, s])
            ):
                _insert(index, distance, i, more[r, s], lengths[r, s])
