import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial.distance import cdist

from l1dist.neighbors import cells, descent, leaves, search
from l1dist.neighbors.components import connect
from l1dist.neighbors.point_sets import NeighborLists, PointSet, compare_leaves, nearest
from l1dist.neighbors.rows import fingerprint, first_copies

RANDOM = np.random.default_rng(0)


@pytest.mark.parametrize("offset", [0, 1e4])
def test_exact_search_matches_brute_force(offset):
    X = (RANDOM.random((2500, 4)) + offset).astype(np.float32)
    index, distance = search.exact_search(X[:300], X, 5, np.arange(300))
    squared = cdist(X[:300], X, "sqeuclidean")
    np.fill_diagonal(squared, np.inf)
    assert np.allclose(distance, np.sort(squared)[:, :5], rtol=1e-3, atol=1e-6)
    assert np.allclose(np.take_along_axis(squared, index, 1), distance, rtol=1e-3, atol=1e-6)


def test_short_lists_are_padded():
    X = np.float32([[0], [1]])
    index, distance = search.exact_search(X, X, 3, np.arange(2))
    assert index.tolist() == [[1, -1, -1], [0, -1, -1]]
    assert distance.tolist() == [[1, np.inf, np.inf]] * 2


@given(st.integers(0, 10**6), st.integers(1, 6), st.integers(1, 5))
def test_merging_keeps_the_nearest_distinct_neighbours_in_any_order(seed, k, offers):
    random = np.random.default_rng(seed)
    length = random.permutation(12).astype(np.float32)
    rows, more = random.integers(0, 4, 3 * offers), random.integers(-1, 12, (3 * offers, 5))
    index, distance = search.empty_lists(4, k)
    for part in np.split(random.permutation(len(rows)), offers):
        # Padding comes at a finite distance, as pynndescent's does.
        search.merge_lists(index, distance, rows[part], more[part], length[more[part]])
    for row in range(4):
        nearest = sorted(set(more[rows == row].ravel()) - {-1}, key=length.__getitem__)[:k]
        assert index[row].tolist() == nearest + [-1] * (k - len(nearest))
        assert distance[row, : len(nearest)].tolist() == length[nearest].tolist()


def test_recall_counts_ties_as_found_and_farther_rows_as_missed():
    truth = np.float32([[1, 2, 2], [1, 2, np.inf]])
    assert search.recall(np.float32([[2, 2, 2], [1, 3, np.inf]]), truth) == 4 / 5


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.integers(0, 1)), min_size=1))
def test_each_row_finds_its_first_copy(rows):
    assert first_copies(np.float32(rows)).tolist() == [rows.index(row) for row in rows]


@given(st.integers(1, 19), st.integers(0, 19), st.integers(0, 2))
def test_the_fingerprint_ignores_blocks_but_sees_one_value_and_the_order(cut, row, column):
    X = np.arange(60, dtype=np.float32).reshape(20, 3)
    whole = fingerprint(X, 0)
    assert (fingerprint(X[:cut], 0) + fingerprint(X[cut:], cut)) % 2**64 == whole
    assert fingerprint(np.asfortranarray(X).astype(">f4"), 0) == whole
    assert fingerprint(np.roll(X, cut, axis=0), 0) != whole
    X[row, column] = np.nextafter(X[row, column], np.float32(99))
    assert fingerprint(X, 0) != whole


def test_crowded_cells_are_split_and_outliers_get_none():
    dense, wide = RANDOM.normal(0, 0.01, (3000, 3)), RANDOM.normal(0, 30, (1000, 3))
    X = np.vstack([dense, wide, [[1e6, 0, 0]]]).astype(np.float32)
    sizes = np.bincount(cells.route(X, cells.fit_centres(X, 16, 0)))
    assert cells.FEWEST_SAMPLED <= sizes.min() <= sizes.max() < 3 * len(X) / 16


def test_the_locality_order_puts_near_rows_together():
    X = RANDOM.random((5000, 2)).astype(np.float32)
    order = cells.locality_order(X)
    assert sorted(order) == list(range(5000))
    assert np.linalg.norm(np.diff(X[order], axis=0), axis=1).mean() < 0.1


def test_exact_search_sees_inside_tight_groups_that_lie_far_apart():
    X = (RANDOM.normal(0, 1e-3, (1200, 40)) + RANDOM.choice([-50, 50], (1200, 1))).astype("f4")
    squared = cdist(X, X, "sqeuclidean")
    np.fill_diagonal(squared, np.inf)
    distance = search.exact_search(X, X, 20, np.arange(1200))[1]
    assert np.allclose(distance, np.sort(squared)[:, :20], rtol=1e-5, atol=0)


@given(st.integers(0, 10**6), st.integers(1, 18), st.integers(18, 700))
def test_exact_search_gives_ties_to_the_first_point(seed, k, count):
    random = np.random.default_rng(seed)
    queries, points = (random.integers(0, 4, (n, 3)).astype(np.float32) for n in (9, count))
    expected = np.argsort(cdist(queries, points, "sqeuclidean"), kind="stable")[:, :k]
    assert (search.exact_search(queries, points, k)[0] == expected).all()


def searched_cell(X):
    centres = PointSet(leaves.first_centres(PointSet(X[::5], 0)), 0)
    near = nearest(PointSet(X, 0), centres, 4)[0]
    order = np.argsort(near[:, 0])
    side, near = NeighborLists.numbered(PointSet(X[order], 0), 10), near[order]
    starts = np.searchsorted(near[:, 0], np.arange(len(centres) + 1))
    compare_leaves(side, side, starts, np.arange(len(X)), near[:, 0])
    descent.search_cell(side, starts, near, 0)
    assert all(len(set(row) - {i, -1}) == 10 for i, row in enumerate(side.index) if order[i] != 77)
    truth = search.exact_search(X[order], X[order], 10, np.arange(len(X)))[1]
    return search.recall(side.distance, truth)


def test_descent_starts_from_most_of_the_true_neighbours_and_finds_more(monkeypatch):
    X = RANDOM.random((6000, 8), np.float32)
    X[77] = 1e15  # as far as an outlier gets
    with_descent = searched_cell(X)
    monkeypatch.setattr(descent, "descend", lambda side, seed: None)
    assert 2 * (1 - with_descent) < 1 - searched_cell(X) < 0.05


def test_pynndescent_takes_squared_distances_and_returns_plain_ones():
    X = 50 * np.random.default_rng(1).random((3000, 4), np.float32)  # every list fills up
    index, distance = search.exact_search(X, X, 10, np.arange(3000))
    side = NeighborLists(PointSet(X, 0), np.arange(3000), index.copy(), distance.copy())
    side.index[:, 5:], side.distance[:, 5:] = -1, np.inf
    descent.descend(side, 0)
    found = np.square(X[side.index] - X[:, None]).sum(axis=2)
    assert np.allclose(side.distance, found, rtol=1e-4)
    assert search.recall(side.distance, distance) > 0.8  # from a half


@given(st.integers(0, 10**6), st.integers(1, 40), st.integers(0, 50))
def test_components_agree_with_scipy(seed, n, edges):
    ends = np.random.default_rng(seed).integers(0, n, (2, edges))
    W = sparse.coo_array((np.ones(edges), tuple(ends)), shape=(n, n))
    assert (connect(n, *ends) == connected_components(W, directed=False)[1]).all()
