"""Choosing a few points that stand for many, for a covering sample and for a class's examples."""

import heapq
import itertools
from collections.abc import Iterator

import numpy as np

Array = np.ndarray

BLOCK_ROWS = 256
# Sums of squared distances up to this size still fit in a float32.
_LARGEST = 1e30


def squares_between(X: Array, Y: Array) -> Array:
    """Return the squared distance from each point of X to each point of Y."""
    # Sums of 8-bit products lose next to nothing in float32.
    dtype = np.float32 if X.dtype == np.int8 else np.float64
    X = X.astype(dtype)
    Y = Y.astype(dtype)
    squares = X @ Y.T
    squares *= -2
    squares += np.einsum("ij,ij->i", X, X)[:, None]
    squares += np.einsum("ij,ij->i", Y, Y)
    return np.maximum(squares, 0, out=squares)


class CompactSquares:
    """The squared distances between all of some points, in two bytes each.

    Each is the upper half of a float32, which has its whole range and is right to within 0.4%.
    """

    def __init__(self, points: Array) -> None:
        self._halves = np.empty((len(points), len(points)), np.uint16)
        for rows in row_blocks(len(points)):
            squares = squares_between(points[rows], points).clip(max=_LARGEST)
            bits = squares.astype(np.float32, copy=False).view(np.uint32)
            bits += 1 << 15  # to round to the nearest
            self._halves[rows] = bits >> 16

    def __len__(self) -> int:
        return len(self._halves)

    def __getitem__(self, point: int) -> Array:
        """Return the squared distances of all the points from one of them."""
        return np.left_shift(self._halves[point], 16, dtype=np.uint32).view(np.float32)


def row_blocks(count: int) -> list[slice]:
    """Return slices of so many points, each few enough to compare with thousands of others."""
    return [slice(start, start + BLOCK_ROWS) for start in range(0, count, BLOCK_ROWS)]


def cover(squares: Array | CompactSquares, count: int, *, reach: float = np.inf) -> list[int]:
    """Return `count` points that cover the others, given the matrix of their squared distances.

    The first is the most central, and the rest come from greedy facility location. Every second
    choice is the farthest point instead, as long as its squared distance from the chosen ones is
    over `reach` times the mean. Copies are never chosen, so fewer points may be returned.
    """
    return list(itertools.islice(_choices(squares, reach), count))


def _choices(squares: Array | CompactSquares, reach: float) -> Iterator[int]:
    """Yield points until each one is chosen or is a copy of a chosen one."""
    point = int(np.argmin([squares[other].sum() for other in range(len(squares))]))
    nearest = squares[point].copy()  # each point's squared distance from the chosen ones
    heap = [(-np.inf, other) for other in range(len(squares))]
    for turn in itertools.count(2):
        yield point
        np.minimum(nearest, squares[point], out=nearest)
        nearest[point] = 0
        farthest = int(nearest.argmax())
        if nearest[farthest] == 0:
            return
        if turn % 2 == 0 and nearest[farthest] / reach > nearest.mean():
            point = farthest
        else:
            point = _pop_best(heap, squares, nearest)


def _pop_best(
    heap: list[tuple[float, int]], squares: Array | CompactSquares, nearest: Array
) -> int:
    """Remove the point of the highest gain from a heap of negated gains, and return it.

    A point gains by how much nearer it brings the others. That alone would return to common kinds
    again and again, so it is multiplied by the point's own squared distance from the chosen ones.

    Gains only shrink, so an old one is an upper bound, and most are never computed again. This is
    the lazy greedy algorithm.
    """
    while True:
        _, point = heapq.heappop(heap)
        if nearest[point] == 0:
            continue
        saved = nearest - np.minimum(nearest, squares[point])
        gain = float(saved.sum()) * float(nearest[point])
        if not heap or gain >= -heap[0][0]:
            return point
        heapq.heappush(heap, (-gain, point))
