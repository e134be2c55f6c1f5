"""The score of a partition, and the greedy moves that lower it.

With cₖ a cluster's cut and sₖ its volume, both over the mean cluster volume,

    score = meanₖ [ log(cₖ + γ) − BALANCE · log sₖ + CRUMB_CHARGE · max(0, CRUMB_SHARE / sₖ − 1) ]

The first two terms are the log geometric mean of the conductances cₖ / sₖ, plus a charge for
uneven sizes. The normalised cut is their arithmetic mean, which will halve a clean, thin cluster
to be rid of one difficult boundary. The geometric mean keeps it whole, whatever its size.
"""

import math
from typing import NamedTuple

import numpy as np
from numba import njit
from numpy.typing import NDArray

Labels = NDArray[np.int32]
Floats = NDArray[np.float64]

# A cluster under this share of the mean volume is a crumb, however cleanly it is cut off.
CRUMB_SHARE = 0.02
# At half that share, this outweighs all that a cut of nothing can gain.
CRUMB_CHARGE = 10.0
# At 1 the score is pure conductance, and dangling branches of a network become clusters. At 3 it
# cuts through real clusters to even out their sizes. The benchmarks are level from 1.6 to 2.
BALANCE = 2.0
# γ / k². Cuts below γ count as equally clean. Many clusters are smaller, and so more easily
# matched by a chance pocket; among few, γ must not hide the clean cut round a small cluster.
POCKET_CHARGE = 3e-6
# γ stops here, below the cut of most real clusters.
MOST_POCKET_CHARGE = 2e-3
# Passes after the first visit only the neighbours of moved nodes, and seldom number this many.
SWEEPS = 10
# A node is offered only to clusters that hold it at least this share as hard as its own, so
# that balance is never bought with nodes that plainly belong elsewhere.
LEAST_PULL = 0.25


class Graph(NamedTuple):
    """A whole symmetric graph in CSR form, without self-loops and with positive volumes."""

    indptr: NDArray[np.int64]
    indices: NDArray[np.int32]
    weights: NDArray[np.float32]
    volume: Floats


class Pricing(NamedTuple):
    """The constants of one cluster's term in the score."""

    mean_volume: float
    gamma: float

    @classmethod
    def of(cls, graph: Graph, k: int) -> "Pricing":
        """The constants for `k` clusters, the same on every level of a hierarchy."""
        return cls.of_volume(float(graph.volume.sum()), k)

    @classmethod
    def of_volume(cls, volume: float, k: int) -> "Pricing":
        return cls(volume / k, min(POCKET_CHARGE * k * k, MOST_POCKET_CHARGE))


def score_of(graph: Graph, labels: Labels, k: int, pricing: Pricing) -> float:
    """The score of `k` non-empty clusters."""
    return _mean_cost(*_tally(graph, labels, k), pricing)


def score_of_totals(cut: Floats, volume: Floats) -> float:
    """The score of clusters with these cuts and volumes."""
    return _mean_cost(cut, volume, Pricing.of_volume(float(volume.sum()), len(cut)))


def move_nodes(graph: Graph, labels: Labels, k: int, pricing: Pricing) -> None:
    """Move single nodes, in place, while that lowers the score. No cluster is emptied."""
    members = np.bincount(labels, minlength=k)
    waiting = np.ones(len(labels), np.bool_)
    _move(graph, labels, *_tally(graph, labels, k), pricing, members, waiting, np.zeros(k))


def merge_clusters(
    graph: Graph, labels: Labels, pieces: int, k: int, pricing: Pricing, *, apart: int = -1
) -> Labels:
    """Merge the cheapest pair until `k` of `pieces` clusters are left.

    Cluster `apart` is not merged with the last one, which lets a caller protect a fresh split.
    """
    into = np.arange(pieces, dtype=np.int32)
    links, costs = np.zeros((pieces, pieces)), np.empty(pieces)
    _merge(graph, labels, *_tally(graph, labels, pieces), pricing, k, apart, links, costs, into)
    return (np.cumsum(into == np.arange(pieces), dtype=np.int32) - np.int32(1))[into][labels]


