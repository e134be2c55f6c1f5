"""Clustering with the number of clusters left open."""

import itertools

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as ari

from l1dist.models.clustering import model, refinement
from l1dist.models.problem import Problem
from l1dist.models.voting import Neighbourhood
from tests.models.clustering.solving import few_trials, solve, topics, weights  # noqa: F401

RANDOM = np.random.default_rng(0)
STRUCTURED = {
    "two topics": topics(800, 2),
    "forty topics": topics(2000, 40),
    "unequal clouds": make_blobs([900, 400, 100, 40], 64, cluster_std=4, random_state=0),
    "flat blobs": make_blobs(2000, centers=[[0, 0], [6, 0], [0, 6], [9, 9]], random_state=0),
    "rings": make_circles(1500, noise=0.05, factor=0.5, random_state=0),
    "moons": make_moons(1500, noise=0.07, random_state=0),
}
FORMLESS = {
    **{f"gaussian {d}": RANDOM.normal(size=(1500, d)) for d in (2, 5, 20, 200)},
    "square": RANDOM.random((1500, 2)),
    "stretched": RANDOM.normal(size=(1500, 64)) / np.arange(1, 65),
}


def planted(blocks, inside, between):
    y = np.arange(600) % blocks
    odds = np.where(y[:, None] == y, inside, between)
    A = np.triu(np.random.default_rng(0).random(odds.shape) < odds, 1)
    return sparse.csr_array((A + A.T).astype(float)), y


@pytest.mark.parametrize("name", STRUCTURED)
def test_the_number_is_found_and_levels_nest(name):
    X, y = STRUCTURED[name]
    found = solve(X, 0)
    assert found.history.figures["clusters"] == y.max() + 1
    assert ari(y, found.labels) > 0.97
    counts = [len(np.unique(level)) for level in found.levels.T]
    assert counts == sorted(set(counts))
    assert counts[-1] > y.max() + 1
    assert np.array_equal(found.levels[:, counts.index(y.max() + 1)], found.labels)
    for coarse, fine in itertools.pairwise(found.levels.T):
        assert len(set(zip(coarse, fine, strict=True))) == len(set(fine))


def test_a_coarser_or_finer_level_holds_the_other_scale():
    X, y = topics(1600, 16, noise=0.7)
    X += 1.2 * topics(4, 4, noise=0, seed=1)[0][y // 4]
    levels = solve(X, 0).levels.T
    assert max(ari(y, level) for level in levels) > 0.97
    assert max(ari(y // 4, level) for level in levels) > 0.97


@pytest.mark.parametrize("name", FORMLESS)
def test_data_without_structure_is_one_cluster_with_a_warning(name):
    found = solve(FORMLESS[name], 0)
    assert not found.labels.any()
    assert "one cluster" in found.history.warnings[0]


@pytest.mark.parametrize(("least", "most"), [(20, 12), (150, 6), (700, 1), (5000, 1)])
def test_no_level_has_a_cluster_below_the_least_size(least, most):
    found = solve(topics(1200, 12, noise=1.5)[0], 0, min_cluster_size=least)
    assert most / 2 <= found.history.figures["clusters"] <= most
    assert min(np.bincount(level).min() for level in found.levels.T) >= min(least, 1200)


def test_a_given_graph_gets_its_communities_unless_they_are_chance():
    W, y = planted(5, 0.12, 0.004)
    found = solve(None, 0, W=W, method="multilevel", shards=2)
    assert ari(y, found.labels) > 0.97
    assert found.levels.shape[1] > 2
    assert not found.history.warnings
    chance = solve(None, 0, W=planted(1, 0.02, 0)[0], method="multilevel")
    assert not chance.labels.any()
    assert "one cluster" in chance.history.warnings[0]


def test_new_rows_get_levels_that_agree_with_their_label():
    X, _ = topics(600, 4, noise=1.5)
    found = solve(X, 0)
    known = {"labels": found.labels, "confidence": found.confidence, "levels": found.levels}
    around = Neighbourhood(weights(X), known, points=X.astype(np.float32))
    answer = model.predict(Problem("cluster", "auto", 4, refinement.STOPPING), found.model, around)
    assert (answer["labels"] == found.labels).mean() > 0.99
    assert (answer["levels"] == answer["labels"][:, None]).all(axis=0).any()
    assert set(map(tuple, answer["levels"])) <= set(map(tuple, found.levels))
