"""The graph stages on the driver: from checked rows to a stored index and its graph."""

import contextlib
import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from l1dist.errors import DamagedError, InputError, some
from l1dist.linalg.partition import offsets
from l1dist.neighbors import cells
from l1dist.neighbors.index import edge_weights, layout, leaf_search, placement, probes, updates
from l1dist.neighbors.index.bridges import find_components
from l1dist.neighbors.index.context import Build, release
from l1dist.neighbors.index.lookup import grouped
from l1dist.neighbors.index.probes import Truth
from l1dist.neighbors.index.scanner import Scan
from l1dist.neighbors.index.updates import Outgrown
from l1dist.neighbors.space import Space
from l1dist.runtime.run import Run, key_of
from l1dist.runtime.tasks import Finished, Inbox, run_in_waves, run_tasks
from l1dist.settings import Settings, affecting
from l1dist.store import files, groups
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

# Raise this when the graph of the same input changes, so that older graphs are not reused.
RECIPE = 3
# The run warns if the recall is this far below its aim.
SHORTFALL = 0.05
# And if one vector has this share of the rows, and this many times as many as the others each have.
REPEATED_SHARE, REPEATED_TIMES = 0.01, 20
# Up to this many cells on a disk read their guests' points from each other's files. That spares
# writing them, but its cost grows with the square of the cells.
MOST_FETCHING = 64
# A node goes to about half as many cells as leaves. Past this many bytes of such copies, the cells
# take their guests in turns.
WAVE_BYTES, MOST_WAVES = 8 << 30, 16

log = logging.getLogger("l1dist")


def options_key(settings: Settings, features: int) -> str:
    return key_of(RECIPE, features, [getattr(settings, name) for name in affecting("graph")])


def graph_key(scan: Scan, settings: Settings) -> str:
    return key_of(scan.key, options_key(settings, scan.features.shape[1]))


def check_distinct(name: str, rows: int, distinct: int, clusters: int | None) -> None:
    if distinct < max(2, clusters or 0):
        need = f"{clusters:,} clusters need more" if clusters else "a graph needs at least 2"
        remedy = "ask for fewer clusters" if distinct > 1 else "check how it was written"
        raise InputError(
            f"{name} has {distinct:,} distinct row{'s' * (distinct > 1)} among {rows:,}, and "
            f"{need}; {remedy}"
        )


def space_to_keep(old: StoredGraph | None, settings: Settings, features: int) -> Space | None:
    """The space of an index that can be updated, if it is small enough to go with every task."""
    if (
        old is None
        or settings.pca
        or updates.obstacle(old, options_key(settings, features), exact=False)
    ):
        return None
    with contextlib.suppress(DamagedError):  # the update will say so
        return Space.from_arrays(old.geometry().arrays)
    return None


def build_knn(
    run: Run, scan: Scan, settings: Settings, old: StoredGraph | None = None
) -> StoredGraph:
    """Update the index of `old` if that is sound, and otherwise build one."""
    (rows, features), key = scan.features.shape, graph_key(scan, settings)
    exact = cells.is_small(rows, settings.pca or features)
    saved = key_of(key, scan.blocks)
    plan = partial(Build, rows=rows, neighbors=settings.neighbors, exact=exact, seed=settings.seed)
    if old is not None:
        folder = run.folder("update", key_of(saved, old.meta))
        reason = updates.obstacle(old, options_key(settings, features), exact=exact)
        if not (reason := reason or updates.given_up(folder)):
            build = plan(folder, run.folder("graph", key_of(key, old.meta)), old=old.folder)
            try:
                return _Building(run, build, scan, settings, old).graph()
            except Outgrown as error:
                reason = str(error)
            except DamagedError as error:
                if not files.holds(old.folder, error.path):
                    raise
                reason = f"{error.path} could not be read"
                run.warn([f"{reason}, so the graph was built again"])
            updates.give_up(folder, reason)
        log.info("building the index afresh: %s", reason)
    build = plan(run.folder("build", saved), run.folder("graph", key))
    graph = _Building(run, build, scan, settings, None).graph()
    return graph if old is None else replace(graph, rebuilt=reason)