def cheapest_merges(graph: Graph, pricing: Pricing) -> tuple[NDArray[np.int64], Floats]:
    """With each node a cluster: the neighbour that it best merges with, or −1, and the price."""
    n = len(graph.volume)
    partner, price = np.full(n, -1), np.full(n, np.inf)
    _price_merges(graph, _tally(graph, np.arange(n, dtype=np.int32), n)[0], pricing, partner, price)
    return partner, price


def split_cluster(graph: Graph, labels: Labels, k: int, pricing: Pricing, node: int) -> Labels:
    """Grow cluster number `k` from `node`, inside its cluster of at least two nodes."""
    members = np.flatnonzero(labels == labels[node])
    grown = labels.copy()
    order = np.empty(len(members), np.int64)
    cut, volume = _tally(graph, labels, k + 1)
    size = _grow(graph, grown, cut, volume, pricing, node, members, np.zeros(len(labels)), order)
    grown[order[size : len(members) - 1]] = labels[node]
    return grown


def _tally(graph: Graph, labels: Labels, k: int) -> tuple[Floats, Floats]:
    """Each cluster's cut and volume."""
    cut, volume = np.zeros(k), np.zeros(k)
    _add_up(graph, labels, cut, volume)
    return cut, volume


@njit(cache=True, nogil=True)
def _add_up(graph: Graph, labels: Labels, cut: Floats, volume: Floats) -> None:
    indptr, indices, weights, mass = graph
    for i in range(len(labels)):
        a, leaving = labels[i], 0.0
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            leaving += weights[e] * np.float32(labels[np.uint32(indices[e])] != a)
        volume[a] += mass[i]
        cut[a] += leaving


@njit(cache=True, nogil=True)
def _cost(cut: float, volume: float, pricing: Pricing) -> float:
    """One cluster's term of the score. Running totals may have rounded to below zero."""
    share = volume / pricing.mean_volume
    if share <= 0.0:
        return math.inf
    cost = math.log(pricing.gamma + (cut / pricing.mean_volume if cut > 0.0 else 0.0))
    cost -= BALANCE * math.log(share)
    return cost + CRUMB_CHARGE * (CRUMB_SHARE / share - 1.0) if share < CRUMB_SHARE else cost


@njit(cache=True, nogil=True)
def _mean_cost(cut: Floats, volume: Floats, pricing: Pricing) -> float:
    total = 0.0
    for a in range(len(cut)):
        total += _cost(cut[a], volume[a], pricing)
    return total / len(cut)


@njit(cache=True, nogil=True)
def _move(
    graph: Graph,
    labels: Labels,
    cut: Floats,
    volume: Floats,
    pricing: Pricing,
    members: NDArray[np.int64],
    waiting: NDArray[np.bool_],
    tie: Floats,
) -> None:
    indptr, indices, weights, mass = graph
    for _ in range(SWEEPS):
        for i in range(len(labels)):
            a = labels[i]
            if not waiting[i] or members[a] == 1:
                continue
            waiting[i] = False
            outside = False
            for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                outside |= labels[np.uint32(indices[e])] != a
            if not outside:
                continue
            degree = 0.0
            for e in range(indptr[i], indptr[i + 1]):
                tie[labels[indices[e]]] += weights[e]
                degree += weights[e]
            own = tie[a]
            tie[a] = 0.0
            if own == degree:
                continue
            cut_left = cut[a] - degree + 2.0 * own
            saving = _cost(cut[a], volume[a], pricing)
            saving -= _cost(cut_left, volume[a] - mass[i], pricing)
            best = a
            best_cut = 0.0
            for e in range(indptr[i], indptr[i + 1]):
                b = labels[indices[e]]
                if tie[b] > LEAST_PULL * own:
                    cut_joined = cut[b] + degree - 2.0 * tie[b]
                    price = _cost(cut_joined, volume[b] + mass[i], pricing)
                    price -= _cost(cut[b], volume[b], pricing)
                    if price < saving:
                        saving, best, best_cut = price, b, cut_joined
                tie[b] = 0.0
            if best != a:
                labels[i] = best
                cut[a], cut[best] = cut_left, best_cut
                volume[a] -= mass[i]
                volume[best] += mass[i]
                members[a] -= 1
                members[best] += 1
                for e in range(indptr[i], indptr[i + 1]):
                    waiting[indices[e]] = True


