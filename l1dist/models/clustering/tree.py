"""The tree of merges between pieces. Any number of clusters is a cut of it.

It grows in rounds, at a cost that follows the edges. Nothing here communicates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.aggregation import renumber
from l1dist.models.clustering.pieces import Pieces, by_group

Array = np.ndarray
# What it costs to merge the pieces a and b, which share the weight `link`. Infinity forbids it.
Price = Callable[[Pieces, Array, Array, Array], Array]

# A round offers a merge to this share of the surplus pieces, the cheapest first. Larger rounds
# force poor merges while better ones are still to come.
ROUND = 0.3
# Ward's price is divided by this power of the share of edge weight that two pieces have in
# common. At 0 thin necks are ignored; from 0.5 up, loose pockets outlast real clusters.
NECK = 0.25
# Pieces that share less than this part of their volume, or no edge, count as sharing that much.
LEAST_LINK = 1e-4


@dataclass(frozen=True)
class Tree:
    leaves: int
    merges: Array  # in order, each as one leaf from either side

    def cut(self, k: int = 1) -> Array:
        """Each leaf's cluster, when k are left or the merges end."""
        a, b = self.merges[: max(0, self.leaves - k)].T
        links = sparse.coo_array((np.ones(len(a), bool), (a, b)), shape=(self.leaves,) * 2)
        return connected_components(links, directed=False)[1]


def by_link(pieces: Pieces, a: Array, b: Array, link: Array) -> Array:
    """Average linkage, raised for large pieces so that all grow at about the same pace."""
    u, v = pieces.volume[a], pieces.volume[b]
    return u * v * (u + v) / np.maximum(link, LEAST_LINK**2 * np.minimum(u, v))


def by_scatter(pieces: Pieces, a: Array, b: Array, link: Array) -> Array:
    """Ward's price, raised for a thin neck; `by_link` for pieces without features."""
    if not pieces.Z.shape[1]:
        return by_link(pieces, a, b, link)
    light, few = 1 / pieces.volume, 1 / pieces.count
    neck = np.maximum(link * (light[a] + light[b]), LEAST_LINK)
    return _squared_gaps(pieces.Z, a, b) / (few[a] + few[b]) / neck**NECK


def grow(pieces: Pieces, k: int, price: Price = by_scatter, fence: Array | None = None) -> Tree:
    """Merge until k pieces are left, or no more may be. No merge crosses `fence`."""
    leaves, merges = len(pieces), [np.zeros((0, 2), int)]
    leaf, fence = np.arange(leaves), np.zeros(leaves, np.int32) if fence is None else fence
    while (n := len(pieces)) > k:
        a, b, link = _neighbours(pieces, fence)
        cost = price(pieces, a, b, link)
        offers = _cheapest(a, b, cost, n)
        offers = offers[np.argsort(cost[offers], kind="stable")]
        offered = max(1, int(ROUND * (n - k)))
        pairs = _matching(a[offers], b[offers], n, offered, False)
        if 10 * len(pairs) < min(offered, len(offers)):  # nearly all want the same few hubs
            pairs = _matching(a[offers], b[offers], n, offered, True)
        if not len(pairs):
            break
        merges.append(leaf[pairs])
        group: Array = np.arange(n)
        group[pairs[:, 1]] = pairs[:, 0]
        group = renumber(group)
        pieces, leaf, fence = pieces.merged(group), by_group(leaf, group), by_group(fence, group)
    return Tree(leaves, np.vstack(merges))


def absorbed(pieces: Pieces, labels: Array, least: int, fence: Array | None = None) -> Array:
    """`labels`, with each cluster of fewer than `least` rows merged into another."""

    def price(pieces: Pieces, a: Array, b: Array, link: Array) -> Array:
        small = np.minimum(pieces.rows[a], pieces.rows[b]) < least
        return np.where(small, by_scatter(pieces, a, b, link), np.inf)

    fence = None if fence is None else by_group(fence, labels)
    return grow(pieces.merged(labels), 1, price, fence).cut()[labels]


def _neighbours(pieces: Pieces, fence: Array) -> tuple[Array, Array, Array]:
    """The pairs that may merge, and their links.

    A piece with no edge inside its fence is paired with the nearest there: by its features, or
    else by its size.
    """
    W, n = pieces.W, len(pieces)
    a, b = np.repeat(np.arange(n), np.diff(W.indptr)), W.indices
    met = np.flatnonzero((a < b) & (fence[a] == fence[b]) & (W.data > 0))
    a, b, link = a[met], b[met].astype(np.int64), W.data[met].astype(float)
    alone = np.bincount(fence)[fence] > 1
    alone[a] = alone[b] = False
    if not alone.any():
        return a, b, link
    from sklearn.neighbors import NearestNeighbors  # it takes a second to load

    near = np.flatnonzero(np.isin(fence, fence[alone]))
    Z = (pieces.Z if pieces.Z.shape[1] else pieces.volume[:, None])[near].astype(float)
    Z = np.column_stack([Z / (np.linalg.norm(Z, axis=1).max() or 1), 3.0 * fence[near]])
    two = near[NearestNeighbors(n_neighbors=2).fit(Z).kneighbors(Z[alone[near]])[1]]
    own = np.flatnonzero(alone)
    other = np.where(two[:, 0] == own, two[:, 1], two[:, 0])
    return np.append(a, own), np.append(b, other), np.append(link, np.zeros(len(own)))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _squared_gaps(Z: Array, a: Array, b: Array) -> Array:
    out = np.empty(len(a))
    for e in range(len(a)):
        x, y, gap = Z[a[e]], Z[b[e]], np.float32(0)
        for column in range(len(x)):
            gap += (x[column] - y[column]) * (x[column] - y[column])
        out[e] = gap
    return out


@njit(cache=True, nogil=True)
def _cheapest(a: Array, b: Array, cost: Array, n: int) -> Array:
    """The pairs that are the cheapest of one of their pieces, at a finite cost."""
    least = np.full(n, np.inf)
    for e in range(len(a)):
        least[a[e]], least[b[e]] = min(least[a[e]], cost[e]), min(least[b[e]], cost[e])
    return np.flatnonzero((cost <= np.maximum(least[a], least[b])) & (cost < np.inf))


@njit(cache=True, nogil=True)
def _matching(a: Array, b: Array, n: int, offered: int, siblings: bool) -> Array:
    """Disjoint pairs, taken in order until `offered` pieces have had their turn.

    With `siblings`, two pieces that wanted the same taken one are paired with each other.
    """
    pairs, count = np.empty((offered, 2), np.int64), 0
    seen, taken, waiting = np.zeros(n, np.bool_), np.zeros(n, np.bool_), np.arange(n)
    for e in range(len(a)):
        i, j = (b[e], a[e]) if taken[a[e]] else (a[e], b[e])
        offered -= (not seen[i]) + (not seen[j])
        seen[i] = seen[j] = True
        if siblings and taken[j]:
            waiting[j], j = i, waiting[j]
        if i != j and not taken[i] and not taken[j] and count < len(pairs):
            pairs[count, 0], pairs[count, 1] = i, j
            taken[i] = taken[j] = True
            count += 1
        if offered <= 0:
            break
    return pairs[:count]
