"""Clustering into a given number of clusters."""

import copy
import tracemalloc
from dataclasses import replace

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_blobs, make_circles, make_moons
from sklearn.metrics import adjusted_rand_score as ari
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.neighbors import kneighbors_graph

from l1dist.errors import SettingsError
from l1dist.linalg.cg import Convergence
from l1dist.models.clustering import coarse, merit, model, refinement
from l1dist.models.methods import choose
from l1dist.models.problem import Problem, State
from l1dist.models.voting import Neighbourhood
from tests.models.clustering.solving import few_trials, solve, steps, topics, weights  # noqa: F401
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
    assert ari(y, solve(X, y.max() + 1).labels) > 0.97


def test_pixels_keep_the_graphs_clusters():
    X, y = load_digits(return_X_y=True)
    found = solve(X, 10)
    assert "chose the graph's clusters" in found.history.choices[0]
    assert nmi(y, found.labels) > 0.88  # scikit-learn's spectral clustering has 0.85
    assert nmi(y, found.labels) > nmi(y, solve(X, 10, method="multilevel").labels) - 0.005


def test_a_tight_clump_does_not_take_a_cluster_of_embeddings():
    X, y = topics(1200, 4, noise=1.6)
    clump, centre = np.flatnonzero(y == 0)[:100], X[y == 0].mean(axis=0)
    X[clump] = centre + 0.45 * np.eye(48)[0] + 0.3 * (X[clump] - centre)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    found = solve(X, 4)
    assert "chose the features' clusters" in found.history.choices[0]
    assert ari(y, found.labels) > max(0.9, ari(y, solve(X, 4, method="multilevel").labels) + 0.1)


@pytest.mark.parametrize("k", [5, 40, 0])
@pytest.mark.parametrize("gathered", [700, 30_000])
def test_labels_do_not_depend_on_the_shards(k, gathered, monkeypatch):
    monkeypatch.setattr(coarse, "most_gathered", lambda k: gathered)
    X, y = topics(1500, k or 8, noise=1.2)
    W = weights(X)
    one, *others = (solve(X, k, W=W, shards=shards) for shards in (1, 2, 7))
    assert ari(y, one.labels) > 0.9
    for other in others:
        assert np.array_equal(other.labels, one.labels)
        assert np.array_equal(other.levels, one.levels)
        assert np.array_equal(other.runner_up, one.runner_up)


@pytest.mark.parametrize("k", [2, 36])
def test_lobpcg_lowers_the_variation_and_mends_lifted_boundaries(k, monkeypatch):
    X, y = make_moons(2000, noise=0.15, random_state=0)
    if k > 2:
        X, y = make_blobs(60 * k, centers=4.5 * np.argwhere(np.ones((6, 6))), random_state=0)
    W = weights(X)
    monkeypatch.setattr(coarse, "most_gathered", lambda k: max(150, 10 * k))
    found = solve(X, k, W=W, method="multilevel", keep=("scores",))
    monkeypatch.setattr(refinement, "lobpcg", lambda *_, **__: (None, Convergence(0, 0.0)))
    idle = solve(X, k, W=W, method="multilevel", keep=("scores",))
    assert found.history.objective[1] < 0.99 * idle.history.objective[1]
    assert variation(W, np.eye(k)[found.labels]) < 0.9 * variation(W, np.eye(k)[idle.labels])
    assert ari(y, found.labels) > ari(y, idle.labels)


@pytest.mark.parametrize("k", [4, 50])
def test_scores_are_orthonormal_with_a_column_for_each_cluster(k):
    X, _ = topics(1000, k, noise=1.5)
    W = weights(X)
    Q = solve(X, k, W=W, shards=2, keep=("scores",)).Q
    assert np.allclose(Q.T @ (W.sum(axis=1)[:, None] * Q), np.eye(k), atol=1e-4)


def test_shared_columns_give_the_labels_of_a_column_each(monkeypatch):
    X, _ = make_blobs(3000, 3, centers=60, cluster_std=0.8, random_state=0)
    X = X[X[:, 0].argsort()]  # so that cells are regions, as they are in a job
    monkeypatch.setattr(coarse, "most_gathered", lambda k: 600)
    stopping = replace(refinement.STOPPING, max_iter=0)
    shared, start = (
        solve(X, 60, method="multilevel").labels,
        solve(X, 60, method="multilevel", stopping=stopping).labels,
    )
    monkeypatch.setattr(refinement, "COLUMNS", 60)
    dense = solve(X, 60, method="multilevel").labels
    assert 1 - ari(dense, shared) < (1 - ari(dense, start)) / 3


