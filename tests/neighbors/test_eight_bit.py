import os
import subprocess
import sys

import numpy as np
import pytest
from numba import njit
from numba.core.registry import cpu_target
from scipy.spatial.distance import cdist

from l1dist.neighbors import tiles
from l1dist.neighbors.point_sets import (
    NeighborLists,
    PointSet,
    compare_all,
    compare_ranges,
    roughly_nearest,
)
from l1dist.neighbors.rough_points import rough_scale
from l1dist.neighbors.space import Space


def codes(rows, width, seed=0):
    """Rows of all lengths, up to the corners of the range."""
    random = np.random.default_rng(seed)
    X = random.normal(0, 25, (rows, width)) * random.choice([0.2, 1, 1, 1, 1, 30], (rows, 1))
    X = X.clip(-127, 127).astype(np.int8)
    return PointSet(X, rough_scale(X))


@pytest.mark.parametrize("width", [96, 131, 1536])
def test_lists_hold_exact_distances_to_nearly_all_true_neighbours(width):
    side = NeighborLists.numbered(codes(403, width), 7)
    compare_all(side, side)
    squared = cdist(side.point_set.points, side.point_set.points, "sqeuclidean").astype(np.float32)
    np.fill_diagonal(squared, np.inf)
    assert np.array_equal(np.take_along_axis(squared, side.index, 1), side.distance)
    assert (side.distance <= np.sort(squared)[:, 6:7]).mean() > 0.995


@pytest.mark.parametrize("eight_bits", [True, False])
def test_a_mutual_comparison_fills_both_sides_once_however_often_it_happens(eight_bits):
    point_set = codes(61, 100)
    point_set = point_set if eight_bits else PointSet(point_set.points.astype(np.float32), 0)
    queries = NeighborLists.numbered(point_set.take(np.arange(20)), 3, first=100)
    base = NeighborLists.numbered(point_set.take(np.arange(20, 61)), 3)
    compare_ranges(queries, base, np.arange(20), np.array([[0, 20, 1, 40]] * 2), mutual=True)
    squared = cdist(queries.point_set.points, base.point_set.points[1:40], "sqeuclidean")
    assert np.array_equal(queries.index, 1 + np.argsort(squared, kind="stable")[:, :3])
    assert np.array_equal(base.index[1:40], 100 + np.argsort(squared.T, kind="stable")[:, :3])
    assert (base.index[[0, 40]] == -1).all()


@pytest.mark.parametrize("count", [301, 70_001])  # positions of 16 bits, and of more
def test_ranking_finds_the_nearest_points_of_the_chosen_groups(count):
    X = np.random.default_rng(0).integers(-40, 41, (count, 96), np.int8)
    points, starts = PointSet(X, rough_scale(X)), np.array([0, 3, count - 100, count])
    queries = points.take(np.array([count - 1, 1, 1, 7, 7]))
    groups = np.array([[0, 2], [0, -1], [2, 0], [1, -1], [-1, -1]])
    found = roughly_nearest(queries, points, starts, groups, 5)
    assert found[:, 0].tolist() == [count - 1, 1, 1, 7, -1]
    assert sorted(found[1]) == [-1, -1, 0, 1, 2]
    met = np.r_[:3, count - 100 : count]
    nearest = met[np.argsort(cdist(X[[1]], X[met])[0])]
    assert set(found[2]) <= set(nearest[:8])


def tile_of(values, queries, panel, groups, points, query_terms, terms, out):
    tiles.pack_panel(values, queries, panel)
    tiles.store_tile(panel, groups, points, 3, query_terms, terms, out)


