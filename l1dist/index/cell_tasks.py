"""The tasks that build a kNN graph. Each reads packs from scratch and returns its own.

    layout → route (a block) → search → merge → weigh → assemble (a cell each)

Until `merge` has numbered the nodes, a neighbour is named by a key: its home cell in the high 32
bits and its row in the low ones.
"""

import itertools
from dataclasses import asdict, dataclass

import numpy as np
from scipy import sparse

from l1dist.index.scanning import read_again
from l1dist.inputs.features import Features
from l1dist.knn import cells, search, weights
from l1dist.knn.components import connect
from l1dist.knn.descent import approximate_search
from l1dist.knn.rows import first_copies
from l1dist.knn.space import Space
from l1dist.runtime.reduction import fit_reduction
from l1dist.runtime.run import received, shuffled, task_path
from l1dist.shard.partition import group_by, locate, offsets
from l1dist.store import graphs, packs
from l1dist.store.packs import Section, joined, section

Array = np.ndarray

# Recall is estimated on this many rows, which gives it to about ±0.005.
PROBES = 200
# The report draws this many rows, from at most this many coordinates each.
DRAWN_ROWS, DRAWN_DIMENSIONS = 2_500, 32


@dataclass(frozen=True)
class Build:
    """What every task of one graph needs to know."""

    folder: str
    neighbors: int
    exact: bool
    seed: int
    block_rows: int

    @property
    def copies(self) -> int:
        return 1 if self.exact else cells.COPIES

    def geometry(self) -> Section:
        return packs.read(task_path(self.folder, "layout", 0), 0)

    def probes(self) -> Section:
        return packs.read(task_path(self.folder, "layout", 0), 1)


def lay_out(
    build: Build,
    sample: list[str],
    spread: Array | None,
    rows: int,
    cosine: bool,
    pca: int | None,
    fitted: int,
) -> list[Section]:
    """Fit the space and the cells to the sample."""
    parts = [packs.read(path) for path in sample]
    order = np.random.default_rng(build.seed).permutation(sum(len(p["rows"]) for p in parts))
    sampled, X = joined(parts, "rows")[order], joined(parts, "X")[order]
    del parts
    reduction = np.zeros(X.shape[1]), np.ones(X.shape[1]), np.zeros((0, 0))
    if fitted:
        # One value at each end of the range is the least spread that n rows can have.
        least = None if spread is None else spread / np.sqrt(2 * rows)
        reduction = fit_reduction(X[:fitted], least, pca)
    space = Space.fit(X, *reduction, cosine)
    points = space(X)
    distinct = first_copies(points) == np.arange(len(points))
    sampled, points = sampled[distinct], points[distinct]
    count = cells.cell_count(rows, space.dimensions)
    enough = max(count * cells.SAMPLE_PER_CELL, 4096)
    centres = cells.fit_centres(points[:enough], count, build.copies, build.seed)
    drawn = points[:DRAWN_ROWS]
    if space.dimensions > DRAWN_DIMENSIONS:
        drawn = drawn @ _leading_axes(drawn, build.seed)
    geometry = section(
        **asdict(space), centres=centres, sample_rows=sampled[:DRAWN_ROWS], sample_points=drawn
    )
    probes = section(rows=sampled[:PROBES], X=points[:PROBES])
    return [geometry, probes, Section(meta={"cells": len(centres)})]


def _leading_axes(X: Array, seed: int) -> Array:
    """Roughly the first principal axes, by one round of subspace iteration."""
    start = np.random.default_rng(seed).standard_normal((len(X), DRAWN_DIMENSIONS))
    return np.linalg.qr(X.T @ (X @ np.linalg.qr(X.T @ start)[0]))[0].astype(np.float32)


def route_rows(points: Array, centres: Array, copies: int) -> tuple[Array, list[Array]]:
    """Each point's home cell, and for each cell the positions of its members."""
    chosen = cells.route(points, centres, copies)
    member, slot = np.nonzero(chosen >= 0)
    return chosen[:, 0], [member[group] for group in group_by(chosen[member, slot], len(centres))]


