"""The shuffle of the input's rows to their cells, and what a cell receives from it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from l1dist.io.features import Features
from l1dist.neighbors.cells import locality_order
from l1dist.neighbors.index import scanner, texts
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.scanner import Scan
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.point_sets import PointSet
from l1dist.neighbors.rows import first_copies, row_hashes
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Inbox, Mail, Outcome
from l1dist.store import packs
from l1dist.store.packs import Section, joined, section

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
    extra_columns: dict[str, Array]  # for each point, whatever else was sent with it
    rows: Array  # ascending
    point_of_row: Array  # a position in `points` for each of `rows`


def place_rows(run: Run, build: Build, scan: Scan, cells: int) -> Placed:
    """Shuffle the rows to their cells, with one task for each block of the input."""
    blocks: list[tuple] = [(scan.features, *block) for block in scan.blocks]
    if build.old and scan.encoded and np.array_equal(scan.encoded.blank, scan.blank):
        # The scan has saved each block's points, so the input need not be read again.
        blocks = [(*block, path) for block, path in zip(blocks, scan.sample, strict=True)]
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
    saved_points: str | None = None,
    read_extra: ColumnReader | None = None,
) -> Outcome:
    """Send each distinct point of a block to the cell of its nearest leaf.

    A row that repeats an earlier one of the block is sent as just the two row numbers. Blank rows
    are only reported. `saved_points` is the path of the block's points, if the scan saved them.
    """
    space = build.space()
    if saved_points:
        encoded = packs.read(saved_points, scanner.ENCODED)
    else:
        X = scanner.read_again(features, start, stop, fingerprint)
        encoded = scanner.encode_block(space, X, texts.block_words(build, space, start))
        del X
    rows = np.arange(start, stop, dtype=np.int32)
    is_blank = encoded["blank"]
    report = section(outliers=rows[encoded["clipped"] & ~is_blank], blank=rows[is_blank])
    if is_blank.all():
        return Outcome(report)

    columns = {"rows": rows, "points": encoded["points"]}
    if read_extra:
        columns |= read_extra(start, stop)
    if is_blank.any():
        columns = {name: values[~is_blank] for name, values in columns.items()}
    rows = columns["rows"]
    block = space.point_set(columns["points"])
    original = first_copies(block.points)
    is_original = original == np.arange(len(block))
    distinct = np.flatnonzero(is_original)
    copies = np.flatnonzero(~is_original)

    # A new approximate build keeps a short list of leaves, since the search will probe them.
    quantizer = build.quantizer()
    own_leaf_only = build.old or build.exact or read_extra
    leaves = _nearest_leaves(build, block, distinct, 1 if own_leaf_only else quantizer.short)
    columns["nearest_leaves"] = leaves
    cell = quantizer.cell_of(leaves[original, 0])
    copy_columns = {"rows": rows[copies], "originals": rows[original[copies]]}
    mail = {
        "distinct": Mail(cell[distinct], columns, distinct),
        "copies": Mail(cell[copies], copy_columns),
    }
    return Outcome(report, mail=mail)


def _nearest_leaves(build: Build, block: PointSet, wanted: Array, count: int) -> Array:
    """Return `count` leaves for each point of the block. Only the rows `wanted` are meaningful."""
    leaves = np.zeros((len(block), count), np.int32)
    if build.old:
        leaves[:, 0] = _old_leaves(build.layout_section("old-leaves"), block)
        wanted = wanted[leaves[wanted, 0] < 0]
    if len(wanted):
        queries = block.take(wanted) if len(wanted) < len(block) else block
        leaves[wanted] = build.quantizer().nearest(queries, count)
    return leaves


def _old_leaves(table: Section, block: PointSet) -> Array:
    """Return each point's leaf in the old index, or −1 if its hash is not in the sorted table."""
    hashes = row_hashes(block.points)
    order = np.argsort(hashes)  # searching in order is kinder to the cache
    position = np.empty(len(hashes), np.int64)
    position[order] = np.searchsorted(table["hashes"][:-1], hashes[order])
    return np.where(table["hashes"][position] == hashes, table["leaves"][position], -1)


def receive_rows(quantizer: Quantizer, inbox: Inbox) -> CellRows:
    """Return what the blocks sent to one cell, with the copies between blocks merged."""
    received = inbox.read()
    if not received:
        nothing = np.zeros(0, np.int32)
        return CellRows(quantizer.cells.points[:0], nothing.reshape(0, 1), {}, nothing, nothing)
    columns = received["distinct"]
    copies = received["copies"]
    distinct, point_of_row = np.unique(first_copies(columns["points"]), return_inverse=True)

    # Sort the points by leaf. Inside a leaf, near points are put together where that is cheap,
    # which helps the solver's cache.
    if quantizer.cells.is_eight_bit:
        order = np.arange(len(distinct))
    else:
        order = locality_order(columns["points"][distinct])
    own_leaf = columns["nearest_leaves"][distinct[order], 0]
    order = order[np.argsort(own_leaf, kind="stable")]
    point_of_row = np.argsort(order)[point_of_row]

    # Add the rows that were sent only as copies of another.
    rows = columns.pop("rows")
    point_of_copy = point_of_row[np.searchsorted(rows, copies["originals"])]
    point_of_row = np.append(point_of_row, point_of_copy)
    rows = np.append(rows, copies["rows"])
    ascending = np.argsort(rows, kind="stable")

    by_point = {name: values.take(distinct[order], axis=0) for name, values in columns.items()}
    points = by_point.pop("points")
    nearest_leaves = by_point.pop("nearest_leaves")
    return CellRows(
        points=points,
        nearest_leaves=nearest_leaves,
        extra_columns=by_point,
        rows=rows[ascending],
        point_of_row=point_of_row[ascending].astype(np.int32),
    )


def leaf_starts(quantizer: Quantizer, cell: int, nearest_leaves: Array) -> Array:
    """Return where each of a cell's leaves starts among its points, then the number of points."""
    start, stop = quantizer.first_leaf[cell : cell + 2]
    return np.searchsorted(nearest_leaves[:, 0], np.arange(start, stop + 1))
