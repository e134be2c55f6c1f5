"""The distances from which a covering sample is chosen."""

import tracemalloc

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from l1dist.covering.greedy import CompactSquares, cover


@pytest.mark.parametrize("scale", [1e-12, 1, 1e12])
def test_compact_squares_are_close_at_any_scale(scale):
    points = (scale * np.random.default_rng(0).normal(size=(300, 5))).astype(np.float32)
    squares = CompactSquares(points)
    found = [squares[point] for point in range(len(squares))]
    expected = cdist(points, points, "sqeuclidean")
    np.testing.assert_allclose(found, expected, rtol=0.004, atol=1e-12 * scale**2)


def test_covering_holds_less_than_a_float32_for_each_pair():
    points = np.random.default_rng(0).normal(size=(4000, 5)).astype(np.float32)
    tracemalloc.start()
    chosen = cover(CompactSquares(points), 2)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert len(chosen) == 2
    assert peak < 4 * len(points) ** 2
