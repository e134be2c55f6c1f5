"""A stored graph with its index: Zarr groups for the whole, and for each kind of part of a cell.

A node is a distinct row. Nodes are numbered by cell, and by leaf inside it. docs/formats.md lists
the arrays.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.store import files, format1, groups, packs
from l1dist.store.packs import Section

Array = np.ndarray

# The parts of a cell. Only a kNN graph that is not lean has those of the index.
GRAPH_PARTS, INDEX_PARTS = ("edges", "members"), ("leaves", "points", "lists")


def part_path(folder: str, kind: str, cell: int) -> str:
    return files.join(folder, kind, f"{cell:05d}")


def write_part(folder: str, kind: str, cell: int, **arrays: Array) -> None:
    groups.write(part_path(folder, kind, cell), Section(arrays))


def read_part(folder: str, kind: str, cell: int) -> Section:
    return groups.read(part_path(folder, kind, cell))


def write_cell(
    folder: str, cell: int, W: sparse.csr_array, rows: Array, nodes: Array, piece: Array
) -> None:
    edges = {
        "indptr": W.indptr.astype("i8"),
        "columns": W.indices.astype("i4"),
        "weights": W.data.astype("f4"),
    }
    write_part(folder, "edges", cell, **edges)
    members = {"rows": rows, "nodes": nodes, "piece": piece}
    write_part(folder, "members", cell, **{n: v.astype("i4") for n, v in members.items()})


def first_rows(members: Section) -> Array:
    """The first row of each of a cell's nodes."""
    first = np.empty(members["nodes"].max(initial=-1) + 1, np.int32)
    first[members["nodes"][::-1]] = members["rows"][::-1]  # the last write stays
    return first


@dataclass(frozen=True)
class Parts:
    """Where a graph's cells are. Small enough to send with each task."""

    folder: str
    format: int = 2

    def read(self, kind: str, cell: int) -> Section:
        return (format1.of_cell if self.format == 1 else read_part)(self.folder, kind, cell)

    def verify(self, kinds: tuple[str, ...], cell: int) -> None:
        for kind in kinds:
            if self.format == 1:
                self.read(kind, cell)
            else:
                groups.verify(part_path(self.folder, kind, cell))

    def copy(self, kinds: tuple[str, ...], cell: int, target: str, may_link: bool) -> None:
        for kind in kinds:
            path = part_path(target, kind, cell)
            if self.format == 1:
                groups.write(path, self.read(kind, cell))
            else:
                groups.copy(part_path(self.folder, kind, cell), path, may_link=may_link)


