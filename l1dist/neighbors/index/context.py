"""What the tasks that build one index share.

layout → place (by block) → settle → probe → visit → host → merge → weigh → assemble (by cell)
"""

import contextlib
import itertools
import uuid
from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from l1dist.errors import WorkerLostError
from l1dist.neighbors.clouds import Cloud
from l1dist.neighbors.leaves import Atlas
from l1dist.neighbors.space import Space
from l1dist.runtime import tasks
from l1dist.runtime.run import Run
from l1dist.store import files, graphs, groups, packs
from l1dist.store.packs import Section

# Shorter lists would leave descent too little to go by.
SHORTEST_LIST = 10


@dataclass(frozen=True)
class Build:
    """It goes with every task, so whatever grows with the cells is in scratch.

    A worker reads each such table once, and keeps it until `release`.
    """

    folder: str  # of saved tasks
    graph: str  # the folder of the graph being built
    rows: int
    neighbors: int
    exact: bool
    seed: int
    old: str | None = None  # the graph being updated
    token: str = field(default_factory=lambda: uuid.uuid4().hex)  # an attempt trusts only its own

    @property
    def list_length(self) -> int:
        return self.neighbors if self.exact else max(self.neighbors, SHORTEST_LIST)

    def kept(self, name: str, index: int, section: str) -> Section:
        return tasks.kept(self.folder, name, index, section)

    def post(self, name: str, content: Section) -> None:
        """Leave something for every later task."""
        packs.write(files.join(self.folder, f"{name}.pack"), {name: content})

    def posted(self, name: str) -> Section:
        return _shared(self, files.join(self.folder, f"{name}.pack"), name)

    def laid(self, section: str) -> Section:
        """A section that the task `layout` has kept."""
        return _shared(self, tasks.task_path(files.join(self.folder, "layout"), 0), section)

    def geometry(self) -> Section:
        return self.kept("layout", 0, "geometry")

    def atlas(self, name: str = "layout") -> Atlas:
        """The final one, or that of an earlier task of the layout."""
        return _atlas(self, name)

    def space(self) -> Space:
        return Space.from_arrays(self.laid("space").arrays)

    def starts(self) -> np.ndarray:
        """The first node of each cell, then the number of nodes."""
        return self.posted("nodes")["starts"]


@lru_cache(8)
def _shared(build: Build, path: str, section: str) -> Section:
    return packs.read(path, section)


@lru_cache(1)
def _atlas(build: Build, name: str) -> Atlas:
    return Atlas.of(build.kept(name, 0, "geometry").arrays)


def release(run: Run) -> None:
    """Free the tables for the solve. A worker that is lost meanwhile holds none."""
    _forget()
    with contextlib.suppress(WorkerLostError):
        run.runtime.everywhere(_forget)


def _forget() -> None:
    _shared.cache_clear()
    _atlas.cache_clear()


def read_points(folder: str, cell: int, space: Space) -> Cloud:
    return space.cloud(graphs.read_part(folder, "points", cell)["points"])


def read_leaves(folder: str, cell: int) -> np.ndarray:
    """The local node at which each of the cell's leaves starts, then the number of nodes."""
    return graphs.read_part(folder, "leaves", cell)["starts"]


def write_points(folder: str, cell: int, cloud: Cloud, starts: np.ndarray) -> None:
    graphs.write_part(folder, "points", cell, points=cloud.points)
    graphs.write_part(folder, "leaves", cell, starts=starts)


def fetch_points(
    folder: str, starts: np.ndarray, names: np.ndarray, like: np.ndarray
) -> np.ndarray:
    """The points of some nodes, in ascending order, straight from their cells' files on a disk."""
    out = np.empty((len(names), like.shape[1]), like.dtype)
    for cell, (first, last) in enumerate(itertools.pairwise(np.searchsorted(names, starts))):
        if first < last:
            path, rows = graphs.part_path(folder, "points", cell), names[first:last] - starts[cell]
            groups.some_rows(path, "points", rows, out[first:last])
    return out
