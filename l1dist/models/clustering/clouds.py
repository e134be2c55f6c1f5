"""The feature model: clusters are clouds of one shape, told apart by their direction.

Points are cut to their leading principal coordinates, whitened by the scatter inside clusters,
averaged over the graph and scaled to unit length. Those directions are held in 8 bits, so that
their sums are exact, and the same on any number of shards.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace

import numpy as np
from numba import njit
from scipy import sparse
from scipy.linalg import eigh

from l1dist.linalg.comm import Comm
from l1dist.linalg.lanes import WIDTH
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.clustering import tallies
from l1dist.models.points import Points
from l1dist.models.problem import Nodes
from l1dist.models.rows import uniform

Array = np.ndarray

# Twice as many coordinates gain nothing on the benchmarks.
COORDINATES = 128
# Enough for a covariance of that many coordinates.
SAMPLE_NODES = 8192
# A point is drawn in to this many times the length that 99% stay within, so that a few wild rows
# cannot take the axes.
FARTHEST = 2.0
# The scatter is shrunk this far toward a sphere before it is inverted.
SHRINKAGE = 0.2
# Steps of averaging over neighbours. The benchmarks are level from 3 to 8.
STEPS = 4
# Clusters of fewer nodes are averaged less in proportion, or they would blur into each other.
BLURRED_BELOW = 40
# Lloyd's steps end after this many, or once less than this share of the nodes moves.
LLOYD_STEPS, SETTLED = 10, 1e-3
# A cloud is wide if its variance is spread as evenly as over more than this many dimensions.
FEW_DIMENSIONS = 10
_UNIT = 127


@dataclass(frozen=True)
class Basis:
    """The map from points to coordinates, and a sample of the nodes. The same on every rank."""

    origin: Array
    axes: Array
    reach: float
    sample: Array  # in coordinates
    mine: Array  # this rank's nodes in the sample
    unevenness: float  # the spread of the points' lengths over their mean

    @classmethod
    def fit(cls, nodes: Nodes, points: Points, seed: int) -> "Basis":
        """Communicates."""
        comm = nodes.graph.comm
        share = SAMPLE_NODES / nodes.graph.n_global
        mine = np.flatnonzero(uniform(nodes.first, seed) < share)
        X = comm.concatenate(points.take(mine))
        middle = np.median(X[:: max(1, len(X) // 512)], axis=0)
        reach = FARTHEST * float(np.quantile(_lengths(X - middle), 0.99)) or 1.0
        origin = middle + _drawn_in(X - middle, reach).mean(axis=0)
        X = _drawn_in(X - origin, reach)
        d = points.dimensions
        leading = (max(0, d - COORDINATES), d - 1)
        axes = comm.from_root(lambda: eigh((X.T @ X).astype(float), subset_by_index=leading)[1])
        axes, lengths = axes.astype(np.float32), _lengths(X)
        return cls(origin, axes, reach, X @ axes, mine, lengths.std() / max(lengths.mean(), 1e-30))

    def sampled(self, comm: Comm, values: Array) -> Array:
        """The sample's values of an array by local node. Communicates."""
        return comm.concatenate(values[self.mine])

    def centred(self, X: Array) -> Array:
        return _drawn_in(X - self.origin, self.reach)

    def blocks(self, points: Points) -> Iterator[tuple[slice, Array]]:
        return ((run, self.centred(X) @ self.axes) for run, X in points.blocks())

    def means(self, comm: Comm, points: Points, labels: Array, n: int) -> Array:
        """The mean coordinates of each of n labels. Communicates."""
        present, local = np.unique(labels, return_inverse=True)
        sums = np.zeros((len(present), self.axes.shape[1]), np.float32)
        for run, X in points.blocks():
            met, place = np.unique(local[run], return_inverse=True)
            adding = sparse.csr_array((np.ones(len(X), np.float32), (place, np.arange(len(X)))))
            sums[met] += adding @ self.centred(X) @ self.axes
        out = np.zeros((n, self.axes.shape[1]), np.float32)
        for some, part in zip(comm.allgather(present), comm.allgather(sums), strict=True):
            out[some] += part
        out /= np.maximum(comm.allreduce(np.bincount(labels, minlength=n)), 1)[:, None]
        return out

    def scatter(self, labels: Array, means: Array) -> Array:
        """The covariance inside clusters, from the sample's `labels`."""
        rest = self.sample - means[labels]
        return (rest.T @ rest).astype(float) / len(rest)

    def whitening(self, labels: Array, means: Array) -> Array:
        """A map of coordinates after which clusters are about round, and values fit 8 bits."""
        values, vectors = np.linalg.eigh(self.scatter(labels, means))
        values = (1 - SHRINKAGE) * values.clip(0) / max(values.mean(), 1e-30) + SHRINKAGE
        A = (vectors / np.sqrt(values)).astype(np.float32)
        return A * np.float32(_UNIT / (np.abs(self.sample @ A).max() or 1))

    def mapped(self, A: Array) -> "Basis":
        return replace(self, axes=self.axes @ A, sample=self.sample @ A)