@pytest.mark.parametrize(
    "multiplier",
    tiles.usable_multipliers(cpu_target.target_context),
    ids=lambda multiplier: str(multiplier.feature),
)
def test_each_instruction_of_this_cpu_gives_the_same_tile(multiplier, monkeypatch):
    monkeypatch.setattr(tiles, "usable_multipliers", lambda context: [multiplier])
    random = np.random.default_rng(0)
    values = random.integers(-63, 64, (50, 192), np.int8)
    values[3:5] = [[63], [-63]]  # the largest products, whose sums wrap round
    queries = random.integers(50, size=tiles.TILE_QUERIES)
    queries[:2] = 3, 4
    query_terms = random.integers(1 << 16, size=tiles.TILE_QUERIES, dtype=np.uint16)
    terms = random.integers(1 << 16, size=50, dtype=np.uint16)
    panel = np.zeros((192 // tiles.GROUP, tiles.GROUP * tiles.TILE_QUERIES), np.int8)
    out = np.zeros((50, tiles.TILE_QUERIES), np.uint16)

    kernel = njit(tile_of)
    kernel(values, queries, panel, 132 // tiles.GROUP, values, query_terms, terms, out)

    used = values[:, :132].astype(int)
    products = used @ (used[queries] + tiles.OFFSET).T
    expected = np.zeros_like(out)
    rows = slice(3, 3 + tiles.TILE_POINTS)
    expected[rows] = (query_terms - products + terms[:, None])[rows] % (1 << 16)
    assert np.array_equal(out, expected)
    (code,) = kernel.inspect_llvm().values()
    assert (multiplier.instruction or "mul") in code


def some_lists():
    side = NeighborLists.numbered(codes(200, 200), 5)
    compare_all(side, side)
    return side.index.tolist()


def test_lists_are_the_same_without_the_x86_instruction():
    program = "from tests.neighbors.test_eight_bit import some_lists; print(some_lists())"
    env = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    shown = subprocess.run(
        [sys.executable, "-c", program], env=env, capture_output=True, text=True, check=True
    )
    assert shown.stdout.strip() == str(some_lists())


@pytest.mark.parametrize(("kind", "rounded"), [("cloud", True), ("sheet", False), ("rogue", False)])
def test_points_are_rounded_only_where_their_neighbours_survive(kind, rounded):
    random = np.random.default_rng(0)
    X = random.normal(size=(3000, 2 if kind == "sheet" else 24))
    X = X @ random.normal(size=(X.shape[1], 128)) + 1000
    X[:, 0] += 3000 * (kind == "rogue") * (np.arange(3000) % 2)
    space = Space.fit(X, np.zeros(128), np.ones(128), np.zeros((0, 0)), cosine=False)
    space, survival = space.in_eight_bits(space(X).points, 1_000_000)
    assert space(X).points.dtype == (np.int8 if rounded else np.float32)
    assert survival > 0.975


@pytest.mark.parametrize("kind", ["cloud", "line", "tight", "wild", "same"])
@pytest.mark.parametrize("width", [2, 50])
def test_sifting_float_points_keeps_their_neighbours_at_any_spread(kind, width):
    random = np.random.default_rng(0)
    X = random.normal(size=(900, width))
    X *= {"line": [1e4] + [1] * (width - 1), "tight": 1e-4}.get(kind, 1)
    X += random.integers(3, size=(900, 1)) * (kind == "tight") + 5
    X[::50] *= 1e13 if kind == "wild" else 1
    X[:800] = X[0] if kind == "same" else X[:800]
    point_set = PointSet(X.astype(np.float32), 0)

    def found(prefilter):
        queries = NeighborLists.numbered(point_set.take(np.arange(1, 900, 3)), 5, first=1000)
        base = NeighborLists.numbered(point_set.take(np.arange(0, 900, 3)), 5)
        assert base.point_set.compares_roughly(prefilter=True)
        compare_ranges(
            queries,
            base,
            np.arange(300),
            np.array([[0, 300, 0, 300]]),
            mutual=True,
            prefilter=prefilter,
        )
        return np.vstack([queries.distance, base.distance])

    sifted, exact = found(True), found(False)
    assert np.isfinite(sifted).all()
    assert (sifted >= exact * (1 - 1e-6)).all()
    assert (sifted <= exact[:, -1:] * (1 + 1e-6)).mean() > 0.995
