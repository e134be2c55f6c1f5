"""Clustering into a given number of clusters."""

import copy
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.neighbors import kneighbors_graph

from l1dist.errors import SettingsError
from l1dist.linalg.cg import Convergence
from l1dist.models.clustering import auto, candidates, multilevel, pieces, refining
from l1dist.models.methods import choose
from l1dist.models.problem import Problem, State
from l1dist.models.voting import Neighbourhood
from tests.models.clustering.solving import solve, steps, topics, two_starts, weights  # noqa: F401
from tests.shards import finish, sharded, variation


def spirals():
    random = np.random.default_rng(0)
    turn = 1 + 3 * np.pi * np.sqrt(np.linspace(0, 1, 600))
    arm = np.column_stack([turn * np.cos(turn), turn * np.sin(turn)])
    return np.vstack([arm, -arm]) + random.normal(0, 0.2, (1200, 2)), np.repeat([0, 1], 600)


SHAPES = {
    "rings": make_circles(1200, noise=0.06, factor=0.5, random_state=0),
    "moons": make_moons(1200, noise=0.09, random_state=0),
    "spirals": spirals(),
    "unequal": make_blobs(
        [1000, 250, 80], centers=[[0, 0], [8, 0], [0, 9]], cluster_std=[1.5, 0.4, 1], random_state=0
    ),
}


@pytest.mark.parametrize("cosine", [False, True])
@pytest.mark.parametrize("name", SHAPES)
def test_shapes_that_no_centre_describes_come_out_right(name, cosine):
    X, y = SHAPES[name]
    if cosine:  # the same shape on a patch of the sphere
        X = np.column_stack([X, np.full(len(X), 3 * np.abs(X).max())])
        X /= np.linalg.norm(X, axis=1, keepdims=True)
    assert ari(y, solve(X, y.max() + 1, cosine=cosine).labels) > 0.97


def test_pixels_keep_the_graphs_clusters():
    X, _ = load_digits(return_X_y=True)
    found = solve(X, 10)
    assert "chose the graph's clusters" in found.history.choices[0]
    assert ari(found.labels, solve(X, 10, method="multilevel").labels) > 0.98


def test_a_tight_clump_does_not_take_a_cluster_of_embeddings():
    X, y = topics(1200, 4, noise=1.6)
    clump, centre = np.flatnonzero(y == 0)[:100], X[y == 0].mean(axis=0)
    X[clump] = centre + 0.45 * np.eye(48)[0] + 0.3 * (X[clump] - centre)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    found = solve(X, 4, cosine=True)
    assert "chose the features' clusters" in found.history.choices[0]
    assert ari(y, found.labels) > max(0.9, ari(y, solve(X, 4, method="multilevel").labels) + 0.1)


@pytest.mark.parametrize("k", [5, 40, 0])
@pytest.mark.parametrize("gathered", [700, 30_000])
def test_labels_do_not_depend_on_the_shards(k, gathered, monkeypatch):
    monkeypatch.setattr(pieces, "most_gathered", lambda k: gathered)
    X, y = topics(1500, k or 8, noise=1.2)
    W = weights(X)
    one, *others = (solve(X, k, W=W, shards=shards, cosine=True) for shards in (1, 2, 7))
    assert ari(y, one.labels) > 0.9
    for other in others:
        assert np.array_equal(other.labels, one.labels)
        assert np.array_equal(other.levels, one.levels)
        assert np.array_equal(other.classes["typical"], one.classes["typical"])


@pytest.mark.parametrize(("method", "k"), [("auto", 2), ("multilevel", 2), ("auto", 36)])
def test_lobpcg_lowers_the_variation_and_mends_lifted_boundaries(method, k, monkeypatch):
    X, y = make_moons(2000, noise=0.15, random_state=0)
    if k > 2:
        X, y = make_blobs(60 * k, centers=4.5 * np.argwhere(np.ones((6, 6))), random_state=0)
    W = weights(X)
    monkeypatch.setattr(multilevel, "GATHERED_NODES", 150)
    monkeypatch.setattr(pieces, "most_gathered", lambda k: max(150, 10 * k))
    monkeypatch.setattr(candidates, "MOST_COST", 0)  # so that the graph's clusters are lifted
    monkeypatch.setattr(candidates, "FLAT", 0)
    found = solve(X, k, W=W, method=method, keep=("scores",))
    monkeypatch.setattr(refining, "lobpcg", lambda *_, **__: (None, Convergence(0, 0.0)))
    idle = solve(X, k, W=W, method=method, keep=("scores",))
    assert found.history.objective[3] < 0.99 * idle.history.objective[3]
    assert variation(W, np.eye(k)[found.labels]) < 0.9 * variation(W, np.eye(k)[idle.labels])
    assert ari(y, found.labels) > ari(y, idle.labels)


@pytest.mark.parametrize("k", [4, 50])
def test_scores_are_orthonormal_with_a_column_for_each_cluster(k):
    X, _ = topics(1000, k, noise=1.5)
    W = weights(X)
    Q = solve(X, k, W=W, shards=2, cosine=True, keep=("scores",)).Q
    assert np.allclose(Q.T @ (W.sum(axis=1)[:, None] * Q), np.eye(k), atol=1e-4)