@njit(cache=True, nogil=True)
def _merge(
    graph: Graph,
    labels: Labels,
    cut: Floats,
    volume: Floats,
    pricing: Pricing,
    k: int,
    apart: int,
    links: Floats,
    costs: Floats,
    into: Labels,
) -> None:
    """Point `into` at the surviving cluster of each piece. A survivor points at itself."""
    indptr, indices, weights, _ = graph
    pieces = len(into)
    for i in range(len(labels)):
        for e in range(indptr[i], indptr[i + 1]):
            links[labels[i], labels[indices[e]]] += weights[e]
    for _ in range(pieces - k):
        least = math.inf
        kept = gone = 0
        for b in range(pieces):
            if into[b] != b:
                continue
            costs[b] = _cost(cut[b], volume[b], pricing)
            for a in range(b):
                if into[a] == a and not (a == apart and b == pieces - 1):
                    joint_cut = cut[a] + cut[b] - 2.0 * links[b, a]
                    price = _cost(joint_cut, volume[a] + volume[b], pricing) - costs[a] - costs[b]
                    if price < least:
                        least, kept, gone = price, a, b
        cut[kept] += cut[gone] - 2.0 * links[gone, kept]
        volume[kept] += volume[gone]
        for a in range(pieces):
            links[kept, a] += links[gone, a]
            links[a, kept] += links[a, gone]
            if into[a] == gone:
                into[a] = kept


@njit(cache=True, nogil=True)
def _price_merges(
    graph: Graph, cut: Floats, pricing: Pricing, partner: NDArray[np.int64], price: Floats
) -> None:
    indptr, indices, weights, volume = graph
    for a in range(len(cut)):
        for e in range(indptr[a], indptr[a + 1]):
            b = indices[e]
            change = _cost(cut[a] + cut[b] - 2.0 * weights[e], volume[a] + volume[b], pricing)
            change -= _cost(cut[a], volume[a], pricing) + _cost(cut[b], volume[b], pricing)
            if change < price[a]:
                partner[a], price[a] = b, change


@njit(cache=True, nogil=True)
def _grow(
    graph: Graph,
    labels: Labels,
    cut: Floats,
    volume: Floats,
    pricing: Pricing,
    i: int,
    members: NDArray[np.int64],
    tie: Floats,
    order: NDArray[np.int64],
) -> int:
    """Move all members but one to the last cluster, from `i` and then the most tightly held.

    Records their `order`, and returns the length of the prefix that makes the best split.
    """
    indptr, indices, weights, mass = graph
    old, new = labels[i], len(cut) - 1
    least = math.inf
    size = 1
    for step in range(len(members) - 1):
        order[step] = i
        labels[i] = new
        volume[old] -= mass[i]
        volume[new] += mass[i]
        for e in range(indptr[i], indptr[i + 1]):
            j = indices[e]
            tie[j] += weights[e]
            cut[old] += weights[e] if labels[j] == old else -weights[e]
            cut[new] += -weights[e] if labels[j] == new else weights[e]
        price = _cost(cut[old], volume[old], pricing) + _cost(cut[new], volume[new], pricing)
        if price < least:
            least, size = price, step + 1
        tightest = -1.0
        for j in members:
            if labels[j] == old and tie[j] / mass[j] > tightest:
                tightest, i = tie[j] / mass[j], j
    return size
