"""Updating an earlier result's index, and deciding when a new one must be built instead.

An update keeps the space with its words, the cells and the leaves. Rows find their old nodes by
their points, so ids and order do not matter, and a row whose words have changed is a new one. Only
new nodes, and those that lost a neighbour, are searched for.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.neighbors import search
from l1dist.neighbors.index import layout, texts
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.layout import Layout
from l1dist.neighbors.index.nodes import NodeSummary
from l1dist.neighbors.index.scanner import Sample, Scan
from l1dist.neighbors.space import Space
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Outcome
from l1dist.store import earlier_formats, files, graphs, packs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section, section

Array = np.ndarray

# The rows have drifted if their squared distance from their cells has changed by this factor.
DRIFT = 1.15
# With a larger share of new nodes, a new build is about as quick and lays the cells out better.
MOST_NEW = 0.3
# A cell may grow to this many times the largest cell of the last new build.
GROWTH = 2.0
# The recall may fall this far below that build's: three standard errors, if all test nodes are new.
RECALL_LOSS = 0.03
# The recall is measured again once this share of the nodes has been added or removed.
MOST_UNMEASURED = 0.05


class Outgrown(Exception):
    """The old index no longer suits the rows. The message says why."""


@dataclass(frozen=True)
class Changes:
    """How the nodes of an update differ from those of the old index."""

    added: int
    removed: int
    unmeasured_share: float  # of the nodes, added or removed since the recall was last measured

    @property
    def recall_is_due(self) -> bool:
        """Whether enough has changed that the recall must be measured again."""
        return self.unmeasured_share >= MOST_UNMEASURED


@dataclass(frozen=True)
class CarriedLists:
    """The neighbour lists with which a cell's nodes begin an update's search."""

    index: Array  # global nodes
    distance: Array
    lost_neighbour: Array  # the mask of the nodes that have lost one of their old neighbours


def obstacle(old: StoredGraph, options: str, *, exact: bool) -> str | None:
    """Return why `old` cannot be updated, if that is clear before any row is read, or else None."""
    if "neighbors" not in old.meta:
        return "the previous result was made from a given graph"
    if not old.has_points:
        kind = "of format 1" if earlier_formats.uses_packs(old.format) else "lean"
        return f"the previous result is {kind}, and has no index"
    if old.meta["options"] != options:
        return "the previous result has other features or search options"
    if exact or old.meta["exact"]:
        return "an exact search is quick for so few rows"
    return None


def word_obstacle(old: StoredGraph, scan: Scan, weight: float | None) -> str | None:
    """Return why the words of `old` cannot be kept, or None. `weight` is that of `--words`."""
    if not old.word_weight:
        return None
    if scan.text is None:
        return "the previous result read the words of its texts, and this job does not"
    if old.meta["asked_words"] != weight:
        return "the previous result has another value of --words"
    return None


def give_up(folder: str, reason: str) -> None:
    """Delete an update's saved work, and record why, so that a resumed run does not try again."""
    files.remove(folder)
    packs.write(files.join(folder, "given-up.pack"), [Section(meta=reason)])


def reason_given_up(folder: str) -> str | None:
    """Return the reason for which an earlier attempt gave up this update, or None."""
    path = files.join(folder, "given-up.pack")
    return packs.read(path).meta if files.exists(path) else None


def keep_layout(run: Run, build: Build, scan: Scan, old: StoredGraph) -> Layout:
    """Save the old space, cells and leaves as the step "layout", and return their description.

    Raises `Outgrown` if the rows have drifted from the old cells, or if their texts now call for
    words and the old space has none.
    """
    if build.reads_texts and not old.word_weight:
        tried = build.run_tasks(run, "words", _try_words, [(scan.sample, scan.blank)])
        if tried.reports[0].meta["has_words"]:
            raise Outgrown("the words of the texts now count, and the previous result has none")
    finished = build.run_tasks(run, "layout", _copy_layout, [(scan.sample, scan.blank)])
    kept = Layout.reported_by(finished)
    old_spread = old.meta["search"]["spread"]
    if not old_spread / DRIFT <= kept.spread <= old_spread * DRIFT:
        times = np.sqrt(kept.spread / max(old_spread, 1e-30))
        raise Outgrown(f"the rows have drifted, to {times:.2f} times as far from their cells")
    build.broadcast("old-nodes", section(starts=old.starts))
    return kept


