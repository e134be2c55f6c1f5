"""Nearest neighbours among the points of one cell, and merging what several cells found.

A neighbour list is a row of `index` with its row of squared `distance`, nearest first, padded with
index −1 at distance infinity.
"""

import threading
import warnings

import numpy as np
from numba import njit

Array = np.ndarray

# Each cell checks pynndescent against exact search on a few rows, and searches again with longer
# lists while it finds less than this share: data of high intrinsic dimension needs them.
WANTED_RECALL = 0.95
CHECKED_ROWS = 96
LIST_FACTORS = (1, 2, 4)
# Below this many points brute force is faster.
SMALLEST_APPROXIMATE = 2_000
_TILE_VALUES = 1 << 17

# pynndescent runs under numba's workqueue layer, which aborts the process if two threads enter.
_one_search_at_a_time = threading.Lock()


def empty_lists(rows: int, k: int) -> tuple[Array, Array]:
    return np.full((rows, k), -1, np.int32), np.full((rows, k), np.inf, np.float32)


def exact_search(
    queries: Array, points: Array, k: int, skip: Array | None = None
) -> tuple[Array, Array]:
    """The k nearest `points` to each query, leaving out the point `skip[query]`."""
    index, distance = empty_lists(len(queries), k)
    skip = np.full(len(queries), -1) if skip is None else skip
    # ‖x‖² − 2xy + ‖y‖² cancels badly for tight groups far from the origin, hence float64.
    width = max(1, min(len(points), 2048))
    height = max(128, _TILE_VALUES // max(width, points.shape[1]))
    for left in range(0, len(points), width):
        Y = points[left : left + width].astype(np.float64)
        y2 = np.einsum("ij,ij->i", Y, Y)
        for top in range(0, len(queries), height):
            rows = slice(top, top + height)
            X = queries[rows].astype(np.float64)
            x2 = np.einsum("ij,ij->i", X, X)
            _select(X @ Y.T, x2, y2, left, skip[rows], index[rows], distance[rows])
    return index, distance


def approximate_search(points: Array, k: int, seed: int) -> tuple[Array, Array]:
    """The k nearest other points to each point, by pynndescent. Points must be distinct."""
    n = len(points)
    if n < max(SMALLEST_APPROXIMATE, 16 * k):
        return exact_search(points, points, k, np.arange(n))
    checked = np.arange(0, n, n // CHECKED_ROWS)
    truth = exact_search(points[checked], points, k, checked)[1]
    for factor in LIST_FACTORS:
        found, lengths = _nn_descent(points, max(k, 10) * factor + 1, seed)
        found[found == np.arange(n)[:, None]] = -1
        index, distance = empty_lists(n, k)
        merge_lists(index, distance, np.arange(n), found, np.square(lengths))
        if recall(distance[checked], truth) >= WANTED_RECALL:
            break
    return index, distance


def _nn_descent(points: Array, k: int, seed: int) -> tuple[Array, Array]:
    with _one_search_at_a_time, warnings.catch_warnings():
        import pynndescent

        warnings.filterwarnings("ignore", "Failed to correctly find n_neighbors")
        # One thread, because the answer depends on the thread count. One array type, because
        # each other one compiles for a minute. Fewer trees, more candidates and an earlier stop
        # than the defaults find as many neighbours in less time.
        return pynndescent.NNDescent(
            np.require(points, np.float32, ["C", "W"]),
            n_neighbors=k,
            n_trees=4,
            max_candidates=min(60, k + 9),
            delta=0.05,
            n_jobs=1,
            random_state=seed,
        ).neighbor_graph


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


@njit(cache=True, nogil=True)
def _insert(index: Array, distance: Array, i: int, neighbour: int, length: float) -> None:
    slot = index.shape[1] - 1
    while slot > 0 and distance[i, slot - 1] > length:
        index[i, slot], distance[i, slot] = index[i, slot - 1], distance[i, slot - 1]
        slot -= 1
    index[i, slot], distance[i, slot] = neighbour, length


@njit(cache=True, nogil=True)
def _select(
    products: Array, x2: Array, y2: Array, left: int, skip: Array, index: Array, distance: Array
) -> None:
    last = index.shape[1] - 1
    for i in range(products.shape[0]):
        bound = distance[i, last] - x2[i]
        for j in range(products.shape[1]):
            partial = y2[j] - 2 * products[i, j]
            if partial < bound and left + j != skip[i]:
                length = np.float32(max(partial + x2[i], 0.0))
                if length < distance[i, last]:
                    _insert(index, distance, i, left + j, length)
                    bound = distance[i, last] - x2[i]


@njit(cache=True, nogil=True)
def _merge(index: Array, distance: Array, rows: Array, more: Array, lengths: Array) -> None:
    last = index.shape[1] - 1
    for r in range(len(rows)):
        i = rows[r]
        for s in range(more.shape[1]):
            if more[r, s] >= 0 and lengths[r, s] < distance[i, last]:
                known = False
                for slot in range(last + 1):
                    known |= index[i, slot] == more[r, s]
                if not known:
                    _insert(index, distance, i, more[r, s], lengths[r, s])
