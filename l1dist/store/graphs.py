"""A stored graph and its index.

A node is a distinct row, so duplicate rows share one. The nodes are divided among cells, which are
regions of the space, and are numbered cell by cell. Each cell stores a few parts, such as its
edges, and each part is a Zarr group. docs/formats.md lists their arrays.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from l1dist.store import cache, concurrency, earlier_formats, files, groups, packs
from l1dist.store.packs import Section

Array = np.ndarray
T = TypeVar("T")

# The parts that every cell has.
GRAPH_PARTS = ("edges", "members")
# The parts that form the index. A given graph and a lean result lack them.
INDEX_PARTS = ("leaves", "points", "lists")
# So many remote cells are read at the same time, and so are in memory together.
CELLS_AT_ONCE = 8


def _part_name(kind: str, cell: int) -> str:
    return f"{kind}/{cell:05d}"


def part_path(folder: str, kind: str, cell: int) -> str:
    """Return the path of the group that holds one part of a cell."""
    return files.join(folder, _part_name(kind, cell))


def write_part(folder: str, kind: str, cell: int, **arrays: Array) -> None:
    """Save `arrays` in scratch, as one part of a cell.

    In an object store, the metadata of its arrays is first written when the result is published.
    """
    path = part_path(folder, kind, cell)
    groups.write(path, Section(arrays), for_zarr=not files.is_remote(folder))


def read_part(folder: str, kind: str, cell: int) -> Section:
    """Return one part of a cell."""
    return groups.read(part_path(folder, kind, cell))


def write_cell(
    folder: str, cell: int, W: sparse.csr_array, rows: Array, nodes: Array, piece: Array
) -> None:
    """Store a cell's edges and members.

    `W` has a row for each of the cell's nodes. `rows` are the input rows in the cell, and `nodes`
    has the node of each, counted within the cell. `piece` numbers the connected pieces of the cell.
    """
    edges = {
        "indptr": W.indptr.astype("i8"),
        "columns": W.indices.astype("i4"),
        "weights": W.data.astype("f4"),
    }
    members = {"rows": rows.astype("i4"), "nodes": nodes.astype("i4"), "piece": piece.astype("i4")}
    write_part(folder, "edges", cell, **edges)
    write_part(folder, "members", cell, **members)


def first_rows(members: Section) -> Array:
    """Return the first input row of each of a cell's nodes."""
    first = np.empty(members["nodes"].max(initial=-1) + 1, np.int32)
    # The last assignment to a place wins, so going backwards leaves the first row.
    first[members["nodes"][::-1]] = members["rows"][::-1]
    return first


@dataclass(frozen=True)
class Parts:
    """Reads the parts of a graph's cells. It is small enough to send with each task."""

    folder: str
    format: int = 2  # of the result; every format from 2 on stores its graph alike
    cached: cache.FixedFolders | None = None  # under which processes keep the files of a new graph

    def read(self, kind: str, cell: int) -> Section:
        """Return one part of a cell."""
        if earlier_formats.uses_packs(self.format):
            return earlier_formats.read_packed_cell(self.folder, kind, cell)
        with cache.keeping(self.cached):
            return read_part(self.folder, kind, cell)

    def read_several(self, kinds: Iterable[str], cell: int) -> list[Section]:
        """Return some parts of a cell."""
        return files.each(self.folder, lambda kind: self.read(kind, cell), kinds)

    def verify(self, kinds: tuple[str, ...], cell: int) -> None:
        """Check some parts of a cell against their checksums."""

        def verify_part(kind: str) -> None:
            if earlier_formats.uses_packs(self.format):
                self.read(kind, cell)
            else:
                groups.verify(part_path(self.folder, kind, cell))

        files.each(self.folder, verify_part, kinds)

    def copy(self, kinds: tuple[str, ...], cell: int, target: str, may_link: bool) -> None:
        """Copy some parts of a cell to the graph at `target`, by hard links if `may_link`."""

        def copy_part(kind: str) -> None:
            path = part_path(target, kind, cell)
            if earlier_formats.uses_packs(self.format):
                groups.write(path, self.read(kind, cell))
            else:
                groups.copy(part_path(self.folder, kind, cell), path, may_link=may_link)

        files.each(self.folder, copy_part, kinds)

    def link(self, kinds: tuple[str, ...], cell: int, target: str) -> bool:
        """Do as `copy` by hard links, without any check. Return whether that was possible."""
        return all(
            groups.link(part_path(self.folder, kind, cell), part_path(target, kind, cell))
            for kind in kinds
        )

    def cell_inventory(self, kinds: tuple[str, ...], cell: int) -> groups.Inventory:
        """Return the files of some parts of a cell, relative to the graph's folder."""
        return self.inventory([_part_name(kind, cell) for kind in kinds])

    def inventory(self, names: Sequence[str]) -> groups.Inventory:
        """Return the files of the named groups. All are relative to the graph's folder."""
        paths = [files.join(self.folder, name) for name in names]
        with cache.keeping(self.cached):
            inventories = files.each(self.folder, groups.inventory, paths)
        return {
            f"{group}/{name}": text
            for group, inventory in zip(names, inventories, strict=True)
            for name, text in inventory.items()
        }


