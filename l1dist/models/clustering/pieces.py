"""A graph contracted until every rank can hold it."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from l1dist.linalg.aggregation import contract, kernel_arrays
from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import coarsen, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.clustering import tallies
from l1dist.models.problem import Nodes

Array = np.ndarray

# Every rank gets a copy of the first level with at most this many nodes. Many clusters need more:
# this many nodes each, since one contraction can shrink a level eightfold.
GATHERED_NODES, NODES_EACH = 30_000, 50


@dataclass(frozen=True)
class Pieces:
    """A whole graph whose nodes stand for sets of the full graph's. Its methods are local."""

    W: sparse.csr_array  # without self-loops
    volume: Array  # summed degrees in the full graph
    count: Array  # nodes of the full graph
    rows: Array
    Z: Array  # mean features, float32; it has no columns if there are none

    def __len__(self) -> int:
        return len(self.volume)

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array]:
        return kernel_arrays(self.W.indptr, self.W.indices, self.W.data)

    def as_shard(self) -> ShardGraph:
        """The graph as the only shard of its own run."""
        indptr, indices, weights = self.arrays
        return ShardGraph.build(Comm(), indptr, indices.copy(), weights, np.array([0, len(self)]))

    def means(self, labels: Array) -> Array:
        """The mean of Z for each label, every node of the full graph counting once."""
        shares = (self.count / np.bincount(labels, self.count)[labels]).astype(np.float32)
        return sparse.csc_array((shares, labels, np.arange(len(self) + 1))) @ self.Z

    def merged(self, labels: Array) -> "Pieces":
        """One piece for each label. They are numbered from 0, without gaps."""
        n = int(labels.max()) + 1
        indptr, indices, weights = contract(*self.arrays, labels, n)
        volume, count, rows = (np.bincount(labels, v) for v in (self.volume, self.count, self.rows))
        W = sparse.csr_array((weights, indices, indptr), shape=(n, n))
        return Pieces(W, volume, count, rows, self.means(labels))

    def fenced(self, fence: Array) -> "Pieces":
        """Without the edges that cross `fence`."""
        W = self.W.copy()
        W.data *= np.repeat(fence, np.diff(W.indptr)) == fence[W.indices]
        W.eliminate_zeros()
        return replace(self, W=W)

    def having(self, Z: Array) -> "Pieces":
        return replace(self, Z=np.ascontiguousarray(Z, np.float32))


def most_gathered(k: int) -> int:
    """Between the two bounds, tens of thousands of clusters get a fifth of their nodes."""
    wanted = NODES_EACH * k
    return max(GATHERED_NODES, min(wanted, 7 * GATHERED_NODES), wanted // 5)


def contracted(graph: ShardGraph, k: int, seed: int, fence: Array | None = None) -> Array:
    """Each local node's piece, in a level that can be gathered and still holds k clusters.

    No piece spans two values of `fence`. Communicates.
    """
    if fence is not None:
        around = tallies.extended(graph, fence)[graph.indices]
        inside = np.repeat(fence, np.diff(graph.indptr)) == around
        graph = graph.with_weights(graph.weights * inside)
    levels = coarsen(graph, graph.degree.astype(np.float64), most_gathered(k), seed)
    top = levels[-1].graph if levels else graph
    piece = lift(levels, top.start + np.arange(top.n, dtype=np.int32))
    if fence is None:
        return piece
    # A contraction that stalls groups nodes regardless of edges.
    keys, piece = np.unique(piece.astype(np.int64) << 32 | fence, return_inverse=True)
    return piece + graph.comm.concatenate(np.array([len(keys)]))[: graph.comm.rank].sum()


def gather(nodes: Nodes, labels: Array) -> Pieces:
    """A piece for each label, without features, on every rank. Communicates."""
    graph, comm = nodes.graph, nodes.graph.comm
    n, arrays = tallies.count(comm, labels), (graph.indptr, graph.indices, graph.weights)
    indptr, indices, weights = contract(*arrays, tallies.extended(graph, labels), n)
    rows = np.repeat(np.arange(n, dtype=np.int32), np.diff(indptr))
    W = tallies.table(comm, rows, indices, weights, (n, n))
    totals = [np.bincount(labels, values, n) for values in (graph.degree, None, nodes.rows)]
    volume, count, rows = comm.allreduce(np.array(totals, np.float64))
    return Pieces(W, volume, count, rows, np.zeros((n, 0), np.float32))


def by_group(values: Array, group: Array) -> Array:
    """The value that the members of each group share."""
    shared = np.empty(int(group.max()) + 1, np.int32)
    shared[group] = values
    return shared
