"""An open number of clusters does not jump, between similar inputs or between nights."""

from dataclasses import replace

import numpy as np
from sklearn.metrics import adjusted_rand_score as ari

from l1dist.models.clustering import search
from tests.models.clustering.solving import few_trials, solve, topics  # noqa: F401

X, Y = topics(1500, 6, noise=1.2)


def due_for_a_search(outcome, labels):
    return replace(outcome, labels=labels, model=outcome.model | {"turnover": np.ones(1)})


def test_faint_further_features_hardly_move_the_number():
    """Twelve clouds overlap in ten dimensions, where the density's dips hardly show them."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(2000, 12))
    rows[:, :10] += 0.88 * random.normal(size=(12, 10))[np.arange(2000) % 12]
    counts = []
    for scale in (0.0, 0.3, 0.5):
        scales = np.append(np.ones(10), [scale, scale])
        counts.append(solve(rows * scales, 0).history.figures["clusters"])
    assert min(counts) >= 6
    assert max(counts) <= 12


def test_clusters_stay_when_a_search_finds_quite_other_ones_that_are_a_little_better(monkeypatch):
    first = solve(X, 0)
    best = search.best

    def lucky(nodes, top, k, previous=None):
        """Return clusters that move a third of the rows, with a merit that leads by a tenth."""
        choice = best(nodes, top, k, previous)
        labels = choice.labels.copy()
        labels[::3] = (labels[::3] + 1) % k
        return replace(choice, labels=labels, lead=0.1)

    monkeypatch.setattr(search, "best", lucky)
    night = solve(X, 0, before=due_for_a_search(first, first.labels), shards=2)
    assert night.history.figures["continued"]
    assert np.mean(night.labels != first.labels) <= 0.01


def test_a_number_that_is_clearly_too_low_does_not_stand():
    first = solve(X, 0)
    for count in (1, 2):
        night = solve(X, 0, before=due_for_a_search(first, first.labels % count))
        assert ari(Y, night.labels) > 0.97


def test_a_topic_that_came_slowly_gets_a_cluster_at_the_next_search():
    kept = (Y < 5) | (np.arange(len(Y)) < 300)
    truth = Y[kept]
    first = solve(X[kept], 0)
    absorbed = np.where(truth == 5, 0, truth)
    night = solve(X[kept], 0, before=due_for_a_search(first, absorbed))
    assert ari(truth, night.labels) > 0.97
    assert np.mean(night.labels[truth < 5] == truth[truth < 5]) > 0.99


def test_one_cluster_stays_while_the_data_has_no_structure():
    rows = np.random.default_rng(0).normal(size=(1000, 5))
    first = solve(rows[:900], 0)
    night = solve(rows, 0, before=first)
    assert night.history.figures["continued"]
    assert not night.labels.any()
