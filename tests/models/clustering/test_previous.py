"""Nights that follow a previous result. New rows come last."""

from dataclasses import replace

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score as ari

from l1dist.models.clustering import search
from tests.models.clustering.solving import few_trials, solve, topics  # noqa: F401
from tests.samples import read

EVERY, TOPIC = topics(3000, 8, noise=1.4)
X, Y = EVERY[TOPIC < 6], TOPIC[TOPIC < 6]
OLD = len(X) * 99 // 100


@pytest.fixture(scope="module")
def first():
    return solve(X[:OLD], 0)


def changed(before, after):
    return np.mean(before.labels != after.labels[: len(before.labels)])


@pytest.mark.parametrize("k", [0, 9])
def test_an_ordinary_night_searches_nothing_and_reports_nothing(k, first, monkeypatch):
    before = solve(X[:OLD], k) if k else first
    monkeypatch.delattr(search, "best")
    night = solve(X, k, before=before, shards=2)
    assert changed(before, night) <= 0.01
    assert night.history.figures["continued"]
    assert night.history.figures["new_clusters"] == night.history.figures["retired_clusters"] == []
    assert night.model["turnover"][0] == pytest.approx(0.01, abs=0.001)
    assert ("means" in night.model) == ("means" in before.model)


@pytest.mark.parametrize("method", ["auto", "multilevel"])
@pytest.mark.parametrize("shards", [1, 7])
def test_a_new_topic_gets_a_new_id(method, shards, first):
    night = solve(
        np.vstack([X, EVERY[TOPIC == 6][:45]]), 0, before=first, method=method, shards=shards
    )
    assert night.history.figures["new_clusters"] == [6]
    assert (night.labels[len(X) :] == 6).mean() > 0.9
    assert (night.labels[: len(X)] == 6).sum() <= 2
    assert changed(first, night) <= 0.01


def test_a_retired_id_is_never_used_again(first):
    stays = first.labels != 5
    rest = X[:OLD][stays]
    second = solve(rest, 0, before=replace(first, labels=first.labels[stays]))
    assert second.history.figures["retired_clusters"] == [5]
    third = solve(np.vstack([rest, EVERY[TOPIC == 7][:60]]), 0, before=second)
    assert third.history.figures["new_clusters"] == [6]
    assert third.history.figures["retired_clusters"] == []
    assert set(third.labels) == {0, 1, 2, 3, 4, 6}
    assert third.classes["confused"][5] == -1
    assert 5 not in third.runner_up


def test_after_much_turnover_the_clusters_are_searched_again_and_stay_if_as_good():
    before = solve(X[:1000], 6)
    night = solve(X, 6, before=before)
    assert "no clear gain" in night.history.choices[0]
    assert night.model["turnover"][0] == 0
    assert changed(before, night) <= 0.01


@pytest.mark.parametrize("k", [0, 6])
def test_previous_labels_that_do_not_fit_the_data_are_dropped(k, first):
    shuffled = replace(first, labels=np.random.default_rng(0).permutation(first.labels))
    night = solve(X, k, before=shuffled)
    assert "continued" not in night.history.figures
    assert ari(Y, night.labels) > 0.97


def test_clusters_without_a_stored_model_stay_if_they_are_as_good_as_fresh_ones():
    fresh = solve(X, 6)
    night = solve(X, 6, before=replace(fresh, model={}))
    assert night.history.figures["continued"]
    assert changed(fresh, night) == 0


def test_clusters_that_are_clearly_worse_are_replaced_at_a_search():
    fresh = solve(X, 6)
    spoilt = np.random.default_rng(0).random(len(X)) < 0.02
    worse = np.where(spoilt, (fresh.labels + 1) % 6, fresh.labels)
    before = replace(fresh, labels=worse, model=fresh.model | {"turnover": np.ones(1)})
    assert "continued" not in solve(X, 6, before=before).history.figures


def test_another_number_of_clusters_keeps_the_ids_that_it_can(first):
    night = solve(X, 7, before=first)
    assert night.history.figures["new_clusters"] == [6]
    assert changed(first, night) < 0.1


def test_jobs_hand_ids_levels_and_the_model_from_night_to_night(jobs):
    old, gone = X[:900], Y[:900] == 0
    options = {"clusters": "auto", "metric": "cosine"}
    before = jobs.cluster(old, ids=np.arange(900), **options)
    rows, ids = np.vstack([old[~gone], EVERY[TOPIC == 6][:30]]), np.arange(930)
    ids = np.append(ids[:900][~gone], ids[900:])
    labels = jobs.cluster(rows, ids=ids, previous=jobs.output, scores=True, **options)
    assert jobs.summary["new_clusters"] == [6]
    assert jobs.summary["retired_clusters"] == [before[gone][0]]
    assert jobs.summary["changed"] <= 0.01
    assert (read(jobs.output, "levels") == labels[:, None]).all(axis=0).any()
    assert read(jobs.output, "scores").any(axis=0).sum() == 6
    assert (jobs.predict(jobs.output, EVERY[TOPIC == 6][30:90]) == 6).mean() > 0.8
