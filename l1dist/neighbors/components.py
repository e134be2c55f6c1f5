"""Connected components, and the bridges that lead from smaller ones to larger ones."""

import numpy as np
from numba import njit

Array = np.ndarray


def connect(n: int, first: Array, second: Array) -> Array:
    """Return the component of each of n nodes, given the edges from `first[i]` to `second[i]`.

    Components are numbered in the order of their first nodes.
    """
    first = np.require(first, np.int32, ["C", "W"])
    second = np.require(second, np.int32, ["C", "W"])
    root = np.arange(n, dtype=np.int32)
    _unite(root, first, second)
    is_root = root == np.arange(n)
    number = np.cumsum(is_root, dtype=np.int32) - np.int32(1)
    return number[root]


@njit(cache=True, nogil=True)
def _unite(root: Array, first: Array, second: Array) -> None:
    """Point each node at the first of its component. SciPy would sort the edges twice for this."""
    for e in range(len(first)):
        a = first[e]
        b = second[e]
        while root[a] != root[b]:  # Rem's algorithm: climb from the higher end, splicing it over
            if root[a] < root[b]:
                a, b = b, a
            above = root[a]
            root[a] = root[b]
            a = above
    for i in range(len(root)):
        root[i] = root[root[i]]


def join_local_components(links: Array, sizes: Array) -> Array:
    """Return the component of the whole graph for each of the cells' local components.

    Component 0 is the largest. A link has one local component in each half of its 64 bits.
    """
    component = connect(len(sizes), links >> 32, links & 0xFFFFFFFF)
    return rank_by_size(component, sizes)


def rank_by_size(component: Array, sizes: Array) -> Array:
    """Return the components of items with these `sizes`, renumbered so that 0 is the largest."""
    order = np.argsort(-np.bincount(component, sizes), kind="stable")
    return np.argsort(order).astype(np.int32)[component]


def nearest_in_larger(centres: Array, points: Array, component: Array) -> tuple[Array, Array]:
    """Find the nearest point of a larger component to the `centres` of components 1, 2 and so on.

    Returns positions in `points`, and squared distances, which are infinite if there is no such
    point. Bridges that always lead to a larger component can be followed without meeting a cycle.
    """
    Y: Array = points.astype(np.float32 if points.dtype == np.int8 else np.float64)
    y2 = np.einsum("ij,ij->i", Y, Y)
    nearest = np.empty(len(centres), np.int64)
    distance = np.empty(len(centres))
    for start in range(0, len(centres), 64):
        X = centres[start : start + 64].astype(Y.dtype)
        squared = y2 - 2 * X @ Y.T + np.einsum("ij,ij->i", X, X)[:, None]
        own_component = 1 + np.arange(start, start + len(X))
        squared[component >= own_component[:, None]] = np.inf
        nearest[start : start + 64] = squared.argmin(axis=1)
        distance[start : start + 64] = squared.min(axis=1)
    return nearest, distance
