"""The coarse graph: the full graph, contracted until every rank can hold a copy."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from l1dist.linalg.aggregation import contract, kernel_arrays
from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import coarsen, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.clustering import counting
from l1dist.models.problem import Nodes

Array = np.ndarray

# The graph is contracted until it has at most this many nodes.
GATHERED_NODES = 30_000
# Many clusters raise that limit by this much each, as one contraction can shrink a graph eightfold.
NODES_EACH = 50


@dataclass(frozen=True)
class CoarseGraph:
    """A whole graph, each of whose nodes stands for a set of the full graph's nodes.

    The arrays have an entry for each coarse node. No method communicates.
    """

    W: sparse.csr_array  # the summed edge weights, without self-loops
    volume: Array  # the summed degrees in the full graph
    count: Array  # how many nodes of the full graph it stands for
    rows: Array  # how many rows of the input it stands for
    Z: Array  # the mean features, in float32; it has no columns if there are no features

    def __len__(self) -> int:
        return len(self.volume)

    @property
    def has_features(self) -> bool:
        return self.Z.shape[1] > 0

    @cached_property
    def arrays(self) -> tuple[Array, Array, Array]:
        """The index pointers, indices and weights of W, in the types that the kernels take."""
        return kernel_arrays(self.W.indptr, self.W.indices, self.W.data)

    def as_shard(self) -> ShardGraph:
        """Return the graph as the only shard of a run with one rank."""
        indptr, indices, weights = self.arrays
        return ShardGraph.build(Comm(), indptr, indices.copy(), weights, np.array([0, len(self)]))

    def means(self, labels: Array) -> Array:
        """Return the mean of Z for each label, with every node of the full graph counted once."""
        shares = self.count / np.bincount(labels, self.count)[labels]
        averaging = sparse.csc_array((shares.astype(np.float32), labels, np.arange(len(self) + 1)))
        return averaging @ self.Z

    def merged(self, labels: Array) -> "CoarseGraph":
        """Return the graph with one node for each label. Labels run from 0, without gaps."""
        n = int(labels.max()) + 1
        indptr, indices, weights = contract(*self.arrays, labels, n)
        return CoarseGraph(
            W=sparse.csr_array((weights, indices, indptr), shape=(n, n)),
            volume=np.bincount(labels, self.volume),
            count=np.bincount(labels, self.count),
            rows=np.bincount(labels, self.rows),
            Z=self.means(labels),
        )

    def within(self, labels: Array) -> "CoarseGraph":
        """Return the graph without the edges between different labels."""
        W = self.W.copy()
        between = np.repeat(labels, np.diff(W.indptr)) != labels[W.indices]
        W.data[between] = 0
        W.eliminate_zeros()
        return replace(self, W=W)

    def with_features(self, Z: Array) -> "CoarseGraph":
        return replace(self, Z=np.ascontiguousarray(Z, np.float32))

    def without_features(self) -> "CoarseGraph":
        return self.with_features(self.Z[:, :0])


def most_gathered(k: int) -> int:
    """Return how many nodes the coarse graph may have, if it is to hold k clusters.

    To save memory, many thousands of clusters get fewer nodes each, but at least a fifth as many.
    """
    wanted = NODES_EACH * k
    affordable = min(wanted, 7 * GATHERED_NODES)
    return max(GATHERED_NODES, affordable, wanted // 5)


def contracted(graph: ShardGraph, k: int, seed: int, within: Array | None = None) -> Array:
    """Return the coarse node of each local node, in a contraction that can hold k clusters.

    Nodes whose labels in `within` differ are never contracted together. Communicates.
    """
    if within is not None:
        at_far_end = counting.with_halo(graph, within)[graph.indices]
        inside = np.repeat(within, np.diff(graph.indptr)) == at_far_end
        graph = graph.with_weights(np.where(inside, graph.weights, 0))
    levels = coarsen(graph, graph.degree.astype(np.float64), most_gathered(k), seed)
    coarsest = levels[-1].graph if levels else graph
    of_node = lift(levels, coarsest.start + np.arange(coarsest.n, dtype=np.int32))
    if within is None:
        return of_node

    # A contraction that stalls groups nodes regardless of edges, so split its groups by label.
    local = intersection(of_node, within)
    counts = graph.comm.concatenate(np.array([local.max(initial=-1) + 1]))
    return local + counts[: graph.comm.rank].sum()


def gather(nodes: Nodes, labels: Array) -> CoarseGraph:
    """Return, on every rank, the graph with one node for each label. Communicates.

    It has no features.
    """
    graph = nodes.graph
    comm = graph.comm
    n = counting.cluster_count(comm, labels)
    all_labels = counting.with_halo(graph, labels)
    indptr, targets, weights = contract(graph.indptr, graph.indices, graph.weights, all_labels, n)
    sources = np.repeat(np.arange(n, dtype=np.int32), np.diff(indptr))
    W = counting.contingency(comm, sources, targets, weights, (n, n))
    totals = [np.bincount(labels, values, n) for values in (graph.degree, None, nodes.rows)]
    volume, count, rows = comm.allreduce(np.array(totals, np.float64))
    return CoarseGraph(W, volume, count, rows, np.zeros((n, 0), np.float32))


def intersection(first: Array, second: Array) -> Array:
    """Return labels that are equal where both the `first` and the `second` labels are."""
    pairs = (first.astype(np.int64) << 32) | second
    return np.unique(pairs, return_inverse=True)[1]


def by_group(values: Array, group: Array) -> Array:
    """Return, for each group, the value that its members share."""
    shared = np.empty(int(group.max()) + 1, np.int32)
    shared[group] = values
    return shared
