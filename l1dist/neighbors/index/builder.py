"""Building or updating an index and its graph. This runs on the driver, and calls each step."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.errors import DamagedError, InputError
from l1dist.neighbors import cells
from l1dist.neighbors.index import edge_weights, placement, search_rounds, texts, tuning, updates
from l1dist.neighbors.index.bridges import find_components
from l1dist.neighbors.index.context import Build, release
from l1dist.neighbors.index.graph_warnings import graph_warnings
from l1dist.neighbors.index.layout import Layout, fit_layout
from l1dist.neighbors.index.nodes import NodeSummary, make_nodes
from l1dist.neighbors.index.scanner import Scan
from l1dist.neighbors.index.tuning import ProbePlan
from l1dist.neighbors.index.updates import Changes, Outgrown
from l1dist.neighbors.space import Space
from l1dist.runtime.run import Run, key_of
from l1dist.settings import Settings, affecting
from l1dist.store import cache, files, groups
from l1dist.store.graphs import StoredGraph

# Raise this when the graph of the same input changes, so that older graphs are not reused.
RECIPE = 3
# Raise this when the tasks change what they save in scratch, so that older work is not resumed.
SCRATCH_VERSION = 4

log = logging.getLogger("l1dist")


def build_knn(
    run: Run, scan: Scan, settings: Settings, old: StoredGraph | None = None
) -> StoredGraph:
    """Return the index and graph of the scanned rows.

    The previous result's index `old` is updated if it still suits the rows. Otherwise a new one is
    built, and its field `rebuilt` says why.
    """
    rows, columns = scan.features.shape
    key = graph_key(scan, settings)
    scratch_key = key_of(key, scan.blocks, SCRATCH_VERSION)
    exact = cells.is_small(rows, settings.pca or columns)

    def build_or_resume(
        task_folder: str, graph_folder: str, old: StoredGraph | None
    ) -> StoredGraph:
        if groups.exists(graph_folder):
            run.resumed = True
            return StoredGraph.open(graph_folder)
        build = Build(
            folder=task_folder,
            graph=graph_folder,
            rows=rows,
            neighbors=settings.neighbors,
            exact=exact,
            seed=settings.seed,
            old=old.folder if old else None,
            reads_texts=scan.text is not None,
            word_weight=settings.words,
        )
        with cache.keeping(build.cached):
            graph = _build_graph(run, build, scan, settings, old)
        return replace(graph, cached=build.cached)

    reason = None
    if old is not None:
        update_folder = run.folder("update", key_of(scratch_key, old.meta))
        reason = updates.obstacle(old, options_key(settings, columns), exact=exact)
        if reason is None:
            reason = updates.word_obstacle(old, scan, settings.words)
        if reason is None:
            reason = updates.reason_given_up(update_folder)
        if reason is None:
            try:
                graph_folder = run.folder("graph", key_of(key, old.meta))
                return build_or_resume(update_folder, graph_folder, old)
            except Outgrown as error:
                reason = str(error)
            except DamagedError as error:
                if not files.holds(old.folder, error.path):
                    raise
                reason = f"{error.path} could not be read"
                run.warn([f"{reason}, so the graph was built again"])
            updates.give_up(update_folder, reason)
        log.info("building a new index, because %s", reason)
    graph = build_or_resume(run.folder("build", scratch_key), run.folder("graph", key), None)
    return graph if old is None else replace(graph, rebuilt=reason)


def _build_graph(
    run: Run, build: Build, scan: Scan, settings: Settings, old: StoredGraph | None
) -> StoredGraph:
    """Run the steps of a new build, or of an update of `old`, and return the stored graph.

    An update raises `Outgrown` as soon as a step shows that the old index no longer suits the rows.
    """
    # 1. Divide the space into cells and leaves, and shuffle every row to its cell.
    with run.stage("cells"):
        if build.reads_texts:
            texts.save_texts(build, scan)
        if old:
            layout = updates.keep_layout(run, build, scan, old)
        else:
            layout = fit_layout(run, build, scan, settings)
        placed = placement.place_rows(run, build, scan, layout.cells, old)
        if not old:  # an update may still give way to a new build, which needs the samples
            run.discard(scan.folder)

    with run.stage("search"):
        # 2. In each cell, merge copies into nodes, and find their neighbours inside the cell.
        nodes = make_nodes(run, build, placed.inboxes)
        check_distinct(scan.features.path, build.rows, nodes.total, settings.cluster_count)
        changes = updates.count_changes(old, nodes) if old else None

        # 3. Find the true neighbours of some test nodes, and from them how many leaves to probe.
        truth, plan = _plan_probes(run, build, layout, nodes, settings.recall, old, changes)

        # 4. Shuffle each node to the leaves that it probes, and shuffle what it finds back.
        searched = search_rounds.search_leaves(run, build, nodes, plan, changes)

    with run.stage("weights"):
        # 5. Merge those findings into the final neighbour lists, and measure their recall.
        lists = edge_weights.merge_lists(run, build, searched.inboxes, has_test_nodes=bool(truth))
        recall = _measure_recall(truth, lists, layout, old)

        # 6. Turn the lists into a symmetric weighted graph, and find its connected components.
        entries = edge_weights.write_weights(run, build, lists.inboxes)
        components = find_components(run, build, layout.cells)

        # 7. Store the description of the whole, which marks the graph as complete.
        key = graph_key(scan, settings)
        outliers = np.union1d(placed.outliers, lists.outliers)
        meta = {
            "key": key,
            "options": options_key(settings, scan.features.shape[1]),
            "rows": build.rows,
            "neighbors": build.neighbors,
            "exact": build.exact,
            "space": old.meta["space"] if old else key,
            "recall": recall,
            "nodes": nodes.counts,
            **_update_meta(changes, searched.queries),
            "search": _search_meta(old, layout, plan, nodes, recall),
            "blank": len(placed.blank),
            "entries": entries,
            "radius": lists.radii,
            "point_bytes": build.space().point_bytes,
            "warnings": graph_warnings(
                build.rows, nodes, placed.blank, outliers, recall, settings.recall
            ),
        }
        lexicon = None
        if build.space().has_words:
            meta["words"] = float(build.space().word_weight)
            meta["asked_words"] = settings.words
            lexicon = build.shared("lexicon").arrays
        graph = StoredGraph.commit(
            build.graph, meta, components, build.geometry(), placed.blank, lexicon
        )
        release(run)
        run.discard(build.folder)
    return graph


def _plan_probes(
    run: Run,
    build: Build,
    layout: Layout,
    nodes: NodeSummary,
    wanted_recall: float | None,
    old: StoredGraph | None,
    changes: Changes | None,
) -> tuple[tuning.GroundTruth | None, ProbePlan | None]:
    """Return the test nodes' true neighbours, and how many leaves each node is to probe.

    Exact search needs neither. An update keeps the old plan, and finds true neighbours only once
    enough nodes have changed for its recall to be measured again.
    """
    if build.exact:
        return None, None
    if old and changes and not changes.recall_is_due:
        return None, ProbePlan.for_update(old)
    truth = tuning.find_ground_truth(run, build, nodes)
    if old:
        return truth, ProbePlan.for_update(old)
    width = build.space().dimensions
    return truth, tuning.choose_probes(run, build, truth, layout, wanted_recall, width)


def _measure_recall(
    truth: tuning.GroundTruth | None,
    lists: edge_weights.MergedLists,
    layout: Layout,
    old: StoredGraph | None,
) -> float:
    """Return the share of true neighbours found. Raises `Outgrown` if an update has lost many."""
    if truth is None:
        return old.meta["recall"] if old else 1.0
    found = truth.recall(lists.test_nodes, lists.test_distances)
    recall = round(found * layout.survival, 4)
    if old:
        updates.check_recall(old, recall)
    return recall


def _update_meta(changes: Changes | None, queries: int) -> dict[str, Any]:
    """Return the stored entries that describe an update. A new build has none."""
    if changes is None:
        return {}
    meta: dict[str, Any] = {
        "update": {"added": changes.added, "removed": changes.removed, "searched": queries}
    }
    if not changes.recall_is_due:
        meta["unprobed"] = changes.unmeasured_share
    return meta


def _search_meta(
    old: StoredGraph | None,
    layout: Layout,
    plan: ProbePlan | None,
    nodes: NodeSummary,
    recall: float,
) -> dict[str, Any]:
    """Return the stored figures of the last new build, with which later updates are compared."""
    if old:
        meta = dict(old.meta["search"])
    else:
        meta = {"cells": layout.cells, "survival": layout.survival, "spread": layout.spread}
        if plan:
            meta |= plan.stored()
        meta["largest"] = max(nodes.counts)
    meta.setdefault("recall", recall)
    return meta


def options_key(settings: Settings, features: int) -> str:
    """Return a name for everything but the rows and their words that decides the graph."""
    options = [getattr(settings, name) for name in affecting("graph") if name != "words"]
    return key_of(RECIPE, features, options)


def graph_key(scan: Scan, settings: Settings) -> str:
    """Return a name for the graph of these rows, texts and options."""
    key = key_of(scan.key, options_key(settings, scan.features.shape[1]))
    if scan.text is None:
        return key
    return key_of(key, scan.text.fingerprint, settings.words)


def check_distinct(name: str, rows: int, distinct: int, clusters: int | None) -> None:
    """Raise `InputError` if there are too few distinct rows for a graph, or for the clusters."""
    if distinct >= max(2, clusters or 0):
        return
    noun = "rows" if distinct > 1 else "row"
    need = f"{clusters:,} clusters need more" if clusters else "a graph needs at least 2"
    remedy = "ask for fewer clusters" if distinct > 1 else "check how it was written"
    raise InputError(
        f"{name} has {distinct:,} distinct {noun} among {rows:,}, and {need}; {remedy}"
    )


def space_to_keep(old: StoredGraph | None, settings: Settings, features: int) -> Space | None:
    """Return the space of `old` if that index can be updated, and otherwise None.

    A space with PCA is never returned, because it is too large to send with every task of a scan.
    """
    if old is None or settings.pca:
        return None
    if updates.obstacle(old, options_key(settings, features), exact=False):
        return None
    try:
        return Space.from_arrays(old.geometry().arrays)
    except DamagedError:
        return None  # the update will meet the damage again, and report it