@dataclass(frozen=True)
class StoredGraph:
    """A handle to a stored graph. It holds a few numbers for each cell, and never the edges.

    `meta` is stored as JSON. For every graph it has:

        key          the fingerprint of the input and the settings
        rows         the number of input rows
        nodes        the number of nodes in each cell
        entries      the number of edge weights in each cell
        recall       the share of the true neighbours that the search found
        warnings     what the build had to tell the user

    A graph of nearest neighbours adds:

        neighbors    how many neighbours each node has
        exact        whether the search was exact
        radius       for each cell, a squared distance that holds nearly all its nodes' neighbours
        search       what the last build from scratch measured
        point_bytes  the size of a stored point, if the graph has an index
        words        how much the words of the rows' texts count, if they do
        asked_words  then also the value of `--words`, or None if it was left out
    """

    folder: str
    meta: dict[str, Any]
    format: int = 2
    rebuilt: str | None = None  # why this run did not update the previous index
    cached: cache.FixedFolders | None = None  # under which processes keep the files of a new graph

    @classmethod
    def open(cls, folder: str, format: int = 2) -> "StoredGraph":
        """Return the graph in `folder`, which belongs to a result of this `format`."""
        if earlier_formats.uses_packs(format):
            root = earlier_formats.read_packed_graph(folder, "meta")
        else:
            root = groups.read(folder)
        return cls(folder, root.meta, format)

    @classmethod
    def commit(
        cls,
        folder: str,
        meta: dict[str, Any],
        components: Mapping[str, Array],
        geometry: Mapping[str, Array],
        blank: Array | None = None,
        lexicon: Mapping[str, Array] | None = None,
    ) -> "StoredGraph":
        """Store what describes the whole graph, and return it. Every cell must be in place."""
        graph = cls(folder, meta)
        content: dict[str, Any] = {"components": components, "space": geometry}
        for kind in graph.kinds:
            content[kind] = {}  # the parent group of that part of every cell
        if meta.get("blank"):
            content["blank"] = {"rows": blank}
        if graph.has_lexicon:
            content["lexicon"] = lexicon
        with concurrency.writing_together():
            for name, arrays in content.items():
                groups.write(files.join(folder, name), Section(arrays))
        groups.write(folder, Section(meta=meta))
        return graph

    def copy_description(self, folder: str, meta: dict[str, Any]) -> "StoredGraph":
        """Store all of the graph but its cells in `folder`, with `meta`, and return that graph."""
        has_lexicon = StoredGraph(folder, meta).has_lexicon
        return StoredGraph.commit(
            folder,
            meta,
            self.components().arrays,
            self.geometry().arrays,
            self.blank_rows(),
            self.lexicon().arrays if has_lexicon else None,
        )

    @property
    def rows(self) -> int:
        """The number of input rows."""
        return self.meta["rows"]

    @property
    def cells(self) -> int:
        """The number of cells."""
        return len(self.meta["nodes"])

    @property
    def has_points(self) -> bool:
        """Whether the graph has an index, which holds each node's point."""
        return "point_bytes" in self.meta

    @property
    def word_weight(self) -> float:
        """How much the words of the rows' texts count beside their vectors, or 0."""
        return self.meta.get("words", 0.0)

    @property
    def has_lexicon(self) -> bool:
        """Whether the graph can read new texts. A lean one cannot, since that would show words."""
        return self.has_points and self.word_weight > 0

    @cached_property
    def starts(self) -> Array:
        """The first node of each cell, followed by the number of nodes."""
        return np.cumsum([0, *self.meta["nodes"]], dtype=np.int64)

    @property
    def nodes(self) -> int:
        """The number of nodes."""
        return int(self.starts[-1])

    @property
    def parts(self) -> Parts:
        """The reader of the cells' parts."""
        return Parts(self.folder, self.format, self.cached)

    @property
    def kinds(self) -> tuple[str, ...]:
        """The parts that each cell has."""
        return GRAPH_PARTS + INDEX_PARTS if self.has_points else GRAPH_PARTS

    def edges(self, cell: int) -> Section:
        """Return a cell's rows of the weight matrix, as `indptr`, `columns` and `weights`."""
        return self.parts.read("edges", cell)

    def members(self, cell: int) -> Section:
        """Return a cell's `rows`, `nodes` and `piece`, as `write_cell` describes them."""
        return self.parts.read("members", cell)

    def _whole(self, name: str) -> Section:
        """Return one of the groups that describe the whole graph."""
        if earlier_formats.uses_packs(self.format):
            return earlier_formats.read_packed_graph(self.folder, name)
        with cache.keeping(self.cached):
            return groups.read(files.join(self.folder, name))

    @property
    def whole_groups(self) -> list[str]:
        """The names of the groups that describe the whole graph."""
        names = ["components", "space"]
        if self.meta.get("blank"):
            names.append("blank")
        if self.has_lexicon:
            names.append("lexicon")
        return names

    def verify_whole(self) -> None:
        """Check everything but the cells against its checksums."""
        for name in self.whole_groups:
            if earlier_formats.uses_packs(self.format):
                self._whole(name)
            else:
                groups.verify(files.join(self.folder, name))

    def components(self) -> Section:
        """Return the graph's connected components, of which component 0 has the most nodes.

        `of_piece` has the component of each piece of a cell. `size` and `bridge` have a value for
        each component. Its bridge is the nearest node of a larger component, or −1.
        """
        return self._whole("components")

    def geometry(self) -> Section:
        """Return the arrays that place a point in the index, or none for a given graph.

        They hold the transformation of the rows, the centres of the cells and of their
        subdivisions, and figures that were measured on a sample.
        """
        return self._whole("space")

    def lexicon(self) -> Section:
        """Return the arrays that turn a text into word coordinates, if the graph has them."""
        return self._whole("lexicon") if self.has_lexicon else Section()

    def blank_rows(self) -> Array:
        """Return the rows that carry no information, in order. They belong to no cell."""
        return self._whole("blank")["rows"] if self.meta.get("blank") else np.zeros(0, np.int32)

    @cached_property
    def node_of(self) -> Array:
        """The node of each row, or −1 for a blank row. Computing it reads every cell."""
        return self._node_of(self.each_cell(self.members, range(self.cells)))

    def read_node_of(self, map_cells: Callable[..., list[Section]]) -> None:
        """Compute `node_of` now. If the graph is remote, tasks read its cells.

        `map_cells` is the method `map` of a runtime.
        """
        if files.is_remote(self.folder) and "node_of" not in vars(self):
            calls = [("members", cell) for cell in range(self.cells)]
            vars(self)["node_of"] = self._node_of(map_cells("members", self.parts.read, calls))

    def _node_of(self, members_by_cell: Iterable[Section]) -> Array:
        nodes = np.full(self.rows, -1, np.int32)
        for cell, members in enumerate(members_by_cell):
            nodes[members["rows"]] = self.starts[cell] + members["nodes"]
        return nodes

    def each_cell(self, read: Callable[[int], T], cells: Sequence[int]) -> Iterator[T]:
        """Yield what `read` returns for each cell. Remote cells are read a few at a time."""
        step = CELLS_AT_ONCE if files.is_remote(self.folder) else 1
        for start in range(0, len(cells), step):
            yield from files.each(self.folder, read, cells[start : start + step])

    def take(self, kind: str, name: str, nodes: Array) -> Array:
        """Return the values of `nodes` in the array `name` of the part `kind`.

        That array must have a value for each node. Only the cells that hold `nodes` are read.
        """
        order = np.argsort(nodes, kind="stable")
        cuts = np.searchsorted(nodes[order], self.starts)
        # Even for no nodes one cell is read, to learn the type and shape of the values.
        cells = np.flatnonzero(np.diff(cuts)).tolist() or [0]
        values = None
        parts = self.each_cell(partial(self.parts.read, kind), cells)
        for cell, part in zip(cells, parts, strict=True):
            stored = part[name]
            if values is None:
                values = np.empty((len(nodes), *stored.shape[1:]), stored.dtype)
            positions = order[cuts[cell] : cuts[cell + 1]]
            values[positions] = stored[nodes[positions] - self.starts[cell]]
        return np.asarray(values)

    def __reduce__(self) -> tuple:
        """Pickle the handle without the cached `node_of`, which is too large for a task."""
        return StoredGraph, (self.folder, self.meta, self.format, self.rebuilt, self.cached)

    def to_scipy(self) -> sparse.csr_array:
        """Return the whole graph, with a row and a column for each input row.

        A node's edges go to its first row. Each duplicate is joined to that row with weight 1.
        """
        node_of = self.node_of
        _, first_row = np.unique(node_of, return_index=True)
        first_row = first_row[-self.nodes :].astype(np.int32)  # without the entry for blank rows
        is_duplicate = (first_row[node_of] != np.arange(self.rows)) & (node_of >= 0)
        duplicates = np.flatnonzero(is_duplicate).astype(np.int32)
        originals = first_row[node_of[duplicates]]

        edges = list(self.each_cell(self.edges, range(self.cells)))
        degrees = np.concatenate([np.diff(part["indptr"]) for part in edges])
        edge_rows = np.repeat(first_row, degrees)
        edge_columns = first_row[packs.joined(edges, "columns")]
        edge_weights = packs.joined(edges, "weights")

        rows = np.concatenate([edge_rows, duplicates, originals])
        columns = np.concatenate([edge_columns, originals, duplicates])
        weights = np.append(edge_weights, np.ones(2 * len(duplicates), np.float32))
        return sparse.csr_array((weights, (rows, columns)), shape=(self.rows, self.rows))
