"""The cost of a cluster's cut, and local search that lowers it by moving one node at a time.

With cₖ a cluster's cut and sₖ its volume, both divided by the mean cluster volume, the cut score is

    meanₖ [ log(cₖ + γ) − 2 log sₖ + max(0, TINY_SHARE / sₖ − 1) × TINY_PENALTY ]

That is the log geometric mean of the conductances cₖ / sₖ, plus a penalty for uneven sizes. The
normalised cut is their arithmetic mean, which will halve a clean, thin cluster to be rid of one
difficult boundary. The geometric mean keeps it whole, whatever its size.

Nothing here communicates.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from l1dist.models.clustering.coarse import CoarseGraph

Array = np.ndarray

# A cluster under this share of the mean volume is penalised, however cleanly it is cut off. At
# half that share, the penalty outweighs all that a cut of nothing can gain.
TINY_SHARE = 0.02
TINY_PENALTY = 10.0
# Cuts below γ count as equally clean. It is the first value times k², and at most the second. Many
# clusters are more easily matched by a chance pocket; among few, γ must not hide a clean cut.
GAMMA_RATE = 3e-6
MOST_GAMMA = 2e-3
# A node may move only to a cluster to which it has this share of its edge weight to its own, so
# that balance is never bought with nodes that plainly belong elsewhere.
LEAST_PULL = 0.25
# Sweeps after the first visit only the neighbours of moved nodes, and seldom number this many.
SWEEPS = 16


class ClusterCost(NamedTuple):
    """The parameters of a cluster's term in the cut score, or in the negative modularity."""

    unit: float  # cuts and volumes are divided by it
    gamma: float = 0.0
    resolution: float = 0.0  # that of the modularity; 0 means the cut score

    @classmethod
    def of_cut_score(cls, volume: Array, k: int) -> "ClusterCost":
        return cls(float(volume.sum()) / k, gamma=min(GAMMA_RATE * k * k, MOST_GAMMA))

    @classmethod
    def of_modularity(cls, volume: Array, resolution: float) -> "ClusterCost":
        return cls(float(volume.sum()), resolution=resolution)

    def linkage(self, graph: CoarseGraph, a: Array, b: Array, link: Array) -> Array:
        """Return how much merging each node a[i] with b[i] raises the summed cost."""
        cut = graph.W @ np.ones(len(graph))
        volume = graph.volume
        apart = _costs(cut, volume, self)
        together = _costs(cut[a] + cut[b] - 2 * link, volume[a] + volume[b], self)
        return together - apart[a] - apart[b]


def cut_score(graph: CoarseGraph, labels: Array) -> float:
    """Return the cut score of the clusters `labels`. Lower is better."""
    cut = _cuts(*graph.arrays, labels)
    volume = np.bincount(labels, graph.volume)
    return float(_costs(cut, volume, ClusterCost.of_cut_score(volume, len(cut))).mean())


def improved(graph: CoarseGraph, labels: Array, cost: ClusterCost | None = None) -> Array:
    """Return `labels` after moving single nodes for as long as that lowers the cost.

    The default cost is the cut score, under which no cluster is emptied.
    """
    labels = labels.astype(np.int32)
    cut = _cuts(*graph.arrays, labels)
    volume = np.bincount(labels, graph.volume)
    if cost is None:
        cost = ClusterCost.of_cut_score(volume, len(cut))
    _move(*graph.arrays, graph.volume, labels, cut, volume, np.bincount(labels), cost)
    return labels


@njit(cache=True, nogil=True)
def _cost(cut: float, volume: float, cost: ClusterCost) -> float:
    # Running totals may have rounded to below zero.
    cut = max(cut, 0.0) / cost.unit
    share = max(volume / cost.unit, 1e-30)
    if cost.resolution:
        return cut + cost.resolution * share * share
    return math.log((cut + cost.gamma) / share**2) + TINY_PENALTY * max(0, TINY_SHARE / share - 1)


@njit(cache=True, nogil=True)
def _costs(cut: Array, volume: Array, cost: ClusterCost) -> Array:
    out = np.empty(len(cut))
    for a in range(len(cut)):
        out[a] = _cost(cut[a], volume[a], cost)
    return out


@njit(cache=True, nogil=True)
def _cuts(indptr: Array, indices: Array, weights: Array, labels: Array) -> Array:
    """Return the edge weight that leaves each cluster."""
    cut = np.zeros(labels.max() + 1)
    for i, own in enumerate(labels):
        leaving = 0.0
        # Unsigned indices and a product in place of a branch keep this hot loop fast.
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            leaving += weights[e] * np.float32(labels[np.uint32(indices[e])] != own)
        cut[own] += leaving
    return cut


@njit(cache=True, nogil=True)
def _move(
    indptr: Array,
    indices: Array,
    weights: Array,
    node_volume: Array,
    labels: Array,
    cut: Array,
    volume: Array,
    members: Array,
    cost: ClusterCost,
) -> None:
    """Move nodes in place, and keep each cluster's `cut`, `volume` and `members` up to date."""
    waiting = np.ones(len(labels), np.bool_)
    link = np.zeros(len(cut))  # from the present node to each cluster; all zero between nodes
    for _ in range(SWEEPS):
        for i in np.flatnonzero(waiting):
            waiting[i] = False
            own = labels[i]
            if members[own] == 1 and not cost.resolution:
                continue
            degree = 0.0
            for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                link[np.uint32(labels[np.uint32(indices[e])])] += weights[e]
                degree += weights[e]
            own_link = link[own]
            link[own] = 0.0
            if own_link == degree:
                continue

            # The best cluster is the one that joining costs least, if leaving saves more.
            size = node_volume[i]
            cut_left = cut[own] - degree + 2 * own_link
            lowest = _cost(cut[own], volume[own], cost) - _cost(cut_left, volume[own] - size, cost)
            best = own
            best_cut = 0.0
            for e in range(indptr[i], indptr[i + 1]):
                other = labels[indices[e]]
                if link[other] > LEAST_PULL * own_link:
                    cut_joined = cut[other] + degree - 2 * link[other]
                    joined = _cost(cut_joined, volume[other] + size, cost)
                    rise = joined - _cost(cut[other], volume[other], cost)
                    if rise < lowest:
                        lowest = rise
                        best = other
                        best_cut = cut_joined
                link[other] = 0.0
            if best == own:
                continue

            labels[i] = best
            cut[own] = cut_left
            cut[best] = best_cut
            volume[own] -= size
            volume[best] += size
            members[own] -= 1
            members[best] += 1
            for e in range(indptr[i], indptr[i + 1]):
                waiting[indices[e]] = True
