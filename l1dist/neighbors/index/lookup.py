"""Finding new rows' neighbours in a stored index, reading only the cells that they need."""

import math
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from cachetools import LRUCache

from l1dist.neighbors.index.cell_files import cell_of_nodes, grouped, read_leaf_starts, read_points
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.point_sets import (
    NeighborLists,
    PointSet,
    compare_all,
    compare_leaves,
    compare_ranges,
)
from l1dist.neighbors.space import Space
from l1dist.neighbors.words import Lexicon
from l1dist.store import graphs
from l1dist.store.graphs import StoredGraph

Array = np.ndarray
T = TypeVar("T")

# The most recently used parts of cells are cached, up to about this many bytes.
CACHE_BYTES = 1 << 30
# A graph of format 1 has no leaves, so a query probes this many whole cells.
FORMAT_1_NPROBE = 3
# Leaves that were laid out with words hold a vector's neighbours less closely, so it probes more.
MORE_PROBES_BY_VECTORS = 2
# 8-bit coordinates are clipped at 127. A query with one beyond this gets its distances recomputed.
NOTICEABLY_CLIPPED = 160


@dataclass(frozen=True)
class _CacheEntry:
    value: Any
    size: int  # in bytes


@dataclass(frozen=True)
class _LoadedCell:
    nodes: NeighborLists  # the cell's points, with their global nodes as ids
    leaf_starts: Array


