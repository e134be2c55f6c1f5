"""Finding new rows' neighbours in a stored index, reading only the cells that they need."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from l1dist.index.build import read_leaves, read_points
from l1dist.knn.clouds import Cloud, Side, meet, meet_all, meet_leaves, nearest
from l1dist.knn.space import Space
from l1dist.shard.partition import group_by, offsets
from l1dist.store.graphs import StoredGraph

Array = np.ndarray
T = TypeVar("T")

# The most recently used parts are kept, up to about this many bytes.
CACHE_BYTES = 1 << 30
# A row looks for leaves in so many of the nearest cells, and visits at least so many leaves.
NEAR_CELLS, FEWEST_VISITS = 16, 16


class Lookup:
    """`graph` gives the space and the counts; `folder` has the cells' leaves and points."""

    def __init__(self, graph: StoredGraph, folder: str) -> None:
        self.graph, self.folder = graph, folder
        self._cache: OrderedDict[tuple[str, int], tuple[Any, int]] = OrderedDict()
        self._lock, self._bytes = threading.Lock(), 0

    def __reduce__(self) -> tuple:
        return Lookup, (self.graph, self.folder)

    @cached_property
    def _geometry(self) -> tuple[Space, Cloud]:
        geometry = self.graph.geometry()
        space = Space.from_arrays(geometry.arrays)
        return space, space.cloud(geometry["centres"])

    @property
    def space(self) -> Space:
        return self._geometry[0]

    def cached(self, kind: str, cell: int, size: int, read: Callable[[], T]) -> T:
        with self._lock:
            if (kind, cell) not in self._cache:
                self._cache[kind, cell] = read(), size
                self._bytes += size
                while self._bytes > CACHE_BYTES and len(self._cache) > 1:
                    self._bytes -= self._cache.popitem(last=False)[1][1]
            self._cache.move_to_end((kind, cell))
            return self._cache[kind, cell][0]

    def neighbours(self, cloud: Cloud) -> tuple[Array, Array]:
        """The nearest nodes of each point, and their squared distances."""
        meta = self.graph.meta
        guests = Side.empty(cloud, min(meta["neighbors"], self.graph.nodes))
        if meta["exact"]:
            for cell in range(self.graph.cells):
                meet_all(guests, self._points(cell))
            return guests.index, guests.distance
        first_leaf, chosen = offsets(meta["leaves"]), self._leaves_of(cloud)
        who, slot = np.nonzero(chosen >= 0)
        leaf = chosen[who, slot]
        for cell, visits in grouped(np.searchsorted(first_leaf, leaf, "right") - 1):
            starts, within = self._leaves(cell)[1], leaf[visits] - first_leaf[cell]
            meet_leaves(guests, self._points(cell), starts, who[visits], within)
        return guests.index, guests.distance

    def points(self, cell: int) -> Array:
        return self._points(cell).cloud.points

    def _leaves_of(self, cloud: Cloud) -> Array:
        visits = self.graph.meta.get("search", {}).get("alone", {}).get("visits", 0)
        chosen = Side.empty(cloud, max(FEWEST_VISITS, round(visits)))
        near = nearest(cloud, self._geometry[1], NEAR_CELLS)[0]
        for cell, places in grouped(near.ravel()):
            centres = self._leaves(cell)[0]
            meet(
                chosen,
                centres,
                places // near.shape[1],
                np.array([[0, len(places), 0, len(centres.cloud)]]),
            )
        return chosen.index

    def _points(self, cell: int) -> Side:
        def read() -> Side:
            cloud = read_points(self.folder, cell, self.space)
            return Side.numbered(cloud, first=self.graph.starts[cell])

        each = self.space.dimensions * (2 if self.space.step else 4)  # 8-bit ones are also rough
        return self.cached("points", cell, each * self.graph.meta["nodes"][cell], read)

    def _leaves(self, cell: int) -> tuple[Side, Array]:
        counts = self.graph.meta["leaves"]

        def read() -> tuple[Side, Array]:
            cut = read_leaves(self.folder, cell, self.space)
            return Side.numbered(cut.centres, first=sum(counts[:cell])), cut.starts

        return self.cached("leaves", cell, 4 * self.space.dimensions * counts[cell], read)


def grouped(cells: Array) -> list[tuple[int, Array]]:
    """Each distinct cell, with the positions that hold it."""
    found, place = np.unique(cells, return_inverse=True)
    return list(zip(found.tolist(), group_by(place, len(found)), strict=True))
