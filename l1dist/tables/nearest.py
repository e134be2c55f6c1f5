"""The rows, and the labelled rows, that lie nearest to stored rows."""

from dataclasses import dataclass

import numpy as np

from l1dist.covering.greedy import squares_between
from l1dist.tables.index import Index

Array = np.ndarray

# Distances to labelled rows are computed in blocks of this many rows by as many labelled rows.
BLOCK = 2048


@dataclass(frozen=True)
class NearRows:
    """Some rows, nearest first, and their distances as users see them."""

    rows: Array
    distances: Array


def nearest_rows(index: Index, row: int, count: int) -> NearRows:
    """Return up to `count` other rows: the row's copies, and then its neighbours."""
    node = index.node_of[[row]]
    if node[0] < 0:
        return NearRows(np.zeros(0, int), np.zeros(0))
    neighbours, squares = index.neighbours(node)
    nodes = np.append(node, neighbours)
    squares = np.append(0, squares)
    found = index.rows_of(nodes[None], count + 1)
    others = np.flatnonzero(found.rows != row)[:count]
    return NearRows(found.rows[others], index.distances(squares[found.place[others]]))


def nearest_labelled(index: Index, rows: Array, labelled: Array, count: int) -> NearRows:
    """Return a line for each of `rows`, with its `count` nearest other rows among `labelled`.

    The search is exact. Lines are padded with the row −1, at an infinite distance.
    """
    labelled = labelled[index.node_of[labelled] >= 0]
    nodes = index.node_of[np.append(rows, labelled)]
    points, labelled_points = np.split(index.vector_points(nodes.clip(0)), [len(rows)])

    found = np.full((len(rows), count), -1)
    squares = np.full((len(rows), count), np.inf)
    for top in range(0, len(rows), BLOCK):
        queries = slice(top, top + BLOCK)
        for left in range(0, len(labelled), BLOCK):
            block = slice(left, left + BLOCK)
            block_squares = squares_between(points[queries], labelled_points[block])
            block_squares[rows[queries, None] == labelled[block]] = np.inf
            block_rows = np.broadcast_to(labelled[block], block_squares.shape)

            candidates = np.hstack([found[queries], block_rows])
            candidate_squares = np.hstack([squares[queries], block_squares])
            best = np.argpartition(candidate_squares, count - 1, axis=1)[:, :count]
            found[queries] = np.take_along_axis(candidates, best, axis=1)
            squares[queries] = np.take_along_axis(candidate_squares, best, axis=1)

    is_blank = index.node_of[rows] < 0
    squares[is_blank] = np.inf
    order = np.lexsort((found, squares))
    found = np.take_along_axis(found, order, axis=1)
    squares = np.take_along_axis(squares, order, axis=1)
    found[~np.isfinite(squares)] = -1
    return NearRows(found, index.distances(squares))
