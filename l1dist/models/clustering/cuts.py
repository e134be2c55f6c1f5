"""Clusters of the gathered graph by its edges alone. Nothing here communicates.

With cₖ a cluster's cut and sₖ its volume, both over the mean cluster volume,

    score = meanₖ [ log(cₖ + γ) − 2 log sₖ + max(0, CRUMB_SHARE / sₖ − 1) × CRUMB_CHARGE ]

That is the log geometric mean of the conductances cₖ / sₖ, plus a charge for uneven sizes. The
normalised cut is their arithmetic mean, which will halve a clean, thin cluster to be rid of one
difficult boundary. The geometric mean keeps it whole, whatever its size.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numba import njit

from l1dist.linalg.aggregation import aggregate
from l1dist.models.clustering import tree
from l1dist.models.clustering.pieces import Pieces, by_group

Array = np.ndarray

# A cluster under this share of the mean volume is a crumb, however cleanly it is cut off. At half
# that share, the charge outweighs all that a cut of nothing can gain.
CRUMB_SHARE, CRUMB_CHARGE = 0.02, 10.0
# γ grows with k², up to the second value. Cuts below it count as equally clean. Many clusters are
# more easily matched by a chance pocket; among few, γ must not hide a small cluster's clean cut.
POCKET_CHARGE, MOST_POCKET_CHARGE = 3e-6, 2e-3
# A search splits the clusters into parts and merges them again this often; less on a large level.
TRIALS, TRIAL_EDGES = 12, 5_000_000
# The step from one scale to the next: a cluster has about this many parts, and a group of pieces.
PARTS = 4
# A piece is offered only to clusters that hold it at least this share as hard as its own, so
# that balance is never bought with nodes that plainly belong elsewhere.
LEAST_PULL = 0.25
# Passes after the first visit only the neighbours of moved pieces, and seldom number this many.
SWEEPS = 16


class Cost(NamedTuple):
    """A cluster's term in the score or, given a resolution, in the negative modularity."""

    unit: float
    gamma: float = 0.0
    resolution: float = 0.0

    @classmethod
    def of(cls, volume: Array, k: int) -> "Cost":
        return cls(float(volume.sum()) / k, min(POCKET_CHARGE * k * k, MOST_POCKET_CHARGE))

    def price(self, pieces: Pieces, a: Array, b: Array, link: Array) -> Array:
        cut, volume = pieces.W @ np.ones(len(pieces)), pieces.volume
        apart = _costs(cut, volume, self)
        joint = _costs(cut[a] + cut[b] - 2 * link, volume[a] + volume[b], self)
        return joint - apart[a] - apart[b]


def score(cut: Array, volume: Array) -> float:
    """Of the clusters with these cuts and volumes. Lower is better."""
    return float(_costs(cut, volume, Cost.of(volume, len(cut))).mean())


