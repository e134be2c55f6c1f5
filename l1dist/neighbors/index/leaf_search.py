"""The tasks of the search between leaves.

Each cell routes its nodes, as queries, to the cells whose leaves they probe. Each cell then answers
the queries that it received, and sends the neighbours that they found back to their own cells.
"""

import enum
from dataclasses import dataclass
from functools import partial

import numpy as np

from l1dist.neighbors.descent import GUESSED_LEAVES
from l1dist.neighbors.index import placement, updates
from l1dist.neighbors.index.cell_files import cell_of_nodes, fetch_points, read_leaf_starts
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.tuning import ProbePlan
from l1dist.neighbors.point_sets import NeighborLists, PointSet, compare_all, compare_leaves
from l1dist.runtime.tasks import Inbox, Mail, Outcome
from l1dist.store.packs import Section, section

Array = np.ndarray


class Delivery(enum.Enum):
    """How the points of the queries reach the cells that answer them."""

    FETCHED = enum.auto()  # only ids are shuffled, and the cells read the points from the files
    SHUFFLED = enum.auto()  # `route_queries` sends the points
    IN_WAVES = enum.auto()  # `send_wave` sends them later, to some of the cells at a time


@dataclass(frozen=True)
class Probes:
    """Pairs of a query from one cell, and a leaf that it probes."""

    query: Array  # a local node
    cell: Array  # the cell that has the leaf
    leaf: Array | None  # numbered within that cell; None if the queries search whole cells


def route_queries(build: Build, cell: int, plan: ProbePlan | None, delivery: Delivery) -> Outcome:
    """Choose the leaves that a cell's nodes probe, and send the nodes to those leaves' cells.

    It also saves the cell's neighbour lists, which hold global nodes from here on.
    """
    node_starts = build.node_starts()
    points, (lists, old_nodes, nearest) = build.together(
        partial(build.points, cell),
        partial(build.saved_sections, "nodes", cell, "lists", "old-nodes", "nearest-leaves"),
    )
    is_new = old_nodes["nodes"] < 0
    if build.old:
        carried = updates.carry_lists(build, cell, old_nodes["nodes"], lists)
        index = carried.index
        distance = carried.distance
        lost_neighbour = carried.lost_neighbour
        own_nodes = np.arange(node_starts[cell], node_starts[cell + 1], dtype=np.int32)
        own_lists = NeighborLists(points, own_nodes, index, distance)
        _refill_lists(build, cell, own_lists, nearest["leaves"], lost_neighbour)
    else:
        index = np.where(lists["index"] < 0, -1, lists["index"] + np.int32(node_starts[cell]))
        distance = lists["distance"]
        lost_neighbour = np.zeros(len(points), bool)

    if plan is None:
        probes = _probe_all_other_cells(cell, len(node_starts) - 1, len(points))
    else:
        # A node that has lost a neighbour still has the others, so a short list of leaves will do.
        repair_nprobe = min(plan.nprobe, build.quantizer().short)
        probe = partial(_probe_leaves, build, cell, points, nearest["leaves"])
        of_new = probe(is_new, plan.nprobe, plan.most_remote)
        of_old = probe(lost_neighbour, repair_nprobe, plan.most_remote)
        probes = _concatenated(of_new, of_old)

    report = Section(meta={"queries": int((is_new | lost_neighbour).sum())})
    saved = {"lists": section(index=index, distance=distance)}
    if delivery is Delivery.IN_WAVES:
        assert probes.leaf is not None
        saved["probes"] = section(query=probes.query, cell=probes.cell, leaf=probes.leaf)
        return Outcome(report, saved)
    sent_points = points.points if delivery is Delivery.SHUFFLED else None
    return Outcome(report, saved, _query_tables(probes, node_starts[cell], distance, sent_points))


def _refill_lists(
    build: Build, cell: int, lists: NeighborLists, nearest_leaves: Array, is_short: Array
) -> None:
    """Fill the lists that are marked `is_short` from their nodes' own leaves, in place.

    A list that is not full sets no bound, so each cell that it probed would send back a whole list.
    """
    quantizer = build.quantizer()
    queries = np.flatnonzero(is_short)
    own_leaf = nearest_leaves[queries, 0] - quantizer.first_leaf[cell]
    leaf_starts = placement.leaf_starts(quantizer, cell, nearest_leaves)
    if len(queries):
        compare_leaves(lists, lists, leaf_starts, queries, own_leaf)


def send_wave(build: Build, cell: int, targets: range) -> Outcome:
    """Send those of a cell's queries that probe the cells `targets`, which are numbered from 0."""
    saved = build.saved("route", cell, "probes")
    in_wave = np.flatnonzero((saved["cell"] >= targets.start) & (saved["cell"] < targets.stop))
    probes = Probes(
        query=saved["query"][in_wave],
        cell=saved["cell"][in_wave] - targets.start,
        leaf=saved["leaf"][in_wave],
    )
    distance = build.saved("route", cell, "lists")["distance"]
    first_node = build.node_starts()[cell]
    return Outcome(mail=_query_tables(probes, first_node, distance, build.points(cell).points))


