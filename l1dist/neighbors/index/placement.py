"""The shuffle of the input's rows to their cells, and what a cell receives from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from l1dist.io.features import Features
from l1dist.neighbors.cells import locality_order
from l1dist.neighbors.index import known_rows, scanner, texts
from l1dist.neighbors.index.cell_files import cell_of_nodes
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.known_rows import EncodedBlock, Encoder
from l1dist.neighbors.index.scanner import Scan
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.rows import first_copies
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Columns, Inbox, Mail, Outcome
from l1dist.store import packs
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.packs import joined, section

Array = np.ndarray
# Given a start and a stop, it returns named columns for those input rows.
ColumnReader = Callable[[int, int], dict[str, Array]]


@dataclass(frozen=True)
class Placed:
    """The result of shuffling all the rows."""

    inboxes: list[Inbox]  # one for each cell
    blank: Array  # the input rows that mean nothing, and were sent nowhere
    outliers: Array  # the input rows that lie far outside the range of 8-bit points


@dataclass(frozen=True)
class CellRows:
    """What one cell has received: its distinct points, sorted by leaf, and its input rows."""

    points: Array
    nearest_leaves: Array  # for each point, global leaves with its own first
    hashes: Array  # for each point; see `known_rows`
    old_nodes: Array  # for each point, its local node in the index that is being updated, or −1
    extra_columns: dict[str, Array]  # for each point, whatever else was sent with it
    rows: Array  # ascending
    point_of_row: Array  # a position in `points` for each of `rows`


def place_rows(run: Run, build: Build, scan: Scan, cells: int, old: StoredGraph | None) -> Placed:
    """Shuffle the rows to their cells, with one task for each block of the input.

    `old` is the index that is being updated, if any.
    """
    blocks: list[tuple] = [(scan.features, *block) for block in scan.blocks]
    if old and scan.encoded and np.array_equal(scan.encoded.blank, scan.blank):
        # The scan has encoded each block, so the input need not be read again.
        blocks = [(*block, path) for block, path in zip(blocks, scan.sample, strict=True)]
    elif old:
        table = known_rows.tabulate(run, old)
        blocks = [(*block, None, table) for block in blocks]
    finished = build.run_tasks(run, "place", place_block, blocks, receivers=cells)
    return Placed(
        inboxes=finished.inboxes,
        blank=joined(finished.reports, "blank"),
        outliers=joined(finished.reports, "outliers"),
    )


def place_block(
    build: Build,
    features: Features,
    start: int,
    stop: int,
    fingerprint: int,
    saved: str | None = None,
    table: str | None = None,
    read_extra: ColumnReader | None = None,
) -> Outcome:
    """Send each distinct new point of a block to the cell of its nearest leaf.

    A row that repeats an earlier one of the block is sent as just the two row numbers, and a row
    that the previous index knows as its node there. Blank rows are only reported. `saved` is the
    path of the encoded block if the scan saved it, and `table` that of the known rows otherwise.
    """
    if saved:
        block = EncodedBlock(**packs.read(saved, scanner.ENCODED).arrays)
    else:
        X, hashes = scanner.read_again_with_hashes(features, start, stop, fingerprint)
        block_texts = texts.block_texts(build, start)
        lexicon = None if block_texts is None else build.lexicon()
        block = Encoder(build.space(), table, lexicon)(X, hashes, block_texts)
        del X
    all_rows = np.arange(start, stop, dtype=np.int32)
    rows = all_rows[block.encoded]
    report = section(outliers=rows[block.clipped], blank=all_rows[block.blank])

    columns = {"rows": rows, "points": block.points, "hashes": block.hashes}
    if read_extra:
        columns |= {name: each[block.encoded] for name, each in read_extra(start, stop).items()}
    # A new approximate build keeps a short list of leaves, since the search will probe them.
    quantizer = build.quantizer()
    own_leaf_only = build.old or build.exact or read_extra
    mail = _points_for_cells(quantizer, columns, 1 if own_leaf_only else quantizer.short)
    if build.old:
        is_known = block.old_nodes >= 0
        old_nodes = block.old_nodes[is_known]
        old_starts = build.shared("old-nodes")["starts"]
        cell = cell_of_nodes(old_nodes, old_starts)
        local_nodes = (old_nodes - old_starts[cell]).astype(np.int32)
        mail["known"] = Mail(cell, {"rows": all_rows[is_known], "nodes": local_nodes})
    return Outcome(report, mail=mail)


def _points_for_cells(quantizer: Quantizer, columns: Columns, leaf_count: int) -> dict[str, Mail]:
    """Return the tables of a block's distinct points with their nearest leaves, and of copies."""
    rows = columns["rows"]
    points = quantizer.cells.like(columns["points"])
    original = first_copies(points.points)
    is_original = original == np.arange(len(points))
    distinct = np.flatnonzero(is_original)
    copies = np.flatnonzero(~is_original)

    leaves = np.zeros((len(points), leaf_count), np.int32)
    if len(distinct):
        queries = points.take(distinct) if len(copies) else points
        leaves[distinct] = quantizer.nearest(queries, leaf_count)
    cell = quantizer.cell_of(leaves[original, 0])
    copy_columns = {"rows": rows[copies], "originals": rows[original[copies]]}
    return {
        "distinct": Mail(cell[distinct], columns | {"nearest_leaves": leaves}, distinct),
        "copies": Mail(cell[copies], copy_columns),
    }


