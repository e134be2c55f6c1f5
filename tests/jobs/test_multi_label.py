"""Jobs with several labels a row."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist import L1LabelPropagation
from tests.doors import Jobs, table
from tests.samples import knn_weights, read

NAMES = np.array(["ant", "bee", "cat"])
RANDOM = np.random.default_rng(0)
Y = RANDOM.random((700, 3)) < 0.4
X = Y @ np.eye(3, 6) + 0.12 * RANDOM.standard_normal((700, 6))
X[599], Y[599] = X[0], Y[0]
TAGS = [NAMES[row].tolist() for row in Y]
CELLS = ["|".join(tags) or "[]" for tags in TAGS]
LABELS = table(range(120), CELLS[:120])


def right(found, rows=slice(600)):
    return np.mean([set(a) == set(b) for a, b in zip(found["label"], TAGS[rows], strict=True)])


@pytest.fixture(scope="module")
def first(tmp_path_factory):
    jobs = Jobs(tmp_path_factory.mktemp("tags"))
    jobs.label(X[:600], LABELS, multi_label=True, scores=True)
    return jobs


def test_a_result_has_a_set_for_each_row_and_counts_each_tag(first):
    found = l1dist.load(first.output).table()
    assert right(found) > 0.97
    assert first.summary["sizes"] == found["label"].explode().value_counts()[NAMES].tolist()
    assert first.summary["unknown"] == 0 < (found["label"].map(len) == 0).sum()
    assert first.summary["agreement"] > 0.9
    assert np.array_equal(read(first.output), read(first.output, "tags")[:, 0])
    assert ((read(first.output, "scores") > 0.5) == Y[:600]).mean() > 0.97


def test_new_rows_get_sets_and_strangers_are_rejected(first, jobs):
    jobs.predict(first.output, np.vstack([X[600:], X[:5] + 2 * np.eye(1, 6, 5)]), reject=0.02)
    found = l1dist.load(jobs.output).table()
    assert right(found[:100], slice(600, None)) > 0.9
    assert found["label"][100:].tolist() == [[]] * 5
    assert jobs.summary["unknown"] == (found["confidence"] == 0).sum() < 15


def test_a_second_night_takes_verified_sets_and_lists_the_changes(first, jobs):
    cell = "ant|bee|cat" if len(TAGS[0]) < 3 else "[]"
    form = f"id,label,verified\n0,{CELLS[0]},yes\n599,{cell},yes\n".encode()  # of two copies
    sources = [jobs.stored(LABELS), jobs.stored(form)]
    jobs.label(X, sources, multi_label=True, previous=first.output)
    changed = l1dist.load(jobs.output).table("changed").set_index("id")
    assert (jobs.summary["compared"], 0 in changed.index) == (600, False)
    assert jobs.summary["changed"] == len(changed) / 600 < 0.02
    assert set(changed["previous"][599]) == set(TAGS[0])
    assert ("|".join(changed["label"][599]) or "[]") == cell


def test_a_given_graph_leaves_what_no_label_reaches_unknown(jobs):
    W = knn_weights(np.vstack([X[:600], X[600:] + 50]))
    jobs.label(W, LABELS, multi_label=True)
    found = l1dist.load(jobs.output).table()
    assert right(found[:600]) > 0.95
    assert jobs.summary["unknown"] == (found["confidence"][600:] == 0).sum() == 100


def test_one_row_for_each_set_is_enough(jobs):
    rows = np.unique(Y[:600], axis=0, return_index=True)[1]
    jobs.label(X[:600], pd.Series([TAGS[row] for row in rows], rows), multi_label=True)
    assert right(l1dist.load(jobs.output).table()) > 0.95
    assert jobs.summary["agreement"] is None


@pytest.mark.parametrize("option", [{"class_shares": "equal"}, {"method": "paper"}])
def test_what_needs_one_class_a_row_is_refused(jobs, option):
    with jobs.refused(*option, "multi", exit_code=2):
        jobs.label(X, LABELS, multi_label=True, **option)


def test_labels_that_are_all_one_set_are_refused(jobs):
    with jobs.refused("every labelled row", "[]"):
        jobs.label(X, table(range(20), ["ant|bee"] * 20), multi_label=True)


def test_the_estimator_takes_indicators():
    given = np.where(np.arange(600)[:, None] < 120, Y[:600], -1)
    model = L1LabelPropagation().fit(X[:600], given)
    assert (model.transduction_ == Y[:600]).mean() > 0.98
    assert model.score(X[600:], Y[600:].astype(int)) > 0.95
    assert np.abs(model.predict_proba(X[600:]) - Y[600:]).mean() < 0.1
    assert np.abs(model.label_distributions_ - Y[:600]).mean() < 0.1
