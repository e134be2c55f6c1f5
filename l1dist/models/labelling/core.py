"""The core: a graph of bounded size that every rank holds, on which models are fitted and tried.

A small graph is its own core. A large one is contracted, except for its labelled nodes, and each
group takes the point of one member.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from l1dist.linalg.aggregation import contract
from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import Level, coarsen, down_to, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.basis import Basis
from l1dist.models.labelling.folds import Labels, sample_size
from l1dist.models.points import Points
from l1dist.models.problem import Nodes
from l1dist.models.rows import best_of_each, uniform

Array = np.ndarray

# Graphs are contracted down to this many nodes, on which labels spread far at no cost.
COARSEST = 500
# The core has no edge with less than this share of the weight at both of its ends.
FAINT = 0.01
# Clouds live in this many principal coordinates, which are found from this many points.
COORDINATES = 192
BASIS_POINTS = 8_192


@dataclass(frozen=True)
class Core:
    """Every rank holds the same, except for `place`."""

    nodes: Nodes
    levels: list[Level]  # coarser and coarser graphs of `nodes`
    labels: Labels  # in the order of the job's, but on the core's nodes
    place: Array  # for each of this shard's nodes, the core's node that holds it
    basis: Basis | None = None  # None if the job has no features
    coordinates: Array | None = None  # of the core's nodes, in that basis

    @classmethod
    def of(cls, nodes: Nodes, levels: list[Level], labels: Labels, seed: int) -> "Core":
        """Communicates."""
        graph = nodes.graph
        comm = graph.comm
        levels = down_to(graph, levels, sample_size(labels.c))
        group = _groups(graph, levels, labels)

        # One random member speaks for each group, and the groups are numbered from 0.
        member = best_of_each(group, uniform(nodes.first, seed), nodes.first)
        groups = comm.concatenate(group[member])
        order = np.argsort(groups)
        place = np.searchsorted(groups[order], group)
        n = len(groups)

        def of_members(values: Array) -> Array:
            return comm.concatenate(values[member])[order]

        volume = of_members(np.bincount(place, graph.degree)[place])
        rows = of_members(np.bincount(place, nodes.rows)[place])
        whole = _contracted(graph, place, volume, is_coarse=bool(levels))
        core = cls(
            nodes=Nodes(whole, rows, of_members(nodes.first), of_members(nodes.component)),
            levels=coarsen(whole, volume, COARSEST, 0),
            labels=replace(labels, nodes=comm.concatenate(place[labels.local(graph).nodes])),
            place=place,
        )
        if nodes.points is None:
            return core
        X = comm.concatenate(nodes.points.take(member))[order]
        basis = comm.once(lambda: Basis.fit(X[:: n // BASIS_POINTS + 1], COORDINATES))
        with_points = replace(core.nodes, points=Points(X, whole.cells))
        return replace(core, nodes=with_points, basis=basis, coordinates=basis(X))


def _groups(graph: ShardGraph, levels: list[Level], labels: Labels) -> Array:
    """Return each node's group on the last level. A node with a sampled label is its own group."""
    if not levels:
        return graph.start + np.arange(graph.n)
    coarse = levels[-1].graph
    group = lift(levels, coarse.start + np.arange(coarse.n))
    sampled = labels.where(labels.sampled)
    mine = sampled.local(graph).nodes
    group[mine] = coarse.n_global + np.searchsorted(np.unique(sampled.nodes), graph.start + mine)
    return group


def _contracted(graph: ShardGraph, place: Array, volume: Array, *, is_coarse: bool) -> ShardGraph:
    """Return the whole graph between the groups `place`, on every rank. Communicates.

    A group keeps its inner edges as a loop, and so its `volume`.
    """
    comm = graph.comm
    n = len(volume)
    ends, columns, weights = contract(
        graph.indptr, graph.indices, graph.weights, graph.halo.extend(place), n
    )
    rows = comm.concatenate(np.repeat(np.arange(n), np.diff(ends)))
    columns = comm.concatenate(columns)
    W = sparse.csr_array((comm.concatenate(weights), (rows, columns)), shape=(n, n))
    if is_coarse:  # groups have many faint edges, which would cost as much as the whole graph
        degree = W.sum(axis=1)
        edges = W.tocoo()
        W.data[W.data < FAINT * np.minimum(degree[edges.row], degree[edges.col])] = 0
        W += sparse.diags_array((volume - W.sum(axis=1)).clip(0).astype(np.float32))
    indptr = W.indptr.astype(np.int64)
    return ShardGraph.build(Comm(), indptr, W.indices.astype(np.int32), W.data, np.array([0, n]))
