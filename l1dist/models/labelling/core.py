"""The core: a graph of bounded size that every rank holds, on which models are fitted and tried.

A small graph is its own core. A large one is contracted, except for its labelled nodes, and each
group takes the point of one member.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import Level, coarsen, down_to, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.partition import offsets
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
        coarse = levels[-1].graph if levels else graph
        level_group = lift(levels, coarse.start + np.arange(coarse.n))
        group = _singled_out(graph, level_group, coarse.n_global, labels) if levels else level_group

        # One random member speaks for each group, and the groups are numbered from 0.
        member = best_of_each(group, uniform(nodes.first, seed), nodes.first)
        groups = comm.concatenate(group[member])
        order = np.argsort(groups)
        n = len(groups)
        number = np.zeros(coarse.n_global + len(labels.nodes), np.int32)
        number[groups[order]] = np.arange(n)
        place = number[group]

        def of_members(values: Array) -> Array:
            return comm.concatenate(values[member])[order]

        volume = of_members(np.bincount(place, graph.degree)[place])
        rows = of_members(np.bincount(place, nodes.rows)[place])
        if levels:
            W = _between_groups(graph, coarse, level_group, group, len(number))
            W = _without_faint_edges(W[groups[order]][:, groups[order]], volume)
        else:
            W = graph.gather()
        whole = _whole(W.sorted_indices())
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


def _singled_out(graph: ShardGraph, group: Array, count: int, labels: Labels) -> Array:
    """Return the nodes' `count` groups, with one more for each node that has a sampled label."""
    sampled = labels.where(labels.sampled)
    mine = sampled.local(graph).nodes
    group = group.copy()
    group[mine] = count + np.searchsorted(np.unique(sampled.nodes), graph.start + mine)
    return group


def _whole(W: sparse.csr_array) -> ShardGraph:
    """Return the graph with the weights W, as the one shard of a rank that does not communicate."""
    indptr = W.indptr.astype(np.int64)
    weights = W.data.astype(np.float32)
    cells = np.array([0, W.shape[0]])
    return ShardGraph.build(Comm(), indptr, W.indices.astype(np.int32), weights, cells)


def _between_groups(
    graph: ShardGraph, coarse: ShardGraph, level_group: Array, group: Array, count: int
) -> sparse.csr_array:
    """Return the summed edges between `count` groups, on every rank. Communicates.

    The `coarse` graph has them for each node's `level_group`. So only the edges of the few nodes
    whose `group` is another need be read, and moved from the one to the other.
    """
    comm = graph.comm
    singled = np.flatnonzero(group != level_group)
    lengths = np.diff(graph.indptr)[singled]
    first_entries = graph.indptr[singled] - offsets(lengths)[:-1]
    entries = np.repeat(first_entries, lengths) + np.arange(lengths.sum())
    near = np.repeat(singled, lengths)
    far = graph.indices[entries]
    weights = graph.weights[entries]

    group = graph.halo.extend(group)
    level_group = graph.halo.extend(level_group)
    # Both ends of an edge list it. So if both are singled out, each moves half.
    is_mutual = group[far] != level_group[far]
    weights = comm.concatenate(np.where(is_mutual, weights / 2, weights))

    def summed(groups: Array) -> sparse.csr_array:
        ends = comm.concatenate(groups[near]), comm.concatenate(groups[far])
        W = sparse.csr_array((weights * (ends[0] != ends[1]), ends), shape=(count, count))
        return W + W.T

    W = coarse.gather()
    W.resize(count, count)
    return W - summed(level_group) + summed(group)


def _without_faint_edges(W: sparse.csr_array, volume: Array) -> sparse.csr_array:
    """Return W without its faint edges, which would cost as much as the whole graph.

    A group gets a loop for those and for its inner edges, and so keeps its `volume`.
    """
    degree = W.sum(axis=1)
    edges = W.tocoo()
    least = np.maximum(FAINT * np.minimum(degree[edges.row], degree[edges.col]), 0)
    W.data[W.data < least] = 0
    return W + sparse.diags_array((volume - W.sum(axis=1)).clip(0).astype(np.float32))
