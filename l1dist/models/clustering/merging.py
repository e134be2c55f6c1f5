"""Merging adjacent pieces, at a cost that follows their edges and not the number of clusters.

Nothing here communicates.
"""

from collections.abc import Callable, Iterator

import numpy as np
from numba import njit

from l1dist.linalg.aggregation import renumber
from l1dist.models.clustering import coarse, partition_moves
from l1dist.models.clustering.partition_moves import Graph, Pricing
from l1dist.models.clustering.pieces import Pieces

Array = np.ndarray
# Gives each piece's cheapest neighbour, or −1, and the price of merging with it.
Prices = Callable[[Pieces], tuple[Array, Array]]

# A round offers a merge to this share of the surplus pieces, the cheapest first. Larger rounds
# force poor merges while better ones are still to come.
ROUND = 0.3
# Ward's price is divided by this power of the share of edge weight that two pieces have in
# common. At 0 thin necks are ignored; from 0.5 up, loose pockets outlast real clusters.
NECK = 0.25
# Pieces that share no edge count as sharing this much of their volume.
LEAST_LINK = 1e-4
# Moves toward a higher modularity have all but ended after this many passes.
SWEEPS = 10
_PRODUCT_VALUES = 1 << 22


def by_scatter(pieces: Pieces) -> tuple[Array, Array]:
    """Ward's price, raised for a thin neck. Without features, the volumes over the link."""
    partner, price = np.full(len(pieces), -1), np.full(len(pieces), np.inf)
    _cheapest(*pieces.arrays, pieces.volume, pieces.count, pieces.Z, partner, price)
    return partner, price


def merge(pieces: Pieces, k: int, prices: Prices = by_scatter) -> Array:
    """The cluster of each piece, of k clusters if the pieces and their families allow."""
    labels = np.arange(len(pieces), dtype=np.int32)
    for _, group in rounds(pieces, k, ROUND, prices):
        labels = group[labels]
    return labels


def rounds(
    pieces: Pieces, k: int, share: float, prices: Prices = by_scatter
) -> Iterator[tuple[Pieces, Array]]:
    """Merge pairs until k pieces are left. Yields the new pieces, and where the old ones went."""
    while (n := len(pieces)) > k:
        partner, price = _partners(pieces, prices)
        group = _paired(np.argsort(price, kind="stable")[: max(1, int(share * (n - k)))], partner)
        if group.max() + 1 == n:
            return
        pieces = pieces.merged(group)
        yield pieces, group


def low_score(pieces: Pieces, k: int) -> Array:
    """k clusters with a low score, as `coarse` finds for few: by merges and node moves alone."""
    pricing = Pricing.of_volume(float(pieces.volume.sum()), k)

    def graph(pieces: Pieces) -> Graph:
        return Graph(*pieces.arrays, np.maximum(pieces.volume, coarse.LEAST_VOLUME))

    def moved(labels: Array) -> Array:
        count = int(labels.max()) + 1
        partition_moves.move_nodes(graph(pieces), labels, count, Pricing.of(graph(pieces), count))
        return labels

    small = moved(merge(pieces, coarse.PIECES_PER_CLUSTER * k))
    labels = merge(
        pieces.merged(small), k, lambda p: partition_moves.cheapest_merges(graph(p), pricing)
    )
    return moved(labels[small])


def absorb(pieces: Pieces, least: int) -> Array:
    """Labels that merge each piece of fewer than `least` rows into another of its family."""
    labels = np.arange(len(pieces), dtype=np.int32)
    while (small := np.flatnonzero(pieces.rows < least)).size:
        partner, price = _partners(pieces, by_scatter)
        group = _paired(small[np.argsort(price[small], kind="stable")], partner)
        if group.max() + 1 == len(pieces):
            break
        pieces, labels = pieces.merged(group), group[labels]
    return labels


def communities(pieces: Pieces, resolution: float, seed: int) -> Array:
    """Labels of high modularity, by the Louvain method."""
    labels, random = np.arange(len(pieces), dtype=np.int32), np.random.default_rng(seed)
    charge = resolution / pieces.volume.sum()
    while True:
        group = np.arange(len(pieces), dtype=np.int32)
        _raise_modularity(*pieces.arrays, pieces.volume, charge, random.permutation(group), group)
        group = renumber(group)
        if group.max() + 1 == len(pieces):
            return labels
        pieces, labels = pieces.merged(group), group[labels]


