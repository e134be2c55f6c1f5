"""Finding new rows' neighbours in a stored index, reading only the cells that they need."""

import math
import threading
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from l1dist.linalg.partition import group_by
from l1dist.neighbors.clouds import Cloud, Side, meet, meet_all, meet_leaves
from l1dist.neighbors.index.context import read_leaves, read_points
from l1dist.neighbors.leaves import Atlas
from l1dist.neighbors.space import Space
from l1dist.store import graphs
from l1dist.store.graphs import StoredGraph

Array = np.ndarray
T = TypeVar("T")

# The most recently used parts are kept, up to about this many bytes.
CACHE_BYTES = 1 << 30
# The graph of format 1 has no leaves, so a row visits so many cells.
WHOLE_CELLS = 3


class Lookup:
    """`graph` gives the space and the counts; `folder` has the cells' leaves and points."""

    def __init__(self, graph: StoredGraph, folder: str) -> None:
        self.graph, self.folder = graph, folder
        self._cache: OrderedDict[tuple[str, int], tuple[Any, int]] = OrderedDict()
        self._lock, self._bytes = threading.Lock(), 0

    def __reduce__(self) -> tuple:
        return Lookup, (self.graph, self.folder)

    @cached_property
    def geometry(self) -> Mapping[str, Array]:
        return self.graph.geometry().arrays

    @cached_property
    def space(self) -> Space:
        return Space.from_arrays(self.geometry)

    @cached_property
    def atlas(self) -> Atlas:
        return Atlas.of(self.geometry)

    def cached(self, kind: str, cell: int, size: int, read: Callable[[], T]) -> T:
        with self._lock:
            if (kind, cell) not in self._cache:
                self._cache[kind, cell] = read(), size
                self._bytes += size
                while self._bytes > CACHE_BYTES and len(self._cache) > 1:
                    self._bytes -= self._cache.popitem(last=False)[1][1]
            self._cache.move_to_end((kind, cell))
            return self._cache[kind, cell][0]

    def neighbours(self, cloud: Cloud, k: int | None = None) -> tuple[Array, Array]:
        """The nearest nodes of each point, and their squared distances; see `lengths`."""
        meta = self.graph.meta
        guests = Side.empty(cloud, min(k or meta["neighbors"], self.graph.nodes))
        if meta["exact"]:
            for cell in range(self.graph.cells):
                meet_all(guests, self._cell(cell)[0])
            return guests.index, guests.distance
        atlas = self.atlas
        visits = meta.get("search", {}).get("alone", WHOLE_CELLS)
        chosen = atlas.nearest(
            cloud, math.ceil(visits * max((k or 0) / meta["neighbors"], 1) ** 0.5)
        )
        who, leaf = np.nonzero(chosen >= 0)[0], chosen[chosen >= 0]
        for cell, some in grouped(atlas.cell_of(leaf)):
            hosts, starts = self._cell(cell)
            meet_leaves(guests, hosts, starts, who[some], leaf[some] - atlas.first_leaf[cell])
        # Those leaves can all have been emptied by nights of deletions.
        lost = np.flatnonzero(guests.index[:, 0] < 0)
        for cell in range(self.graph.cells * bool(len(lost))):
            hosts = self._cell(cell)[0]
            meet(guests, hosts, lost, np.array([[0, len(lost), 0, len(hosts.cloud)]]))
        return guests.index, guests.distance

    def lengths(self, X: Array, index: Array, squared: Array) -> Array:
        """What `neighbours` found for the rows X, in the metric's own units."""
        space, squared = self.space, squared.astype(np.float64)
        # 8 bits cut short a row that lies outside their range.
        if space.step:
            points = space.unrounded(X)
            row, slot = np.nonzero((np.abs(points).max(axis=1) > 160)[:, None] & (index >= 0))
            squared[row, slot] = np.square(self.points_of(index[row, slot]) - points[row]).sum(1)
        return space.distances(squared)

    def rows_of(self, nodes: Array) -> Array:
        """The first row of each of some nodes."""

        def first(cell: int) -> Array:
            def read() -> Array:
                return graphs.first_rows(graphs.read_part(self.folder, "members", cell))

            return self.cached("rows", cell, 4 * self.graph.meta["nodes"][cell], read)

        return self._gathered(nodes, first, np.empty(len(nodes), np.int64))

    def points_of(self, nodes: Array) -> Array:
        out = np.empty((len(nodes), self.space.dimensions))
        return self._gathered(nodes, lambda cell: self._cell(cell)[0].cloud.points, out)

    def _gathered(self, nodes: Array, of_cell: Callable[[int], Array], out: Array) -> Array:
        starts = self.graph.starts
        for cell, places in grouped(np.searchsorted(starts, nodes, "right") - 1):
            out[places] = of_cell(cell)[nodes[places] - starts[cell]]
        return out

    def _cell(self, cell: int) -> tuple[Side, Array]:
        def read() -> tuple[Side, Array]:
            cloud = read_points(self.folder, cell, self.space)
            return Side.numbered(cloud, first=self.graph.starts[cell]), read_leaves(
                self.folder, cell
            )

        each = self.space.dimensions * (2 if self.space.step else 4)  # 8-bit ones are also rough
        return self.cached("points", cell, each * self.graph.meta["nodes"][cell], read)


def grouped(cells: Array) -> list[tuple[int, Array]]:
    """Each distinct cell, with the positions that hold it."""
    found, place = np.unique(cells, return_inverse=True)
    return list(zip(found.tolist(), group_by(place, len(found)), strict=False))
