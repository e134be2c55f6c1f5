"""Overlapping, thin and unequal clusters in few dimensions, and broad topics in many."""

import numpy as np
import pytest
from sklearn.cluster import KMeans
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as ari

from l1dist.models.clustering import coarse, search
from tests.models.clustering.solving import few_trials, solve, topics  # noqa: F401

HONEYCOMB = 3.6 * np.array([(i + j % 2 / 2, j * 0.75**0.5) for j in range(3) for i in range(5)])


def with_outliers(X, y):
    count = len(X) // 10
    scattered = np.random.default_rng(0).uniform(X.min(axis=0), X.max(axis=0), (count, X.shape[1]))
    return np.vstack([X, scattered]), y


@pytest.mark.parametrize("gathered", [700, 30_000])
def test_overlapping_gaussians_are_as_good_as_by_k_means(gathered, monkeypatch):
    monkeypatch.setattr(coarse, "most_gathered", lambda k: gathered)
    X, y = make_blobs(2250, centers=HONEYCOMB, random_state=0)
    order = X[:, 0].argsort()  # so that cells are regions, as they are in a job
    X = X[order]
    y = y[order]
    peer = KMeans(15, n_init=3, random_state=0).fit_predict(X)
    found = solve(X, 15)
    assert ari(y, found.labels) > ari(y, peer) - 0.02
    assert np.array_equal(solve(X, 15, shards=3).labels, found.labels)


def test_a_search_keeps_the_previous_clusters_of_a_mixture():
    X, _ = make_blobs(1200, centers=HONEYCOMB[:7], random_state=0)
    first = solve(X[:1080], 7)
    night = solve(X, 7, before=first)
    assert "no clear gain" in night.history.choices[0]
    assert np.mean(night.labels[:1080] != first.labels) <= 0.01


def test_outliers_do_not_spoil_gaussians_of_very_unequal_size():
    centres = [[0, 0], [8, 0], [0, 8], [-8, 0]]
    X, y = with_outliers(*make_blobs([2000, 400, 100, 40], centers=centres, random_state=0))
    assert ari(y, solve(X, 4).labels[: len(y)]) > 0.98


def test_long_gaussians_keep_their_shape():
    X, y = make_blobs(1500, centers=[[0, 0], [0, 5], [0, 10]], random_state=0)
    assert ari(y, solve(X * [6, 1], 3).labels) > 0.95


@pytest.mark.parametrize("seed", range(3))
def test_circles_among_outliers_are_not_cut_into_slices(seed):
    X, y = with_outliers(*make_circles(1000, noise=0.07, factor=0.5, random_state=seed))
    assert ari(y, solve(X, 2).labels[: len(y)]) > 0.95


def test_wide_moons_are_no_mixture_even_beside_faint_further_features():
    X, _ = make_moons(1500, noise=0.12, random_state=0)
    faint = 0.01 * np.random.default_rng(0).normal(size=(len(X), 18))
    assert "chose the graph's clusters" in solve(np.hstack([X, faint]), 2).history.choices[0]


def test_k_means_makes_up_for_poor_clusters_of_the_other_searches(monkeypatch):
    X, y = topics(900, 6, noise=1.6, features=64)

    def arbitrary(space, k):
        return np.arange(len(space.graph), dtype=np.int32) % k

    def by_features(space, smoothed, k):
        return np.stack([arbitrary(space, k)] * 2)

    monkeypatch.setattr(search, "_graph_clusters", lambda space, k, effort: arbitrary(space, k))
    monkeypatch.setattr(search, "_feature_clusters", by_features)
    monkeypatch.setattr(search, "_whitened_k_means", lambda space, smoothed, labels: labels)
    assert ari(y, solve(X, 6).labels) > 0.9
