"""Cells: the large k-means clusters into which the points are divided, one for each task.

They depend only on the data and the seed, and not on the number of workers.
"""

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.neighbors.search import exact_search

Array = np.ndarray

# Enough cells to keep a few workers busy on mid-sized data; on large data, a size that searches
# in under a second. Larger cells would lose fewer neighbours, but balance worse.
FEW_CELLS = 8
CELL_ROWS = 30_000
CELL_BYTES = 64 << 20
# Below these sizes a cell is more overhead than work (exact), or mostly border (approximate).
SMALLEST_EXACT_CELL = 500
SMALLEST_CELL = 8_000
# Exact search wins while it costs less than starting pynndescent: about 10¹¹ multiplications.
EXACT_ROWS = 10_000
EXACT_WORK = 1e11
# A cell with more than this many times the intended size is split.
CROWDED = 1.6
SAMPLE_PER_CELL = 128
# A cell around a few outliers could not fill their neighbour lists.
FEWEST_SAMPLED = 16
K_MEANS_STEPS = 8


def is_small(rows: int, dimensions: int) -> bool:
    """Return whether exact search against all rows is cheaper than approximate search."""
    return rows <= EXACT_ROWS or rows**2 * (dimensions + 16) <= EXACT_WORK


def cell_count(rows: int, dimensions: int) -> int:
    """Return how many cells to aim for, before crowded ones are split."""
    smallest = SMALLEST_EXACT_CELL if is_small(rows, dimensions) else SMALLEST_CELL
    rows_that_fit = max(CELL_BYTES / 4 / dimensions, 1000)
    size = max(rows / FEW_CELLS, smallest)
    size = min(size, CELL_ROWS, rows_that_fit)
    return max(1, round(rows / size))


def route(X: Array, centres: Array) -> Array:
    """Return the position of the nearest centre to each point."""
    return exact_search(X, centres, 1)[0][:, 0]


def fit_centres(sample: Array, count: int, seed: int) -> Array:
    """Return about `count` k-means centres of distinct sample points, with crowded cells split."""
    random = np.random.default_rng(seed)
    count = min(count, len(sample))
    centres = _populated(sample, k_means(sample, count, random))
    size = len(sample) / count
    for _ in range(4):
        cells = route(sample, centres)
        load = np.bincount(cells, minlength=len(centres))
        crowded = np.flatnonzero(load > CROWDED * size)
        if not len(crowded) or len(centres) >= 2 * count:
            break
        parts = [_split(sample[cells == cell], size, random) for cell in crowded]
        centres = _populated(sample, np.vstack([np.delete(centres, crowded, axis=0), *parts]))
    return _spatially_sorted(centres)


def _split(members: Array, size: float, random: np.random.Generator) -> Array:
    """Return centres for a crowded cell. They are fitted to its core, since outliers pull them
    away.
    """
    squared = np.square(members - np.median(members, axis=0), dtype=np.float64).sum(axis=1)
    core = members[squared <= np.quantile(squared, 0.9)]
    count = min(max(2, round(len(members) / size)), len(core))
    return _populated(core, k_means(core, count, random))


def k_means(sample: Array, count: int, random: np.random.Generator) -> Array:
    """Return at most `count` centres, after some of Lloyd's steps from random sample points."""
    centres = sample[random.choice(len(sample), count, replace=False)]
    for _ in range(K_MEANS_STEPS):
        centres = group_means(sample, route(sample, centres))
    return centres


def group_means(points: Array, group: Array) -> Array:
    """Return the mean of each group that has a point, in the order of the groups' numbers."""
    sizes = np.bincount(group)
    shares = (1 / sizes[group]).astype(np.float32)
    averaging = sparse.csr_array((shares, (group, np.arange(len(group)))))
    return (averaging @ points)[sizes > 0]


def _populated(sample: Array, centres: Array) -> Array:
    """Return those centres that are the nearest to enough of the sample."""
    sizes = np.bincount(route(sample, centres), minlength=len(centres))
    return centres[sizes >= min(FEWEST_SAMPLED, sizes.max())]


def _spatially_sorted(centres: Array) -> Array:
    """Return the centres with nearby ones together, since a shard takes consecutive cells."""
    if len(centres) <= 2:
        return centres
    X = centres - centres.mean(axis=0, dtype=np.float64)
    direction = X[np.square(X).sum(axis=1).argmax()]
    for _ in range(20):  # power iteration toward the widest direction
        direction = X.T @ (X @ direction)
        direction /= np.abs(direction).max() or 1
    halves = np.array_split(np.argsort(X @ direction, kind="stable"), 2)
    return np.vstack([_spatially_sorted(centres[half]) for half in halves])


def locality_order(X: Array) -> Array:
    """Return an order of the rows in which near rows tend to be close, by repeated bisection."""
    order = np.arange(len(X))
    _bisect(X, order, np.empty((2, X.shape[1]), np.float32), np.empty((64, 3), np.int64))
    return order


@njit(cache=True, nogil=True, fastmath=True)
def _side(x: Array, poles: Array) -> int:
    """Return which of the two poles is nearer to x."""
    lean = np.float32(0)
    for k in range(len(x)):
        lean += (poles[1, k] - poles[0, k]) * (x[k] + x[k] - poles[0, k] - poles[1, k])
    return int(lean > 0)


@njit(cache=True, nogil=True, fastmath=True)
def _bisect(X: Array, order: Array, poles: Array, stack: Array) -> None:
    """Sort `order` in place, by splitting each range of it between two poles again and again.

    The poles come from online 2-means on 48 of the range's rows. Each row of `stack` has the start,
    stop and depth of a range that is still to be split.
    """
    stack[0, 0] = 0
    stack[0, 1] = len(order)
    stack[0, 2] = 0
    top = 1
    while top:
        top -= 1
        start = stack[top, 0]
        stop = stack[top, 1]
        depth = stack[top, 2]
        if stop - start <= 64 or depth > 30:
            continue
        counts = [0, 0]
        for t in range(48):
            x = X[order[start + (t * 29 % 48) * (stop - start) // 48]]
            side = t if t < 2 else _side(x, poles)
            counts[side] += 1
            rate = np.float32(1 / counts[side])
            for k in range(len(x)):
                poles[side, k] = x[k] if t < 2 else poles[side, k] + (x[k] - poles[side, k]) * rate
        middle = start
        for i in range(start, stop):
            if _side(X[order[i]], poles):
                order[i], order[middle] = order[middle], order[i]
                middle += 1
        stack[top, 0] = start
        stack[top, 1] = middle
        stack[top, 2] = depth + 1
        stack[top + 1, 0] = middle
        stack[top + 1, 1] = stop
        stack[top + 1, 2] = depth + 1
        top += 2