class Lookup:
    """Searches a stored index in this process. Several threads may use it at once.

    `graph` gives the space and the counts, and `folder` has the cells' leaves and points. All
    nodes that go in or come out are global. With `ignores_words`, all word coordinates count as 0,
    so that distances are between the vectors alone.
    """

    def __init__(self, graph: StoredGraph, folder: str, ignores_words: bool = False) -> None:
        self.graph = graph
        self.folder = folder
        self.ignores_words = ignores_words
        self._cache: LRUCache[tuple[str, int], _CacheEntry] = LRUCache(
            CACHE_BYTES, getsizeof=lambda entry: entry.size
        )
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple:
        """Pickle the lookup without its cache."""
        return Lookup, (self.graph, self.folder, self.ignores_words)

    @property
    def by_vectors(self) -> "Lookup":
        """The lookup of the same index whose distances are between the vectors alone."""
        if self.ignores_words or not self.space.has_words:
            return self
        return self._without_words

    @cached_property
    def _without_words(self) -> "Lookup":
        return Lookup(self.graph, self.folder, ignores_words=True)

    @cached_property
    def lexicon(self) -> Lexicon | None:
        """The map from texts to word coordinates, or None without words and in a lean result."""
        if not self.graph.has_lexicon:
            return None
        return Lexicon.from_arrays(self.graph.lexicon().arrays)

    @cached_property
    def geometry(self) -> Mapping[str, Array]:
        return self.graph.geometry().arrays

    @cached_property
    def space(self) -> Space:
        return Space.from_arrays(self.geometry)

    @cached_property
    def quantizer(self) -> Quantizer:
        geometry = dict(self.geometry)
        if self.ignores_words:
            for name in geometry.keys() & {"centres", "twigs", "leaves"}:
                geometry[name] = self.space.without_words(geometry[name])
        return Quantizer.of(geometry)

    def cached(self, kind: str, cell: int, size: int, read: Callable[[], T]) -> T:
        """Return a part of a cell, of about `size` bytes, from the cache or else from `read`."""
        with self._lock:
            if (kind, cell) not in self._cache:
                # A part that is larger than the whole cache is kept too, but alone.
                self._cache[kind, cell] = _CacheEntry(read(), min(size, int(self._cache.maxsize)))
            return self._cache[kind, cell].value

    def neighbours(
        self,
        queries: PointSet,
        k: int | None = None,
        own_nodes: Array | None = None,
        nprobe: int | None = None,
    ) -> tuple[Array, Array]:
        """Return the k nearest nodes to each query, and their squared distances.

        By default, k is that of the graph. `lengths` converts the distances to the metric's units.
        If the queries are stored points, `own_nodes` keeps each one out of its own list.
        `nprobe` replaces the number of leaves that each query probes.
        """
        k = k or self.graph.meta["neighbors"]
        found = NeighborLists.empty(self._compared(queries), min(k, self.graph.nodes), own_nodes)
        if self.graph.meta["exact"]:
            for cell in range(self.graph.cells):
                compare_all(found, self._cell(cell).nodes)
        else:
            self._probe_leaves(found, nprobe or self.nprobe(k))
            self._search_everywhere_if_empty(found)
        return found.index, found.distance

    def _compared(self, points: PointSet) -> PointSet:
        """Return the points as this lookup compares them."""
        if not self.ignores_words:
            return points
        return points.like(self.space.without_words(points.points))

    def nprobe(self, k: int) -> int:
        """Return the stored number of probes, raised if k is more than it was chosen for."""
        meta = self.graph.meta
        stored = meta.get("search", {}).get("alone", FORMAT_1_NPROBE)
        if self.ignores_words:
            stored *= MORE_PROBES_BY_VECTORS
        return math.ceil(stored * max(k / meta["neighbors"], 1) ** 0.5)

    def _probe_leaves(self, found: NeighborLists, nprobe: int) -> None:
        chosen = self.quantizer.nearest(found.point_set, nprobe)
        query, slot = np.nonzero(chosen >= 0)
        leaf = chosen[query, slot]
        for cell, probes in grouped(self.quantizer.cell_of(leaf)):
            loaded = self._cell(cell)
            local_leaf = leaf[probes] - self.quantizer.first_leaf[cell]
            compare_leaves(found, loaded.nodes, loaded.leaf_starts, query[probes], local_leaf)

    def _search_everywhere_if_empty(self, found: NeighborLists) -> None:
        """Search all cells for the queries whose leaves had all been emptied by updates."""
        unanswered = np.flatnonzero(found.index[:, 0] < 0)
        if not len(unanswered):
            return
        for cell in range(self.graph.cells):
            nodes = self._cell(cell).nodes
            whole_cell = np.array([[0, len(unanswered), 0, len(nodes.point_set)]])
            compare_ranges(found, nodes, unanswered, whole_cell)

    def lengths(self, X: Array, index: Array, squared: Array) -> Array:
        """Return the distances that `neighbours` found for the rows X, in the metric's units.

        Those must be distances between the vectors alone: see `by_vectors`.
        """
        squared = squared.astype(np.float64)
        if self.space.step:
            # Clipping to 8 bits makes a row outside their range seem nearer than it is.
            points = self.space.unrounded(X)
            is_clipped = np.abs(points).max(axis=1) > NOTICEABLY_CLIPPED
            row, slot = np.nonzero(is_clipped[:, None] & (index >= 0))
            differences = self.points_of(index[row, slot])[:, : points.shape[1]] - points[row]
            squared[row, slot] = np.square(differences).sum(axis=1)
        return self.space.distances(squared)

    def rows_of(self, nodes: Array) -> Array:
        """Return the first input row of each of the nodes."""
        return self._gather(nodes, self._first_rows, np.empty(len(nodes), np.int64))

    def points_of(self, nodes: Array) -> Array:
        """Return the point of each of the nodes, in float64."""
        out = np.empty((len(nodes), self.space.dimensions))
        return self._gather(nodes, lambda cell: self._cell(cell).nodes.point_set.points, out)

    def _gather(self, nodes: Array, values_of_cell: Callable[[int], Array], out: Array) -> Array:
        starts = self.graph.starts
        for cell, positions in grouped(cell_of_nodes(nodes, starts)):
            out[positions] = values_of_cell(cell)[nodes[positions] - starts[cell]]
        return out

    def _first_rows(self, cell: int) -> Array:
        def read() -> Array:
            return graphs.first_rows(graphs.read_part(self.folder, "members", cell))

        return self.cached("rows", cell, 4 * self.graph.meta["nodes"][cell], read)

    def _cell(self, cell: int) -> _LoadedCell:
        def read() -> _LoadedCell:
            points = self._compared(read_points(self.folder, cell, self.space))
            nodes = NeighborLists.numbered(points, first=self.graph.starts[cell])
            return _LoadedCell(nodes, read_leaf_starts(self.folder, cell))

        value_bytes = 2 if self.space.step else 4  # an 8-bit point also has a rough copy
        size = value_bytes * self.space.dimensions * self.graph.meta["nodes"][cell]
        return self.cached("points", cell, size, read)
