"""What the tasks that build one index share.

layout → place (by block) → settle → probe → visit → host → merge → weigh → assemble (by cell)
"""

import itertools
from dataclasses import dataclass

import numpy as np

from l1dist.neighbors.clouds import Cloud
from l1dist.neighbors.leaves import Atlas
from l1dist.neighbors.space import Space
from l1dist.runtime import tasks
from l1dist.store import files, graphs, groups, packs
from l1dist.store.packs import Section

# Shorter lists would leave descent too little to go by.
SHORTEST_LIST = 10


@dataclass(frozen=True)
class Build:
    """It goes with every task, so whatever grows with the cells is in scratch."""

    folder: str  # of saved tasks
    graph: str  # the folder of the graph being built
    rows: int
    neighbors: int
    exact: bool
    seed: int
    old: str | None = None  # the graph being updated

    @property
    def list_length(self) -> int:
        return self.neighbors if self.exact else max(self.neighbors, SHORTEST_LIST)

    def kept(self, name: str, index: int, section: str) -> Section:
        return tasks.kept(self.folder, name, index, section)

    def post(self, name: str, content: Section) -> None:
        """Leave something for every later task."""
        packs.write(files.join(self.folder, f"{name}.pack"), {name: content})

    def posted(self, name: str) -> Section:
        return packs.read(files.join(self.folder, f"{name}.pack"), name)

    def geometry(self) -> Section:
        return self.kept("layout", 0, "geometry")

    def atlas(self) -> Atlas:
        return Atlas.of(self.geometry().arrays)

    def space(self) -> Space:
        return Space.from_arrays(self.kept("layout", 0, "space").arrays)

    def starts(self) -> np.ndarray:
        """The first node of each cell, then the number of nodes."""
        return self.posted("nodes")["starts"]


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
