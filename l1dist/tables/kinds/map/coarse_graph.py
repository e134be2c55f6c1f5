"""A small graph between the rows of a map, made from the stored edges, which lean results have."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# Each vertex keeps so many of its edges.
NEIGHBOURS = 10
# A vertex stands for nodes that are at most so many edges away.
HOPS = 8
# About so many edges of a large graph are counted.
COUNTED_EDGES = 4_000_000


@dataclass(frozen=True)
class MapGraph:
    """A graph with a vertex for each distinct one of some rows."""

    vertex_of: Array  # for each of those rows; −1 for a blank row
    W: sparse.csr_array  # the symmetric weights between vertices


def coarsen(graph: StoredGraph, rows: Array) -> MapGraph:
    """Return the graph between `rows`. Each other node is merged into the first to reach it."""
    nodes = np.setdiff1d(graph.node_of[rows], -1)
    vertex_of_node = _grow_regions(graph, nodes)

    stride = 1 + sum(graph.meta["entries"]) // COUNTED_EDGES
    sources = []
    targets = []
    weights = []
    for cell in range(graph.cells):
        source, target, weight = _edges(graph, cell)
        source = vertex_of_node[source[::stride]]
        target = vertex_of_node[target[::stride]]
        joins_two = (source != target) & (source >= 0) & (target >= 0)
        sources.append(source[joins_two])
        targets.append(target[joins_two])
        weights.append(weight[::stride][joins_two])
    ends = (np.concatenate(sources), np.concatenate(targets))
    shape = (len(nodes), len(nodes))
    W = sparse.csr_array((np.concatenate(weights), ends), shape=shape, dtype=float)
    W = row_normalised(_strongest(W + W.T, NEIGHBOURS).sqrt())
    return MapGraph(vertex_of_node[graph.node_of[rows]], W + W.T)


def _grow_regions(graph: StoredGraph, nodes: Array) -> Array:
    """Return, for every node, which of `nodes` reaches it first in a breadth-first search, or −1.

    There is one more entry, which stays −1, so that the node −1 of a blank row can be looked up.
    """
    region = np.full(graph.nodes + 1, -1, np.int32)
    region[nodes] = np.arange(len(nodes))
    for _ in range(HOPS):
        before = region.copy()
        for cell in range(graph.cells):
            if (before[graph.starts[cell] : graph.starts[cell + 1]] >= 0).all():
                continue
            source, target, weight = _edges(graph, cell)
            frontier = np.flatnonzero((before[source] < 0) & (before[target] >= 0))
            # The last write stays, so a node joins the region of its strongest edge.
            frontier = frontier[np.argsort(weight[frontier])]
            region[source[frontier]] = before[target[frontier]]
        if (region != before).sum() < len(nodes):
            break
    return region


def _edges(graph: StoredGraph, cell: int) -> tuple[Array, Array, Array]:
    """Return the source, the target and the weight of each edge that starts in a cell."""
    edges = graph.edges(cell)
    nodes = np.arange(graph.starts[cell], graph.starts[cell + 1], dtype=np.int32)
    return np.repeat(nodes, np.diff(edges["indptr"])), edges["columns"], edges["weights"]


def nearest_by_walks(graph: MapGraph, sources: Array, count: int) -> Array:
    """Return a line for each row, with the `count` of `sources` whose short walks reach it most.

    Rows are named by their positions in `graph.vertex_of`. Lines are padded with −1.
    """
    W = graph.W
    vertices = W.shape[0]
    sources = sources[graph.vertex_of[sources] >= 0]
    source_vertices = graph.vertex_of[sources]
    source_at = np.full(vertices, -1)
    source_at[source_vertices] = sources

    # Each vertex votes for its nearest source, and the votes then spread along two edges.
    distance, _, nearest = dijkstra(
        W.power(-0.5), indices=source_vertices, min_only=True, return_predecessors=True
    )
    reached = np.flatnonzero(nearest >= 0)
    strength = (1 + distance[reached]) ** -2
    votes = sparse.csr_array((strength, (reached, nearest[reached])), W.shape)
    votes = _strongest(votes + W @ (votes + W @ votes), count)

    by_vertex = np.full((vertices + 1, count), -1)  # the last line serves blank rows
    line, place = _entry_positions(votes)
    by_vertex[line, place] = source_at[votes.indices]
    found = by_vertex[graph.vertex_of]
    is_itself = found == np.arange(len(found))[:, None]
    return np.where(is_itself, -1, found)


def row_normalised(W: sparse.csr_array) -> sparse.csr_array:
    """Return W with each row scaled to a sum of 1."""
    return sparse.diags_array(1 / W.sum(axis=1).clip(1e-300)) @ W


def _strongest(W: sparse.csr_array, count: int) -> sparse.csr_array:
    """Return W with only the `count` largest entries of each row, largest first."""
    line, place = _entry_positions(W)
    kept = np.lexsort((-W.data, line))[place < count]
    lengths = np.diff(W.indptr).clip(max=count)
    indptr = np.append(0, lengths.cumsum())
    return sparse.csr_array((W.data[kept], W.indices[kept], indptr), shape=W.shape)


def _entry_positions(W: sparse.csr_array) -> tuple[Array, Array]:
    """Return the row of each stored entry, and its place among the entries of that row."""
    line = np.repeat(np.arange(W.shape[0]), np.diff(W.indptr))
    return line, np.arange(W.nnz) - W.indptr[line]
