"""The graph stages on the driver: from checked rows or given weights to a stored graph."""

import hashlib
import logging
from collections.abc import Callable
from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.index import cell_tasks
from l1dist.index.bridging import find_components
from l1dist.index.cell_tasks import Build
from l1dist.index.scanning import Scan, reduction_rows
from l1dist.inputs.features import GivenGraph
from l1dist.knn import cells, given, search
from l1dist.knn.components import connect, rank_by_size
from l1dist.runtime.run import Run, key_of, senders
from l1dist.settings import Settings, affecting
from l1dist.shard.partition import offsets
from l1dist.store import files, graphs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section, joined

Array = np.ndarray

# Raise this when the graph of the same input changes, so that older graphs are not reused.
RECIPE = 2
LOW_RECALL = 0.9

log = logging.getLogger("l1dist")


def graph_key(fingerprint: str, settings: Settings) -> str:
    options = [getattr(settings, name) for name in affecting("graph")]
    return key_of(RECIPE, fingerprint, options)


def check_distinct(name: str, rows: int, distinct: int, clusters: int | None) -> None:
    if distinct < max(2, clusters or 0):
        need = f"{clusters:,} clusters need more" if clusters else "a graph needs at least 2"
        remedy = "ask for fewer clusters" if distinct > 1 else "check how it was written"
        raise InputError(
            f"{name} has {distinct:,} distinct row{'s' * (distinct > 1)} among {rows:,}, and "
            f"{need}; {remedy}"
        )


def build_knn(run: Run, scan: Scan, settings: Settings) -> StoredGraph:
    features = scan.features
    key = graph_key(scan.fingerprint, settings)
    folder = run.folder("graph", key)
    if files.exists(files.join(folder, graphs.INDEX)):
        run.resumed = True
        return StoredGraph.open(folder)
    rows, k = features.shape[0], settings.neighbors
    exact = cells.is_small(rows, settings.pca or features.shape[1])
    scratch = run.folder("build", key_of(key, features.block_rows))
    build = Build(scratch, k, exact, settings.seed, features.block_rows)

    def tasks(name: str, function: Callable, each: list[tuple], sizes: Any = None) -> list[Section]:
        return run.saved_tasks(build.folder, name, function, [(build, *a) for a in each], sizes)

    with run.stage("cells"):
        options = (settings.metric == "cosine", settings.pca, reduction_rows(features, settings))
        work: list[tuple] = [(scan.sample, scan.spread, rows, *options)]
        (layout,) = tasks("layout", cell_tasks.lay_out, work)
        routed = tasks("route", cell_tasks.route_block, [(features, *b) for b in scan.blocks])
        count = layout.meta["cells"]
        blocks = senders(routed, count)
    members = np.sum([report.meta["members"] for report in routed], axis=0)
    how = "exactly" if exact else "with pynndescent"
    log.info("searching %d cells %s (%.2f copies a row)", count, how, members.sum() / rows)
    with run.stage("search"):
        work = [(c, count, cell_tasks.candidates(blocks, c, exact=exact)) for c in range(count)]
        searched = tasks("search", cell_tasks.search_cell, work, members)
    nodes = [report.meta["nodes"] for report in searched]
    check_distinct(features.path, rows, sum(nodes), settings.cluster_count)
    with run.stage("weights"):
        starts = offsets(nodes)
        work = [(c, starts, fed) for c, fed in enumerate(senders(searched, count))]
        merged = tasks("merge", cell_tasks.merge_cell, work, nodes)
        pieces = offsets([report.meta["pieces"] for report in merged])
        work = [(c, starts, pieces, fed) for c, fed in enumerate(senders(merged, count))]
        weighed = tasks("weigh", cell_tasks.weigh_cell, work, nodes)
        work = [
            (c, starts, pieces[c], fed, folder) for c, fed in enumerate(senders(weighed, count))
        ]
        assembled = tasks("assemble", cell_tasks.assemble_cell, work, nodes)
        recall = 1.0 if exact else _recall(searched, merged, k)
        meta = {
            "key": key,
            "rows": rows,
            "nodes": nodes,
            "entries": [report.meta["entries"] for report in assembled],
            "radius": [report.meta["radius"] for report in merged],
            "neighbors": k,
            "exact": exact,
            "recall": recall,
            "warnings": _warnings(recall, np.sort(joined(merged, "outliers"))),
        }
        joins = joined(weighed, "links"), joined(assembled, "sizes")
        components = find_components(run, build, StoredGraph(folder, meta), *joins, pieces)
        graph = StoredGraph.commit(folder, meta, components, build.geometry().arrays)
        run.discard(build.folder)
    return graph


def _recall(searched: list[Section], merged: list[Section], k: int) -> float:
    truth = np.sort(np.hstack([report["truth"] for report in searched]), axis=1)[:, :k]
    return round(search.recall(joined(merged, "found"), truth[joined(merged, "probes")]), 4)


def _warnings(recall: float, outliers: Array) -> list[str]:
    notes = []
    if recall < LOW_RECALL:
        notes.append(
            f"the graph holds only about {recall:.0%} of the true nearest neighbours, as happens "
            "with data of little structure; try --pca, or more --neighbors"
        )
    if len(outliers):
        notes.append(
            f"{len(outliers):,} rows are outliers, far from all others (rows "
            f"{some(outliers.tolist())}); they follow their nearest rows, so check them"
        )
    return notes


def import_graph(source: GivenGraph, folder: str) -> StoredGraph:
    """The task that checks given weights and stores them in cells."""
    W, notes = given.clean(source.read(), source.path)
    W.sort_indices()
    content = hashlib.sha256()
    for part in (W.indptr.astype("<i8"), W.indices.astype("<i4"), W.data.astype("<f4")):
        content.update(part.data)
    n = W.shape[0]
    component = rank_by_size(connect(n, *W.nonzero()), np.ones(n))
    groups = given.cut(W)
    node_of = np.argsort(np.concatenate(groups)).astype(np.int32)
    entries = []
    for cell, rows in enumerate(groups):
        part = W[rows]
        part.indices = node_of[part.indices]
        order = np.argsort(rows)
        graphs.write_cell(folder, cell, part, rows[order], order, component[rows])
        entries.append(part.nnz)
    size = np.bincount(component)
    meta = {
        "key": key_of(RECIPE, content.hexdigest()),
        "rows": n,
        "recall": None,
        "warnings": notes,
    }
    meta |= {"nodes": [len(rows) for rows in groups], "entries": entries}
    components = {"of_piece": np.arange(len(size)), "size": size, "bridge": np.full(len(size), -1)}
    return StoredGraph.commit(folder, meta, components, {})