def _partners(pieces: Pieces, prices: Prices) -> tuple[Array, Array]:
    """Each piece's cheapest partner and the price; −1 and infinity for the last of a family."""
    partner, price = prices(pieces)
    alone = np.flatnonzero((partner < 0) & (np.bincount(pieces.family)[pieces.family] > 1))
    if alone.size:
        find = _nearest if pieces.Z.shape[1] else _next_in_size
        partner[alone], price[alone] = find(pieces, alone)
    return partner, price


def _nearest(pieces: Pieces, alone: Array) -> tuple[Array, Array]:
    Z, count, family = pieces.Z, pieces.count, pieces.family
    partner, half = np.empty_like(alone), np.square(Z).sum(axis=1) / 2
    step = max(1, _PRODUCT_VALUES // len(Z))
    for start in range(0, len(alone), step):
        some = alone[start : start + step]
        nearness = np.where(family[some, None] == family, Z[some] @ Z.T - half, -np.inf)
        nearness[np.arange(len(some)), some] = -np.inf
        partner[start : start + step] = nearness.argmax(axis=1)
    ward = np.square(Z[alone] - Z[partner]).sum(axis=1) / (1 / count[alone] + 1 / count[partner])
    return partner, ward / LEAST_LINK**NECK


def _next_in_size(pieces: Pieces, alone: Array) -> tuple[Array, Array]:
    order = np.lexsort((pieces.volume, pieces.family))
    last = np.append(np.diff(pieces.family[order]) > 0, True)
    partner = np.empty_like(order)
    partner[order] = np.where(last, np.roll(order, 1), np.roll(order, -1))
    # Dearer than any merge along an edge, and the smallest first.
    return partner[alone], 1e100 * pieces.volume[alone]


def _paired(order: Array, partner: Array) -> Array:
    group = np.arange(len(partner), dtype=np.int32)
    _pair(order, partner, group)
    return renumber(group)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _cheapest(
    indptr: Array,
    indices: Array,
    weights: Array,
    volume: Array,
    count: Array,
    Z: Array,
    partner: Array,
    price: Array,
) -> None:
    for i in range(len(volume)):
        for e in range(indptr[i], indptr[i + 1]):
            j = indices[e]
            if weights[e] <= 0:
                continue
            cost = volume[i] * volume[j] / weights[e]
            if Z.shape[1]:
                gap = np.float32(0)
                for a in range(Z.shape[1]):
                    gap += (Z[i, a] - Z[j, a]) * (Z[i, a] - Z[j, a])
                neck = min(cost / (volume[i] + volume[j]), 1 / LEAST_LINK)
                cost = gap * count[i] * count[j] / (count[i] + count[j]) * neck**NECK
            else:
                cost *= volume[i] + volume[j]
            if cost < price[i]:
                partner[i], price[i] = j, cost


@njit(cache=True, nogil=True)
def _pair(order: Array, partner: Array, group: Array) -> None:
    taken = np.zeros(len(group), np.bool_)
    for i in order:
        j = partner[i]
        if j >= 0 and not taken[i] and not taken[j]:
            taken[i] = taken[j] = True
            group[j] = i


@njit(cache=True, nogil=True)
def _raise_modularity(
    indptr: Array,
    indices: Array,
    weights: Array,
    volume: Array,
    charge: float,
    order: Array,
    group: Array,
) -> None:
    total, tie = volume.copy(), np.zeros(len(volume))
    for _ in range(SWEEPS):
        for i in order:
            for e in range(indptr[i], indptr[i + 1]):
                tie[group[indices[e]]] += weights[e]
            best = group[i]
            total[best] -= volume[i]
            most = tie[best] - charge * volume[i] * total[best]
            for e in range(indptr[i], indptr[i + 1]):
                other = group[indices[e]]
                gain = tie[other] - charge * volume[i] * total[other]
                if tie[other] > 0 and gain > most:
                    best, most = other, gain
                tie[other] = 0.0
            group[i] = best
            total[best] += volume[i]
