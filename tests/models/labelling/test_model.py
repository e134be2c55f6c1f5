"""The default labelling."""

import copy
import tracemalloc

import numpy as np
import pytest
from scipy import sparse
from sklearn.datasets import load_digits, make_circles, make_moons
from sklearn.kernel_ridge import KernelRidge
from sklearn.utils import shuffle

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import folds, model, spread
from l1dist.models.labelling.experts import kernel
from l1dist.models.labelling.experts.expert import Query
from l1dist.models.problem import State, one_hot
from tests.models.labelling.solving import Data, clouds, spoilt
from tests.samples import few_labels
from tests.shards import finish, nodes_of, sharded

X, Y = clouds(features=100)
CLOUDS = Data(X)
MANY_X, MANY_Y = clouds(40, 40, gap=7)
MANY = Data(MANY_X)
DIGITS, TRUTH = shuffle(*load_digits(return_X_y=True), random_state=0)


def spirals():
    y = np.arange(1600) % 2
    angle = np.sqrt(np.random.default_rng(0).permutation(np.linspace(4, 150, 1600)))
    X = angle[:, None] * np.column_stack([np.cos(angle + np.pi * y), np.sin(angle + np.pi * y)])
    return X + 0.25 * np.random.default_rng(1).standard_normal(X.shape), y


def unequal_blobs():
    random = np.random.default_rng(0)
    y = random.permutation(np.repeat([0, 1, 2], [1200, 250, 60]))
    centres, widths = np.array([[0, 0], [8, 0], [0, 7.5]]), np.array([2, 0.5, 0.2])
    return centres[y] + widths[y, None] * random.standard_normal((len(y), 2)), y


SHAPES = {
    "rings": lambda: make_circles(1200, noise=0.06, factor=0.5, random_state=0),
    "moons": lambda: make_moons(1200, noise=0.09, random_state=0),
    "spirals": spirals,
    "unequal blobs": unequal_blobs,
}


@pytest.mark.parametrize("each", [2, 10])
@pytest.mark.parametrize("shape", SHAPES)
def test_shapes_that_no_gaussian_fits_come_out_right(shape, each):
    X, y = SHAPES[shape]()
    labels = Data(X).solve(few_labels(y, each))[0].labels
    assert min((labels == y)[y == k].mean() for k in np.unique(y)) > 0.97


@pytest.mark.parametrize("each", [1, 15])
def test_features_beat_the_graph_alone_on_gaussian_classes(each):
    given = few_labels(Y, each)
    solution, history = CLOUDS.solve(given)
    alone = CLOUDS.solve(given, method="spread")[0]
    assert (solution.labels != Y).mean() < 0.7 * (alone.labels != Y).mean()
    assert len(history.choices) == 1


def test_l1_mends_a_noisy_y_and_lowers_its_objective():
    data, noisy, state = Data(DIGITS), one_hot(spoilt(TRUTH, 0.3), 10), State()

    def program(graph, rows):
        nodes, U = nodes_of(data.W, graph, rows), 0.1 * graph.degree
        return finish(spread.l1(nodes, Shortlist(10), U, noisy, spread.STOPPING, state))

    (Q,) = sharded(data.W, 1, program, np.float32)
    assert (Q.argmax(axis=1) != TRUTH).mean() < 0.05
    assert (np.diff(state.history.objective) < 0).all()


@pytest.mark.parametrize(
    ("data", "y", "shards"), [(CLOUDS, Y, 7), (MANY, MANY_Y, 3)], ids=["dense", "listed"]
)
def test_the_shard_count_changes_nothing(data, y, shards, monkeypatch):
    monkeypatch.setattr(folds, "SAMPLE", 600)  # so that the core is contracted
    given = spoilt(few_labels(y, 8), 0.1)
    (one, history), (many, again) = (data.solve(given, n, reject=0.1) for n in (1, shards))
    assert np.array_equal(one.labels, many.labels)
    assert np.allclose(one.confidence, many.confidence, atol=1e-3)
    assert np.allclose(one.members["novelty"], many.members["novelty"], atol=1e-3)
    assert history.choices == again.choices
    assert history.figures["agreement"] == again.figures["agreement"]
    for table in ("suspects", "next"):
        assert set(one.tables[table]["rows"]) == set(many.tables[table]["rows"])