@dataclass(frozen=True)
class StoredGraph:
    """A handle to a stored graph. It holds a few numbers for each cell, never the edges.

    `meta` has `key` (the fingerprint of input and settings), `rows`, `recall`, `warnings`, and for
    each cell its count of `nodes` and `entries`. A kNN graph also has `neighbors`, `exact`, and
    each cell's `radius`: a squared distance that holds the neighbours of nearly all its nodes.
    `search` has what the last fresh build measured. With an index, there is `point_bytes`.
    """

    folder: str
    meta: dict[str, Any]
    format: int = 2
    rebuilt: str | None = None  # why this run did not update the previous index

    @classmethod
    def open(cls, folder: str, format: int = 2) -> "StoredGraph":
        found = format1.of_graph(folder, "meta") if format == 1 else groups.read(folder)
        return cls(folder, found.meta, format)

    @classmethod
    def commit(
        cls,
        folder: str,
        meta: dict[str, Any],
        components: Mapping[str, Array],
        geometry: Mapping[str, Array],
        blank: Array | None = None,
    ) -> "StoredGraph":
        """Write what describes the whole, once every cell is in place."""
        graph = cls(folder, meta)
        content: dict[str, Any] = {"components": components, "space": geometry} | {
            kind: {} for kind in graph.kinds
        }
        content |= {"blank": {"rows": blank}} if meta.get("blank") else {}
        for name, arrays in content.items():
            groups.write(files.join(folder, name), Section(arrays))
        groups.write(folder, Section(meta=meta))
        return graph

    @property
    def rows(self) -> int:
        return self.meta["rows"]

    @property
    def cells(self) -> int:
        return len(self.meta["nodes"])

    @property
    def has_points(self) -> bool:
        return "point_bytes" in self.meta

    @cached_property
    def starts(self) -> Array:
        """The first node of each cell, then the number of nodes."""
        return np.cumsum([0, *self.meta["nodes"]], dtype=np.int64)

    @property
    def nodes(self) -> int:
        return int(self.starts[-1])

    @property
    def parts(self) -> Parts:
        return Parts(self.folder, self.format)

    @property
    def kinds(self) -> tuple[str, ...]:
        return GRAPH_PARTS + INDEX_PARTS * self.has_points

    def edges(self, cell: int) -> Section:
        return self.parts.read("edges", cell)

    def members(self, cell: int) -> Section:
        return self.parts.read("members", cell)

    def _whole(self, name: str) -> Section:
        if self.format == 1:
            return format1.of_graph(self.folder, name)
        return groups.read(files.join(self.folder, name))

    def verify_whole(self) -> None:
        """Check all but the cells."""
        for name in ["components", "space"] + ["blank"] * bool(self.meta.get("blank")):
            if self.format == 1:
                self._whole(name)
            else:
                groups.verify(files.join(self.folder, name))

    def components(self) -> Section:
        """`of_piece`, and by component (0 has most nodes) its `size` and its `bridge`.

        The bridge is the nearest node of a larger component, or −1.
        """
        return self._whole("components")

    def geometry(self) -> Section:
        """The space's arrays, the cells' `centres`, their twigs and leaves, and a sample's figures.

        A given graph has none of them.
        """
        return self._whole("space")

    def blank_rows(self) -> Array:
        """The rows that mean nothing, in order. They are among no cell's members."""
        return self._whole("blank")["rows"] if self.meta.get("blank") else np.zeros(0, np.int32)

    @cached_property
    def node_of(self) -> Array:
        """Each row's node, or −1 for a blank one."""
        nodes = np.full(self.rows, -1, np.int32)
        for cell in range(self.cells):
            members = self.members(cell)
            nodes[members["rows"]] = self.starts[cell] + members["nodes"]
        return nodes

    def take(self, kind: str, name: str, nodes: Array) -> Array:
        """The lines of `nodes` in an array that has one for each node, read a cell at a time."""
        order = np.argsort(nodes, kind="stable")
        cuts, found = np.searchsorted(nodes[order], self.starts), None
        for cell in np.flatnonzero(np.diff(cuts)).tolist() or [0]:
            whole, places = self.parts.read(kind, cell)[name], order[cuts[cell] : cuts[cell + 1]]
            if found is None:
                found = np.empty((len(nodes), *whole.shape[1:]), whole.dtype)
            found[places] = whole[nodes[places] - self.starts[cell]]
        return np.asarray(found)

    def __reduce__(self) -> tuple:
        """Without `node_of`, which must not travel with tasks."""
        return StoredGraph, (self.folder, self.meta, self.format, self.rebuilt)

    def to_scipy(self) -> sparse.csr_array:
        """The whole graph in input row order, with each duplicate joined to its first copy."""
        node_of, edges = self.node_of, [self.edges(cell) for cell in range(self.cells)]
        first = np.unique(node_of, return_index=True)[1][-self.nodes :].astype(np.int32)
        is_copy = (first[node_of] != np.arange(self.rows)) & (node_of >= 0)
        copies = np.flatnonzero(is_copy).astype(np.int32)
        originals = first[node_of[copies]]
        lengths = np.concatenate([np.diff(part["indptr"]) for part in edges])
        rows = np.concatenate([np.repeat(first, lengths), copies, originals])
        columns = np.concatenate([first[packs.joined(edges, "columns")], originals, copies])
        weights = np.append(packs.joined(edges, "weights"), np.ones(2 * len(copies), np.float32))
        return sparse.csr_array((weights, (rows, columns)), shape=(self.rows, self.rows))
