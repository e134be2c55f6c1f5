"""Agglomerative clustering of a coarse graph. Any number of clusters is a cut of its tree.

Only adjacent nodes merge, and many pairs merge in each round, so the time follows the number of
edges. Nothing here communicates.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.aggregation import renumber
from l1dist.models.clustering.coarse import CoarseGraph, by_group

Array = np.ndarray
# Returns the cost of merging each node a[i] with b[i], given the edge weight link[i] between them.
# An infinite cost forbids the merge.
Linkage = Callable[[CoarseGraph, Array, Array, Array], Array]

# A round offers a merge to this share of the surplus nodes, the cheapest first. Larger rounds
# force poor merges while better ones are still to come.
ROUND = 0.3
# Ward's cost is divided by this power of the share of edge weight that two nodes have in common.
# At 0 a thin neck between them is ignored; from 0.5 up, loose pockets outlast real clusters.
NECK = 0.25
# Nodes that share less than this part of their volume, or no edge, count as sharing that much.
LEAST_LINK = 1e-4


@dataclass(frozen=True)
class MergeTree:
    """The merges of an agglomerative clustering."""

    leaves: int
    merges: Array  # a row for each merge, in order, with one leaf from either side

    def cut(self, k: int = 1) -> Array:
        """Return each leaf's cluster at the point where k are left, or where the merges end."""
        a, b = self.merges[: max(0, self.leaves - k)].T
        shape = (self.leaves, self.leaves)
        links = sparse.coo_array((np.ones(len(a), bool), (a, b)), shape=shape)
        return connected_components(links, directed=False)[1]


def average_linkage(graph: CoarseGraph, a: Array, b: Array, link: Array) -> Array:
    """Return the cost by average linkage, raised for large nodes so that all grow at one pace."""
    u = graph.volume[a]
    v = graph.volume[b]
    return u * v * (u + v) / np.maximum(link, LEAST_LINK**2 * np.minimum(u, v))


def ward_linkage(graph: CoarseGraph, a: Array, b: Array, link: Array) -> Array:
    """Return Ward's cost, raised for a thin neck. Without features, use average linkage."""
    if not graph.has_features:
        return average_linkage(graph, a, b, link)
    per_volume = 1 / graph.volume
    per_count = 1 / graph.count
    ward = _squared_distances(graph.Z, a, b) / (per_count[a] + per_count[b])
    neck = np.maximum(link * (per_volume[a] + per_volume[b]), LEAST_LINK)
    return ward / neck**NECK


def grow(
    graph: CoarseGraph, k: int, linkage: Linkage = ward_linkage, within: Array | None = None
) -> MergeTree:
    """Return the merges that leave k nodes, or all that are allowed if those leave more.

    Nodes whose labels in `within` differ never merge.
    """
    leaves = len(graph)
    merges = [np.zeros((0, 2), int)]
    leaf = np.arange(leaves)  # one leaf of each present node
    if within is None:
        within = np.zeros(leaves, np.int32)
    while len(graph) > k:
        pairs = _next_merges(graph, k, linkage, within)
        if not len(pairs):
            break
        merges.append(leaf[pairs])
        group: Array = np.arange(len(graph))
        group[pairs[:, 1]] = pairs[:, 0]
        group = renumber(group)
        graph = graph.merged(group)
        leaf = by_group(leaf, group)
        within = by_group(within, group)
    return MergeTree(leaves, np.vstack(merges))


def merge_clusters(
    graph: CoarseGraph, labels: Array, k: int, linkage: Linkage = ward_linkage
) -> Array:
    """Return each node's cluster, after the clusters `labels` have been merged into k."""
    return grow(graph.merged(labels), k, linkage).cut()[labels]


def absorb_small(
    graph: CoarseGraph, labels: Array, least: int, within: Array | None = None
) -> Array:
    """Return `labels`, with each cluster of fewer than `least` rows merged into another."""

    def only_small(clusters: CoarseGraph, a: Array, b: Array, link: Array) -> Array:
        small = np.minimum(clusters.rows[a], clusters.rows[b]) < least
        return np.where(small, ward_linkage(clusters, a, b, link), np.inf)

    if within is not None:
        within = by_group(within, labels)
    return grow(graph.merged(labels), 1, only_small, within).cut()[labels]


