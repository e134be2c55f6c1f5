"""A stored graph: a folder with one pack for each cell, and `graph.pack` to describe them.

A node is a distinct row. Nodes are numbered by cell, and by locality inside it.

A cell's pack has two sections. EDGES: `indptr` (int64), `columns` (global nodes) and `weights`.
MEMBERS: `rows` (every input row whose node is here, ascending) with their local `nodes`, and for
each node its `piece` (its connected part of the cell, numbered through all cells).
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.shard.partition import offsets
from l1dist.store import files, packs

Array = np.ndarray

EDGES, MEMBERS = 0, 1
INDEX = "graph.pack"


def part_path(folder: str, cell: int) -> str:
    return files.join(folder, f"cell-{cell:05d}.pack")


def write_cell(
    folder: str, cell: int, W: sparse.csr_array, rows: Array, nodes: Array, piece: Array
) -> None:
    edges = packs.section(
        indptr=W.indptr.astype("<i8"), columns=W.indices.astype("<i4"), weights=W.data.astype("<f4")
    )
    members = packs.section(
        rows=rows.astype("<i4"), nodes=nodes.astype("<i4"), piece=piece.astype("<i4")
    )
    packs.write(part_path(folder, cell), [edges, members])


@dataclass(frozen=True)
class StoredGraph:
    """A handle to a stored graph. It holds a few numbers for each cell, never the edges.

    `meta` has `key` (the fingerprint of input and settings), `rows`, `recall`, `warnings`, and for
    each cell its count of `nodes` and `entries`. A kNN graph also has `neighbors`, `exact`, and
    each cell's `radius`: a squared distance that holds the neighbours of nearly all its nodes.
    """

    folder: str
    meta: dict[str, Any]

    @classmethod
    def open(cls, folder: str) -> "StoredGraph":
        return cls(folder, packs.read(files.join(folder, INDEX)).meta)

    @classmethod
    def commit(
        cls,
        folder: str,
        meta: dict[str, Any],
        components: Mapping[str, Array],
        geometry: Mapping[str, Array],
    ) -> "StoredGraph":
        """Write the index, once every cell is in place."""
        sections = [packs.Section(meta=meta), packs.Section(components), packs.Section(geometry)]
        packs.write(files.join(folder, INDEX), sections)
        return cls(folder, meta)

    @property
    def rows(self) -> int:
        return self.meta["rows"]

    @property
    def cells(self) -> int:
        return len(self.meta["nodes"])

    @property
    def has_points(self) -> bool:
        return "step" in self.meta

    @cached_property
    def starts(self) -> Array:
        """The first node of each cell, then the number of nodes."""
        return offsets(self.meta["nodes"])

    @property
    def nodes(self) -> int:
        return int(self.starts[-1])

    @property
    def paths(self) -> list[str]:
        parts = [part_path(self.folder, cell) for cell in range(self.cells)]
        return [*parts, files.join(self.folder, INDEX)]

    def edges(self, cell: int) -> packs.Section:
        return packs.read(part_path(self.folder, cell), EDGES)

    def members(self, cell: int) -> packs.Section:
        return packs.read(part_path(self.folder, cell), MEMBERS)

    def components(self) -> packs.Section:
        """`of_piece`, and by component (0 has most nodes) its `size` and its `bridge`.

        The bridge is the nearest node of a larger component, or −1.
        """
        return packs.read(files.join(self.folder, INDEX), 1)

    def geometry(self) -> packs.Section:
        """The space's arrays, the cells' `centres`, and `sample_rows` with their `sample_points`.

        A given graph has none of them.
        """
        return packs.read(files.join(self.folder, INDEX), 2)

    def to_scipy(self) -> sparse.csr_array:
        """The whole graph in input row order, with each duplicate joined to its first copy."""
        cells = range(self.cells)
        members, edges = [self.members(c) for c in cells], [self.edges(c) for c in cells]
        node_of = np.empty(self.rows, np.int32)
        for start, part in zip(self.starts, members, strict=False):
            node_of[part["rows"]] = start + part["nodes"]
        first = np.unique(node_of, return_index=True)[1].astype(np.int32)
        copies = np.flatnonzero(first[node_of] != np.arange(self.rows)).astype(np.int32)
        originals = first[node_of[copies]]
        lengths = np.concatenate([np.diff(part["indptr"]) for part in edges])
        rows = np.concatenate([np.repeat(first, lengths), copies, originals])
        columns = np.concatenate([first[packs.joined(edges, "columns")], originals, copies])
        weights = np.append(packs.joined(edges, "weights"), np.ones(2 * len(copies), np.float32))
        return sparse.csr_array((weights, (rows, columns)), shape=(self.rows, self.rows))
