"""Rough copies of points, which the kernels of `eight_bit` compare.

A rough copy is scaled, rounded to 7 bits, and pulled into a ball so small that half a squared
distance fits in 16 bits. Products can then be summed in 16-bit lanes, because sums that wrap round
on the way still end right.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from l1dist.neighbors.tiles import ROW_ALIGNMENT, TILE_POINTS

Array = np.ndarray

# Two rough points lie within 2 BALL of each other, and (2 BALL)² / 2 < 2¹⁶.
BALL = 180.0
# The length of a typical rough point. Longer is more exact, until many are pulled into the ball.
TYPICAL = 150.0
# The CPU's instruction must not saturate, which limits the rough coordinates to this size.
_LARGEST = 63


class Rough(NamedTuple):
    """Rough copies of some points, padded to whole tiles."""

    values: Array  # the 7-bit coordinates
    half: Array  # half the squared length of each point
    total: Array  # the sum of each point's coordinates
    scale: float  # the factor from the points' units to the rough ones
    dimensions: int  # without the padding


def rough_scale(codes: Array) -> float:
    """Return the factor that gives 8-bit points like these the typical rough length."""
    squared_lengths = np.square(codes, dtype=np.float64).sum(axis=1)
    length = max(np.sqrt(np.median(squared_lengths)), 1)
    return float(min(0.5, TYPICAL / length))


def frame(points: Array) -> tuple[Array, float]:
    """Return an origin and a scale that make these float points rough with little clipping."""
    sample = points[:: max(1, len(points) // 512)].astype(np.float64)
    origin = np.median(sample, axis=0)
    sample -= origin
    length = np.median(np.linalg.norm(sample, axis=1))
    largest_coordinate = np.median(np.abs(sample).max(axis=1))
    return origin, 1 / max(length / TYPICAL, 1.5 * largest_coordinate / _LARGEST, 1e-12)


def roughen(points: Array, origin: Array, scale: float) -> Rough:
    """Return rough copies of the points, shifted by `origin` and multiplied by `scale`."""
    rows = len(points) + TILE_POINTS
    values = aligned_zeros(rows, -(-points.shape[1] // ROW_ALIGNMENT) * ROW_ALIGNMENT)
    half, total = np.zeros((2, rows), np.uint16)
    _roughen(points, origin.astype(np.float32), np.float32(scale), values, half, total)
    return Rough(values, half, total, scale, points.shape[1])


def aligned_zeros(rows: int, width: int) -> Array:
    """Return a matrix of zeros, placed so that no load is split between cache lines."""
    memory = np.zeros(rows * width + ROW_ALIGNMENT, np.int8)
    start = -memory.ctypes.data % ROW_ALIGNMENT
    return memory[start : start + rows * width].reshape(rows, width)


@njit(cache=True, nogil=True)
def _roughen(
    points: Array, origin: Array, scale: float, values: Array, half: Array, total: Array
) -> None:
    most = np.float32(_LARGEST)
    for i in range(len(points)):
        point = points[i]
        row = values[i]
        factor = np.float32(scale)
        while True:
            squares = sums = np.int32(0)
            for k in range(len(point)):
                scaled = (np.float32(point[k]) - origin[k]) * factor
                value = np.int32(np.rint(max(min(scaled, most), -most)))
                row[k] = value
                squares = np.int32(squares + value * value)
                sums = np.int32(sums + value)
            if squares <= BALL**2:
                break
            factor *= np.float32(0.99 * BALL / np.sqrt(squares))
        half[i] = (squares + 1) // 2
        total[i] = sums