def search(pieces: Pieces, k: int, seed: int, effort: float = 1.0) -> Array:
    """k clusters with a low score. Each trial splits the best so far, and merges the parts.

    At full `effort`, further trials start afresh and lend the best their boundaries.
    """
    random, best, least = np.random.default_rng(seed), np.zeros(len(pieces), np.int32), np.inf

    def merged(top: Pieces, labels: Array) -> Array:
        while (count := int(labels.max()) + 1) > k:
            fewer = max(k, int(count * (1 - tree.ROUND)))
            labels = tree.grow(top.merged(labels), fewer, Cost.of(top.volume, k).price).cut()[
                labels
            ]
            labels = _moved(top, labels)
        return labels

    affordable = TRIAL_EDGES / (pieces.W.nnz + (PARTS * k) ** 2)
    trials = max(1, int(effort * min(affordable, TRIALS)))
    for trial in range(trials + trials // 2 * (effort == 1)):
        parts = k + 1 + int(k * random.uniform(0, PARTS - 2))

        def split(top: Pieces, fence: Array, parts: int = parts) -> Array:
            return tree.grow(top, parts, tree.by_link, fence).cut()

        labels = _cycle(pieces, best * (trial < trials), PARTS * parts, random, split)
        labels = _cycle(pieces, labels, PARTS * parts, random, merged)
        labels = _cycle(pieces, labels, k, random, lambda top, labels: labels)
        if trial >= trials:
            labels = _combined(pieces, best, labels, random)
        if (found := score(*_totals(pieces, labels))) < least:
            best, least = labels, found
    return best


def communities(pieces: Pieces, resolution: float) -> Array:
    """Clusters of high modularity, by the Louvain method."""
    cost = Cost(float(pieces.volume.sum()), 0.0, resolution)
    labels: Array = np.arange(len(pieces))
    while True:
        group = np.unique(_moved(pieces, np.arange(len(pieces)), cost), return_inverse=True)[1]
        if group.max() + 1 == len(pieces):
            return labels
        pieces, labels = pieces.merged(group), group[labels]


def _combined(pieces: Pieces, first: Array, second: Array, random: np.random.Generator) -> Array:
    """The better of two clusterings, improved by moving the regions that the other cuts out."""
    overlay = np.unique(first.astype(np.int64) << 32 | second, return_inverse=True)[1]
    owner = by_group(min(first, second, key=lambda x: score(*_totals(pieces, x))), overlay)
    return _cycle(pieces, overlay, int(owner.max()) + 1, random, lambda top, fence: owner[fence])


def _cycle(
    pieces: Pieces,
    fence: Array,
    least: int,
    random: np.random.Generator,
    at_top: Callable[[Pieces, Array], Array],
) -> Array:
    """Contract inside `fence` while `least` pieces stay, cluster there, and descend with moves."""
    (indptr, indices, weights), n = pieces.arrays, len(pieces)
    inside = weights * (np.repeat(fence, np.diff(indptr)) == fence[indices])
    seed = int(random.integers(2**31))
    group = aggregate(indptr, indices, inside, pieces.volume, 0, n, seed, size=PARTS)
    if not least <= group.max() + 1 < (1 - tree.ROUND) * n:
        return _moved(pieces, at_top(pieces, fence))
    above = _cycle(pieces.merged(group), by_group(fence, group), least, random, at_top)
    return _moved(pieces, above[group])


def _totals(pieces: Pieces, labels: Array) -> tuple[Array, Array]:
    """Each cluster's cut and volume."""
    return _cuts(*pieces.arrays, labels), np.bincount(labels, pieces.volume)


def _moved(pieces: Pieces, labels: Array, cost: Cost | None = None) -> Array:
    """`labels` after moving single pieces while that gains. The score empties no cluster."""
    labels = labels.astype(np.int32)
    cut, volume = _totals(pieces, labels)
    cost = cost or Cost.of(volume, len(cut))
    _move(*pieces.arrays, pieces.volume, labels, cut, volume, np.bincount(labels), cost)
    return labels


@njit(cache=True, nogil=True)
def _cost(cut: float, volume: float, cost: Cost) -> float:
    """Running totals may have rounded to below zero."""
    cut, share = max(cut, 0.0) / cost.unit, max(volume / cost.unit, 1e-30)
    if cost.resolution:
        return cut + cost.resolution * share * share
    return math.log((cut + cost.gamma) / share**2) + CRUMB_CHARGE * max(0, CRUMB_SHARE / share - 1)


@njit(cache=True, nogil=True)
def _costs(cut: Array, volume: Array, cost: Cost) -> Array:
    out = np.empty(len(cut))
    for a in range(len(cut)):
        out[a] = _cost(cut[a], volume[a], cost)
    return out


@njit(cache=True, nogil=True)
def _cuts(indptr: Array, indices: Array, weights: Array, labels: Array) -> Array:
    cut = np.zeros(labels.max() + 1)
    for i, own in enumerate(labels):
        leaving = 0.0
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            leaving += weights[e] * np.float32(labels[np.uint32(indices[e])] != own)
        cut[own] += leaving
    return cut


@njit(cache=True, nogil=True)
def _move(
    indptr: Array,
    indices: Array,
    weights: Array,
    mass: Array,
    labels: Array,
    cut: Array,
    volume: Array,
    members: Array,
    cost: Cost,
) -> None:
    waiting, tie = np.ones(len(labels), np.bool_), np.zeros(len(cut))
    for _ in range(SWEEPS):
        for i in np.flatnonzero(waiting):
            a, degree, waiting[i] = labels[i], 0.0, False
            if members[a] == 1 and not cost.resolution:
                continue
            for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                tie[np.uint32(labels[np.uint32(indices[e])])] += weights[e]
                degree += weights[e]
            own, tie[a] = tie[a], 0.0
            if own == degree:
                continue
            left, best, joined = cut[a] - degree + 2 * own, a, 0.0
            saving = _cost(cut[a], volume[a], cost) - _cost(left, volume[a] - mass[i], cost)
            for e in range(indptr[i], indptr[i + 1]):
                b = labels[indices[e]]
                if tie[b] > LEAST_PULL * own:
                    grown = cut[b] + degree - 2 * tie[b]
                    price = _cost(grown, volume[b] + mass[i], cost) - _cost(cut[b], volume[b], cost)
                    if price < saving:
                        saving, best, joined = price, b, grown
                tie[b] = 0.0
            if best != a:
                labels[i], cut[a], cut[best] = best, left, joined
                volume[a], volume[best] = volume[a] - mass[i], volume[best] + mass[i]
                members[a], members[best] = members[a] - 1, members[best] + 1
                for e in range(indptr[i], indptr[i + 1]):
                    waiting[indices[e]] = True
