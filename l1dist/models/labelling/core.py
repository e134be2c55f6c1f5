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
COORDINATES, BASIS_POINTS = 192, 8_192


@dataclass(frozen=True)
class Core:
    """Global, except for `place`. A group keeps its inner edges as a loop, and so its volume."""

    nodes: Nodes
    levels: list[Level]
    labels: Labels
    place: Array  # of each of this shard's nodes in the core
    basis: Basis | None = None
    coordinates: Array | None = None

    @classmethod
    def of(cls, nodes: Nodes, levels: list[Level], labels: Labels, seed: int) -> "Core":
        """Communicates."""
        graph, comm, mine = nodes.graph, nodes.graph.comm, labels.local(nodes.graph)
        levels = down_to(graph, levels, sample_size(labels.c))
        coarse = levels[-1].graph if levels else graph
        place, single = lift(levels, coarse.start + np.arange(coarse.n)), mine.nodes[mine.sampled]
        if levels:
            singles = np.unique(labels.nodes[labels.sampled])
            place[single] = coarse.n_global + np.searchsorted(singles, graph.start + single)
        member = best_of_each(place, uniform(nodes.first, seed), nodes.first)
        names = comm.concatenate(place[member])
        order, n = np.argsort(names), len(names)
        place = np.searchsorted(names[order], place)

        def gathered(values: Array) -> Array:
            return comm.concatenate(values[member])[order]

        volume, rows = (gathered(np.bincount(place, v)[place]) for v in (graph.degree, nodes.rows))
        ends, columns, weights = contract(
            graph.indptr, graph.indices, graph.weights, graph.halo.extend(place), n
        )
        at = comm.concatenate(np.repeat(np.arange(n), np.diff(ends))), comm.concatenate(columns)
        W = sparse.csr_array((comm.concatenate(weights), at), shape=(n, n))
        if levels:  # groups have many faint edges, which would cost as much as the whole graph
            degree, ends = W.sum(axis=1), W.tocoo().coords
            W.data[W.data < FAINT * np.minimum(degree[ends[0]], degree[ends[1]])] = 0
            W += sparse.diags_array((volume - W.sum(axis=1)).clip(0).astype(np.float32))
        cells = np.array([0, n])
        arrays = W.indptr.astype(np.int64), W.indices.astype(np.int32), W.data
        whole = ShardGraph.build(Comm(), *arrays, cells)
        core = cls(
            Nodes(whole, rows, gathered(nodes.first), gathered(nodes.component)),
            coarsen(whole, volume, COARSEST, 0),
            replace(labels, nodes=comm.concatenate(place[mine.nodes])),
            place,
        )
        if nodes.points is None:
            return core
        X = comm.concatenate(nodes.points.take(member))[order]
        (basis,) = comm.each([lambda: Basis.fit(X[:: n // BASIS_POINTS + 1], COORDINATES)])
        with_points = replace(core.nodes, points=Points(X, cells))
        return replace(core, nodes=with_points, basis=basis, coordinates=basis(X))