def test_beyond_the_core_a_slight_expert_is_spared_its_round(monkeypatch):
    monkeypatch.setattr(folds, "SAMPLE", 600)
    found = []
    for slight in (0, 0.5):
        monkeypatch.setattr(model, "SLIGHT", slight)
        found.append(CLOUDS.solve(few_labels(Y, 15)))
    (both, two), (spared, one) = found
    assert (len(two.rounds), len(one.rounds)) == (2, 1)
    assert (both.labels == spared.labels).mean() > 0.98


@pytest.mark.parametrize(("data", "y"), [(CLOUDS, Y), (MANY, MANY_Y)], ids=["dense", "listed"])
def test_a_solve_goes_on_from_its_pauses_to_the_same_end(data, y):
    given = few_labels(y, 6)

    def run(state, consume):
        def program(graph, rows):
            return consume(data.steps(graph, rows, state, given))

        return sharded(data.W, 1, program, np.float32)[0]

    state = State()
    saved = run(state, lambda steps: [copy.deepcopy(state) for _ in steps if state.arrays])
    expected = data.solve(given)[0]
    for resumed in (saved[0], saved[2], saved[-3], saved[-1]):
        solution = run(resumed, finish)
        assert np.array_equal(solution.labels, expected.labels)
        assert np.array_equal(solution.confidence, expected.confidence)
        assert resumed.history == state.history


def test_shortlists_label_as_well_as_dense_blocks(monkeypatch):
    given = few_labels(MANY_Y, 3)
    listed = MANY.solve(given, keep=("scores", "probabilities"))[0]
    monkeypatch.setattr(spread, "DENSE_CLASSES", 40)
    dense = MANY.solve(given)[0]
    assert (listed.labels == MANY_Y).mean() > (dense.labels == MANY_Y).mean() - 0.01 > 0.9
    assert np.array_equal(listed.Q.argmax(axis=1), listed.labels)
    assert np.array_equal(listed.probabilities.argmax(axis=1), listed.labels)
    assert np.allclose(listed.probabilities.max(axis=1), listed.confidence, atol=1e-4)


def test_memory_does_not_follow_rows_times_classes():
    X, y = clouds(1200, 10, features=12, gap=40)
    data, given = Data(X), few_labels(y, 1)
    MANY.solve(few_labels(MANY_Y, 2))  # compiles the kernels
    tracemalloc.start()
    solution = data.solve(given)[0]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.6 * len(X) * 1200 * 4
    assert (solution.labels == y).mean() > 0.97


@pytest.mark.parametrize("dense", [4, 0])
def test_class_shares_are_met(dense, monkeypatch):
    monkeypatch.setattr(spread, "DENSE_CLASSES", dense)
    shares = [0.3, 0.3, 0.2, 0.2]
    labels = CLOUDS.solve(few_labels(Y), shares=shares)[0].labels
    assert np.allclose(np.bincount(labels) / len(Y), shares, atol=0.01)


def test_fidelity_decides_whether_wrong_labels_stand_and_max_iter_bounds_the_steps():
    given = spoilt(few_labels(Y, 20), 0.2)
    wrong = (given >= 0) & (given != Y)
    firm, history = CLOUDS.solve(given, fidelity=50, max_iter=2)
    assert (firm.labels == given)[wrong].all()
    assert history.rounds == [2, 2]
    assert (CLOUDS.solve(given, fidelity=0.05)[0].labels == Y)[wrong].mean() > 0.7


def test_a_firm_label_stands_among_many_classes():
    given = spoilt(few_labels(MANY_Y, 5), 0.2)
    assert (MANY.solve(given, fidelity=50)[0].labels == given)[given >= 0].all()


def test_a_wild_row_spoils_nothing():
    wild = X.copy()
    wild[[0, -1]] = [[1e12], [-1e12]]
    solution = Data(wild).solve(few_labels(Y, 15))[0]
    assert (solution.labels == Y).mean() > 0.9
    assert solution.members["novelty"][-1] > 0.999


def test_predictions_use_the_features_too():
    old, new = slice(700), slice(700, None)
    data, given = Data(X[old]), few_labels(Y[old], 15)
    solution = data.solve(given)[0]
    answer = data.predict(solution, given, X[new], keep=("probabilities",))
    solution.model.pop("dual")
    voted = data.predict(solution, given, X[new])
    assert (answer["labels"] != Y[new]).mean() < 0.7 * (voted["labels"] != Y[new]).mean()
    assert np.array_equal(answer["probabilities"].argmax(axis=1), answer["labels"])