def route_block(
    build: Build, features: Features, start: int, stop: int, scanned: int
) -> list[Section]:
    """Send each distinct row to its cells. A copy goes to its home as two row numbers."""
    geometry = build.geometry()
    points = Space.from_arrays(geometry.arrays)(read_again(features, start, stop, scanned))
    first = first_copies(points)
    is_first = first == np.arange(len(points))
    distinct, copies = np.flatnonzero(is_first), np.flatnonzero(~is_first)
    points = points[distinct] if len(copies) else points
    home, members = route_rows(points, geometry["centres"], build.copies)
    copies_of = group_by(home[np.searchsorted(distinct, first[copies])], len(members))
    rows = np.arange(start, stop, dtype=np.int32)
    return shuffled(
        [
            section(
                rows=rows[distinct[group]],
                home=home[group],
                X=points.take(group, axis=0),
                copies=rows[copies[again]],
                originals=rows[first[copies[again]]],
            )
            if len(group)
            else Section()
            for group, again in zip(members, copies_of, strict=True)
        ],
        members=[len(group) for group in members],
    )


def candidates(blocks: list[list[int]], cell: int, *, exact: bool) -> dict[int, list[int]]:
    """The cells whose members `cell` searches, each with the blocks that were routed to it."""
    return dict(enumerate(blocks)) if exact else {cell: blocks[cell]}


def search_cell(
    build: Build, cell: int, count: int, sources: dict[int, list[int]]
) -> list[Section]:
    """Find neighbours among the members of the cells in `sources`, and send each list home.

    The section after the shuffle's maps the cell's own rows to its nodes.
    """
    parts = {c: received(build.folder, "route", blocks, c) for c, blocks in sources.items()}
    copies, originals = joined(parts[cell], "copies"), joined(parts[cell], "originals")
    everything = [part for found in parts.values() for part in found]
    rows, home, X = (joined(everything, name) for name in ("rows", "home", "X"))
    del parts, everything
    first = first_copies(X)
    members = np.flatnonzero(first == np.arange(len(X)))
    members = members[cells.locality_order(X[members] if len(members) < len(X) else X)]
    X = X.take(members, axis=0)
    own = np.flatnonzero(home[members] == cell)

    node = np.full(len(rows), -1, np.int32)
    node[members[own]] = np.arange(len(own))
    own_rows, nodes = rows[home == cell], node[first[home == cell]]
    if len(copies):
        nodes = np.append(nodes, nodes[np.searchsorted(own_rows, originals)])
        own_rows = np.append(own_rows, copies)
        order = np.argsort(own_rows, kind="stable")
        own_rows, nodes = own_rows[order], nodes[order]

    k = build.neighbors
    if build.exact:
        asking = members[own]
        index, distance = search.exact_search(X[own], X, k, own)
        truth = np.zeros((0, k), np.float32)
    else:
        asking = members
        index, distance = approximate_search(X, k, build.seed)
        probes = build.probes()
        found, places = locate(own_rows, probes["rows"])
        itself = np.full(len(found), -1)
        itself[found] = nodes[places]
        truth = search.exact_search(probes["X"], X[own], k, itself)[1]
    keys = np.append(home[members].astype(np.int64) << 32 | rows[members], -1)[index]
    lists = [
        section(rows=rows[asking[group]], keys=keys[group], distance=distance[group])
        if len(group)
        else Section()
        for group in group_by(home[asking], count)
    ]
    *lists, report = shuffled(lists, nodes=len(own))
    table = section(rows=own_rows, nodes=nodes, first=rows[members[own]])
    return [*lists, table, Section({"truth": truth}, report.meta)]


def row_table(build: Build, cell: int) -> Section:
    """`rows` (ascending) with their `nodes`, and each node's `first` row."""
    return packs.read(task_path(build.folder, "search", cell), -2)


def _nodes_of(table: Section, rows: Array) -> Array:
    from pandas import Index  # its hash table is several times as fast as bisection

    return table["nodes"][Index(table["rows"]).get_indexer(rows)]


