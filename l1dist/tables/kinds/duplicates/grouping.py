"""Choosing which near twins to keep: a greedy maximal independent set, so groups never chain.

The stored neighbour lists hold all the twins of most nodes. A node whose whole list is twins is
crowded: it may have any number more. Only two crowded nodes can be twins without either listing
the other, so only crowded nodes are compared again.
"""

import numpy as np
from scipy import sparse

from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.point_sets import NeighborLists, compare_all, compare_leaves
from l1dist.tables.index import Index, squares_between

Array = np.ndarray

BATCH = 2048
# Rounding to 8 bits moves a distance by about 0.4 steps. Twins must be nearer by this many steps.
ROUNDING = 1.0


def leaders(index: Index, radius: float, order: Array) -> tuple[Array, Array]:
    """For each node, the kept one within the squared `radius`, and the squared distance to it.

    Nodes are kept in `order`. A kept node leads itself, and one without any twin has −1.
    """
    radius = min(max(radius**0.5 - ROUNDING * index.rounded, 0) ** 2, 1e37)
    twins, crowded = _listed_twins(index, radius)
    leader, squares = np.full(len(order), -1), np.zeros(len(order))
    crowd = _Crowd(index, np.flatnonzero(crowded), radius)

    def claim(nodes: Array, by: int, apart: Array) -> None:
        free = leader[nodes] < 0
        leader[nodes[free]], squares[nodes[free]] = by, apart[free]

    order = order[np.diff(twins.indptr)[order] > 0]
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        batch = batch[leader[batch] < 0]
        among = batch[crowded[batch]]
        leader[among], squares[among] = crowd.nearest_kept(among)
        among = among[leader[among] < 0]
        points = crowd.side(among).point_set.points
        apart = dict(zip(among.tolist(), squares_between(points, points), strict=True))
        for node in batch.tolist():
            if leader[node] < 0:
                listed = slice(twins.indptr[node], twins.indptr[node + 1])
                leader[node], squares[node] = node, 0
                claim(twins.indices[listed], node, twins.data[listed])
                if node in apart:
                    near = apart[node] <= radius
                    claim(among[near], node, apart[node][near])
        crowd.keep(among[leader[among] == among])
    return leader, squares


def _listed_twins(index: Index, radius: float) -> tuple[sparse.csr_array, Array]:
    """The squared distances of the twins that either one lists, and the mask of crowded nodes."""
    graph, found = index.graph, []
    for cell in range(graph.cells):
        nodes, squares = (index.part("lists", name, cell) for name in ("nodes", "distances"))
        near = (squares <= radius) & (nodes >= 0)
        own = (graph.starts[cell] + np.nonzero(near)[0]).astype(np.int32)
        # A distance that has underflowed must still be an entry.
        found.append((own, nodes[near], squares[near].clip(min(1e-37, radius)), near[:, -1]))
    own, other, squares, crowded = map(np.concatenate, zip(*found, strict=True))
    listed = sparse.csr_array((squares, (own, other)), shape=(graph.nodes, graph.nodes))
    return listed.maximum(listed.T).tocsr(), crowded


class _Crowd:
    """The crowded `nodes`, each with the nearest kept twin that it has met."""

    def __init__(self, index: Index, nodes: Array, radius: float) -> None:
        graph, self.nodes, self.radius = index.graph, nodes, radius
        self.quantizer = Quantizer.of(graph.geometry().arrays)
        point_set = self.quantizer.cells.like(index.points(nodes))
        self.all = NeighborLists.empty(point_set, 1, nodes, np.full(len(nodes), radius))
        leaves = [
            graph.starts[c] + index.part("leaves", "starts", c)[:-1] for c in range(graph.cells)
        ]
        self.starts = np.searchsorted(nodes, np.concatenate([*leaves, [graph.nodes]]))
        self.kept: list[NeighborLists] = []

    def side(self, nodes: Array) -> NeighborLists:
        point_set = self.all.point_set.take(np.searchsorted(self.nodes, nodes))
        return NeighborLists.empty(point_set, 1, nodes, np.full(len(nodes), self.radius))

    def keep(self, nodes: Array) -> None:
        """They visit their nearest leaves, which spares most twins a search of all kept nodes."""
        if len(nodes):
            queries = self.side(nodes)
            while self.kept and len(self.kept[-1].ids) <= len(nodes):  # few runs, seldom joined
                nodes = np.append(self.kept.pop().ids, nodes)
            self.kept.append(self.side(nodes))
            leaves = self.quantizer.nearest(queries.point_set, self.quantizer.short)
            who = np.nonzero(leaves >= 0)[0]
            compare_leaves(queries, self.all, self.starts, who, leaves[leaves >= 0], mutual=True)

    def nearest_kept(self, nodes: Array) -> tuple[Array, Array]:
        """A kept twin of each of `nodes`, or −1, and its squared distance."""
        places = np.searchsorted(self.nodes, nodes)
        twin, squares = self.all.index[places, 0], self.all.distance[places, 0]
        if (unmet := twin < 0).any():
            queries = self.side(nodes[unmet])
            for base in self.kept:
                compare_all(queries, base)
            twin[unmet], squares[unmet] = queries.index[:, 0], queries.distance[:, 0]
        return twin, squares
