import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs
from sklearn.metrics import adjusted_rand_score, normalized_mutual_info_score
from sklearn.neighbors import kneighbors_graph

from l1dist.models.clustering.coarse import combine, search


def with_volume(W):
    W = sparse.csr_array(W + W.T, dtype=np.float32)
    return W, W.sum(axis=1).astype(np.float64)


def neighbour_graph(X):
    return with_volume(kneighbors_graph(X, 10))


def edges(n, rows, columns):
    return with_volume(sparse.coo_array((np.ones(len(rows)), (rows, columns)), shape=(n, n)))


def path(n):
    return edges(n, np.arange(n - 1), np.arange(1, n))


def star(n):
    return edges(n, np.zeros(n - 1, int), np.arange(1, n))


def pairs(n):
    return edges(n, np.arange(0, n - 1, 2), np.arange(1, n, 2))


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return *neighbour_graph(X), y


@pytest.mark.parametrize("l1", [True, False])
def test_one_start_finds_the_digits(digits, l1):
    W, volume, y = digits
    assert normalized_mutual_info_score(y, search(W, volume, 10, seed=0, l1=l1).labels) > 0.85


def test_the_seed_fixes_the_answer_at_any_scale_of_weight(digits):
    W, volume, _ = digits
    scaled = search(W * 2.0**-40, volume * 2.0**-40, 10, seed=3)
    np.testing.assert_array_equal(search(W, volume, 10, seed=3).labels, scaled.labels)


def test_combining_is_no_worse_than_the_best_start(digits):
    W, volume, _ = digits
    starts = [search(W, volume, 14, seed=seed) for seed in range(3)]
    assert combine(W, volume, 14, starts, seed=0).score <= min(start.score for start in starts)


def test_clusters_of_very_unequal_size_are_found():
    X, y = make_blobs([5000, 500, 100], centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    assert adjusted_rand_score(y, search(*neighbour_graph(X), 3, seed=0).labels) > 0.99


def test_a_far_clump_does_not_take_a_cluster():
    X, _ = make_blobs([1500, 1500, 12], centers=[[0, 0], [4, 0], [0, 90]], random_state=0)
    assert np.bincount(search(*neighbour_graph(X), 2, seed=0).labels).min() > 1000


def test_thousands_of_components_are_shared_out_whole():
    labels = search(*pairs(6000), 4, seed=0).labels
    np.testing.assert_array_equal(labels[::2], labels[1::2])
    assert np.bincount(labels).min() > 750


@pytest.mark.parametrize("shape", [path, star, pairs])
@pytest.mark.parametrize(("n", "k"), [(2, 1), (2, 2), (3, 2), (6, 5), (41, 30), (3000, 3)])
def test_awkward_graphs_get_exactly_k_clusters(shape, n, k):
    W, volume = shape(n)
    starts = [search(W, volume, k, seed=seed) for seed in range(2)]
    for partition in [*starts, combine(W, volume, k, starts, seed=0)]:
        assert partition.labels.dtype == np.int32
        assert np.unique(partition.labels).tolist() == list(range(k))
        assert np.isfinite(partition.score)
