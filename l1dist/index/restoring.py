"""A passing index for a result that has none, from the rows that it was made from."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from l1dist.index import layout, placing
from l1dist.index.build import Build, write_points
from l1dist.index.lookup import Lookup
from l1dist.index.scanning import Scan
from l1dist.knn import leaves
from l1dist.knn.rows import first_copies
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Outcome, run_tasks
from l1dist.store import graphs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section

Known = Callable[[int, int], dict[str, np.ndarray]]  # a result's members, for a run of rows


def restore(run: Run, folder: str, graph: StoredGraph, rows: Scan, known: Known) -> Lookup:
    """Fills `folder` with the cells' leaves, points and answers."""
    build = Build(folder, folder, graph.rows, graph.meta["neighbors"], graph.meta["exact"], 0)
    run_tasks(run, folder, "layout", _same_layout, [(graph,)])
    blocks = [(build, rows.features, *block, known) for block in rows.blocks]
    placed = run_tasks(run, folder, "place", placing.place_block, blocks, receivers=graph.cells)
    work = [(build, *each) for each in enumerate(placed.inboxes)]
    shelved = run_tasks(run, folder, "shelve", _shelve, work)
    counts = {name: shelved.each(name) for name in ("nodes", "leaves")}
    return Lookup(replace(graph, meta=graph.meta | counts), folder)


def _same_layout(graph: StoredGraph) -> Outcome:
    return layout.laid_out(graph.geometry().arrays)


def _shelve(build: Build, cell: int, inbox: Inbox) -> Outcome:
    space = build.space()
    if columns := inbox.read().get("distinct"):
        firsts = np.unique(first_copies(columns["points"]))
        cloud = space.cloud(columns.pop("points")[firsts])
        order, cut = leaves.cut(cloud)
        cloud = cloud.take(order)
        answers = {
            name: values[firsts[order]] for name, values in columns.items() if name != "rows"
        }
        graphs.write_part(build.graph, "answers", cell, **answers)
    else:  # rounding on another machine has sent its few rows next door
        cloud = space.cloud(build.geometry()["centres"][:0])
        cut = leaves.Leaves(cloud, np.zeros(1, np.int64))
    write_points(build.graph, cell, cloud, cut)
    return Outcome(Section(meta={"nodes": len(cloud), "leaves": len(cut.centres)}))
