"""Grouping near duplicates around the nodes to keep, which are a greedy maximal independent set.

Nodes are visited in order. One that is in no group yet is kept, and leads a group of its
duplicates. So every member is near its leader, and groups never grow into chains.

The neighbour lists hold all the duplicates of most nodes. A node whose whole list is
duplicates is *crowded*: it may have any number more. Two nodes can be duplicates without either
listing the other only if both are crowded, so only crowded nodes are searched again.
"""

import os
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from l1dist.covering.greedy import squares_between
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.point_sets import NeighborLists, compare_all, compare_leaves
from l1dist.neighbors.rows import first_copies
from l1dist.store.concurrency import together
from l1dist.tables.index import Index
from l1dist.tables.kinds.duplicates import lists

Array = np.ndarray

# So many nodes are visited between two searches among the crowded nodes.
BATCH = 2048
# One cell is searched on each core. The limit of 4 bounds the memory that the searches take.
CELLS_AT_ONCE = min(os.cpu_count() or 1, 4)
# Rounding to 8 bits moves a distance by about 0.4 steps. Duplicates must be nearer by this many.
ROUNDING = 1.0
# It stands for a squared distance of zero, which would be no entry of a sparse matrix. Two nodes
# can be so near if only their words differ.
SMALLEST_SQUARE = 1e-37


@dataclass(frozen=True)
class DuplicateGroups:
    """The group of each node."""

    leader: Array  # the kept node, which may be the node itself; −1 if it has no duplicate
    squares: Array  # the squared distance to the leader

    def add(self, leader: int, nodes: Array, squares: Array) -> None:
        """Put those of `nodes` that are in no group yet into the group of `leader`."""
        is_free = self.leader[nodes] < 0
        self.leader[nodes[is_free]] = leader
        self.squares[nodes[is_free]] = squares[is_free]


def group_nodes(index: Index, squared_radius: float, *, order: Array) -> DuplicateGroups:
    """Return groups whose nodes lie within the radius of their leader.

    `order` has all nodes, and the earlier of two duplicates is the one to keep.
    """
    radius = squared_radius**0.5
    if index.rounded:
        radius = max(radius - ROUNDING, 0)
    limit = min(max(radius**2, SMALLEST_SQUARE), 1e37)  # it must fit in a float32
    listed, is_crowded = _listed_duplicates(index, limit)
    search = _CrowdedSearch(index, np.flatnonzero(is_crowded), limit)
    groups = DuplicateGroups(leader=np.full(len(order), -1), squares=np.zeros(len(order)))

    has_duplicate = np.diff(listed.indptr) > 0
    order = order[has_duplicate[order]]
    for start in range(0, len(order), BATCH):
        batch = order[start : start + BATCH]
        batch = batch[groups.leader[batch] < 0]

        # A crowded node may belong to a leader of an earlier batch that does not list it.
        crowded = batch[is_crowded[batch]]
        groups.leader[crowded], groups.squares[crowded] = search.find_leaders(crowded)

        # The other crowded nodes of this batch are all compared with each other.
        crowded = crowded[groups.leader[crowded] < 0]
        points = search.points(crowded)
        between = squares_between(points, points)
        original = first_copies(points)
        between[original[:, None] == original] = 0  # rounding must not part equal vectors
        squares_from = dict(zip(crowded.tolist(), between, strict=True))

        for node in batch.tolist():
            if groups.leader[node] >= 0:
                continue
            groups.leader[node] = node
            groups.squares[node] = 0
            entries = slice(listed.indptr[node], listed.indptr[node + 1])
            groups.add(node, listed.indices[entries], listed.data[entries])
            if node in squares_from:
                is_near = squares_from[node] <= limit
                groups.add(node, crowded[is_near], squares_from[node][is_near])
        search.add_leaders(crowded[groups.leader[crowded] == crowded])
    groups.squares[groups.squares <= np.float32(SMALLEST_SQUARE)] = 0
    return groups