def test_shared_columns_give_the_labels_of_a_column_each(monkeypatch):
    X, _ = make_blobs(3000, 3, centers=60, cluster_std=0.8, random_state=0)
    X = X[X[:, 0].argsort()]  # so that cells are regions, as they are in a job
    monkeypatch.setattr(pieces, "most_gathered", lambda k: 600)
    stopping = replace(refining.STOPPING, max_iter=0)
    shared, start = solve(X, 60).labels, solve(X, 60, stopping=stopping).labels
    monkeypatch.setattr(refining, "columns_for", lambda k: k)
    dense = solve(X, 60).labels
    assert 1 - ari(dense, shared) < (1 - ari(dense, start)) / 3


@pytest.mark.parametrize("method", ["auto", "multilevel"])
def test_memory_does_not_follow_rows_times_clusters(method):
    X, y = topics(8000, 1500, noise=0.3, features=16)
    W = weights(X, 5)
    tracemalloc.start()
    try:
        first = solve(X, 1500, W=W, method=method)
        order = np.random.default_rng(0).permutation(1500)
        again = solve(
            X, 1500, W=W, method=method, before=replace(first, labels=order[first.labels])
        )
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 8000 * 1500 * 4
    assert len(np.unique(first.labels)) == 1500
    assert ari(y, first.labels) > 0.9
    assert (again.labels == order[first.labels]).mean() > 0.99


@pytest.mark.parametrize("k", [4, 40, 0])
def test_a_solve_goes_on_from_any_pause_to_the_same_end(k):
    X, _ = topics(600, k or 4, noise=1.5)
    W = weights(X)

    def program(graph, rows):
        state = State()
        saved = [copy.deepcopy(state) for _ in steps(X, W, k, graph, rows, state, cosine=True)]
        expected = finish(steps(X, W, k, graph, rows, State(), cosine=True))
        assert sum(bool(s.arrays) for s in saved) >= 5
        for resumed in (s for s in saved if s.arrays):
            solution = finish(steps(X, W, k, graph, rows, resumed, cosine=True))
            assert np.array_equal(solution.confidence, expected.confidence)
            assert np.array_equal(solution.members.get("levels"), expected.members.get("levels"))
            assert resumed.history == state.history

    sharded(W, 1, program, np.float32)


@pytest.mark.parametrize("method", ["auto", "multilevel"])
def test_a_refused_step_has_not_converged(method, monkeypatch):
    X, _ = make_blobs(600, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
    assert solve(X, 3, method=method).history.converged
    monkeypatch.setattr(auto, "LOYALTY", 0)
    monkeypatch.setattr(refining, "LEAST_KEPT", 1.5)  # which no step can meet
    history = solve(X, 3, method=method).history
    assert history.changing[-1] == 0
    assert not history.converged
    assert "without converging" in history.choices[-1]


@pytest.mark.parametrize(
    ("rows", "features", "k"), [(12, 1, 1), (12, 200, 12), (40, 1, 35), (12, 3, 0)]
)
def test_tiny_inputs_get_every_cluster(rows, features, k):
    X = np.random.default_rng(0).normal(size=(rows, features))
    found = solve(X, k, shards=7, cosine=True, keep=("scores",))
    assert len(np.unique(found.labels)) == (k or 1)
    assert np.isfinite(found.confidence).all()


def test_wild_rows_do_not_blind_the_features():
    X, _ = topics(900, 6, noise=1.5)
    W = weights(X)
    tame = solve(X, 6, W=W, cosine=True)
    X[:3] *= 1e15
    found = solve(X, 6, W=W, cosine=True)
    assert "means" in found.model
    assert ari(tame.labels, found.labels) > 0.97


def test_typical_rows_lie_near_their_clusters_centre_and_neighbours_are_named():
    X, _ = make_blobs(900, 12, centers=np.outer([0, 5, 10], np.eye(12)[0]), random_state=0)
    found = solve(X, 3, shards=2)
    order = np.argsort([X[found.labels == cluster, 0].mean() for cluster in range(3)])
    for cluster, rows in enumerate(found.classes["typical"]):
        assert (found.labels[rows] == cluster).all()
        away = np.linalg.norm(X - X[found.labels == cluster].mean(axis=0), axis=1)
        assert away[rows].mean() < np.quantile(away[found.labels == cluster], 0.25)
    assert (found.classes["confused"][order[[0, 2]]] == order[1]).all()


def test_the_stored_clouds_predict_better_than_a_vote():
    X, y = topics(1800, 6, noise=3.0)
    found, W = solve(X[:1200], 6, cosine=True), kneighbors_graph(X, 30)[1200:, :1200]
    known = {"labels": found.labels, "confidence": found.confidence}
    W = sparse.csr_array(W.multiply(np.arange(1200) % 4 == 0))
    around = Neighbourhood(W, known, points=X[1200:].astype(np.float32))
    problem = Problem("cluster", "auto", 6, refining.STOPPING)
    by_model, by_vote = (auto.predict(problem, model, around) for model in (found.model, {}))
    assert ari(y[1200:], by_model["labels"]) > ari(y[1200:], by_vote["labels"]) + 0.05
    assert (by_model["confidence"] <= by_vote["confidence"] + 1e-6).all()


@pytest.mark.parametrize("k", [0, 1001])
def test_the_published_method_refuses_what_needs_the_sparse_form(k):
    with pytest.raises(SettingsError, match="up to 1,000"):
        choose("cluster", "paper").check(Problem("cluster", "paper", k, refining.STOPPING))
