"""Cluster a graph that fits on one rank. Nothing here communicates.

One start contracts the graph, solves the ℓ1 problem densely for more pieces than clusters,
merges them, and then improves the result by cycles: contract without crossing a boundary, try
splits and merges at the top, and move nodes on the way back down. `partition_moves` defines
the score.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh
from scipy.sparse import csr_array

from l1dist.linalg.aggregation import aggregate, contract, kernel_arrays, renumber
from l1dist.models.clustering.partition_moves import (
    Floats,
    Graph,
    Labels,
    Pricing,
    merge_clusters,
    move_nodes,
    score_of,
    split_cluster,
)

# Starts to run and `combine`. With fewer, the answer depends visibly on the seed.
STARTS = 8
# Half the usual group size: more levels give the node moves more scales to work at.
GROUP_SIZE = 4
# The top level has about this many nodes a cluster, enough to split any of them.
TOP_NODES_PER_CLUSTER = 10
# Its bounds: `eigh` takes milliseconds at the first and about a second at the second.
TOP_NODES = (200, 1500)
# A level that keeps more than this share of its nodes is not worth having.
STALLED = 0.95
# The lowest k eigenvectors often miss a real boundary; three times as many rarely do.
PIECES_PER_CLUSTER = 3
# Merging is cubic in the pieces, so the surplus is bounded.
MOST_SPARE_PIECES = 200
# ε for each reweighting, in units of 1/√ΣD, the size of an entry of Q.
EPSILONS = (3.0, 1.0, 0.3)
# Node moves correct the pieces afterwards, so k-means need not converge.
KMEANS_STEPS = 10
# Splits tried in a cycle: about one from each node of the top level.
TRIALS_PER_CLUSTER = 10
# A trial prices about k² merges. This many prices keep a cycle near a second when k is large.
MOST_PRICES = 10**7
# Volumes are raised to this share of the largest, so that they can be divided by.
LEAST_VOLUME = 1e-12


@dataclass(frozen=True)
class Partition:
    """A cluster number for each node, and a score of which lower is better."""

    labels: Labels
    score: float


def search(W: csr_array, volume: Floats, k: int, *, seed: int, l1: bool = True) -> Partition:
    """Run one start, which gives exactly min(k, n) non-empty clusters.

    `W` is symmetric with no self-loops, and `volume` holds each node's summed original degrees.
    With `l1=False` the pieces come from the ordinary quadratic eigenvectors.
    """
    n = len(volume)
    if k == 1 or n <= k:
        return Partition(np.arange(n, dtype=np.int32) % np.int32(k), 0.0)
    rng = np.random.default_rng(seed)
    graph = _as_graph(W, volume)
    levels, groups = _coarsen(graph, np.zeros(n, np.int32), k, rng)
    top = levels[-1]
    count = min(PIECES_PER_CLUSTER * k, k + MOST_SPARE_PIECES, len(top.volume))
    Q = _embed(top, count, EPSILONS if l1 else ())
    pieces = _descend(levels, groups, _round(Q, top.volume, rng), count)

    pricing = Pricing.of(graph, k)
    labels = merge_clusters(graph, pieces, count, k, pricing)
    labels = _cycle(graph, labels, pieces, k, rng)
    labels = _cycle(graph, labels, labels, k, rng)
    return Partition(labels, score_of(graph, labels, k, pricing))


def combine(
    W: csr_array, volume: Floats, k: int, partitions: Sequence[Partition], *, seed: int
) -> Partition:
    """Improve the best of `partitions` with the boundaries of each of the others in turn.

    The result scores no worse than any of them. Ties go to the earliest.
    """
    best, *others = sorted(partitions, key=lambda partition: partition.score)
    if k == 1 or len(volume) <= k:
        return best
    rng = np.random.default_rng(seed)
    graph = _as_graph(W, volume)
    for other in others:
        overlay = renumber(best.labels.astype(np.int64) * k + other.labels)
        labels = _cycle(graph, best.labels, overlay, k, rng)
        score = score_of(graph, labels, k, Pricing.of(graph, k))
        if score < best.score:
            best = Partition(labels, score)
    return best


def _as_graph(W: csr_array, volume: Floats) -> Graph:
    floor = LEAST_VOLUME * float(volume.max()) or 1.0
    arrays = kernel_arrays(W.indptr, W.indices, W.data)
    return Graph(*arrays, np.maximum(volume, floor, dtype=np.float64))


def _cycle(graph: Graph, labels: Labels, fence: Labels, k: int, rng: np.random.Generator) -> Labels:
    """Improve `labels` on a fresh hierarchy that keeps apart the parts of `fence`.

    Each part of `fence` lies within one cluster.
    """
    levels, groups = _coarsen(graph, fence, k, rng)
    labels = labels.copy()
    for group in groups:
        labels = _by_group(labels, group)
    return _descend(levels, groups, _split_and_merge(levels[-1], labels, k, rng), k)


def _split_and_merge(graph: Graph, labels: Labels, k: int, rng: np.random.Generator) -> Labels:
    """Split the cluster of a random node and merge another pair, keeping each gain."""
    pricing = Pricing.of(graph, k)
    move_nodes(graph, labels, k, pricing)
    score = score_of(graph, labels, k, pricing)
    trials = min(TRIALS_PER_CLUSTER * k, MOST_PRICES // (k * k))
    for node in rng.integers(len(labels), size=trials).tolist():
        if np.count_nonzero(labels == labels[node]) == 1:
            continue
        trial = split_cluster(graph, labels, k, pricing, node)
        trial = merge_clusters(graph, trial, k + 1, k, pricing, apart=int(labels[node]))
        move_nodes(graph, trial, k, pricing)
        trial_score = score_of(graph, trial, k, pricing)
        if trial_score < score:
            labels, score = trial, trial_score
    return labels


def _descend(levels: list[Graph], groups: list[Labels], labels: Labels, k: int) -> Labels:
    """Carry `labels` from the top level to the bottom, moving nodes on each."""
    for depth in reversed(range(len(levels))):
        move_nodes(levels[depth], labels, k, Pricing.of(levels[depth], k))
        if depth:
            labels = labels[groups[depth - 1]]
    return labels


def _coarsen(
    graph: Graph, fence: Labels, k: int, rng: np.random.Generator
) -> tuple[list[Graph], list[Labels]]:
    """Levels from `graph` up to a small one of over `k` nodes, and the groups between them.

    No group spans two values of `fence`.
    """
    target = max(int(np.clip(TOP_NODES_PER_CLUSTER * k, *TOP_NODES)), 2 * k)
    levels: list[Graph] = [graph]
    groups: list[Labels] = []
    while (n := len(graph.volume)) > target:
        indptr, indices, weights, volume = graph
        inside = weights * (np.repeat(fence, np.diff(indptr)) == fence[indices])
        size = GROUP_SIZE if n > 2 * target else 2
        seed = int(rng.integers(2**31))
        group = aggregate(indptr, indices, inside, volume, 0, n, seed, size=size)
        alone = np.flatnonzero(np.bincount(group)[group] == 1)
        if 2 * len(alone) > n:
            group = _pair_strays(graph, fence, alone)
        count = int(group.max()) + 1
        if count > STALLED * n:
            break
        volume = np.bincount(group, volume).astype(np.float64, copy=False)
        graph = Graph(*contract(indptr, indices, weights, group, count), volume)
        fence = _by_group(fence, group)
        levels.append(graph)
        groups.append(group)
    return levels, groups


def _pair_strays(graph: Graph, fence: Labels, alone: NDArray[np.intp]) -> Labels:
    """Pair off the lighter half of the nodes that found no group, and leave the rest as they are.

    They are small components or the leaves of a hub, so those with the same strongest neighbour
    are put together.
    """
    n = len(graph.volume)
    W = csr_array((graph.weights, graph.indices, graph.indptr), shape=(n, n))
    strays = alone[np.argsort(graph.volume[alone], kind="stable")[: len(alone) // 2]]
    strays = strays[np.lexsort((W[strays].argmax(axis=1), fence[strays]))]
    first, second = strays[:-1:2], strays[1::2]
    allowed = fence[first] == fence[second]
    group = np.arange(n)
    group[second[allowed]] = first[allowed]
    return renumber(group)


def _by_group(values: Labels, group: Labels) -> Labels:
    """The value that the nodes of each group share."""
    shared = np.empty(int(group.max()) + 1, np.int32)
    shared[group] = values
    return shared


def _embed(graph: Graph, columns: int, epsilons: Sequence[float]) -> Floats:
    """Lower TV(Q) subject to QᵀDQ = ΣD·I, by one dense reweighting step for each ε."""
    n = len(graph.volume)
    W = csr_array((graph.weights, graph.indices, graph.indptr), shape=(n, n)).toarray()
    W = W / graph.volume.sum()
    scale = np.sqrt(graph.volume.sum() / graph.volume)[:, None]

    def lowest(weights: Floats) -> Floats:
        L = np.diag(weights.sum(axis=1)) - weights
        # The drivers that find only a subset can fail on many equal eigenvalues.
        return eigh(scale * L * scale.T, driver="evd")[1][:, :columns] * scale

    Q = lowest(W)
    for epsilon in epsilons:
        squares = np.square(Q).sum(axis=1)
        gaps = np.maximum(squares + squares[:, None] - 2 * Q @ Q.T, 0)
        Q = lowest(W / np.sqrt(gaps + epsilon**2))
    return Q


def _round(Q: Floats, volume: Floats, rng: np.random.Generator) -> Labels:
    """One piece for each column of Q, by volume-weighted k-means++ on the rows' directions.

    Each seed node stays in its own piece, so that none is empty.
    """
    n, count = Q.shape
    tiny = np.finfo(np.float32).eps
    Q = Q / (np.linalg.norm(Q, axis=1, keepdims=True) + tiny)
    seeds = np.empty(count, np.intp)
    gap = np.full(n, 4.0)  # the largest squared distance between unit vectors
    for piece in range(count):
        odds = volume * gap
        seeds[piece] = node = rng.choice(n, p=odds / odds.sum())
        gap = np.minimum(gap, np.square(Q - Q[node]).sum(axis=1) + tiny)
        gap[node] = 0.0
    centres = Q[seeds]
    for _ in range(KMEANS_STEPS):
        labels = (np.square(centres).sum(axis=1) - 2 * Q @ centres.T).argmin(axis=1)
        labels[seeds] = np.arange(count)
        members = csr_array((volume, (labels, np.arange(n))), shape=(count, n))
        centres = members @ Q / members.sum(axis=1)[:, None]
    return labels.astype(np.int32)