def receive_rows(build: Build, cell: int, inbox: Inbox) -> CellRows:
    """Return what the blocks sent to one cell, with the copies between blocks merged."""
    quantizer = build.quantizer()
    received = inbox.read()
    if not received:
        nothing = np.zeros(0, np.int32)
        return CellRows(
            points=quantizer.cells.points[:0],
            nearest_leaves=nothing.reshape(0, 1),
            hashes=np.zeros(0, np.uint64),
            old_nodes=nothing,
            extra_columns={},
            rows=nothing,
            point_of_row=nothing,
        )

    # The candidates for the cell's points are those that were sent, after any that it had before.
    candidates = received["distinct"]
    copies = received["copies"]
    sent_rows = candidates.pop("rows")
    rows = np.append(sent_rows, copies["rows"])
    candidate_of_copy = np.searchsorted(sent_rows, copies["originals"])
    candidate_of_row = np.append(np.arange(len(sent_rows)), candidate_of_copy)
    old_count = 0
    if build.old:
        old = _old_candidates(build.old, cell, quantizer)
        old_count = len(old["points"])
        candidates = {name: np.concatenate([old[name], candidates[name]]) for name in old}
        rows = np.append(received["known"]["rows"], rows)
        candidate_of_row = np.append(received["known"]["nodes"], old_count + candidate_of_row)
    ascending = np.argsort(rows, kind="stable")
    candidate_of_row = candidate_of_row[ascending]
    first_copy_of_row = first_copies(candidates["points"])[candidate_of_row]
    distinct, first_row, point_of_row = np.unique(
        first_copy_of_row, return_index=True, return_inverse=True
    )

    # Sort the points by leaf. Inside a leaf, near points are put together where that is cheap,
    # which helps the solver's cache.
    if quantizer.cells.is_eight_bit:
        order = np.arange(len(distinct))
    else:
        order = locality_order(candidates["points"][distinct])
    own_leaf = candidates["nearest_leaves"][distinct[order], 0]
    order = order[np.argsort(own_leaf, kind="stable")]
    chosen = distinct[order]

    # A point takes the hash of one of tonight's rows, as an old node's own row may be gone.
    hashes = candidates.pop("hashes")[candidate_of_row[first_row[order]]]
    by_point = {name: values.take(chosen, axis=0) for name, values in candidates.items()}
    points = by_point.pop("points")
    nearest_leaves = by_point.pop("nearest_leaves")
    return CellRows(
        points=points,
        nearest_leaves=nearest_leaves,
        hashes=hashes,
        old_nodes=np.where(chosen < old_count, chosen, -1).astype(np.int32),
        extra_columns=by_point,
        rows=rows[ascending],
        point_of_row=np.argsort(order)[point_of_row].astype(np.int32),
    )


def _old_candidates(folder: str, cell: int, quantizer: Quantizer) -> Columns:
    """Return the nodes of a cell of the index in `folder`, with the columns of sent points."""
    points, leaves = Parts(folder).read_several(("points", "leaves"), cell)
    cell_leaves = np.arange(*quantizer.first_leaf[cell : cell + 2], dtype=np.int32)
    own_leaf = cell_leaves.repeat(np.diff(leaves["starts"]))
    return {
        "points": points["points"],
        "hashes": known_rows.stored_hashes(leaves),
        "nearest_leaves": own_leaf[:, None],
    }


def leaf_starts(quantizer: Quantizer, cell: int, nearest_leaves: Array) -> Array:
    """Return where each of a cell's leaves starts among its points, then the number of points."""
    start, stop = quantizer.first_leaf[cell : cell + 2]
    return np.searchsorted(nearest_leaves[:, 0], np.arange(start, stop + 1))
