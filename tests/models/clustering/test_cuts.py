from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score
from sklearn.neighbors import kneighbors_graph

from l1dist.models.clustering import tree
from l1dist.models.clustering.coarse import CoarseGraph
from l1dist.models.clustering.cuts import search
from tests.models.clustering.solving import few_trials  # noqa: F401


def with_volume(W):
    W = sparse.csr_array(W + W.T, dtype=np.float32)
    ones = np.ones(W.shape[0])
    return CoarseGraph(W, W @ ones, ones, ones, np.zeros((len(ones), 0), np.float32))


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


def test_the_seed_fixes_the_answer_at_any_scale_of_weight():
    graph = neighbour_graph(make_blobs(600, 5, centers=9, cluster_std=3, random_state=0)[0])
    scaled = replace(graph, W=graph.W * np.float32(2**-40), volume=graph.volume * 2**-40)
    np.testing.assert_array_equal(search(graph, 7, seed=3), search(scaled, 7, seed=3))


def test_every_number_is_a_cut_of_the_tree_and_cuts_nest_inside_given_groups():
    X, y = make_blobs(200, centers=[[0, 0], [3, 0], [0, 40]], random_state=0)
    groups = (y == 1).astype(np.int32)  # its other side has two components
    merges, finer = tree.grow(neighbour_graph(X).with_features(X), 1, within=groups), np.arange(200)
    for k in range(199, 1, -1):
        labels = merges.cut(k)
        assert labels.max() + 1 == k
        assert len(set(zip(finer, labels, strict=True))) == k + 1
        finer = labels
    assert adjusted_rand_score(groups, merges.cut(1)) == 1


def test_clusters_of_very_unequal_size_are_found():
    X, y = make_blobs([5000, 500, 100], centers=[[0, 0], [9, 0], [0, 9]], random_state=0)
    assert adjusted_rand_score(y, search(neighbour_graph(X), 3, seed=0)) > 0.99


def test_a_far_clump_does_not_take_a_cluster():
    X, _ = make_blobs([1500, 1500, 12], centers=[[0, 0], [4, 0], [0, 90]], random_state=0)
    assert np.bincount(search(neighbour_graph(X), 2, seed=0)).min() > 1000


def test_thousands_of_components_are_shared_out_whole():
    labels = search(pairs(2000), 4, seed=0)
    np.testing.assert_array_equal(labels[::2], labels[1::2])
    assert np.bincount(labels).min() > 250


@pytest.mark.parametrize("shape", [path, star, pairs])
@pytest.mark.parametrize(("n", "k"), [(2, 1), (2, 2), (4, 3), (42, 30), (1000, 3)])
def test_awkward_graphs_get_exactly_k_clusters(shape, n, k):
    assert np.unique(search(shape(n), k, seed=0)).tolist() == list(range(k))


@pytest.mark.parametrize("seed", range(3))
def test_small_clusters_beside_a_large_one_are_found_in_many_dimensions(seed):
    centres = 7 * np.eye(4, 20, -1)
    X, y = make_blobs([2400, 50, 50, 50], centers=centres, random_state=seed)
    assert adjusted_rand_score(y, search(neighbour_graph(X), 4, seed=0)) > 0.95
