"""Counts and votes on a sharded graph with one label a node.

Labels are those of this shard's nodes, and −1 means no label. Nothing here holds an array of
nodes × clusters. Every function communicates, unless it says otherwise.
"""

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.comm import Comm
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray


def cluster_count(comm: Comm, labels: Array) -> int:
    """Return one more than the highest label on any shard."""
    return int(comm.allreduce(labels.max(initial=0), np.maximum)) + 1


def contingency(
    comm: Comm, first: Array, second: Array, weights: Array, shape: tuple[int, int]
) -> sparse.csr_array:
    """Return the summed weights of each pair of a `first` and a `second` label, over all shards."""
    both = (first >= 0) & (second >= 0)
    local = sparse.csr_array((weights[both], (first[both], second[both])), shape=shape).tocoo()
    values = comm.concatenate(local.data)
    rows = comm.concatenate(local.row)
    columns = comm.concatenate(local.col)
    return sparse.csr_array((values, (rows, columns)), shape=shape)


def largest_in_rows(A: sparse.csr_array) -> Array:
    """Return the column of each row's largest entry, or −1 for an empty row. This is local."""
    rows = np.repeat(np.arange(A.shape[0]), np.diff(A.indptr))
    order = np.lexsort((-A.indices, A.data))
    best = np.full(A.shape[0], -1, np.int32)
    best[rows[order]] = A.indices[order]  # the last write stays
    return best


def neighbour_vote(graph: ShardGraph, labels: Array, k: int, own: Array | float = 0.0) -> Array:
    """Return the label that holds most of each node's edge weight.

    The node's present label counts `own` more: at +∞ it stays, and at −∞ any other one beats it.
    """
    out = np.empty(graph.n, np.int32)
    bonus = np.zeros(graph.n) + own
    _vote(graph.indptr, graph.indices, graph.weights, with_halo(graph, labels), bonus, k, out)
    return out


def propagated(graph: ShardGraph, labels: Array, k: int) -> Array:
    """Return `labels`, passed on to the nodes that have none, as far as edges lead."""
    while graph.comm.allreduce((labels < 0).sum()):
        grown = neighbour_vote(graph, labels, k, np.inf)
        if not graph.comm.allreduce((grown != labels).sum()):
            break
        labels = grown
    return labels


def keeping_sizes(comm: Comm, weight: Array, before: Array, after: Array, least: Array) -> Array:
    """Return the labels `after`, without the moves that leave a cluster too small.

    A cluster whose nodes would weigh less than its entry in `least` keeps all that it had `before`.
    """
    while True:
        too_small = comm.allreduce(np.bincount(after, weight, len(least))) < least
        undone = too_small[before] & (after != before)
        if not too_small.any() or not comm.allreduce(undone.sum()):
            return after
        after = np.where(undone, before, after)


def with_halo(graph: ShardGraph, labels: Array) -> Array:
    """Return this shard's labels, followed by those of its neighbours on other shards."""
    return graph.halo.extend(labels.astype(np.int32, copy=False))


@njit(cache=True, nogil=True)
def _vote(
    indptr: Array, indices: Array, W: Array, labels: Array, bonus: Array, k: int, out: Array
) -> None:
    votes = np.zeros(k + 1)  # the last is for the label −1
    for i in range(len(out)):
        own = labels[i]
        out[i] = own
        if own >= 0 and bonus[i] == np.inf:
            continue
        for e in range(indptr[i], indptr[i + 1]):
            votes[labels[indices[e]]] += W[e]
        most = 0.0
        if own >= 0:
            most = max(votes[own] + bonus[i], 0.0)
        for e in range(indptr[i], indptr[i + 1]):
            label = labels[indices[e]]
            if votes[label] > most and label >= 0 and label != own:
                out[i] = label
                most = votes[label]
            votes[label] = 0.0
