"""Counting on a sharded graph with one label a node, at a cost that does not follow the clusters.

Labels are this shard's, and −1 is none. Everything here communicates.
"""

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.comm import Comm
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray


def count(comm: Comm, labels: Array) -> int:
    return int(comm.allreduce(labels.max(initial=0), np.maximum)) + 1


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


def voted(graph: ShardGraph, labels: Array, k: int, own: Array | float = 0.0) -> Array:
    """The label that holds most of each node's edge weight, with `own` more for the node's own."""
    out, own = np.empty(graph.n, np.int32), np.zeros(graph.n) + own
    _vote(graph.indptr, graph.indices, graph.weights, extended(graph, labels), own, k, out)
    return out


def filled(graph: ShardGraph, labels: Array, k: int) -> Array:
    """`labels` passed on to the nodes that have none, as far as edges lead."""
    while graph.comm.allreduce((labels < 0).sum()):
        grown = voted(graph, labels, k, np.inf)
        if not graph.comm.allreduce((grown != labels).sum()):
            break
        labels = grown
    return labels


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
def _vote(
    indptr: Array, indices: Array, W: Array, labels: Array, own: Array, k: int, out: Array
) -> None:
    tie = np.zeros(k + 1)  # the last is for the label −1
    for i in range(len(out)):
        out[i] = labels[i]
        if labels[i] >= 0 and own[i] == np.inf:
            continue
        for e in range(indptr[i], indptr[i + 1]):
            tie[labels[indices[e]]] += W[e]
        most = max(tie[labels[i]] + own[i], 0.0) if labels[i] >= 0 else 0.0
        for e in range(indptr[i], indptr[i + 1]):
            label = labels[indices[e]]
            if tie[label] > most and label >= 0 and label != labels[i]:
                out[i], most = label, tie[label]
            tie[label] = 0.0
