"""The points' leading principal coordinates, in which clustering compares features."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from l1dist.linalg.comm import Comm
from l1dist.linalg.partition import offsets
from l1dist.models.basis import Basis, whitening
from l1dist.models.clustering import counting
from l1dist.models.points import Points
from l1dist.models.problem import Nodes
from l1dist.models.rows import uniform

Array = np.ndarray

# Twice as many coordinates gain nothing.
COORDINATES = 128
# A sample of this size is enough for their covariance.
SAMPLE_NODES = 8192
# The scatter inside clusters is shrunk this far toward a sphere before it is inverted.
SHRINKAGE = 0.3


@dataclass(frozen=True)
class PrincipalCoordinates:
    """A shard's points, their principal axes, and a sample of nodes that all ranks share."""

    comm: Comm
    points: Points
    basis: Basis
    sample: Array  # the coordinates of the sampled nodes of all ranks
    draw: Array  # a random number in [0, 1) for each local node; the lowest are sampled
    in_sample: Array  # the local nodes that are in the sample

    @classmethod
    def of(cls, nodes: Nodes, seed: int) -> "PrincipalCoordinates | None":
        """Return the coordinates of the nodes, or None if they have no points. Communicates."""
        if nodes.points is None:
            return None
        comm = nodes.graph.comm
        draw = uniform(nodes.first, seed)
        in_sample = np.flatnonzero(draw < SAMPLE_NODES / nodes.graph.n_global)
        X = comm.concatenate(nodes.points.take(in_sample))
        basis = comm.once(lambda: Basis.fit(X, COORDINATES))
        return cls(comm, nodes.points, basis, basis(X), draw, in_sample)

    def sampled(self, values: Array) -> Array:
        """Return the whole sample's entries of an array by local node. Communicates."""
        return self.comm.concatenate(values[self.in_sample])

    def means(self, labels: Array) -> Array:
        """Return each label's mean coordinates. A large one is sampled. Communicates."""
        comm = self.comm
        n = counting.cluster_count(comm, labels)
        sizes = comm.allreduce(np.bincount(labels, minlength=n))
        used = self.draw * sizes[labels] < SAMPLE_NODES
        labels = labels[used]
        points = self.points.restrict(used, offsets(used)[self.points.cells])

        sums = np.zeros((n, self.sample.shape[1]), np.float32)
        for block, X in points.blocks():
            present, place = np.unique(labels[block], return_inverse=True)
            adding = sparse.csc_array((np.ones(len(X), np.float32), place, np.arange(len(X) + 1)))
            sums[present] += adding @ self.basis.centred(X) @ self.basis.axes
        counts = np.maximum(comm.allreduce(np.bincount(labels, minlength=n)), 1)
        return comm.allreduce(sums) / counts[:, None].astype(np.float32)

    def whitening(self, centres: Array) -> Array:
        """Return a linear map after which the clusters are about round.

        `centres` has a row for each sampled node, which is the centre of that node's cluster.
        """
        residuals = self.sample - centres
        scatter = (residuals.T @ residuals).astype(float) / len(residuals)
        return whitening(scatter, SHRINKAGE)


def effective_dimensions(X: Array) -> float:
    """Return over how many dimensions the centred rows X are spread: the participation ratio."""
    scatter = (X.T @ X).astype(float)
    return float(np.trace(scatter) ** 2 / max(np.square(scatter).sum(), 1e-300))


def unit(X: Array) -> Array:
    """Return the rows of X at length 1. A row of zeros stays."""
    lengths = np.sqrt(np.einsum("ij,ij->i", X, X))
    return X / np.maximum(lengths, 1e-30)[:, None]
