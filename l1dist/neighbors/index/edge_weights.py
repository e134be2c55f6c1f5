"""The steps from the cells' neighbour lists to their rows of the weight matrix W.

An edge's weight needs the radii of both its ends. So each cell weighs the edges inside it, and
shuffles the others to their targets' cells, which weigh them and send the weights to both ends.

On the way, each cell finds its local components: the sets of its nodes that the edges inside it
connect. The stored graph calls them pieces.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from l1dist.linalg.partition import offsets
from l1dist.neighbors import search, weights
from l1dist.neighbors.components import connect
from l1dist.neighbors.index.cell_files import cell_of_nodes
from l1dist.neighbors.index.context import Build
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Columns, Inbox, Mail, Outcome
from l1dist.store import graphs
from l1dist.store.packs import Section, joined, section

Array = np.ndarray


@dataclass(frozen=True)
class MergedLists:
    """What the driver knows of the final neighbour lists."""

    inboxes: list[Inbox]  # for each cell, the edges that come into it from other cells
    radii: list[float]  # for each cell, the 99th percentile of its nodes' squared radii
    outliers: Array  # the first input row of each node that is far from all others
    test_nodes: Array  # positions in the table of test nodes; empty if there is no such table
    test_distances: Array  # the squared distances in those nodes' lists


def merge_lists(
    run: Run, build: Build, inboxes: list[Inbox], *, has_test_nodes: bool
) -> MergedLists:
    """Have each cell merge the neighbours that its queries found into its final lists."""
    task = partial(merge_cell, has_test_nodes=has_test_nodes)
    finished = build.run_by_cell(run, "merge", task, inboxes)
    component_starts = offsets(finished.each("local_components"))
    build.broadcast("local-components", section(starts=component_starts))
    return MergedLists(
        inboxes=finished.inboxes,
        radii=finished.each("radius"),
        outliers=joined(finished.reports, "outliers"),
        test_nodes=joined(finished.reports, "test_nodes"),
        test_distances=joined(finished.reports, "test_distances"),
    )


def write_weights(run: Run, build: Build, inboxes: list[Inbox]) -> list[int]:
    """Weigh the edges between cells and store W. Return each cell's number of entries."""
    weighed = build.run_by_cell(run, "weigh", weigh_cell, inboxes)
    assembled = build.run_by_cell(run, "assemble", assemble_cell, weighed.inboxes)
    return assembled.each("entries")


def merge_cell(build: Build, cell: int, inbox: Inbox, *, has_test_nodes: bool) -> Outcome:
    """Store a cell's final lists, weigh the edges inside it, and send out the other edges."""
    node_starts = build.node_starts()
    first_node = np.int32(node_starts[cell])
    lists, received, members = build.together(
        partial(build.saved, "probe", cell, "lists"),
        inbox.read,
        partial(build.saved, "nodes", cell, "members"),
    )
    index, distance = _store_final_lists(build, cell, lists, received.get("found"))
    del lists, received
    radii = weights.radius(distance)

    # Sources are local nodes, and targets are global ones.
    sources = np.arange(len(index), dtype=np.int32).repeat(build.neighbors)
    targets = index.ravel()
    lengths = distance.ravel()
    is_inside = (targets >= first_node) & (targets < node_starts[cell + 1])

    inside = np.flatnonzero(is_inside)
    source = sources[inside]
    target = targets[inside] - first_node
    weight = weights.edge_weights(lengths[inside], radii[source], radii[target])
    component = connect(len(index), source, target)
    saved = {
        "inner-edges": section(source=source, target=target, weight=weight),
        "nodes": section(radii=radii, component=component),
    }

    outgoing = np.flatnonzero(~is_inside & (targets >= 0))
    edges = {
        "sources": first_node + sources[outgoing],
        "targets": targets[outgoing],
        "source_radii": radii[sources[outgoing]],
        "source_components": component[sources[outgoing]],
        "distance": lengths[outgoing],
    }
    target_cells = cell_of_nodes(targets[outgoing], node_starts)

    first_rows = graphs.first_rows(members)
    test_nodes = np.zeros(0, np.int64)
    test_distances = distance[:0]
    if has_test_nodes:
        tests = build.shared("test-nodes")
        test_nodes = np.flatnonzero(tests["cells"] == cell)
        test_distances = distance[tests["nodes"][test_nodes]]
    reported_arrays = {
        "outliers": first_rows[weights.outliers(radii)],
        "test_nodes": test_nodes,
        "test_distances": test_distances,
    }
    reported_numbers = {
        "radius": float(np.quantile(radii, 0.99, method="lower")) if len(radii) else 0.0,
        "local_components": int(component.max(initial=-1)) + 1,
    }
    report = Section(reported_arrays, reported_numbers)
    return Outcome(report, saved, {"edges": Mail(target_cells, edges)})