@dataclass(frozen=True)
class _Building:
    run: Run
    build: Build
    scan: Scan
    settings: Settings
    old: StoredGraph | None

    def tasks(self, name: str, function: Callable, each: list[tuple], **options: Any) -> Finished:
        work = [(self.build, *arguments) for arguments in each]
        return run_tasks(self.run, self.build.folder, name, function, work, **options)

    def by_cell(self, name: str, function: Callable, inboxes: list[Inbox]) -> Finished:
        sizes = [inbox.size for inbox in inboxes]
        return self.tasks(name, function, [*enumerate(inboxes)], receivers=len(sizes), sizes=sizes)

    def graph(self) -> StoredGraph:
        run, build, old, features = self.run, self.build, self.old, self.scan.features
        if groups.exists(build.graph):
            run.resumed = True
            return StoredGraph.open(build.graph)
        meta: dict[str, Any] = {
            "key": graph_key(self.scan, self.settings),
            "options": options_key(self.settings, features.shape[1]),
            "rows": build.rows,
            "neighbors": build.neighbors,
            "exact": build.exact,
            "space": old.meta["space"] if old else graph_key(self.scan, self.settings),
            "recall": 1.0,
        }
        with run.stage("cells"):
            laid = (
                updates.lay_out(run, build, self.scan, old)
                if old
                else layout.lay_out(run, build, self.scan, self.settings)
            )
            blocks: list[tuple] = [(features, *block) for block in self.scan.blocks]
            encoded = self.scan.encoded
            if old and encoded and np.array_equal(encoded.blank, self.scan.blank):
                blocks = [(*b, path) for b, path in zip(blocks, self.scan.sample, strict=True)]
            placed = self.tasks("place", placement.place_block, blocks, receivers=laid["cells"])
            if not old:  # an update may yet give way to a fresh build
                run.discard(self.scan.folder)
        with run.stage("search"):
            settled = self.by_cell("settle", placement.settle_cell, placed.inboxes)
            meta["nodes"] = settled.each("nodes")
            check_distinct(
                features.path, build.rows, sum(meta["nodes"]), self.settings.cluster_count
            )
            build.post("nodes", section(starts=offsets(meta["nodes"])))
            if old:
                meta["update"] = updates.check_changes(old, meta["nodes"], sum(settled.each("new")))
                meta |= updates.unprobed(old, meta["update"])
            truth = None if build.exact or "unprobed" in meta else self.probe(settled)
            meta["search"] = (
                old.meta["search"]
                if old
                else laid | self.visits(truth, laid) | {"largest": max(meta["nodes"])}
            )
            hosted = self.search(meta)
        with run.stage("weights"):
            merged = self.by_cell(
                "merge", partial(edge_weights.merge_cell, probed=bool(truth)), hosted.inboxes
            )
            if truth:
                found = truth.recall(
                    joined(merged.reports, "probe"), joined(merged.reports, "found")
                )
                meta["recall"] = round(found * meta["search"]["survival"], 4)
            meta["search"].setdefault("recall", meta["recall"])
            updates.check_recall(meta["recall"], meta["search"]["recall"])
            build.post("pieces", section(starts=offsets(merged.each("pieces"))))
            weighed = self.by_cell("weigh", edge_weights.weigh_cell, merged.inboxes)
            assembled = self.by_cell("assemble", edge_weights.assemble_cell, weighed.inboxes)
            outliers = np.unique(joined(placed.reports + merged.reports, "outliers"))
            geometry, blank = build.geometry().arrays, joined(placed.reports, "blank")
            repeated = max(settled.each("most_repeated"))
            meta |= {
                "blank": len(blank),
                "entries": assembled.each("entries"),
                "radius": merged.each("radius"),
                "point_bytes": build.space().point_bytes,
                "warnings": self.warnings(meta, outliers, blank, repeated),
            }
            components = find_components(run, build, laid["cells"])
            graph = StoredGraph.commit(build.graph, meta, components, geometry, blank)
            release(run)
            run.discard(build.folder)
        return graph

    def probe(self, settled: Finished) -> Truth:
        chosen = {name: joined(settled.reports, name) for name in settled.reports[0].arrays}
        self.build.post("probes", Section(chosen))
        every = [(cell,) for cell in range(len(settled.reports))]
        found = self.tasks("probe", probes.probe_cell, every, sizes=settled.each("nodes"))
        return Truth.of(found.reports, self.build.neighbors)

    def visits(self, truth: Truth | None, laid: dict) -> dict[str, Any]:
        """How many leaves the nodes of a build visit, and how many a row that comes later does."""
        if truth is None:
            return {}
        settings, starts = self.settings, self.build.starts()
        most = probes.MOST_VISITS if settings.recall else probes.USUAL_MOST
        pairs = [
            (cell, truth.probe[some], truth.node[some], most)
            for cell, some in grouped(leaf_search.cell_of(truth.node, starts))
        ]
        ranks = self.tasks("rank", probes.rank_cell, pairs).reports
        work = self.build.rows * (settings.pca or self.scan.features.shape[1])
        return probes.visits(ranks, settings.recall, laid["survival"], work)

    def search(self, meta: dict[str, Any]) -> Finished:
        nodes, visits = meta["nodes"], meta["search"].get("alone" if self.old else "visits")
        how = f"with pynndescent; a row visits about {visits} leaves" if visits else "exactly"
        log.info("searching %d cells %s", len(nodes), how)
        count, point_bytes = len(nodes), self.build.space().point_bytes
        askers = (
            meta["update"]["added"] + 10 * meta["update"]["removed"] if self.old else sum(nodes)
        )
        bulk = askers * point_bytes * min(visits or 0, count) / 2
        waves = min(math.ceil(bulk / WAVE_BYTES), MOST_WAVES)
        travel = "in waves" if waves > 1 else "at once"
        if count <= MOST_FETCHING and files.is_local(self.build.graph):
            travel = "by name"
        reach = None if self.old else meta["search"].get("reach")
        every = [(cell, visits, reach, travel) for cell in range(count)]
        sent = self.tasks("visit", leaf_search.visit_cell, every, receivers=count, sizes=nodes)
        if self.old:
            meta["update"]["searched"] = sum(sent.each("asking"))
            log.info(
                "updated the index: %(added)d rows came, %(removed)d went, %(searched)d searched",
                meta["update"],
            )
        if travel != "in waves":
            return self.by_cell("host", leaf_search.host_cell, sent.inboxes)
        each_cell = [(self.build, cell) for cell in range(count)]

        def send(folder: str, hosts: range) -> list[Inbox]:
            work = [(*each, hosts) for each in each_cell]
            return run_tasks(
                self.run, folder, "send", leaf_search.send_cell, work, receivers=len(hosts)
            ).inboxes

        return run_in_waves(
            self.run, self.build.folder, "host", leaf_search.host_cell, each_cell, send, waves
        )

    def warnings(
        self, meta: dict[str, Any], outliers: Array, blank: Array, repeated: list
    ) -> list[str]:
        notes, recall, rows, (count, first) = (
            [],
            meta["recall"],
            meta["rows"] - len(blank),
            repeated,
        )
        if len(blank):
            notes.append(
                f"{len(blank):,} rows are unknown, because they are zeros or another stand-in for "
                f"failed items (first rows {some(blank[:5].tolist())})"
            )
        if recall < (self.settings.recall or probes.RECALL) - SHORTFALL:
            notes.append(
                f"the graph holds only about {recall:.0%} of the true nearest neighbours, as "
                "happens with data of little structure; try --pca, a higher --recall, or more "
                "--neighbors"
            )
        if len(outliers):
            notes.append(
                f"{len(outliers):,} rows are outliers, far from all others (rows "
                f"{some(outliers.tolist())}); they follow their nearest rows, so check them"
            )
        if count >= max(
            REPEATED_SHARE * rows, REPEATED_TIMES * (rows - count) / (sum(meta["nodes"]) - 1)
        ):
            notes.append(
                f"{count:,} of the {rows:,} rows are identical (first rows {some(first)}); they "
                "count as one row, and share its answer"
            )
        return notes
