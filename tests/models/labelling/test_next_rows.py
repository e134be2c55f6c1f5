"""Which rows a label job asks about, and what their answers do to the next run."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from l1dist.models.labelling import informative, next_rows
from tests.models.labelling.solving import Data, clouds, spoilt
from tests.samples import few_labels

X, Y = clouds(4, 1200, features=20, gap=3.5)
KEPT = (Y == 0) | (np.arange(len(Y)) % 6 == 0)  # one class has two thirds of the rows
X, Y = X[KEPT], Y[KEPT]
SKEWED = Data(X)
FIRST = np.where(np.arange(len(Y)) < 80, Y, -1)


@pytest.fixture(scope="module")
def reviewed():
    """The first labels, and the answers to three forms of 80 rows."""
    given = FIRST.copy()
    for _ in range(3):
        rows = SKEWED.solve(given)[0].tables["next"]["rows"][:80]
        given[rows] = Y[rows]
    return given


@pytest.mark.parametrize("method", ["auto", "spread"])
def test_next_offers_a_thousand_unlabelled_rows_and_the_first_are_often_wrong(method):
    solution, _ = SKEWED.solve(FIRST, method=method)
    rows = solution.tables["next"]["rows"]
    assert len(set(rows)) == len(rows) == 1000
    assert (FIRST[rows] < 0).all()
    wrong = solution.labels != Y
    assert wrong[rows[:100]].mean() > 1.5 * wrong.mean()


def test_the_first_rows_come_from_different_clumps_and_avoid_a_labelled_one():
    random = np.random.default_rng(0)
    centres = random.standard_normal((9, 30)).astype(np.float32)
    clump = np.repeat(np.arange(9), 20)
    candidates = centres[clump] + np.float32(0.05) * random.standard_normal((180, 30), np.float32)
    order = informative.order(candidates, centres[:1], np.float32(0.02), 8)
    assert sorted(clump[order]) == list(range(1, 9))


def test_novel_rows_lead_but_do_not_crowd_out_the_borders():
    novel = np.arange(200)
    rows = next_rows.merged(novel, np.arange(200, 1200))
    assert sorted(rows) == list(range(1200))
    assert rows[:5].tolist() == [0, 1, 2, 3, 4]
    assert 10 < np.isin(rows[:100], novel).sum() < 20


@pytest.mark.parametrize("marked", [True, False])
def test_chosen_labels_do_not_distort_the_shares_or_pass_for_wrong_ones(reviewed, marked):
    chosen = (reviewed >= 0) & (FIRST < 0)
    assert (reviewed[chosen] == 0).mean() < 0.55  # they are no sample
    solution, history = SKEWED.solve(reviewed, chosen=chosen if marked else None)
    assert (solution.labels == 0).mean() == pytest.approx((Y == 0).mean(), abs=0.035)
    assert history.figures["wrong_labels"] < 0.05


def test_verified_answers_neither_hide_wrong_first_labels_nor_lower_the_agreement(reviewed):
    chosen = (reviewed >= 0) & (FIRST < 0)
    clean = SKEWED.solve(reviewed, chosen=chosen, verified=chosen)[1]
    assert clean.figures["agreement"] > 0.8
    found = []
    for seed in range(3):
        given = np.where(chosen, reviewed, spoilt(FIRST, 0.3, seed))
        found.append(SKEWED.solve(given, chosen=chosen, verified=chosen)[1].figures["wrong_labels"])
    assert np.mean(found) > 0.1  # among all the labels, only 0.075 are wrong


def test_few_labels_on_classes_that_cut_across_the_topics_are_left_to_the_kernel():
    points, _ = clouds(6, 150, features=50, gap=12)
    y = np.random.default_rng(1).integers(2, size=len(points))
    points[:, 0] += 3 * y
    data = Data(points)
    points = data.X / np.sqrt(data.X.var(axis=0).sum())
    leads = []
    for start in range(0, 240, 60):
        given = np.roll(few_labels(np.roll(y, -start), 10), start)
        peer = KernelRidge(alpha=0.1, kernel="rbf", gamma=0.5)
        peer.fit(points[given >= 0], 2 * y[given >= 0] - 1)
        labels = data.solve(given)[0].labels
        leads.append((labels == y).mean() - ((peer.predict(points) > 0) == y).mean())
    assert np.mean(leads) > -0.03
