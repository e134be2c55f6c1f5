"""Choosing a few points that stand for many."""

import heapq
from collections.abc import Iterator
from itertools import count

import numpy as np

Array = np.ndarray


def cover(squares: Array, *, farthest_every: int | None = None) -> Iterator[int]:
    """The points of a matrix of squared distances, until every one is chosen or is a copy.

    Each brings all points nearest to a chosen one in the mean (greedy facility location), so the
    first is the most central. That follows the density; to reach rare kinds, every so many
    choices take the point that is farthest from all chosen ones.
    """
    point = int(squares.sum(axis=1).argmin())
    nearest = squares[point].copy()
    # Gains only shrink, so a stale one is a bound, and most are never computed again.
    bounds = [(-np.inf, other) for other in range(len(squares))]
    for chosen in count(1):
        yield point
        np.minimum(nearest, squares[point], out=nearest)
        nearest[point] = 0
        if not nearest.any():
            return
        if farthest_every and (chosen + 1) % farthest_every == 0:
            point = int(nearest.argmax())
            continue
        while True:
            point = heapq.heappop(bounds)[1]
            if nearest[point] > 0:
                gain = float(np.maximum(nearest - squares[point], 0).sum())
                if not bounds or gain >= -bounds[0][0]:
                    break
                heapq.heappush(bounds, (-gain, point))
