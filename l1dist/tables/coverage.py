"""Choosing a few points that stand for many."""

import heapq
from collections.abc import Iterator
from itertools import count

import numpy as np

Array = np.ndarray


def cover(squares: Array, *, reach: float = np.inf) -> Iterator[int]:
    """The points of a matrix of squared distances, until every one is chosen or is a copy.

    The first is the most central. The rest is greedy facility location: a point gains by how much
    nearer it brings the others. That alone would return to common kinds again and again, so the
    gain is multiplied by the point's own squared distance from the chosen ones. And every other
    choice is the farthest point, however alone, while its square is over `reach` times the mean.
    """
    point = int(squares.sum(axis=1).argmin())
    nearest = squares[point].copy()
    # Gains only shrink, so a stale one is a bound, and most are never computed again.
    bounds = [(-np.inf, other) for other in range(len(squares))]
    for turn in count(2):
        yield point
        np.minimum(nearest, squares[point], out=nearest)
        nearest[point] = 0
        point = int(nearest.argmax())
        if not nearest[point]:
            return
        is_stranded = turn % 2 == 0 and nearest[point] / reach > nearest.mean()
        while not is_stranded:
            point = heapq.heappop(bounds)[1]
            if nearest[point]:
                left = np.minimum(nearest, squares[point])
                gain = float(np.subtract(nearest, left, out=left).sum()) * float(nearest[point])
                if not bounds or gain >= -bounds[0][0]:
                    break
                heapq.heappush(bounds, (-gain, point))