def _probe_all_other_cells(cell: int, cells: int, nodes: int) -> Probes:
    others = np.delete(np.arange(cells), cell)
    return Probes(
        query=np.tile(np.arange(nodes), len(others)), cell=others.repeat(nodes), leaf=None
    )


def _probe_leaves(
    build: Build,
    cell: int,
    points: PointSet,
    short_lists: Array,
    is_query: Array,
    nprobe: int,
    most_remote: float | None,
) -> Probes:
    """Return the probes of the cell's nodes that are marked `is_query`. See `ProbePlan`."""
    quantizer = build.quantizer()
    nodes = np.flatnonzero(is_query)
    queries = points if len(nodes) == len(points) else points.take(nodes)
    nearest_leaves = short_lists[nodes]
    if most_remote is not None:
        is_near = quantizer.remoteness(queries, nearest_leaves) <= most_remote
        chosen = np.where(is_near, nearest_leaves, -1)
    elif nprobe <= nearest_leaves.shape[1]:
        chosen = nearest_leaves[:, :nprobe]
    else:
        chosen = quantizer.nearest(queries, nprobe)

    is_probed = chosen >= 0
    if not build.old:
        # The search inside the cell has already covered the nearest of the cell's own leaves.
        for near_leaf in nearest_leaves[:, :GUESSED_LEAVES].T:
            covered_leaf = np.where(quantizer.cell_of(near_leaf) == cell, near_leaf, -1)
            is_probed &= chosen != covered_leaf[:, None]
    leaf = chosen[is_probed]
    leaf_cell = quantizer.cell_of(leaf)
    return Probes(
        query=nodes.astype(np.int32).repeat(is_probed.sum(axis=1)),
        cell=leaf_cell,
        leaf=leaf - quantizer.first_leaf.astype(np.int32).take(leaf_cell),
    )


def _concatenated(first: Probes, second: Probes) -> Probes:
    assert first.leaf is not None
    assert second.leaf is not None
    return Probes(
        query=np.append(first.query, second.query),
        cell=np.append(first.cell, second.cell),
        leaf=np.append(first.leaf, second.leaf),
    )


def _query_tables(
    probes: Probes, first_node: int, distance: Array, points: Array | None
) -> dict[str, Mail]:
    """Return the tables that one cell shuffles to the cells that it probes.

    The table "probes" has a row for each query and leaf. The table "queries" has a row for each
    query and cell, with the distance that a new neighbour must beat, and with any `points`.
    """
    count = len(distance)
    nodes = np.arange(first_node, first_node + count, dtype=np.int32)
    tables = {}
    if probes.leaf is not None:
        tables["probes"] = Mail(probes.cell, {"nodes": nodes[probes.query], "leaves": probes.leaf})
    pairs = np.sort(probes.cell.astype(np.int64) * count + probes.query)
    distinct_pairs = pairs[np.diff(pairs, prepend=-1) > 0]
    target_cell, query = np.divmod(distinct_pairs, max(count, 1))
    columns = {"nodes": nodes, "bounds": distance[:, -1].copy()}
    if points is not None:
        columns["points"] = points
    tables["queries"] = Mail(target_cell, columns, query)
    return tables


def answer_queries(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Compare the received queries with the leaves that they probe, and send back what they found.

    In an approximate search the cell's own nodes also keep any query that is near enough.
    """
    lists, received, points, leaf_starts = build.together(
        partial(build.saved, "route", cell, "lists"),
        inbox.read,
        partial(build.points, cell),
        partial(read_leaf_starts, build.graph, cell),
    )
    if not received:
        return Outcome(kept={"lists": lists})
    node_starts = build.node_starts()
    own_nodes = np.arange(node_starts[cell], node_starts[cell + 1], dtype=np.int32)
    base = NeighborLists(points, own_nodes, lists["index"].copy(), lists["distance"].copy())

    table = received["queries"]
    if "points" in table:
        query_points = table["points"]
    else:
        query_points = fetch_points(build.graph, node_starts, table["nodes"], points.points)
    # A new neighbour may tie with a query's last one, and then wins if its number is lower.
    bounds = np.nextafter(table["bounds"], np.inf)
    queries = NeighborLists.empty(
        points.like(query_points), build.list_length, table["nodes"], bounds
    )
    if build.exact:
        compare_all(queries, base)
    else:
        probes = received["probes"]
        query = np.searchsorted(queries.ids, probes["nodes"])
        compare_leaves(queries, base, leaf_starts, query, probes["leaves"], mutual=True)

    query, slot = np.nonzero(queries.index >= 0)
    found = {
        "nodes": queries.ids[query],
        "neighbours": queries.index[query, slot],
        "distance": queries.distance[query, slot],
    }
    query_cell = cell_of_nodes(queries.ids, node_starts)[query]
    saved = {"lists": section(index=base.index, distance=base.distance)}
    return Outcome(kept=saved, mail={"found": Mail(query_cell, found)})
