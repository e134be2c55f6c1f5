"""A temporary index for a result that was stored without one, made from its original rows."""

from dataclasses import replace

from l1dist.neighbors.index import layout, placement
from l1dist.neighbors.index.cell_files import write_points
from l1dist.neighbors.index.context import Build, release
from l1dist.neighbors.index.lookup import Lookup
from l1dist.neighbors.index.placement import ColumnReader
from l1dist.neighbors.index.scanner import Scan
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Outcome
from l1dist.store import graphs, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section


def restore(run: Run, folder: str, graph: StoredGraph, rows: Scan, known: ColumnReader) -> Lookup:
    """Write each cell's leaves, points, members and answers to `folder`, and return their lookup.

    The rows are shuffled into the graph's own cells and leaves. `known` reads the result's answers.
    """
    build = Build(
        folder=folder,
        graph=folder,
        rows=graph.rows,
        neighbors=graph.meta["neighbors"],
        exact=graph.meta["exact"],
        seed=0,
    )
    build.run_tasks(run, "layout", _copy_geometry, [(graph,)])
    blocks = [(rows.features, *block, None, None, known) for block in rows.blocks]
    placed = build.run_tasks(run, "place", placement.place_block, blocks, receivers=graph.cells)
    stored = build.run_tasks(run, "store", _store_cell, list(enumerate(placed.inboxes)))
    release(run)
    meta = {**graph.meta, "nodes": stored.each("nodes")}
    return Lookup(replace(graph, meta=meta), folder)


def _copy_geometry(build: Build, graph: StoredGraph) -> Outcome:
    return Outcome(kept=layout.geometry_sections(graph.geometry().arrays))


def _store_cell(build: Build, cell: int, inbox: Inbox) -> Outcome:
    quantizer = build.quantizer()
    received = placement.receive_rows(build, cell, inbox)
    leaf_starts = placement.leaf_starts(quantizer, cell, received.nearest_leaves)
    graphs.write_part(build.graph, "members", cell, rows=received.rows, nodes=received.point_of_row)
    write_points(build.graph, cell, received.points, leaf_starts, received.hashes)
    graphs.write_part(build.graph, results.ANSWERS, cell, **received.extra_columns)
    return Outcome(Section(meta={"nodes": len(received.points)}))