def _store_final_lists(
    build: Build, cell: int, lists: Section, found: Columns | None
) -> tuple[Array, Array]:
    """Store a cell's lists with the received neighbours merged in. Return their k first columns."""
    index = lists["index"].copy()
    distance = lists["distance"].copy()
    if found:
        local_nodes = found["nodes"] - np.int32(build.node_starts()[cell])
        search.merge_lists(
            index, distance, local_nodes, found["neighbours"][:, None], found["distance"][:, None]
        )
    graphs.write_part(build.graph, "lists", cell, nodes=index, distances=distance)
    return index[:, : build.neighbors], distance[:, : build.neighbors]


def weigh_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Weigh the edges that come into a cell, and send an entry of W to the cells of both ends.

    It saves the links, which are the pairs of local components that those edges join.
    """
    received, own = build.together(inbox.read, partial(build.saved, "merge", cell, "nodes"))
    edges = received.get("edges")
    if not edges:
        return Outcome(kept={"links": section(links=np.zeros(0, np.int64))})
    node_starts = build.node_starts()
    sources = edges["sources"]
    targets = edges["targets"]
    source_cells = cell_of_nodes(sources, node_starts)
    local_targets = targets - node_starts[cell]
    target_radii = own["radii"][local_targets]
    weight = weights.edge_weights(edges["distance"], edges["source_radii"], target_radii)

    component_starts = build.component_starts()
    source_components = component_starts[source_cells] + edges["source_components"]
    target_components = component_starts[cell] + own["component"][local_targets]
    links = np.unique(target_components << 32 | source_components)

    entries = {
        "rows": np.append(sources, targets),
        "columns": np.append(targets, sources),
        "weights": np.tile(weight, 2),
    }
    row_cells = np.append(source_cells, np.full(len(targets), cell))
    return Outcome(kept={"links": section(links=links)}, mail={"entries": Mail(row_cells, entries)})


def assemble_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    """Store a cell's rows of W. Every edge is entered from both ends, so W is symmetric."""
    node_starts = build.node_starts()
    first_node = np.int32(node_starts[cell])
    (inner, own), received, members = build.together(
        partial(build.saved_sections, "merge", cell, "inner-edges", "nodes"),
        inbox.read,
        partial(build.saved, "nodes", cell, "members"),
    )
    parts = [
        section(
            rows=inner["source"], columns=first_node + inner["target"], weights=inner["weight"]
        ),
        section(
            rows=inner["target"], columns=first_node + inner["source"], weights=inner["weight"]
        ),
    ]
    entries = received.get("entries")
    if entries:
        local_rows = entries["rows"] - first_node
        parts.append(
            section(rows=local_rows, columns=entries["columns"], weights=entries["weights"])
        )
    component = own["component"]
    positions = (joined(parts, "rows"), joined(parts, "columns"))
    shape = (len(component), node_starts[-1])
    W = sparse.coo_array((joined(parts, "weights"), positions), shape=shape).tocsr()

    numbered_component = build.component_starts()[cell] + component
    graphs.write_cell(build.graph, cell, W, members["rows"], members["nodes"], numbered_component)
    saved = {"component-sizes": section(sizes=np.bincount(component))}
    return Outcome(Section(meta={"entries": W.nnz}), saved)
