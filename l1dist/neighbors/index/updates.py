"""When an earlier result's index is updated, and when it is built afresh.

An update keeps the space, the cells and the leaves. Rows find their old nodes by their points, so
ids and order do not matter. Only new nodes, and those that lost a neighbour, are searched.
"""

from dataclasses import replace

import numpy as np

from l1dist.neighbors.index import layout
from l1dist.neighbors.index.context import Build, read_leaves, read_points
from l1dist.neighbors.index.scanner import Scan
from l1dist.neighbors.rows import row_hashes
from l1dist.neighbors.space import Space
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Outcome, run_tasks
from l1dist.store import files, packs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section, section

# The rows have drifted if their squared distance from their cells has changed by this factor.
DRIFT = 1.15
# With a larger share of new nodes, building afresh is about as quick and lays the cells out better.
MOST_NEW = 0.3
# A cell may grow to this many times the largest one of the last fresh build.
GROWTH = 2.0
# The recall may fall this far below that build's: three standard errors, if all probes are new.
RECALL_LOSS = 0.03
# It is measured again once this share of the nodes has come or gone.
MOST_UNPROBED = 0.05
# Every worker reads a table of the old nodes' leaves, at 12 bytes each. Past so many nodes, rows
# find their leaves as new ones do.
MOST_HOMES = 10_000_000


class Outgrown(Exception):
    """The old index no longer suits the rows. The message says why."""


def obstacle(old: StoredGraph, options: str, *, exact: bool) -> str | None:
    """Why `old` cannot be updated, as far as that shows before any row is read."""
    if "neighbors" not in old.meta:
        return "the previous result was made from a given graph"
    if not old.has_points:
        kind = "of format 1" if old.format == 1 else "lean"
        return f"the previous result is {kind}, and has no index"
    if old.meta["options"] != options:
        return "the previous result has other features or search options"
    return "so few rows are quickly searched exactly" if exact or old.meta["exact"] else None


def give_up(folder: str, reason: str) -> None:
    """Drop an update's saved work, and spare a resumed run from trying it again."""
    files.remove(folder)
    packs.write(files.join(folder, "given-up.pack"), [Section(meta=reason)])


def given_up(folder: str) -> str | None:
    path = files.join(folder, "given-up.pack")
    return packs.read(path).meta if files.exists(path) else None


def lay_out(run: Run, build: Build, scan: Scan, old: StoredGraph) -> dict:
    """As `layout.lay_out`, with the old space and cells."""
    work = [(build, scan.sample, scan.blank)]
    laid = run_tasks(run, build.folder, "layout", _keep, work).reports[0].meta
    now, then = laid["spread"], old.meta["search"]["spread"]
    if not then / DRIFT <= now <= then * DRIFT:
        times = np.sqrt(now / max(then, 1e-30))
        raise Outgrown(f"the rows have drifted, to {times:.2f} times as far from their cells")
    build.post("old", section(starts=old.starts))
    return laid


def _keep(build: Build, sample: list[str], blank: np.ndarray) -> Outcome:
    assert build.old is not None
    old, X = StoredGraph.open(build.old), layout.shuffled_sample(sample, blank, build.seed)
    arrays = old.geometry().arrays  # format 2's has a sample, by row numbers that no longer hold
    geometry = {n: v for n, v in arrays.items() if not n.startswith("sample_")} | {"blank": blank}
    space = Space.from_arrays(geometry)
    spread = layout.spread_of(space, geometry["centres"], X)
    laid = layout.laid_out(geometry | layout.described(space, X), spread=spread)
    return replace(laid, kept={**laid.kept, "homes": _homes(old, space, geometry["first_leaf"])})


def _homes(old: StoredGraph, space: Space, first_leaf: np.ndarray) -> Section:
    """The hashes of the old points in order, with their leaves. It is never empty."""
    hashes, leaves = [np.zeros(1, np.uint64)], [np.full(1, -1, np.int32)]
    for cell in range(old.cells if old.nodes <= MOST_HOMES else 0):
        hashes.append(row_hashes(read_points(old.folder, cell, space).points))
        own = np.arange(first_leaf[cell], first_leaf[cell + 1], dtype=np.int32)
        leaves.append(own.repeat(np.diff(read_leaves(old.folder, cell))))
    order = np.argsort(every := np.concatenate(hashes))
    return section(hashes=every[order], leaves=np.concatenate(leaves)[order])


def check_changes(old: StoredGraph, nodes: list[int], new: int) -> dict[str, int]:
    if new > MOST_NEW * sum(nodes):
        raise Outgrown(f"{new / sum(nodes):.0%} of the rows are new or changed")
    if max(nodes) > GROWTH * old.meta["search"]["largest"]:
        raise Outgrown(f"a cell has grown to {max(nodes):,} rows")
    return {"added": new, "removed": old.nodes - (sum(nodes) - new)}


def unprobed(old: StoredGraph, update: dict[str, int]) -> dict[str, float]:
    """The last estimate of the recall, while too few nodes have changed to move it."""
    share = old.meta.get("unprobed", 0) + (update["added"] + update["removed"]) / old.nodes
    return {"unprobed": share, "recall": old.meta["recall"]} if share < MOST_UNPROBED else {}


def check_recall(now: float, fresh: float) -> None:
    if now < fresh - RECALL_LOSS:
        raise Outgrown(f"its recall has fallen from {fresh:.2f} to {now:.2f}")
