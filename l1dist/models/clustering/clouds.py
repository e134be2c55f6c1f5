"""The feature model: clusters are clouds of one shape, told apart by their direction.

Points are cut to their leading principal coordinates, whitened by the scatter inside clusters,
averaged over the graph and scaled to unit length. Those directions are held in 8 bits, so that
their sums are exact, and the same on any number of shards.
"""

from dataclasses import dataclass

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.comm import Comm
from l1dist.linalg.lanes import WIDTH
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.partition import offsets
from l1dist.models.basis import Basis, whitening
from l1dist.models.clustering import tallies
from l1dist.models.clustering.pieces import Pieces
from l1dist.models.points import Points
from l1dist.models.problem import Nodes
from l1dist.models.rows import uniform

Array = np.ndarray

# Twice as many coordinates gain nothing, and the sample is enough for their covariance.
COORDINATES, SAMPLE_NODES = 128, 8192
# The scatter is shrunk this far toward a sphere before it is inverted.
SHRINKAGE = 0.3
# Steps of averaging over neighbours. Clusters of fewer nodes than the second value are averaged
# less in proportion, or they would blur into each other.
STEPS, BLURRED_BELOW = 4, 40
# Lloyd's steps end after this many.
LLOYD_STEPS = 10


@dataclass(frozen=True)
class Features:
    """A shard's points, their principal coordinates, and a sample that all ranks share."""

    comm: Comm
    points: Points
    basis: Basis
    sample: Array  # in coordinates
    draw: Array  # a number in [0, 1) for each local node
    mine: Array  # this rank's nodes in the sample

    @classmethod
    def of(cls, nodes: Nodes, seed: int) -> "Features | None":
        """Communicates."""
        if nodes.points is None:
            return None
        comm, draw = nodes.graph.comm, uniform(nodes.first, seed)
        mine = np.flatnonzero(draw < SAMPLE_NODES / nodes.graph.n_global)
        X = comm.concatenate(nodes.points.take(mine))
        basis = comm.each([lambda: Basis.fit(X, COORDINATES)])[0]
        return cls(comm, nodes.points, basis, basis(X), draw, mine)

    def sampled(self, values: Array) -> Array:
        """The sample's values of an array by local node. Communicates."""
        return self.comm.concatenate(values[self.mine])

    def means(self, labels: Array) -> Array:
        """The mean coordinates of each label, from a sample of a large one. Communicates."""
        comm, n = self.comm, tallies.count(self.comm, labels)
        out = np.zeros((n, self.sample.shape[1]), np.float32)
        some = self.draw * comm.allreduce(np.bincount(labels, minlength=n))[labels] < SAMPLE_NODES
        labels, cells = labels[some], offsets(some)[self.points.cells]
        for run, X in self.points.restrict(some, cells).blocks():
            met, place = np.unique(labels[run], return_inverse=True)
            adding = sparse.csc_array((np.ones(len(X), np.float32), place, np.arange(len(X) + 1)))
            out[met] += adding @ self.basis.centred(X) @ self.basis.axes
        count = np.maximum(comm.allreduce(np.bincount(labels, minlength=n)), 1)
        return comm.allreduce(out) / count[:, None].astype(np.float32)

    def whitening(self, centres: Array) -> Array:
        """A map after which clusters are about round, from the centre of each sampled node's."""
        rest = self.sample - centres
        return whitening((rest.T @ rest).astype(float) / len(rest), SHRINKAGE)

    def assigned(self, graph: ShardGraph, A: Array, centres: Array, labels: Array) -> Array:
        """`labels` after Lloyd's steps on the full graph. Communicates.

        Only the coordinates that tell the `centres`, which `A` has whitened, apart are averaged.
        """
        A = self.comm.from_root(lambda: A @ np.linalg.svd(centres, full_matrices=False)[2].T)
        A = A * self.comm.from_root(lambda: 127 / (np.abs(self.sample @ A).max() or 1))
        axes, Z = (self.basis.axes @ A).astype(np.float32), np.empty((graph.n, A.shape[1]), np.int8)
        for run, X in self.points.blocks():
            Z[run] = np.rint(self.basis.centred(X) @ axes).clip(-127, 127)
        average(graph, pace(graph.n_global, len(centres)) / graph.degree, Z)
        return lloyd(graph, Z, np.ones(graph.n), labels)


