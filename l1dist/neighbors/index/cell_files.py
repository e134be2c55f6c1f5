"""Reading and writing the points and leaves of an index's cells."""

import numpy as np

from l1dist.linalg.partition import group_by
from l1dist.neighbors.point_sets import PointSet
from l1dist.neighbors.space import Space
from l1dist.store import files, graphs, groups

Array = np.ndarray


def cell_of_nodes(nodes: Array, node_starts: Array) -> Array:
    """Return the cell of each global node, given the first node of each cell."""
    return np.searchsorted(node_starts, nodes, "right") - 1


def grouped(cells: Array) -> list[tuple[int, Array]]:
    """Return each distinct value of `cells`, with the positions that hold it."""
    distinct, group = np.unique(cells, return_inverse=True)
    return list(zip(distinct.tolist(), group_by(group, len(distinct)), strict=False))


def read_points(folder: str, cell: int, space: Space) -> PointSet:
    """Return the points of a cell's nodes."""
    return space.point_set(graphs.read_part(folder, "points", cell)["points"])


def read_leaf_starts(folder: str, cell: int) -> Array:
    """Return the local node at which each of a cell's leaves starts, then its number of nodes."""
    return groups.read(graphs.part_path(folder, "leaves", cell), "starts")["starts"]


def write_points(folder: str, cell: int, points: Array, leaf_starts: Array, hashes: Array) -> None:
    """Store a cell's points and leaves. For the nodes' `hashes`, see `known_rows`."""
    graphs.write_part(folder, "points", cell, points=points)
    graphs.write_part(folder, "leaves", cell, starts=leaf_starts, hashes=hashes)


def fetch_points(folder: str, node_starts: Array, nodes: Array, like: Array) -> Array:
    """Return the points of ascending global `nodes`, read from their cells' files.

    The result has the width and type of `like`.
    """
    points = np.empty((len(nodes), like.shape[1]), like.dtype)
    cell_bounds = np.searchsorted(nodes, node_starts)

    def fetch(cell: int) -> None:
        start, stop = cell_bounds[cell : cell + 2]
        if start < stop:
            path = graphs.part_path(folder, "points", cell)
            local_nodes = nodes[start:stop] - node_starts[cell]
            groups.some_rows(path, "points", local_nodes, points[start:stop])

    files.each(folder, fetch, range(len(node_starts) - 1))
    return points