def _next_merges(graph: CoarseGraph, k: int, linkage: Linkage, within: Array) -> Array:
    """Return the disjoint pairs of nodes that merge in one round, the cheapest first."""
    n = len(graph)
    a, b, link = _allowed_pairs(graph, within)
    cost = linkage(graph, a, b, link)
    offers = _cheapest(a, b, cost, n)
    offers = offers[np.argsort(cost[offers], kind="stable")]
    turns = max(1, int(ROUND * (n - k)))
    pairs = _matching(a[offers], b[offers], n, turns, False)
    if 10 * len(pairs) < min(turns, len(offers)):  # nearly all want the same few hubs
        pairs = _matching(a[offers], b[offers], n, turns, True)
    return pairs


def _allowed_pairs(graph: CoarseGraph, within: Array) -> tuple[Array, Array, Array]:
    """Return the two nodes of each pair that may merge, and the edge weight between them."""
    W = graph.W
    sources = np.repeat(np.arange(len(graph)), np.diff(W.indptr))
    targets = W.indices
    same_label = within[sources] == within[targets]
    edges = np.flatnonzero((sources < targets) & same_label & (W.data > 0))
    a = sources[edges]
    b = targets[edges].astype(np.int64)
    link = W.data[edges].astype(float)

    isolated = np.bincount(within)[within] > 1  # it shares its label, but has no edge inside that
    isolated[a] = False
    isolated[b] = False
    if isolated.any():
        a = np.append(a, np.flatnonzero(isolated))
        b = np.append(b, _nearest_with_same_label(graph, within, isolated))
        link = np.append(link, np.zeros(isolated.sum()))
    return a, b, link


def _nearest_with_same_label(graph: CoarseGraph, within: Array, wanted: Array) -> Array:
    """Return the nearest such node to each of the mask `wanted`, by features or else by volume."""
    from sklearn.neighbors import NearestNeighbors  # it takes a second to load

    candidates = np.flatnonzero(np.isin(within, within[wanted]))
    Z = graph.Z if graph.has_features else graph.volume[:, None]
    Z = Z[candidates].astype(float)
    longest = np.linalg.norm(Z, axis=1).max()
    if longest > 0:
        Z /= longest
    # Rows are now at most 2 apart, so this column puts those of another label further than any.
    Z = np.column_stack([Z, 3.0 * within[candidates]])
    index = NearestNeighbors(n_neighbors=2).fit(Z)
    nearest, second = candidates[index.kneighbors(Z[wanted[candidates]])[1]].T
    return np.where(nearest == np.flatnonzero(wanted), second, nearest)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _squared_distances(Z: Array, a: Array, b: Array) -> Array:
    out = np.empty(len(a))
    for e in range(len(a)):
        x = Z[a[e]]
        y = Z[b[e]]
        square = np.float32(0)
        for column in range(len(x)):
            square += (x[column] - y[column]) * (x[column] - y[column])
        out[e] = square
    return out


@njit(cache=True, nogil=True)
def _cheapest(a: Array, b: Array, cost: Array, n: int) -> Array:
    """Return the pairs that are the cheapest for one of their two nodes, at a finite cost."""
    least = np.full(n, np.inf)
    for e in range(len(a)):
        least[a[e]] = min(least[a[e]], cost[e])
        least[b[e]] = min(least[b[e]], cost[e])
    return np.flatnonzero((cost <= np.maximum(least[a], least[b])) & (cost < np.inf))


@njit(cache=True, nogil=True)
def _matching(a: Array, b: Array, n: int, turns: int, two_hop: bool) -> Array:
    """Return disjoint pairs, taken in order until `turns` nodes have had their turn.

    With `two_hop`, two nodes that wanted the same matched node are paired with each other.
    """
    pairs = np.empty((turns, 2), np.int64)
    count = 0
    seen = np.zeros(n, np.bool_)
    matched = np.zeros(n, np.bool_)
    last_refused = np.arange(n)  # for a matched node, the last that wanted it too
    for e in range(len(a)):
        i = np.int64(a[e])
        j = np.int64(b[e])
        if matched[i]:
            i, j = j, i
        if not seen[i]:
            turns -= 1
        if not seen[j]:
            turns -= 1
        seen[i] = True
        seen[j] = True
        if two_hop and matched[j]:
            partner = last_refused[j]
            last_refused[j] = i
            j = partner
        if i != j and not matched[i] and not matched[j] and count < len(pairs):
            pairs[count, 0] = i
            pairs[count, 1] = j
            matched[i] = True
            matched[j] = True
            count += 1
        if turns <= 0:
            break
    return pairs[:count]
