"""On a large graph, a label job starts its ℓ1 problems from the previous result's answers."""

import numpy as np
import pytest

import l1dist
from l1dist.models.labelling import folds
from l1dist.store.results import Result
from tests.models.labelling.solving import clouds
from tests.samples import few_labels

ROWS = 3000
POOLS = {"dense": clouds(4, 800, 20, gap=4), "listed": clouds(40, 80, 20, gap=7)}
X, Y = POOLS["dense"]
FIRST = np.arange(ROWS)
# Some rows have gone, some are new, and all have other places.
SECOND = np.random.default_rng(0).permutation(np.arange(200, ROWS + 30))


@pytest.fixture(autouse=True)
def large(approximate, monkeypatch):
    monkeypatch.setattr(folds, "SAMPLE", 700)


def night(jobs, X, given, rows, previous=None):
    return jobs.label(X[rows], given[rows], ids=rows, previous=previous)


def started_warm(jobs):
    """A cold start takes a step for each of three values of ε."""
    return max(jobs.summary["rounds"]) < 3


def late_labels(y, each):
    """Labels on rows that both nights have."""
    return np.append(np.full(200, -1), few_labels(y[200:], each))


@pytest.mark.parametrize("kind", POOLS)
def test_the_next_night_takes_fewer_steps_to_as_good_an_answer(jobs, kind):
    X, y = POOLS[kind]
    given = late_labels(y, 8)
    night(jobs, X, given, FIRST)
    assert not started_warm(jobs)
    warm = night(jobs, X, given, SECOND, jobs.output)
    assert started_warm(jobs)
    objective = jobs.summary["objective"][-1]
    cold = night(jobs, X, given, SECOND)
    assert objective < 1.05 * jobs.summary["objective"][-1]
    assert (warm == y[SECOND]).mean() > (cold == y[SECOND]).mean() - 0.01


def test_changed_labels_count_at_once(jobs):
    night(jobs, X, late_labels(Y, 8), FIRST)
    swapped = np.array([1, 0, 2, 3])[Y]
    labels = night(jobs, X, late_labels(swapped, 8), FIRST, jobs.output)
    cold = night(jobs, X, late_labels(swapped, 8), FIRST)
    assert (labels == swapped[FIRST]).mean() > (cold == swapped[FIRST]).mean() - 0.015


def test_a_new_class_starts_cold_and_gets_its_rows(jobs):
    given = late_labels(Y, 8)
    night(jobs, X, np.where(given == 3, -1, given), FIRST)
    labels = night(jobs, X, given, FIRST, jobs.output)
    assert not started_warm(jobs)
    cold = night(jobs, X, given, FIRST)
    assert (labels[cold == 3] == 3).mean() > 0.9


def test_a_damaged_start_fails_verification_but_does_not_stop_the_next_night(jobs):
    given = late_labels(Y, 8)
    night(jobs, X, given, FIRST)
    previous = jobs.output
    chunk = previous / "model/carried/00000/shifts/c.0.0.0"
    chunk.write_bytes(chunk.read_bytes()[:-1])
    with pytest.raises(l1dist.L1DistError, match="carried"):
        Result.open(str(previous)).verify()
    labels = night(jobs, X, given, SECOND, previous)
    assert not started_warm(jobs)
    assert (labels == Y[SECOND]).mean() > 0.85