def _try_words(build: Build, sample_paths: list[str], blank: Array) -> Outcome:
    """Report whether today's texts would add words to the old space."""
    assert build.old is not None
    space = Space.from_arrays(StoredGraph.open(build.old).geometry().arrays)
    space = texts.with_fitted_words(build, space, Sample.read(sample_paths, blank, build.seed))
    return Outcome(Section(meta={"has_words": space.has_words}))


def _copy_layout(build: Build, sample_paths: list[str], blank: Array) -> Outcome:
    """Save the old geometry with the statistics of today's rows."""
    assert build.old is not None
    old = StoredGraph.open(build.old)
    sample = Sample.read(sample_paths, blank, build.seed)
    # Format 2 also stored a sample, by row numbers that no longer hold.
    geometry = {
        name: array
        for name, array in old.geometry().arrays.items()
        if not name.startswith("sample_")
    }
    geometry["blank"] = blank
    space = Space.from_arrays(geometry)
    if space.has_words:
        build.broadcast("lexicon", old.lexicon())
    geometry |= layout.sample_statistics(space, sample.X)
    return layout.layout_outcome(
        geometry,
        survival=old.meta["search"]["survival"],
        spread=layout.spread_of(build, space, geometry["centres"], sample),
    )


def count_changes(old: StoredGraph, nodes: NodeSummary) -> Changes:
    """Return how the nodes have changed. Raises `Outgrown` if they have changed too much."""
    if nodes.new > MOST_NEW * nodes.total:
        raise Outgrown(f"{nodes.new / nodes.total:.0%} of the rows are new or changed")
    largest_cell = max(nodes.counts)
    if largest_cell > GROWTH * old.meta["search"]["largest"]:
        raise Outgrown(f"a cell has grown to {largest_cell:,} rows")
    removed = old.nodes - (nodes.total - nodes.new)
    changed_share = (nodes.new + removed) / old.nodes
    unmeasured_share = old.meta.get("unprobed", 0) + changed_share
    return Changes(added=nodes.new, removed=removed, unmeasured_share=unmeasured_share)


def check_recall(old: StoredGraph, recall: float) -> None:
    """Raise `Outgrown` if an update's recall is well below that of the last new build."""
    first_recall = old.meta["search"].get("recall", recall)
    if recall < first_recall - RECALL_LOSS:
        raise Outgrown(f"its recall has fallen from {first_recall:.2f} to {recall:.2f}")


def carry_lists(build: Build, cell: int, old_nodes: Array, found: Section) -> CarriedLists:
    """Return a cell's lists from the old index, with what its own leaves gave tonight merged in.

    `old_nodes` has each node's number in the old cell, or −1. `found` has the lists of some nodes.
    """
    assert build.old is not None
    index, distance = search.empty_lists(len(old_nodes), build.list_length)
    surviving = np.flatnonzero(old_nodes >= 0)
    old_lists = graphs.read_part(build.old, "lists", cell)
    old_neighbours = old_lists["nodes"].take(old_nodes[surviving], axis=0)
    neighbours = build.new_numbers().take(old_neighbours)
    index[surviving] = neighbours
    distance[surviving] = old_lists["distances"].take(old_nodes[surviving], axis=0)

    # Entering a list anew closes the gaps that its lost neighbours have left.
    is_gone = (old_neighbours >= 0) & (neighbours < 0)
    lost_neighbour = np.zeros(len(old_nodes), bool)
    lost_neighbour[surviving[np.flatnonzero(is_gone) // build.list_length]] = True
    broken = np.flatnonzero(lost_neighbour)
    left_neighbours = index[broken]
    left_distances = distance[broken]
    index[broken] = -1
    distance[broken] = np.inf
    search.merge_lists(index, distance, broken, left_neighbours, left_distances)

    first_node = build.node_starts()[cell]
    found_neighbours = np.where(found["index"] < 0, -1, first_node + found["index"])
    search.merge_lists(index, distance, found["nodes"], found_neighbours, found["distance"])
    return CarriedLists(index, distance, lost_neighbour)
