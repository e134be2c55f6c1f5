"""Clusters of a coarse graph by its edges alone, found by multilevel graph partitioning.

`moves.py` defines the cut score that the search lowers. Nothing here communicates.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from l1dist.linalg.aggregation import aggregate
from l1dist.models.clustering import moves, tree
from l1dist.models.clustering.coarse import CoarseGraph, by_group, intersection
from l1dist.models.clustering.moves import ClusterCost, cut_score

Array = np.ndarray
Random = np.random.Generator

# A search has this many trials, or as many as visit TRIAL_EDGES edges in all if that is fewer.
TRIALS = 12
TRIAL_EDGES = 5_000_000
# The step from one scale to the next. A contraction groups about this many nodes, and a cluster
# is split into fewer than this many parts.
PARTS = 4


def search(graph: CoarseGraph, k: int, seed: int, effort: float = 1.0) -> Array:
    """Return k clusters with a low cut score.

    Each trial splits the best clusters so far, and merges the parts again. An `effort` below 1
    makes fewer trials. At 1, further trials start afresh and are combined with the best. The last
    of those starts from the graph's communities.
    """
    random = np.random.default_rng(seed)
    affordable = TRIAL_EDGES / (graph.W.nnz + (PARTS * k) ** 2)
    trials = max(1, int(effort * min(affordable, TRIALS)))
    restarts = max(1, trials // 2) if effort == 1 else 0

    one_cluster = np.zeros(len(graph), np.int32)
    best: Array = one_cluster
    best_score = np.inf
    for trial in range(trials + restarts):
        if trial < trials:
            labels = _split_and_merge(graph, best, k, random)
        elif trial < trials + restarts - 1:
            fresh = _split_and_merge(graph, one_cluster, k, random)
            labels = _combined(graph, best, fresh, random)
        else:
            labels = _combined(graph, best, _from_communities(graph, k, random), random)
        score = cut_score(graph, labels)
        if score < best_score:
            best = labels
            best_score = score
    return best


def communities(graph: CoarseGraph, resolution: float) -> Array:
    """Return clusters of high modularity, by the Louvain method."""
    cost = ClusterCost.of_modularity(graph.volume, resolution)
    labels: Array = np.arange(len(graph))
    while True:
        moved = moves.improved(graph, np.arange(len(graph)), cost)
        group = np.unique(moved, return_inverse=True)[1]
        if group.max() + 1 == len(graph):
            return labels
        graph = graph.merged(group)
        labels = group[labels]


def _from_communities(graph: CoarseGraph, k: int, random: Random) -> Array:
    """Return the graph's communities, merged or split into k clusters.

    The other trials split into parts of even size, and so can miss a small cluster beside large
    ones. That is a community of its own.
    """
    parts = communities(graph, 1.0)
    if parts.max() + 1 < k:
        return _split_and_merge(graph, parts, k, random)
    merged = moves.improved(graph, _merge(graph, parts, k))
    return _v_cycle(graph, merged, k, random, lambda coarsest, unchanged: unchanged)


def _split_and_merge(graph: CoarseGraph, labels: Array, k: int, random: Random) -> Array:
    """Return k clusters, made by splitting `labels` into more parts and merging those."""
    parts = k + 1 + int(k * random.uniform(0, PARTS - 2))
    labels = _v_cycle(graph, labels, PARTS * parts, random, partial(_split, parts=parts))
    labels = _v_cycle(graph, labels, PARTS * parts, random, partial(_merge, k=k))
    return _v_cycle(graph, labels, k, random, lambda coarsest, unchanged: unchanged)


def _split(graph: CoarseGraph, labels: Array, parts: int) -> Array:
    """Return `parts` clusters, each of which lies inside one of the clusters `labels`."""
    return tree.grow(graph, parts, tree.average_linkage, within=labels).cut()


def _merge(graph: CoarseGraph, labels: Array, k: int) -> Array:
    """Return `labels` merged into k clusters, with single nodes moved after each round."""
    linkage = ClusterCost.of_cut_score(graph.volume, k).linkage
    count = int(labels.max()) + 1
    while count > k:
        fewer = max(k, int(count * (1 - tree.ROUND)))
        labels = tree.merge_clusters(graph, labels, fewer, linkage)
        labels = moves.improved(graph, labels)
        count = int(labels.max()) + 1
    return labels


def _combined(graph: CoarseGraph, first: Array, second: Array, random: Random) -> Array:
    """Return the better of two clusterings, improved by moving regions that the other cuts out."""
    better = min(first, second, key=partial(cut_score, graph))
    regions = intersection(first, second)
    cluster_of_region = by_group(better, regions)
    k = int(better.max()) + 1
    return _v_cycle(graph, regions, k, random, lambda coarsest, region: cluster_of_region[region])


def _v_cycle(
    graph: CoarseGraph,
    labels: Array,
    fewest_nodes: int,
    random: Random,
    recluster: Callable[[CoarseGraph, Array], Array],
) -> Array:
    """Return new labels by one multilevel cycle.

    The graph is contracted inside the clusters `labels`, again and again while `fewest_nodes` are
    left. `recluster` gets the coarsest graph with its labels, and returns new ones. Those are
    carried back level by level, and improved on each by moving single nodes.
    """
    indptr, indices, weights = graph.arrays
    n = len(graph)
    inside = np.repeat(labels, np.diff(indptr)) == labels[indices]
    seed = int(random.integers(2**31))
    group = aggregate(indptr, indices, weights * inside, graph.volume, 0, n, seed, size=PARTS)
    groups = group.max() + 1
    stalled = groups >= (1 - tree.ROUND) * n
    if stalled or groups < fewest_nodes:
        return moves.improved(graph, recluster(graph, labels))
    coarser = graph.merged(group)
    of_group = _v_cycle(coarser, by_group(labels, group), fewest_nodes, random, recluster)
    return moves.improved(graph, of_group[group])
