"""Connected components from each cell's pieces, and the bridges out of the smaller ones."""

import numpy as np
from numba import njit

Array = np.ndarray


def connect(n: int, first: Array, second: Array) -> Array:
    """The component of each of n nodes under the given edges, numbered by their first nodes."""
    root = np.arange(n, dtype=np.int32)
    _unite(root, *(np.require(ends, np.int32, ["C", "W"]) for ends in (first, second)))
    return (np.cumsum(root == np.arange(n), dtype=np.int32) - np.int32(1))[root]


@njit(cache=True, nogil=True)
def _unite(root: Array, first: Array, second: Array) -> None:
    """Point each node at the first of its component. SciPy would sort the edges twice for this."""
    for e in range(len(first)):
        a, b = first[e], second[e]
        while root[a] != root[b]:  # Rem's algorithm: climb from the higher end, splicing it over
            if root[a] < root[b]:
                a, b = b, a
            above, root[a] = root[a], root[b]
            a = above
    for i in range(len(root)):
        root[i] = root[root[i]]


def join_pieces(links: Array, sizes: Array) -> Array:
    """Each piece's component, by size. A link has one piece in each half of its 64 bits."""
    return rank_by_size(connect(len(sizes), links >> 32, links & 0xFFFFFFFF), sizes)


def rank_by_size(component: Array, sizes: Array) -> Array:
    """Renumber the components of items with `sizes`, so that 0 is the largest."""
    order = np.argsort(-np.bincount(component, sizes), kind="stable")
    return np.argsort(order).astype(np.int32)[component]


def nearest_in_larger(centres: Array, points: Array, component: Array) -> tuple[Array, Array]:
    """For components 1, 2, …, given their centres: the nearest point of a larger component.

    Returns positions in `points` and squared distances, which are infinite if there is none.
    Bridges that always lead to a larger component can be followed without meeting a cycle.
    """
    Y: Array = points.astype(np.float32 if points.dtype == np.int8 else np.float64)
    y2 = np.einsum("ij,ij->i", Y, Y)
    nearest, distance = np.empty(len(centres), np.int64), np.empty(len(centres))
    for start in range(0, len(centres), 64):
        X = centres[start : start + 64].astype(Y.dtype)
        squared = y2 - 2 * X @ Y.T + np.einsum("ij,ij->i", X, X)[:, None]
        squared[component > np.arange(start, start + len(X))[:, None]] = np.inf
        nearest[start : start + 64] = squared.argmin(axis=1)
        distance[start : start + 64] = squared.min(axis=1)
    return nearest, distance
