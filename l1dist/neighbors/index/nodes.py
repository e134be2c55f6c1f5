"""Turning each cell's rows into nodes, and finding their neighbours inside the cell."""

from dataclasses import dataclass

import numpy as np

from l1dist.linalg.partition import offsets
from l1dist.neighbors import clumps, descent
from l1dist.neighbors.index import placement
from l1dist.neighbors.index.cell_files import write_points
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.point_sets import NeighborLists, PointSet, compare_leaves
from l1dist.neighbors.rows import row_hashes
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Outcome
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

# About this many nodes are test nodes, which is enough to measure the recall to about ±0.007.
TEST_NODES = 1000
# In an update, at least this many of a cell's nodes are compared with their own leaves.
FEWEST_COMPARED = 2000


@dataclass(frozen=True)
class NodeSummary:
    """What the driver knows of the nodes."""

    counts: list[int]  # for each cell
    new: int  # how many are not in the index that is being updated
    most_copies: int  # the largest number of rows that share a node
    most_copied_rows: list[int]  # the first few of those rows
    test_nodes: Section  # see `_choose_test_nodes`; it is empty under exact search

    @property
    def total(self) -> int:
        return sum(self.counts)


def make_nodes(run: Run, build: Build, inboxes: list[Inbox]) -> NodeSummary:
    """Make every cell's nodes from the shuffled rows, and broadcast their global numbering."""
    finished = build.run_by_cell(run, "nodes", make_cell_nodes, inboxes)
    counts = finished.each("nodes")
    build.broadcast("nodes", section(starts=offsets(counts)))
    most_copies, most_copied_rows = max(finished.each("most_copied"))
    test_columns = {name: joined(finished.reports, name) for name in finished.reports[0].arrays}
    return NodeSummary(
        counts=counts,
        new=sum(finished.each("new")),
        most_copies=most_copies,
        most_copied_rows=most_copied_rows,
        test_nodes=Section(test_columns),
    )


def make_cell_nodes(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Store a cell's points and leaves, and save a first list of local neighbours for each node."""
    quantizer = build.quantizer()
    received = placement.receive_rows(build, cell, inbox)
    points = quantizer.cells.like(received.points)
    nearest_leaves = received.nearest_leaves
    node_of_row = received.point_of_row
    old_nodes = received.old_nodes
    hashes = received.hashes

    # Compare the new points with their own leaves. Old nodes already have lists and are in no
    # clump, so only a sample of them is compared, to show how far neighbours usually are.
    stride = max(1, len(points) // FEWEST_COMPARED) if build.old else 1
    is_query = (old_nodes < 0) | (np.arange(len(points)) % stride == 0)
    lists = _search_own_leaves(build, cell, points, nearest_leaves, is_query)

    # Keep one point of each clump of near-duplicates, and search again without the others.
    representative = clumps.representatives(lists, build.rows, stride)
    kept_points, node_of_point = np.unique(representative, return_inverse=True)
    if len(kept_points) < len(points):
        points = points.take(kept_points)
        nearest_leaves = nearest_leaves[kept_points]
        old_nodes = old_nodes[kept_points]
        hashes = hashes[kept_points]
        node_of_row = node_of_point[node_of_row].astype(np.int32)
        lists = _search_own_leaves(build, cell, points, nearest_leaves, old_nodes < 0)

    leaf_starts = placement.leaf_starts(quantizer, cell, nearest_leaves)
    write_points(build.graph, cell, points.points, leaf_starts, hashes)
    if not build.old and not build.exact:
        local_leaves = np.where(nearest_leaves < 0, -1, nearest_leaves - quantizer.first_leaf[cell])
        descent.search_cell(lists, leaf_starts, local_leaves, build.seed)

    saved = {
        "members": section(rows=received.rows, nodes=node_of_row),
        "lists": _lists_to_save(build, lists),
        "nearest-leaves": section(leaves=nearest_leaves),
        "old-nodes": section(nodes=old_nodes),
    }
    copies = np.bincount(node_of_row, minlength=1)
    most_copied_rows = received.rows[node_of_row == copies.argmax()]
    counts = {
        "nodes": len(points),
        "new": int((old_nodes < 0).sum()),
        "most_copied": [int(copies.max()), most_copied_rows[:5].tolist()],
    }
    test_nodes = {} if build.exact else _choose_test_nodes(build, cell, lists, nearest_leaves)
    return Outcome(Section(test_nodes, counts), saved)


def _lists_to_save(build: Build, lists: NeighborLists) -> Section:
    """Return all the lists, or in an update the few that are not empty, with their `nodes`."""
    if not build.old:
        return section(index=lists.index, distance=lists.distance)
    nodes = np.flatnonzero(lists.index[:, 0] >= 0)
    return section(nodes=nodes, index=lists.index[nodes], distance=lists.distance[nodes])


def _search_own_leaves(
    build: Build, cell: int, points: PointSet, nearest_leaves: Array, is_query: Array
) -> NeighborLists:
    """Return lists for a cell's points. Those marked `is_query` are filled from their own leaf."""
    quantizer = build.quantizer()
    lists = NeighborLists.numbered(points, build.list_length)
    leaf_starts = placement.leaf_starts(quantizer, cell, nearest_leaves)
    queries = np.flatnonzero(is_query)
    own_leaf = nearest_leaves[queries, 0] - quantizer.first_leaf[cell]
    compare_leaves(lists, lists, leaf_starts, queries, own_leaf, prefilter=not build.exact)
    return lists


def _choose_test_nodes(
    build: Build, cell: int, lists: NeighborLists, nearest_leaves: Array
) -> dict[str, Array]:
    """Return a table of the cell's test nodes: cell, local node, leaf, point and list so far.

    They are chosen by a hash of their points, so that an update has the same test nodes, and its
    recall can be compared with the earlier one.
    """
    points = lists.point_set.points
    shift = np.random.default_rng(build.seed).random()
    draw = (row_hashes(points) / 2.0**64 + shift) % 1
    threshold = TEST_NODES / build.rows
    if cell < TEST_NODES // 10:
        # Even if most rows are copies, each of the first cells has a test node.
        threshold = max(threshold, draw.min(initial=1))
    nodes = np.flatnonzero(draw <= threshold)
    return {
        "cells": np.full(len(nodes), cell),
        "nodes": nodes,
        "leaves": nearest_leaves[nodes, 0],
        "points": points[nodes],
        "index": lists.index[nodes],
        "distance": lists.distance[nodes],
    }