def merge_cell(build: Build, cell: int, starts: Array, sources: list[int]) -> list[Section]:
    """Keep each node's nearest neighbours, and send the edges that leave the cell to their targets.

    An edge's weight needs the radii of both ends. After the shuffle's sections come the weighed
    edges that stay inside, and then the nodes.
    """
    table, count = row_table(build, cell), len(starts) - 1
    keys, distance = search.empty_lists(len(table["first"]), build.neighbors)
    keys = keys.astype(np.int64)
    parts = received(build.folder, "search", sources, cell)
    nodes = _nodes_of(table, joined(parts, "rows"))
    search.merge_lists(keys, distance, nodes, joined(parts, "keys"), joined(parts, "distance"))
    radii = weights.radius(distance)
    probes, places = locate(table["rows"], build.probes()["rows"])
    found = {"probes": np.flatnonzero(probes), "found": distance[table["nodes"][places]]}
    found["outliers"] = table["first"][weights.outliers(radii)]

    tails = np.arange(len(keys), dtype=np.int32).repeat(build.neighbors)
    homes, rows, distance = keys.ravel() >> 32, keys.ravel().astype(np.int32), distance.ravel()
    stays, leaves = np.flatnonzero(homes == cell), np.flatnonzero((homes != cell) & (homes >= 0))
    tail, head = tails[stays], _nodes_of(table, rows[stays])
    weight = weights.edge_weights(distance[stays], radii[tail], radii[head])
    piece = connect(len(keys), tail, head)
    leaving = [
        section(
            nodes=tails[edges],
            radii=radii[tails[edges]],
            pieces=piece[tails[edges]],
            rows=rows[edges],
            distance=distance[edges],
        )
        if len(edges)
        else Section()
        for edges in (leaves[group] for group in group_by(homes[leaves], count))
    ]
    radius = float(np.quantile(radii, 0.99, method="lower"))
    *leaving, report = shuffled(leaving, radius=radius, pieces=int(piece.max()) + 1)
    inner, own = section(tail=tail, head=head, weight=weight), section(radii=radii, piece=piece)
    return [*leaving, inner, own, Section(found, report.meta)]


def weigh_cell(
    build: Build, cell: int, starts: Array, first_piece: Array, sources: list[int]
) -> list[Section]:
    """Weigh the edges that come in from other cells, and tell both ends' cells.

    The report's `links` are the pairs of pieces that those edges join.
    """
    replies, links = [Section()] * (len(starts) - 1), np.zeros(0, np.int64)
    if sources:
        own = packs.read(task_path(build.folder, "merge", cell), -2)
        parts = received(build.folder, "merge", sources, cell)
        sizes = [len(part["nodes"]) for part in parts]
        origin, tail = np.repeat(sources, sizes), joined(parts, "nodes")
        head = _nodes_of(row_table(build, cell), joined(parts, "rows"))
        radii = joined(parts, "radii"), own["radii"][head]
        weight = weights.edge_weights(joined(parts, "distance"), *radii)
        columns = (starts[cell] + head).astype(np.int32)
        for source, run in zip(sources, itertools.pairwise(offsets(sizes)), strict=True):
            edges = slice(*run)
            replies[source] = section(
                nodes=tail[edges], columns=columns[edges], weights=weight[edges]
            )
        columns = (starts[origin] + tail).astype(np.int32)
        replies[cell] = section(nodes=head, columns=columns, weights=weight)
        far = first_piece[origin] + joined(parts, "pieces")
        links = np.unique((first_piece[cell] + own["piece"][head]) << 32 | far)
    *replies, report = shuffled(replies)
    return [*replies, Section({"links": links}, report.meta)]


def assemble_cell(
    build: Build, cell: int, starts: Array, first_piece: int, sources: list[int], folder: str
) -> list[Section]:
    """Write the cell's rows of W. Every edge is entered from both ends, so W is symmetric."""
    inner, own = (packs.read(task_path(build.folder, "merge", cell), place) for place in (-3, -2))
    start, piece = np.int32(starts[cell]), own["piece"]
    parts = [
        section(nodes=inner[one], columns=start + inner[other], weights=inner["weight"])
        for one, other in itertools.permutations(("tail", "head"))
    ]
    parts += received(build.folder, "weigh", sources, cell)
    places, shape = (joined(parts, "nodes"), joined(parts, "columns")), (len(piece), starts[-1])
    W = sparse.coo_array((joined(parts, "weights"), places), shape=shape).tocsr()
    table = row_table(build, cell)
    graphs.write_cell(folder, cell, W, table["rows"], table["nodes"], first_piece + piece)
    return [Section({"sizes": np.bincount(piece)}, {"entries": W.nnz})]


def node_points(build: Build, cell: int, nodes: Array) -> Array:
    """The points of some of the cell's nodes. Only the blocks that hold them are read."""
    rows = row_table(build, cell)["first"][nodes]
    parts = received(build.folder, "route", np.unique(rows // build.block_rows).tolist(), cell)
    return joined(parts, "X")[np.searchsorted(joined(parts, "rows"), rows)]