def _listed_duplicates(index: Index, limit: float) -> tuple[sparse.csr_array, Array]:
    """Return the duplicates in the neighbour lists, and the mask of the crowded nodes.

    The duplicates are a symmetric matrix of squared distances, of at most `limit`.
    """
    graph = index.graph
    list_cell = partial(_listed_in_cell, index, limit)
    cells = list(together(list_cell, range(graph.cells), at_once=CELLS_AT_ONCE))
    sources = np.concatenate([cell.sources for cell in cells])
    targets = np.concatenate([cell.targets for cell in cells])
    squares = np.concatenate([cell.squares for cell in cells])
    is_crowded = np.concatenate([cell.is_crowded for cell in cells])
    listed = sparse.csr_array((squares, (sources, targets)), shape=(graph.nodes, graph.nodes))
    return listed.maximum(listed.T).tocsr(), is_crowded


@dataclass(frozen=True)
class _CellDuplicates:
    """The pairs of duplicates that the neighbour lists of one cell hold."""

    sources: Array  # for each pair, the node whose list it is in
    targets: Array  # for each pair, the listed node
    squares: Array  # for each pair, the squared distance
    is_crowded: Array  # for each node of the cell


def _listed_in_cell(index: Index, limit: float, cell: int) -> _CellDuplicates:
    neighbours, squares = lists.of_cell(index, cell, limit)
    is_near = (squares <= limit) & (neighbours >= 0)
    nodes = index.graph.starts[cell] + np.nonzero(is_near)[0]
    return _CellDuplicates(
        sources=nodes.astype(np.int32),
        targets=neighbours[is_near],
        squares=squares[is_near].clip(SMALLEST_SQUARE),
        is_crowded=is_near[:, -1],
    )


class _CrowdedSearch:
    """A search among the crowded `nodes` for leaders within the squared distance `limit`."""

    def __init__(self, index: Index, nodes: Array, limit: float) -> None:
        graph = index.graph
        self._nodes = nodes
        self._limit = limit
        self._quantizer = Quantizer.of(graph.geometry().arrays)
        point_set = self._quantizer.cells.like(index.vector_points(nodes))
        # For each crowded node, the nearest leader that it has been compared with so far.
        self._nearest = NeighborLists.empty(point_set, 1, nodes, np.full(len(nodes), limit))
        first_nodes = [
            graph.starts[cell] + index.part("leaves", "starts", cell)[:-1]
            for cell in range(graph.cells)
        ]
        self._leaf_starts = np.searchsorted(nodes, np.concatenate([*first_nodes, [graph.nodes]]))
        # The leaders, in sets of decreasing size.
        self._leaders: list[NeighborLists] = []

    def points(self, nodes: Array) -> Array:
        """Return the points of some crowded nodes."""
        return self._empty_lists(nodes).point_set.points

    def add_leaders(self, nodes: Array) -> None:
        """Make `nodes` leaders that later searches can find."""
        if not len(nodes):
            return
        queries = self._empty_lists(nodes)

        # Merging a set only with smaller ones keeps the sets few, and seldom copies a point.
        merged = nodes
        while self._leaders and len(self._leaders[-1].ids) <= len(merged):
            merged = np.append(self._leaders.pop().ids, merged)
        self._leaders.append(self._empty_lists(merged))

        # Each leader probes its nearest leaves, which spares most of its duplicates a full search.
        leaves = self._quantizer.nearest(queries.point_set, self._quantizer.short)
        is_probed = leaves >= 0
        query = np.nonzero(is_probed)[0]
        probed = leaves[is_probed]
        compare_leaves(queries, self._nearest, self._leaf_starts, query, probed, mutual=True)

    def find_leaders(self, nodes: Array) -> tuple[Array, Array]:
        """Return a leader near each of `nodes`, or −1, and the squared distance to it."""
        places = np.searchsorted(self._nodes, nodes)
        leader = self._nearest.index[places, 0]
        squares = self._nearest.distance[places, 0]
        has_none = leader < 0
        if has_none.any():
            queries = self._empty_lists(nodes[has_none])
            for leaders in self._leaders:
                compare_all(queries, leaders)
            leader[has_none] = queries.index[:, 0]
            squares[has_none] = queries.distance[:, 0]
        return leader, squares

    def _empty_lists(self, nodes: Array) -> NeighborLists:
        """Return the points of some crowded nodes, each with room for one neighbour."""
        point_set = self._nearest.point_set.take(np.searchsorted(self._nodes, nodes))
        return NeighborLists.empty(point_set, 1, nodes, np.full(len(nodes), self._limit))
