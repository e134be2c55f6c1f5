"""Counting on a sharded graph with one label a node, at a cost that does not follow the clusters.

Labels are this shard's, and −1 is none. Everything here communicates.
"""

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.comm import Comm
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray

# Cuts are compared after this many votes, so that a ragged boundary is not at a loss. In each, a
# node gives its own label this share of its degree, which stops pairs from swapping for ever.
SMOOTHING_VOTES, OWN_VOTE = 3, 0.1


def table(
    comm: Comm, first: Array, second: Array, weights: Array, shape: tuple[int, int]
) -> sparse.csr_array:
    """The summed weights of each pair of labels, over all shards."""
    both = (first >= 0) & (second >= 0)
    mine = sparse.csr_array((weights[both], (first[both], second[both])), shape=shape).tocoo()
    values, rows, columns = map(comm.concatenate, (mine.data, mine.row, mine.col))
    return sparse.csr_array((values, (rows, columns)), shape=shape)


def largest_in_rows(A: sparse.csr_array) -> Array:
    """The column of each row's largest entry, or −1 for an empty row. Does not communicate."""
    rows, best = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr)), np.full(A.shape[0], -1)
    order = np.lexsort((-A.indices, A.data))
    best[rows[order]] = A.indices[order]  # the last write stays
    return best.astype(np.int32)


def voted(graph: ShardGraph, labels: Array, k: int) -> Array:
    """The label that holds most of each node's edge weight."""
    out = np.empty(graph.n, np.int32)
    _vote(graph.indptr, graph.indices, graph.weights, extended(graph, labels), np.zeros(k), out)
    return out


def filled(graph: ShardGraph, labels: Array, k: int) -> Array:
    """`labels` passed on to the nodes that have none, as far as edges lead."""
    while True:
        grown = np.where(labels < 0, voted(graph, labels, k), labels)
        if not graph.comm.allreduce((grown != labels).sum()):
            return grown
        labels = grown


def cuts(graph: ShardGraph, labels: Array, k: int) -> tuple[Array, Array]:
    """Each cluster's cut and volume, once its boundary has been smoothed."""
    for _ in range(SMOOTHING_VOTES):
        labels = voted(graph, labels, k)
    totals = np.zeros((2, k))
    _add_cuts(graph.indptr, graph.indices, graph.weights, extended(graph, labels), totals)
    cut, volume = graph.comm.allreduce(totals)
    return cut, volume


def cut_share(graph: ShardGraph, labels: Array, k: int) -> float:
    """The share of all edge weight that `cuts` finds between clusters."""
    cut, volume = cuts(graph, labels, k)
    return float(cut.sum() / volume.sum())


def at_least(comm: Comm, weight: Array, before: Array, after: Array, least: Array) -> Array:
    """`after`, but a cluster that would weigh less than `least` keeps the nodes that it had."""
    while True:
        short = comm.allreduce(np.bincount(after, weight, len(least))) < least
        back = short[before] & (after != before)
        if not short.any() or not comm.allreduce(back.sum()):
            return after
        after = np.where(back, before, after)


def extended(graph: ShardGraph, labels: Array) -> Array:
    """The labels of all columns, in the type that the kernels are compiled for."""
    return graph.halo.extend(labels.astype(np.int32, copy=False))


@njit(cache=True, nogil=True)
def _vote(indptr: Array, indices: Array, W: Array, labels: Array, tie: Array, out: Array) -> None:
    for i in range(len(out)):
        best, degree = labels[i], 0.0
        for e in range(indptr[i], indptr[i + 1]):
            degree += W[e]
            if labels[indices[e]] >= 0:
                tie[labels[indices[e]]] += W[e]
        most = tie[best] + OWN_VOTE * degree if best >= 0 else 0.0
        for e in range(indptr[i], indptr[i + 1]):
            label = labels[indices[e]]
            if label >= 0:
                if tie[label] > most:
                    best, most = label, tie[label]
                tie[label] = 0.0
        out[i] = best


@njit(cache=True, nogil=True)
def _add_cuts(indptr: Array, indices: Array, W: Array, labels: Array, totals: Array) -> None:
    for i in range(len(indptr) - 1):
        cut = degree = 0.0
        for e in range(indptr[i], indptr[i + 1]):
            degree += W[e]
            cut += W[e] * (labels[indices[e]] != labels[i])
        totals[0, labels[i]] += cut
        totals[1, labels[i]] += degree
