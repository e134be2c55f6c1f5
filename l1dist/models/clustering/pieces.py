"""A graph contracted until every rank can hold it, with the features of what it stands for."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from l1dist.linalg.aggregation import contract, kernel_arrays
from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import Level, coarsen, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.clustering import tallies
from l1dist.models.problem import Nodes

Array = np.ndarray

# Every rank gets a copy of the first level with at most this many nodes.
GATHERED_NODES = 30_000
# Many clusters need more: this many nodes each up to `MANY_NODES` in all, and never fewer than
# `FEWEST_EACH`, since one contraction can shrink a level eightfold.
NODES_EACH, MANY_NODES, FEWEST_EACH = 50, 200_000, 10


@dataclass(frozen=True)
class Pieces:
    """A whole graph whose nodes stand for sets of the full graph's. Its methods are local."""

    W: sparse.csr_array  # without self-loops
    volume: Array  # summed degrees in the full graph
    count: Array  # nodes of the full graph
    rows: Array
    Z: Array  # mean features, float32; it has no columns if there are none
    family: Array  # pieces of different families are never merged

    def __len__(self) -> int:
        return len(self.volume)

    @property
    def arrays(self) -> tuple[Array, Array, Array]:
        return kernel_arrays(self.W.indptr, self.W.indices, self.W.data)

    def as_shard(self) -> ShardGraph:
        """The graph as the only shard of its own run."""
        indptr, indices, weights = self.arrays
        return ShardGraph.build(Comm(), indptr, indices.copy(), weights, np.array([0, len(self)]))

    def means(self, labels: Array) -> Array:
        """The mean of Z for each label, every node of the full graph counting once."""
        shares = (self.count / np.bincount(labels, self.count)[labels]).astype(np.float32)
        return sparse.csr_array((shares, (labels, np.arange(len(self))))) @ self.Z

    def merged(self, labels: Array) -> "Pieces":
        """One piece for each label. They are numbered from 0, without gaps."""
        n = int(labels.max()) + 1
        indptr, indices, weights = contract(*self.arrays, labels, n)
        family = np.empty(n, np.int32)
        family[labels] = self.family
        volume, count, rows = (np.bincount(labels, v) for v in (self.volume, self.count, self.rows))
        W = sparse.csr_array((weights, indices, indptr), shape=(n, n))
        return Pieces(W, volume, count, rows, self.means(labels), family)

    def fenced(self, family: Array) -> "Pieces":
        """In these families, and without the edges between them."""
        W = self.W.copy()
        W.data *= np.repeat(family, np.diff(W.indptr)) == family[W.indices]
        W.eliminate_zeros()
        return replace(self, W=W, family=family)

    def plain(self) -> "Pieces":
        """Without features."""
        return replace(self, Z=np.zeros((len(self), 0), np.float32))


def most_gathered(k: int) -> int:
    return max(GATHERED_NODES, min(NODES_EACH * k, MANY_NODES), FEWEST_EACH * k)


def contracted(graph: ShardGraph, k: int, seed: int) -> list[Level]:
    """Levels down to one that can be gathered and still holds k clusters. Communicates."""
    return coarsen(graph, graph.degree.astype(np.float64), most_gathered(k), seed)


def top_nodes(graph: ShardGraph, levels: list[Level]) -> tuple[Array, int]:
    """The global number of each local node's piece in the last level, and how many there are."""
    top = levels[-1].graph if levels else graph
    return lift(levels, top.start + np.arange(top.n, dtype=np.int32)), top.n_global


def gather(nodes: Nodes, labels: Array, n: int) -> Pieces:
    """A piece for each of n labels, without features, on every rank. Communicates."""
    graph, comm = nodes.graph, nodes.graph.comm
    arrays = kernel_arrays(graph.indptr, graph.indices, graph.weights)
    indptr, indices, weights = contract(*arrays, tallies.extended(graph, labels), n)
    rows = np.repeat(np.arange(n, dtype=np.int32), np.diff(indptr))
    W = tallies.table(comm, rows, indices, weights, (n, n))
    totals = [np.bincount(labels, values, n) for values in (graph.degree, None, nodes.rows)]
    volume, count, rows = comm.allreduce(np.array(totals, np.float64))
    return Pieces(W, volume, count, rows, np.zeros((n, 0), np.float32), np.zeros(n, np.int32))
