import warnings

import cvxpy
import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import eigh

from l1dist import L1LabelPropagation, L1SpectralClustering
from l1dist.linalg import hierarchy
from l1dist.models.clustering.paper import cluster
from l1dist.models.labelling.paper import label
from l1dist.models.problem import Problem, State
from l1dist.models.published import STOPPING
from tests.samples import blobs, few_labels, knn_weights
from tests.shards import finish, labels_of, laplacian, nodes_of, sharded, variation


@pytest.fixture(params=[(1, 1000), (2, 1000), (7, 1000), (1, 60)], ids=str)
def shards(request, monkeypatch):
    """The last case has multigrid levels, as a large graph would."""
    monkeypatch.setattr(hierarchy, "DIRECT_NODES", request.param[1])
    return request.param[0]


def solved(W, shards, model):
    def program(graph, rows):
        state = State()
        answer = finish(model(nodes_of(W, graph, rows), rows, state))
        return getattr(answer, "Q", answer), state.history

    Q, histories = zip(*sharded(W, shards, program), strict=True)
    assert histories[0].converged
    assert len(histories[0].objective) > 5
    assert (np.diff(histories[0].objective) <= 0).all()
    return np.vstack(Q)


@pytest.mark.parametrize(("seed", "each", "fidelity"), [(0, 1, 100.0), (1, 8, 100.0), (2, 15, 0.5)])
def test_labelling_reaches_the_convex_optimum(shards, seed, each, fidelity):
    X, y = blobs(120, spread=4, seed=seed)
    W, given = knn_weights(X), few_labels(y, each)
    labelled, edges = np.flatnonzero(given >= 0), sparse.triu(W).tocoo()
    Y, V = np.eye(3)[given[labelled]], cvxpy.Variable((120, 3))
    gaps = cvxpy.norm(V[edges.row] - V[edges.col], 2, axis=1)
    goal = cvxpy.Minimize(edges.data @ gaps + fidelity * cvxpy.sum_squares(V[labelled] - Y))
    optimum = cvxpy.Problem(goal).solve("CLARABEL", canon_backend="SCIPY")

    def model(nodes, rows, state):
        return label(nodes, labels_of(given, rows), 3, fidelity, STOPPING, state)

    Q = solved(W, shards, model)
    reached = variation(W, Q) + fidelity * np.square(Q[labelled] - Y).sum()
    assert reached == pytest.approx(optimum, rel=1e-3)


def plain_clustering(W, k):
    """The paper's loop with a dense eigensolver."""
    D, dense = np.diag(W.sum(axis=1)), W.toarray()
    Q = eigh(laplacian(W).toarray(), D, subset_by_index=[0, k - 1])[1]
    for epsilon in np.geomspace(1e-1, 1e-6, 60) / np.sqrt(D.sum()):
        lengths = np.sqrt(np.square(Q[:, None] - Q[None]).sum(axis=2) + epsilon**2)
        weights = dense / (2 * lengths)
        Q = eigh(np.diag(weights.sum(axis=1)) - weights, D, subset_by_index=[0, k - 1])[1]
    return variation(W, Q)


@pytest.mark.parametrize(("seed", "k"), [(0, 3), (1, 2), (2, 4)])
def test_clustering_keeps_its_constraint_and_matches_a_dense_version(shards, seed, k):
    W = knn_weights(blobs(150, k, spread=3.2, seed=seed)[0], 8)
    problem = Problem("cluster", "paper", k, STOPPING)
    Q = solved(W, shards, lambda nodes, _, state: cluster(nodes, problem, None, state))
    assert np.abs(Q.T @ (W.sum(axis=1)[:, None] * Q) - np.eye(k)).max() < 1e-4
    assert variation(W, Q) == pytest.approx(plain_clustering(W, k), rel=0.02)


def test_labelling_warns_when_it_collapses_and_not_otherwise():
    X, y = blobs(600, spread=3)
    with pytest.warns(UserWarning, match="collapsed"):
        L1LabelPropagation(method="paper").fit(X, few_labels(y, 1))
    X, y = blobs(600, spread=2)
    with warnings.catch_warnings(action="error"):
        assert (
            L1LabelPropagation(method="paper").fit(X, few_labels(y, 60)).transduction_ == y
        ).mean() > 0.95


def test_clustering_warns_when_a_crumb_takes_a_cluster():
    X = np.vstack([blobs(600, 2, spread=3)[0], blobs(12, 1)[0] / 10 + 100])
    with pytest.warns(UserWarning, match="collapsed"):
        model = L1SpectralClustering(2, method="paper").fit(X)
    assert np.bincount(model.labels_).tolist() == [600, 12]


@pytest.mark.parametrize("job", ["clustering", "labelling"])
def test_the_short_inner_solves_of_large_graphs_reach_the_same_objective(monkeypatch, job):
    X, y = blobs(600, spread=3)
    monkeypatch.setattr(hierarchy, "DIRECT_NODES", 60)

    def objective():
        with warnings.catch_warnings(action="ignore"):
            if job == "clustering":
                return L1SpectralClustering(3, method="paper").fit(X).objective_history_
            return L1LabelPropagation(method="paper").fit(X, few_labels(y, 3)).objective_history_

    full = objective()
    monkeypatch.setattr(f"l1dist.models.{job}.paper.LARGE", 0)
    short = objective()
    assert short[0] != full[0]
    assert short[-1] == pytest.approx(full[-1], rel=0.01)
