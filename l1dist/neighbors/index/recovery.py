"""A passing index for a result that has none, from the rows that it was made from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from l1dist.neighbors.index import layout, placement
from l1dist.neighbors.index.context import Build, release, write_points
from l1dist.neighbors.index.lookup import Lookup
from l1dist.neighbors.index.scanner import Scan
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Outcome, run_tasks
from l1dist.store import graphs, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Known = Callable[[int, int], dict[str, np.ndarray]]  # a result's members, for a run of rows


def restore(run: Run, folder: str, graph: StoredGraph, rows: Scan, known: Known) -> Lookup:
    """Fills `folder` with the cells' leaves, points, members and answers."""
    build = Build(folder, folder, graph.rows, graph.meta["neighbors"], graph.meta["exact"], 0)
    run_tasks(run, folder, "layout", _same_layout, [(graph,)])
    blocks = [(build, rows.features, *block, None, known) for block in rows.blocks]
    placed = run_tasks(run, folder, "place", placement.place_block, blocks, receivers=graph.cells)
    work = [(build, *each) for each in enumerate(placed.inboxes)]
    shelved = run_tasks(run, folder, "shelve", _shelve, work)
    release(run)
    return Lookup(replace(graph, meta=graph.meta | {"nodes": shelved.each("nodes")}), folder)


def _same_layout(graph: StoredGraph) -> Outcome:
    return layout.laid_out(graph.geometry().arrays)


def _shelve(build: Build, cell: int, inbox: Inbox) -> Outcome:
    atlas, (columns, rows, nodes) = build.atlas(), placement.arrivals(build, cell, inbox)
    graphs.write_part(build.graph, "members", cell, rows=rows, nodes=nodes)
    cloud, near = atlas.cells.like(columns.pop("points")), columns.pop("near")
    write_points(build.graph, cell, cloud, placement.leaf_starts(atlas, cell, near))
    graphs.write_part(build.graph, results.ANSWERS, cell, **columns)
    return Outcome(Section(meta={"nodes": len(cloud)}))