def is_wide(scatter: Array) -> bool:
    return bool(np.trace(scatter) ** 2 > FEW_DIMENSIONS * np.square(scatter).sum())


def pace(nodes: float, k: int) -> float:
    """How far a step of averaging moves toward the neighbours' mean."""
    return min(1.0, nodes / k / BLURRED_BELOW)


def directions(
    graph: ShardGraph, rate: Array, blocks: Iterable[tuple[slice, Array]], width: int, *, first: int
) -> Array:
    """The direction of each node's mean over the steps from `first` on. Communicates.

    `blocks` has whitened coordinates, and a step takes X to X − diag(rate) L X.
    """
    Z = np.empty((graph.n, width), np.int8)
    for run, V in blocks:
        Z[run] = np.rint(V).clip(-_UNIT, _UNIT)
    zero, rate = np.zeros(graph.n, np.float32), rate.astype(np.float32)[:, None]
    for start in range(0, width, WIDTH):
        X = Z[:, start : start + WIDTH].astype(np.float32)
        total, LX = X * np.float32(first == 0), np.empty_like(X)
        for step in range(1, STEPS + 1):
            X -= np.multiply(graph.product(X, zero, out=LX), rate, out=LX)
            if step >= first:
                total += X
        total /= STEPS + 1 - first
        Z[:, start : start + WIDTH] = np.rint(total, out=total)
    _to_unit_length(Z)
    return Z


def lloyd(graph: ShardGraph, Z: Array, count: Array, labels: Array, k: int) -> Array:
    """Spherical k-means in which a node may join only a neighbour's cluster. Communicates.

    A node stands for `count` others. No cluster is emptied.
    """
    comm, settled = graph.comm, SETTLED * graph.comm.allreduce(count.sum())
    sums = _sums(comm, Z, count, labels, k)
    for _ in range(LLOYD_STEPS):
        centres = unit(sums.astype(np.float32))
        moved = np.empty(graph.n, np.int32)
        _nearest_around(
            graph.indptr, graph.indices, tallies.extended(graph, labels), Z, centres, moved
        )
        moved = tallies.at_least(comm, count, labels, moved, np.ones(k))
        some = np.flatnonzero(moved != labels)
        sums += _sums(comm, Z[some], count[some], moved[some], k)
        sums -= _sums(comm, Z[some], count[some], labels[some], k)
        changed, labels = comm.allreduce(count[some].sum()), moved
        if changed <= settled:
            break
    return labels


def explained(comm: Comm, Z: Array, labels: Array, k: int) -> float:
    """The share of the directions' variance that lies between the clusters. Communicates."""
    sums = _sums(comm, Z, np.ones(len(Z)), labels, k)
    count = comm.allreduce(np.bincount(labels, minlength=k))
    squares = float(comm.allreduce(np.einsum("ij,ij->", Z, Z, dtype=np.int64)))
    mean = np.square(sums.sum(axis=0)).sum() / count.sum()
    between = (np.square(sums).sum(axis=1) / np.maximum(count, 1)).sum() - mean
    return float(np.clip(between / max(squares - mean, 1), 1e-9, 1 - 1e-9))


def unit(X: Array) -> Array:
    return X / np.maximum(_lengths(X), 1e-30)[:, None].astype(X.dtype)


def _sums(comm: Comm, Z: Array, count: Array, labels: Array, k: int) -> Array:
    """Whole numbers, and so exact in float64."""
    sums = np.zeros((k, Z.shape[1]))
    _add_rows(Z, count, labels.astype(np.int32, copy=False), sums)
    return comm.allreduce(sums)


def _lengths(X: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", X, X))


def _drawn_in(X: Array, reach: float) -> Array:
    """In place."""
    lengths = _lengths(X)
    far = lengths > reach
    X[far] *= reach / lengths[far, None]
    return X


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _to_unit_length(Z: Array) -> None:
    for i in range(Z.shape[0]):
        square = 0
        for a in range(Z.shape[1]):
            square += int(Z[i, a]) * int(Z[i, a])
        factor = np.float32(_UNIT / np.sqrt(max(square, 1)))
        for a in range(Z.shape[1]):
            Z[i, a] = np.int8(np.rint(Z[i, a] * factor))


@njit(cache=True, nogil=True)
def _add_rows(Z: Array, count: Array, labels: Array, sums: Array) -> None:
    for i in range(Z.shape[0]):
        total, weight = sums[labels[i]], count[i]
        for a in range(Z.shape[1]):
            total[a] += weight * Z[i, a]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _nearest_around(
    indptr: Array, indices: Array, labels: Array, Z: Array, centres: Array, out: Array
) -> None:
    seen = np.full(len(centres), -1)
    for i in range(len(out)):
        out[i], mixed = labels[i], False
        for e in range(indptr[i], indptr[i + 1]):
            mixed |= labels[indices[e]] != labels[i]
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