@pytest.mark.parametrize(("landmarks", "agreement"), [(300, 0.9999), (30, 0.98)])
def test_the_kernel_is_scikit_learns_and_landmarks_come_close(landmarks, agreement):
    points = (X / np.sqrt(np.square(X).sum(axis=1).mean())).astype(np.float32)
    known, targets, ones = points[:300], one_hot(Y[:300], 4), np.ones(300, np.float32)
    mine = kernel.KernelExpert.regression(known, sparse.csr_array(targets), ones, 1.0, landmarks)
    theirs = KernelRidge(alpha=kernel.RIDGE, kernel="rbf", gamma=kernel.GAMMA).fit(known, targets)
    scores = mine.scores(Query(Shortlist(4), points[300:])), theirs.predict(points[300:])
    assert np.corrcoef(*(np.diff(Z).ravel() for Z in scores))[0, 1] > agreement


def test_many_labels_find_classes_that_no_cloud_or_neighbour_shows():
    topics, _ = clouds(6, 250, features=60, gap=12)
    y = (topics[:, 0] - topics[:, 1] > np.median(topics[:, 0] - topics[:, 1])).astype(int)
    given = np.where(np.arange(len(y)) < 600, y, -1)
    points = topics - topics.mean(axis=0)
    points /= np.sqrt(np.square(points).sum(axis=1).mean())
    peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5).fit(points[:600], 2 * y[:600] - 1)
    labels = Data(topics).solve(given)[0].labels
    assert (labels == y)[600:].mean() > ((peer.predict(points) > 0) == y)[600:].mean() - 0.015
    assert (labels == y)[:600].mean() > 0.98


def test_equal_numbers_of_labels_do_not_make_the_classes_equal():
    X, y = clouds(5, 1200, gap=3.5)
    kept = (y == 0) | (np.arange(len(y)) % 12 == 0)
    X, y = X[kept], y[kept]
    labels = Data(X).solve(few_labels(y, 10))[0].labels
    even = Data(X).solve(few_labels(y, 10), shares=[0.2] * 5)[0].labels
    assert (labels == y).mean() > (even == y).mean() + 0.25
    assert (labels == 0).mean() > 0.6


def test_a_batch_that_no_edge_reaches_is_labelled_by_its_features():
    X, y = clouds(4, 200, gap=7)
    X[400:, -1] += 15
    data, given = Data(X), np.where(np.arange(800) < 400, y, -1)
    solution, history = data.solve(given)
    assert (solution.labels == y)[400:].mean() > 0.97
    assert "by their features alone" in history.warnings[0]
    assert (data.solve(given, method="spread")[0].labels[400:] == -1).all()


@pytest.mark.parametrize("each", [2, 20])
def test_a_class_between_two_others_is_kept(each):
    y = np.arange(1500) % 3
    line = np.random.default_rng(0).standard_normal((len(y), 30)) + 6 * np.outer(y, np.eye(30)[0])
    labels = Data(line).solve(few_labels(y, each))[0].labels
    assert min((labels == y)[y == k].mean() for k in range(3)) > 0.95


def test_the_previous_class_settles_near_ties_and_nothing_else():
    first = CLOUDS.solve(few_labels(Y, 5))[0].labels
    given = few_labels(Y, 6)
    fresh = CLOUDS.solve(given)[0]
    assert (CLOUDS.solve(given, previous=first)[0].labels != first).sum() < (
        fresh.labels != first
    ).sum()
    misled, sure = CLOUDS.solve(given, previous=(Y + 1) % 4)[0].labels, fresh.confidence > 0.9
    assert (misled == fresh.labels)[sure].all()


def test_a_contracted_core_labels_and_judges_as_the_whole_graph_does(monkeypatch):
    y = np.sort(TRUTH)  # so that cells hold rows that lie together, as an index's do
    data, given = Data(DIGITS[np.argsort(TRUTH)]), spoilt(few_labels(y, 20), 0.1)
    whole, history = data.solve(given)
    monkeypatch.setattr(folds, "SAMPLE", 150)  # which also leaves some labels out of the folds
    solution, again = data.solve(given)
    assert 100 < (solution.tables["given"]["guess"] >= 0).sum() < 200
    assert (solution.labels == y).mean() > (whole.labels == y).mean() - 0.015
    assert again.figures["agreement"] == pytest.approx(history.figures["agreement"], abs=0.05)
