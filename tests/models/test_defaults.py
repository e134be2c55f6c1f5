"""The default methods on scikit-learn's digits, and on made-up data cut into shards."""

import copy

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.metrics import normalized_mutual_info_score as nmi
from sklearn.semi_supervised import LabelSpreading

from l1dist import L1LabelPropagation
from l1dist.models.methods import choose
from l1dist.models.problem import Known, Problem, State
from tests.samples import blobs, few_labels, knn_weights
from tests.shards import finish, labels_of, nodes_of, on_shards, sharded

DIGITS, TRUTH = load_digits(return_X_y=True)
X, Y = blobs(900, spread=3)
W = knn_weights(X, 8)


def labelled(graph, rows, state, given=None, W=W, shares=None):
    given = labels_of(few_labels(Y, 8) if given is None else given, rows)
    method = choose("label", "spread")
    known = Known(np.ones(2), np.full(2, -1), given)
    problem = Problem("label", method.name, 3, method.stopping, shares=shares, keep=("scores",))
    solution = yield from method.solve(nodes_of(W, graph, rows), problem, known, state)
    state.arrays["review"] = solution.tables
    return solution


def with_shares(graph, rows, state):
    return labelled(graph, rows, state, shares=np.array([0.5, 0.3, 0.2]))


def labels_on(shards, model):
    parts = sharded(W, shards, lambda graph, rows: finish(model(graph, rows, State())), np.float32)
    return np.concatenate([part.labels for part in parts])


@on_shards
@pytest.mark.parametrize("model", [labelled])
def test_shards_find_the_blobs_and_agree_with_one_shard(shards, model):
    labels = labels_on(shards, model)
    assert nmi(Y, labels) > 0.75
    assert (labels == labels_on(1, model)).mean() >= 0.995


@on_shards
def test_class_shares_are_met(shards):
    assert np.allclose(
        np.bincount(labels_on(shards, with_shares)) / 900, [0.5, 0.3, 0.2], atol=0.01
    )


@pytest.mark.parametrize("model", [labelled, with_shares])
def test_a_solve_goes_on_from_any_pause_to_the_same_end(model):
    def program(graph, rows):
        state = State()
        saved = [copy.deepcopy(state) for _ in model(graph, rows, state)]
        expected = finish(model(graph, rows, State())).Q
        assert sum(bool(s.arrays) for s in saved) >= 4
        for resumed in (s for s in saved if s.arrays):
            assert np.array_equal(finish(model(graph, rows, resumed)).Q, expected)
            assert resumed.history == state.history

    sharded(W, 1, program, np.float32)


@on_shards
def test_wrong_labels_lead_the_suspects_and_an_unreached_component_leads_next(shards):
    points, y = blobs(900, spread=2.2)
    apart = knn_weights(np.vstack([points, points[:30] + 500]), 8)
    given = np.append(few_labels(y, 40), [-1] * 30)
    wrong = np.flatnonzero(given >= 0)[::10]
    given[wrong] = (given[wrong] + 1) % 3

    def program(graph, rows):
        state = State()
        finish(labelled(graph, rows, state, given, apart))
        return state.arrays["review"]

    review = sharded(apart, shards, program, np.float32)[0]
    assert len(set(review["suspects"]["rows"][:12]) & set(wrong)) >= 11
    first, *others = review["next"]["rows"]
    assert first >= 900 > max(others)
    assert (given[others] == -1).all()
    assert set(y[others[:15]]) == {0, 1, 2}


def test_digits_label_better_than_with_scikit_learn_and_errors_have_low_confidence():
    given = few_labels(TRUTH, 3)
    peer = LabelSpreading("knn", n_neighbors=10, alpha=0.99, max_iter=1000).fit(DIGITS, given)
    model = L1LabelPropagation().fit(DIGITS, given)
    wrong, confidence = model.transduction_ != TRUTH, model.label_distributions_.max(axis=1)
    assert wrong.mean() < (peer.transduction_ != TRUTH).mean()
    assert wrong[confidence > np.median(confidence)].mean() < wrong.mean() / 3
