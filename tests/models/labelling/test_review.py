"""What a label job says about its own answer: confidence, classes, suspects and novelty."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from l1dist.errors import InputError
from l1dist.models.labelling.calibration import Curve
from tests.models.labelling.solving import Data, clouds, spoilt
from tests.samples import few_labels

X, Y = clouds(5, 400, gap=3.5)
CLOUDS = Data(X)
TOPICS_X, TOPICS_Y = clouds(7, 500, gap=7, seed=1)
TOPICS = Data(TOPICS_X[:2500])
KNOWN = few_labels(np.where(TOPICS_Y[:2500] < 5, TOPICS_Y[:2500], -1), 60)


def test_confidence_and_agreement_foretell_the_accuracy():
    given = few_labels(Y, 100)
    solution, history = CLOUDS.solve(given)
    right, sure = (solution.labels == Y)[given < 0], solution.confidence[given < 0]
    bins = np.array_split(np.argsort(sure), 5)
    assert np.mean([abs(right[b].mean() - sure[b].mean()) for b in bins]) < 0.05
    assert history.figures["agreement"] == pytest.approx(right.mean(), abs=0.06)
    table = solution.tables["given"]
    assert (table["given"] == given[table["rows"]]).all()
    assert (table["guess"] == table["given"]).mean() == history.figures["agreement"]
    assert not history.warnings


def test_the_confidence_of_spread_has_the_mean_of_its_accuracy():
    given = few_labels(Y, 100)
    solution = Data(clouds(5, 400, gap=4.2)[0]).solve(given, method="spread")[0]
    right = (solution.labels == Y)[given < 0].mean()
    assert solution.confidence[given < 0].mean() == pytest.approx(right, abs=0.05)


@pytest.mark.parametrize("wrong", [0, 0.3])
def test_wrong_labels_do_not_lower_the_confidence(wrong):
    random = np.random.default_rng(0)
    odds = random.normal(3, 3, 4000)
    agrees = (random.random(4000) < expit(0.7 * odds)) & (random.random(4000) >= wrong)
    curve = Curve.fit(expit(odds), agrees, np.ones(4000), 100, wrong)
    assert np.abs(curve(expit(odds)) - expit(0.7 * odds)).mean() < 0.03


def test_with_one_label_a_class_nothing_is_claimed():
    history = CLOUDS.solve(few_labels(Y, 1))[1]
    assert history.figures["agreement"] is None
    assert any("too few labels" in warning for warning in history.warnings)


def test_a_class_that_is_part_of_another_is_named():
    given = few_labels(TOPICS_Y[:2500], 60)
    given[np.flatnonzero(given == 2)[:9]] = 7
    solution, history = TOPICS.solve(given)
    classes = solution.tables["classes"]
    assert classes["confused"][7] == 2
    assert classes["agreement"][7] < 0.3 < 0.8 < classes["agreement"][:7].min()
    assert any("'class 7' to 'class 2'" in warning for warning in history.warnings)


def test_a_class_that_wins_no_rows_is_named():
    X = np.vstack([TOPICS_X[:1000], TOPICS_X[:12] / 100 + 50])
    given = np.append(few_labels(TOPICS_Y[:1000], 12), [7] * 12)
    (warning,) = Data(X).solve(given)[1].warnings
    assert "hardly more rows than their own labels: 'class 7';" in warning


@pytest.mark.parametrize("method", ["auto", "spread", "paper"])
def test_suspects_propose_another_label_and_verified_labels_stand(method):
    y = TOPICS_Y[:500]
    data, given = Data(TOPICS_X[:500]), spoilt(few_labels(y, 30), 0.1)
    wrong = np.flatnonzero((given >= 0) & (given != y))
    verified = np.isin(np.arange(500), wrong[:5])
    solution = data.solve(given, method=method, verified=verified, fidelity=0.1, max_iter=6)[0]
    suspects = solution.tables["suspects"]
    assert (solution.labels == given)[verified].all()
    assert not verified[suspects["rows"]].any()
    assert (suspects["label"] != suspects["given"]).all()
    same, own = suspects["label"] == solution.labels[suspects["rows"]], solution.confidence
    assert (suspects["confidence"] == own[suspects["rows"]])[same].all()
    assert (suspects["confidence"] + own[suspects["rows"]] < 1.001)[~same].all()
    assert np.isin(wrong[5:], suspects["rows"]).mean() > 0.85


@pytest.mark.parametrize("method", ["auto", "spread"])
def test_classes_without_labels_are_novel_and_lead_the_next_rows(method):
    y = TOPICS_Y[:2500]
    solution, history = TOPICS.solve(KNOWN, method=method, reject=0.05)
    assert roc_auc_score(y >= 5, solution.members["novelty"]) > 0.98
    assert 0.02 < (solution.labels < 0)[(y < 5) & (KNOWN < 0)].mean() < 0.08
    assert (solution.labels < 0)[y >= 5].mean() > 0.9
    assert (solution.labels[KNOWN >= 0] >= 0).all()
    assert history.figures["novel_rows"] == (solution.labels < 0).sum()
    assert history.figures["novel_groups"] == 2
    novel = solution.tables["novel"]
    assert sorted(np.unique(y[novel["rows"][novel["group"] == g]]).item() for g in (0, 1)) == [5, 6]
    assert set(y[solution.tables["next"]["rows"][:2]]) == {5, 6}


def test_a_prediction_rejects_any_share_and_finds_lone_strangers():
    solution, y = TOPICS.solve(KNOWN)[0], TOPICS_Y[2500:]
    for share in (0.05, 0.2):
        answer = TOPICS.predict(solution, KNOWN, TOPICS_X[2500:], reject=share)
        assert 0.4 * share < answer["rejected"][y < 5].mean() < 1.6 * share
        assert (answer["labels"][y >= 5] < 0).mean() > 0.9
    strangers = clouds(50, 1, gap=12, seed=5)[0]
    assert TOPICS.predict(solution, KNOWN, strangers, reject=0.05)["rejected"].mean() > 0.9


def test_a_topic_that_arrives_overnight_is_a_group_and_more_of_the_same_is_not():
    old = np.flatnonzero(TOPICS_Y < 6)
    for new, groups in ((np.flatnonzero(TOPICS_Y == 6)[:60], 1), (old[-60:], 0)):
        rows = np.append(old[:-60], new)
        previous = np.append(TOPICS_Y[old[:-60]], [-1] * 60)
        history = Data(TOPICS_X[rows]).solve(few_labels(previous, 5), previous=previous)[1]
        assert history.figures["novel_groups"] == groups


def test_rejecting_with_too_few_labels_says_how_many_are_needed():
    with pytest.raises(InputError, match=r"needs 99 labels .* has 25"):
        CLOUDS.solve(few_labels(Y, 5), reject=0.01)


def test_the_next_rows_meet_missing_classes_too_small_to_be_groups():
    X, y = clouds(9, 300, gap=9, seed=2)
    kept = (y < 4) | (np.arange(len(y)) % 20 == 0)
    X, y = X[kept], y[kept]
    solution, history = Data(X).solve(few_labels(np.where(y < 4, y, -1), 10))
    assert history.figures["novel_groups"] < 3
    assert set(y[solution.tables["next"]["rows"][:8]]) >= {4, 5, 6, 7, 8}
