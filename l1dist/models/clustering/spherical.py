"""Spherical k-means on a graph, in which a node may join only a neighbour's cluster.

Features are held in 8 bits, so that their sums are exact, and the same on any number of shards.
"""

import numpy as np
from numba import njit

from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.clustering import counting, smoothing
from l1dist.models.clustering.coarse import CoarseGraph
from l1dist.models.clustering.coordinates import PrincipalCoordinates, unit

Array = np.ndarray

# Lloyd's steps end after this many, or once at most one node in SETTLED moves.
LLOYD_STEPS = 10
SETTLED = 1000
LARGEST_BYTE = 127


def on_coarse_graph(graph: CoarseGraph, labels: Array) -> Array:
    """Return `labels` after Lloyd's steps on the graph's features, which have unit length.

    Without features the labels stay. This does not communicate.
    """
    if not graph.has_features:
        return labels
    Z = np.rint(LARGEST_BYTE * graph.Z).astype(np.int8)
    return _lloyd(graph.as_shard(), Z, graph.count, labels)


def on_full_graph(
    graph: ShardGraph, coordinates: PrincipalCoordinates, A: Array, centres: Array, labels: Array
) -> Array:
    """Return `labels` after Lloyd's steps on the nodes' smoothed coordinates. Communicates.

    `A` whitens the coordinates, and has already whitened the clusters' `centres`. Only the
    subspace that the centres span is kept, since no other direction tells them apart.
    """

    def projection() -> Array:
        span = np.linalg.svd(centres, full_matrices=False)[2]
        onto_span = A @ span.T
        largest = np.abs(coordinates.sample @ onto_span).max()
        if largest == 0:
            return onto_span
        return onto_span * (LARGEST_BYTE / largest)

    basis = coordinates.basis
    axes = (basis.axes @ graph.comm.from_root(projection)).astype(np.float32)
    Z = np.empty((graph.n, axes.shape[1]), np.int8)
    for block, X in coordinates.points.blocks():
        Z[block] = np.rint(basis.centred(X) @ axes).clip(-LARGEST_BYTE, LARGEST_BYTE)
    rate = smoothing.step_size(graph.n_global, len(centres)) / graph.degree
    smoothing.smooth(graph, rate, Z)
    return _lloyd(graph, Z, np.ones(graph.n), labels)


def _lloyd(graph: ShardGraph, Z: Array, weight: Array, labels: Array) -> Array:
    """Return `labels` after Lloyd's steps. No cluster is emptied. Communicates."""
    comm = graph.comm
    k = counting.cluster_count(comm, labels)
    labels = labels.astype(np.int32)
    sums = np.zeros((k, Z.shape[1]))
    _add_directions(Z, weight, labels, sums)
    for _ in range(LLOYD_STEPS):
        centres = unit(comm.allreduce(sums).astype(np.float32))
        all_labels = counting.with_halo(graph, labels)
        nearest = labels.copy()
        _nearest_among_neighbours(graph.indptr, graph.indices, all_labels, Z, centres, nearest)
        nearest = counting.keeping_sizes(comm, weight, labels, nearest, np.ones(k))

        moved = np.flatnonzero(nearest != labels)
        _add_directions(Z[moved], weight[moved], nearest[moved], sums)
        _add_directions(Z[moved], -weight[moved], labels[moved], sums)
        labels = nearest
        moved_weight, total_weight = comm.allreduce(np.array([weight[moved].sum(), weight.sum()]))
        if SETTLED * moved_weight <= total_weight:
            break
    return labels


@njit(cache=True, nogil=True)
def _add_directions(Z: Array, weight: Array, labels: Array, sums: Array) -> None:
    """Add each row of Z, scaled to one length, to its label's sum.

    All terms are whole numbers, so the sums are exact in any order.
    """
    for i in range(len(Z)):
        z = Z[i]
        total = sums[labels[i]]
        square = 0
        for a in range(len(z)):
            square += int(z[a]) * int(z[a])
        scale = weight[i] * np.rint(2**16 / np.sqrt(max(square, 1)))
        for a in range(len(z)):
            total[a] += scale * z[a]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _nearest_among_neighbours(
    indptr: Array, indices: Array, labels: Array, Z: Array, centres: Array, out: Array
) -> None:
    """Write to `out` the nearest of the clusters that each node and its neighbours are in."""
    last_tried_by = np.full(len(centres), -1)
    for i in range(len(out)):
        on_boundary = False
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            on_boundary |= labels[np.uint32(indices[e])] != labels[i]
        if not on_boundary:
            continue
        best = np.float32(-1e30)
        # The turn before the first edge is for the node's own cluster, which so wins a tie.
        for e in range(indptr[i] - 1, indptr[i + 1]):
            label = labels[i] if e < indptr[i] else labels[indices[e]]
            if last_tried_by[label] == i:
                continue
            last_tried_by[label] = i
            similarity = np.float32(0)
            for a in range(Z.shape[1]):
                similarity += np.float32(Z[i, a]) * centres[label, a]
            if similarity > best:
                out[i] = label
                best = similarity