def dimensions(X: Array) -> float:
    """Over how many dimensions centred rows are spread, were their variance spread evenly."""
    scatter = (X.T @ X).astype(float)
    return float(np.trace(scatter) ** 2 / max(np.square(scatter).sum(), 1e-300))


def pace(nodes: float, k: int) -> float:
    """How far a step of averaging moves toward the neighbours' mean."""
    return min(1.0, nodes / k / BLURRED_BELOW)


def average(graph: ShardGraph, rate: Array, Z: Array) -> Array:
    """Replace Z by its mean over the steps from Z to Z − diag(rate) L Z. Communicates."""
    zero, rate = np.zeros(graph.n, np.float32), rate.astype(np.float32)[:, None]
    for start in range(0, Z.shape[1], WIDTH):
        X = Z[:, start : start + WIDTH].astype(np.float32)
        total, LX = X.copy(), np.empty_like(X)
        for _ in range(STEPS):
            X -= np.multiply(graph.product(X, zero, out=LX), rate, out=LX)
            total += X
        total /= STEPS + 1
        Z[:, start : start + WIDTH] = np.rint(total, out=total) if Z.dtype == np.int8 else total
    return Z


def unit(X: Array) -> Array:
    return X / np.maximum(np.sqrt(np.einsum("ij,ij->i", X, X)), 1e-30)[:, None]


def polished(pieces: Pieces, labels: Array) -> Array:
    """`labels` after Lloyd's steps, if the pieces have directions. Does not communicate."""
    if not pieces.Z.shape[1]:
        return labels
    return lloyd(pieces.as_shard(), np.rint(127 * pieces.Z).astype(np.int8), pieces.count, labels)


def separation(pieces: Pieces, labels: Array) -> float:
    """The variance between clusters over that inside them. Does not communicate."""
    centres, mean = pieces.means(labels)[labels], pieces.count @ pieces.Z / pieces.count.sum()
    between, inside = (pieces.count @ np.square(centres - X).sum(axis=1) for X in (mean, pieces.Z))
    return float((between + 1e-9) / (inside + 1e-9))


def lloyd(graph: ShardGraph, Z: Array, count: Array, labels: Array) -> Array:
    """Spherical k-means in which a node may join only a neighbour's cluster. Communicates.

    A node stands for `count` others. No cluster is emptied.
    """
    comm, k = graph.comm, tallies.count(graph.comm, labels)
    labels, sums = labels.astype(np.int32), np.zeros((k, Z.shape[1]))
    _add_directions(Z, count, labels, sums)
    for _ in range(LLOYD_STEPS):
        centres, moved = unit(comm.allreduce(sums).astype(np.float32)), labels.copy()
        around = tallies.extended(graph, labels)
        _nearest_around(graph.indptr, graph.indices, around, Z, centres, moved)
        moved = tallies.at_least(comm, count, labels, moved, np.ones(k))
        some = np.flatnonzero(moved != labels)
        _add_directions(Z[some], count[some], moved[some], sums)
        _add_directions(Z[some], -count[some], labels[some], sums)
        labels = moved
        if comm.allreduce(1000 * count[some].sum() - count.sum()) <= 0:  # a thousandth moved
            break
    return labels


@njit(cache=True, nogil=True)
def _add_directions(Z: Array, count: Array, labels: Array, sums: Array) -> None:
    """In whole numbers, and so exact in any order."""
    for i in range(len(Z)):
        z, total, square = Z[i], sums[labels[i]], 0
        for a in range(len(z)):
            square += int(z[a]) * int(z[a])
        weight = count[i] * np.rint(2**16 / np.sqrt(max(square, 1)))
        for a in range(len(z)):
            total[a] += weight * z[a]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _nearest_around(
    indptr: Array, indices: Array, labels: Array, Z: Array, centres: Array, out: Array
) -> None:
    seen = np.full(len(centres), -1)
    for i in range(len(out)):
        mixed = False
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            mixed |= labels[np.uint32(indices[e])] != labels[i]
        if not mixed:
            continue
        best = np.float32(-1e30)
        for e in range(indptr[i] - 1, indptr[i + 1]):
            label = labels[i] if e < indptr[i] else labels[indices[e]]
            if seen[label] != i:
                seen[label], score = i, np.float32(0)
                for a in range(Z.shape[1]):
                    score += np.float32(Z[i, a]) * centres[label, a]
                if score > best:
                    out[i], best = label, score