def test_memory_does_not_follow_rows_times_clusters():
    X, y = topics(8000, 1500, noise=0.3, features=16)
    W = weights(X, 5)
    tracemalloc.start()
    try:
        first = solve(X, 1500, W=W)
        order = np.random.default_rng(0).permutation(1500)
        again = solve(X, 1500, W=W, before=replace(first, labels=order[first.labels]))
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
        saved = [copy.deepcopy(state) for _ in steps(X, W, k, graph, rows, state)]
        expected = finish(steps(X, W, k, graph, rows, State()))
        assert sum(bool(s.arrays) for s in saved) >= 3
        for resumed in (s for s in saved if s.arrays):
            solution = finish(steps(X, W, k, graph, rows, resumed))
            assert np.array_equal(solution.confidence, expected.confidence)
            assert np.array_equal(solution.members.get("levels"), expected.members.get("levels"))
            assert resumed.history == state.history

    sharded(W, 1, program, np.float32)


def test_a_refused_step_has_not_converged(monkeypatch):
    X, _ = make_blobs(600, centers=[[0, 0], [3, 0], [0, 3]], random_state=0)
    assert solve(X, 3).history.converged
    refine = refinement.refine
    monkeypatch.setattr(refinement, "ANCHOR_MARGIN", -1)  # every row wants to leave
    monkeypatch.setattr(merit, "GRAPH_DIMENSIONS", 0)
    monkeypatch.setattr(refinement, "refine", lambda *given: refine(*given[:3], len(X)))
    history = solve(X, 3).history
    assert history.changing[-1] == 0
    assert not history.converged
    assert "without converging" in history.choices[-1]


@pytest.mark.parametrize(
    ("rows", "features", "k"), [(12, 1, 1), (12, 200, 12), (40, 1, 35), (12, 3, 0)]
)
def test_tiny_inputs_get_every_cluster(rows, features, k):
    X = np.random.default_rng(0).normal(size=(rows, features))
    found = solve(X, k, shards=7, keep=("scores",))
    assert len(np.unique(found.labels)) == (k or 1)
    assert np.isfinite(found.confidence).all()


def test_wild_rows_do_not_blind_the_features():
    X, _ = topics(900, 6, noise=1.5)
    W = weights(X)
    tame = solve(X, 6, W=W)
    X[:3] *= 1e15
    found = solve(X, 6, W=W)
    assert "means" in found.model
    assert ari(tame.labels, found.labels) > 0.97


def test_rows_and_clusters_name_the_cluster_next_to_them():
    X, _ = make_blobs(450, centers=[[0, 0], [4, 0], [8, 0]], random_state=0)
    found = solve(X, 3, shards=2)
    left, middle, right = np.argsort([X[found.labels == c, 0].mean() for c in range(3)])
    assert (found.classes["confused"][[left, right]] == middle).all()
    assert (found.runner_up[found.labels != middle] == middle).all()
    edge = (found.labels == middle) & (found.confidence < np.quantile(found.confidence, 0.05))
    assert (found.runner_up[edge] == np.where(X[edge, 0] < 4, left, right)).mean() > 0.8


@pytest.mark.parametrize("features", [2, 40])
def test_surplus_components_are_merged_by_their_features(features):
    centres = np.outer([0, 30, 200, 230, 500, 530], np.ones(features))
    X, y = make_blobs([200, 200, 60, 60, 60, 200], centers=centres, random_state=0)
    found = solve(X, 3)
    assert ari(y // 2, found.labels) == 1
    assert not found.history.warnings
    assert not found.history.failures


def test_surplus_components_of_a_given_graph_fail_a_check():
    X, _ = make_blobs(300, centers=[[0, 0], [30, 0], [0, 30]], random_state=0)
    failures = solve(X, 2, method="multilevel").history.failures
    assert "3 separate components" in failures["components"]
    assert not solve(X, 3, method="multilevel").history.failures


def test_the_stored_clouds_predict_better_than_a_vote():
    X, y = topics(1800, 6, noise=3.0)
    found, W = solve(X[:1200], 6), kneighbors_graph(X, 30)[1200:, :1200]
    known = {"labels": found.labels, "confidence": found.confidence}
    W = sparse.csr_array(W.multiply(np.arange(1200) % 4 == 0))
    around = Neighbourhood(W, known, points=X[1200:].astype(np.float32))
    problem = Problem("cluster", "auto", 6, refinement.STOPPING)
    by_model, by_vote = (model.predict(problem, kept, around) for kept in (found.model, {}))
    assert ari(y[1200:], by_model["labels"]) > ari(y[1200:], by_vote["labels"]) + 0.05
    assert (by_model["confidence"] <= by_vote["confidence"] + 1e-6).all()


@pytest.mark.parametrize("k", [0, 1001])
def test_the_published_method_refuses_what_needs_the_sparse_form(k):
    with pytest.raises(SettingsError, match="up to 1,000"):
        choose("cluster", "paper").check(Problem("cluster", "paper", k, refinement.STOPPING))
