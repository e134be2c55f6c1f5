"""Encoding a block of rows, apart from those that the previous index knows by their hashes.

An index stores for each node the hash of one row that has exactly the node's point. Any other row
is encoded as a new one would be, and finds its node by its point. So the hashes only save work.
"""

from __future__ import annotations

import uuid
import zlib
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING

import numpy as np

from l1dist.linalg.partition import locate
from l1dist.neighbors import terms
from l1dist.neighbors.space import Space
from l1dist.neighbors.words import Lexicon
from l1dist.runtime.run import Run
from l1dist.store import files, graphs, packs
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section, section

if TYPE_CHECKING:
    import pyarrow as pa

Array = np.ndarray

# The hash that is stored for a node whose rows must always be encoded.
NO_HASH = 0
# Every worker reads a table of the old nodes' hashes, at 12 bytes a node. With more nodes than
# this the table stays empty.
MOST_TABULATED_NODES = 10_000_000


@dataclass(frozen=True)
class EncodedBlock:
    """The rows of a block. Each is blank, or has a node in the previous index, or is encoded."""

    blank: Array  # a mask of all the rows
    old_nodes: Array  # for each row, its global node in the previous index, or −1
    encoded: Array  # the positions of the other rows, which the following arrays describe
    points: Array
    hashes: Array  # to be stored with the points
    clipped: Array  # a mask of the rows that lie far outside the range of 8-bit points


@dataclass(frozen=True)
class Encoder:
    """Turns rows into points."""

    space: Space
    table: str | None = None  # the path that `tabulate` returned, if an index is being updated
    lexicon: Lexicon | None = None  # if the points have words

    def __call__(self, X: Array, row_hashes: Array, texts: pa.Array | None = None) -> EncodedBlock:
        """Return the block of the rows X. Their `texts` are given if there is a lexicon."""
        # The same bytes are other values in another type.
        hashes = row_hashes + np.uint64(zlib.crc32(X.dtype.name.encode()))
        if texts is not None:
            hashes += terms.text_hashes(texts)
        blank = self.space.is_blank(X)
        old_nodes = np.full(len(X), -1, np.int32)
        if self.table:
            old_nodes[~blank] = _old_nodes(self.table, hashes[~blank])

        encoded = np.flatnonzero(~blank & (old_nodes < 0))
        if len(encoded) < len(X):
            X = X[encoded]
        words = None
        if texts is not None and len(encoded):
            assert self.lexicon is not None
            words = self.lexicon(texts.take(encoded))
        points, clipped = self.space.encode(X, words)
        hashes = hashes[encoded]
        hashes[clipped] = NO_HASH  # so that the next night warns of them too
        return EncodedBlock(blank, old_nodes, encoded, points.points, hashes, clipped)


def tabulate(run: Run, old: StoredGraph) -> str:
    """Have a task save the table of an index's hashes in scratch, and return its path."""
    path = files.join(run.folder("hashes", uuid.uuid4().hex), "table.pack")
    cells = old.cells if old.nodes <= MOST_TABULATED_NODES else 0
    run.runtime.map("members", _save_table, [(old.folder, cells, path)])
    return path


def stored_hashes(leaves: Section) -> Array:
    """Return the hashes in a cell's part "leaves". Formats before 4 stored none."""
    if "hashes" in leaves.arrays:
        return leaves["hashes"]
    return np.full(leaves["starts"][-1], NO_HASH, np.uint64)


def _save_table(graph_folder: str, cells: int, path: str) -> None:
    """Save the sorted hashes of an index, each with its global node."""

    def hashes_of(cell: int) -> Array:
        return stored_hashes(graphs.read_part(graph_folder, "leaves", cell))

    by_cell = files.each(graph_folder, hashes_of, range(cells))
    hashes = np.concatenate([np.zeros(0, np.uint64), *by_cell])
    nodes = np.argsort(hashes)
    nodes = nodes[np.count_nonzero(hashes == NO_HASH) :]
    packs.write(path, [section(hashes=hashes[nodes], nodes=nodes.astype(np.int32))])


@lru_cache(1)
def read_table(path: str) -> Section:
    """Return a saved table, which this process keeps until the index is built."""
    return packs.read(path)


def _old_nodes(table_path: str, hashes: Array) -> Array:
    """Return the node that has each hash in the table, or −1."""
    table = read_table(table_path)
    order = np.argsort(hashes)  # searching in order is kinder to the cache
    is_found, places = locate(table["hashes"], hashes[order])
    nodes = np.full(len(hashes), -1, np.int32)
    nodes[order[is_found]] = table["nodes"][places]
    return nodes
