"""What a label job promises: with labels that are a sample, with others, and with an audit."""

import numpy as np
import pandas as pd
import pytest

import l1dist
from l1dist.evaluation import sampling, survey
from l1dist.labels.given import GivenLabels
from tests.doors import table
from tests.samples import blobs, few_labels, read

X, y = blobs(3000, centres=4, features=6, spread=3.3)
MEANS = np.array([X[y == k].mean(axis=0) for k in range(4)])
CENTRAL = np.argsort(np.linalg.norm(X - MEANS[y], axis=1))


def judged(rows, X=X, y=y):
    rows = np.sort(rows)
    given = GivenLabels(rows, y[rows], list("abcd"))
    asked = np.append(rows, survey.other_rows(len(X), rows, 1000, np.random.default_rng(0)))
    found = survey.Survey(asked, survey.tags_of(given, rows), X[asked], np.zeros(len(asked)))
    return sampling.judge(
        found, np.bincount(given.codes, minlength=4), np.bincount(y), np.zeros(len(asked))
    )


def test_random_labels_pass_and_few_cannot_tell():
    assert all(
        judged(np.arange(start, start + 120)).representative for start in range(0, 1200, 120)
    )
    assert judged(np.arange(16)).representative is None


@pytest.mark.parametrize(
    "rows",
    [CENTRAL[:1500:12], CENTRAL[-120:], np.flatnonzero(X[:, 5] > 1)[:120], np.flatnonzero(y)[:300]],
    ids=["typical", "outlying", "one side", "a class is missing"],
)
def test_biased_labels_do_not_pass(rows):
    assert judged(rows).representative is False


def test_a_missing_class_shows_though_stray_labels_lie_among_its_rows():
    random = np.random.default_rng(0)
    y = np.arange(3000) % 5
    X = random.normal(size=(3000, 100)) + 3 * np.eye(100)[y]
    rows = np.append(np.flatnonzero(y < 4)[:120], np.flatnonzero(y == 4)[:4])
    assert judged(rows, X, y % 4).representative is False
    assert judged(np.arange(150), X, y % 4).representative


def test_a_bias_shows_among_a_million_rows():
    X, y = blobs(1_000_000, centres=4, features=6, spread=3.3)
    assert judged(np.arange(80), X, y).representative
    assert judged(np.flatnonzero(X[:, 5] > 3)[:80], X, y).representative is False


def test_other_rows_are_distinct_and_none_is_taken():
    taken = np.array([0, 1, 5, 9])
    assert sorted(survey.other_rows(10, taken, 99, np.random.default_rng(0))) == [2, 3, 4, 6, 7, 8]


def test_random_labels_get_a_threshold_that_holds(jobs):
    labels = jobs.label(X, np.where(np.arange(3000) < 400, y, -1))
    at = jobs.summary["thresholds"]["0.9"]
    accepted = read(jobs.output, "confidence")[400:] >= at["confidence"]
    assert jobs.summary["representative"] is True
    assert accepted.mean() == pytest.approx(at["share"], abs=1e-3)
    assert (labels == y)[400:][accepted].mean() >= 0.89


def test_a_sample_of_each_class_is_weighed_by_the_sizes_of_the_classes(jobs):
    random, y = np.random.default_rng(0), np.repeat([0, 1, 2], [2400, 300, 300])
    X = random.normal(size=(3000, 4)) + np.array([[9, 0, 0, 0], [0, 0, 0, 0], [0, 1, 0, 0]])[y]
    given = few_labels(y, 60)
    accuracy = (jobs.label(X, given) == y)[given < 0].mean()
    assert jobs.summary["representative"] is True
    assert jobs.summary["agreement"] == pytest.approx(accuracy, abs=0.04)  # unweighted: 0.77


def test_only_an_audit_lets_typical_labels_promise_anything(jobs):
    given, options = table(CENTRAL[:80], y[CENTRAL[:80]]), {"min_agreement": 0.97}
    before = jobs.label(X, given, **options)
    assert jobs.summary["representative"] is False
    assert jobs.summary["thresholds"] == {"0.9": None, "0.95": None, "0.99": None}
    form = l1dist.load(jobs.output).table("audit", rows=400, for_review=True)
    assert len(set(form["id"]) - set(CENTRAL[:80])) == 400
    form["label"] = y[form["id"]].astype(str)
    with pytest.raises(l1dist.L1DistError, match=r"agreement with the audit is 0\.[89]"):
        jobs.label(X, given, audit=form, **options)

    audited = np.isin(np.arange(len(y)), form["id"])
    assert (jobs.label(X, given, audit=form) == np.where(audited, y, before)).all()
    audit, result, right = jobs.summary["audit"], l1dist.load(jobs.output), before == y
    assert audit["rows"] == 400
    assert audit["accuracy"] == right[form["id"]].mean()
    assert audit["interval"][0] < right.mean() < audit["interval"][1]
    rows = result.table(precision=0.9)
    assert right[rows["accepted"] & ~audited].mean() >= 0.9
    assert rows["accepted"][audited].all()
    assert not rows["accepted"][CENTRAL[:80]].any()  # no form could have drawn them
    assert rows["confidence"][~audited].mean() == pytest.approx(right.mean(), abs=0.03)
    assert result.predict(X[~audited][:200])["confidence"].mean() == pytest.approx(
        rows["confidence"][~audited][:200].mean(), abs=0.02
    )
    by_class = rows.groupby("label")["confidence"].mean().to_numpy()
    assert result.table("classes")["confidence"].to_numpy() == pytest.approx(by_class, abs=1e-4)
    assert not set(result.table("audit", rows=2000)["id"]) & set(form["id"])


def test_an_audited_row_that_has_a_label_keeps_it_and_is_judged_without_it(jobs):
    rows = np.arange(300)
    checked = pd.DataFrame({"id": rows, "label": y[rows], "verified": True})
    assert (jobs.label(X, checked, audit=table(rows, y[rows]))[rows] == y[rows]).all()
    assert jobs.summary["audit"]["accuracy"] == pytest.approx(jobs.summary["agreement"])
    assert jobs.summary["audit"]["accuracy"] < 0.97


def test_votes_are_weighed_by_how_often_their_source_is_right(jobs):
    random, rows, reliabilities = np.random.default_rng(0), np.arange(400), [0.9, 0.7, 0.4]
    wrong = random.random((3, 400)).transpose() > np.array(reliabilities)
    votes = (y[rows, None] + wrong * random.integers(1, 4, (400, 3))) % 4
    lines = pd.DataFrame(votes, rows, ["model", "person", "rule"]).reset_index(names="id")
    labels = jobs.label(X, lines.melt("id", var_name="source", value_name="label"))
    sources = l1dist.load(jobs.output).table("sources")
    assert sources["source"].tolist() == ["model", "person", "rule"]
    assert sources["labels"].tolist() == [400] * 3
    assert sources["reliability"].to_numpy() == pytest.approx(1 - wrong.mean(axis=0), abs=0.04)
    clean = jobs.label(X, table(rows, y[rows]))
    assert (labels == y)[400:].mean() > (clean == y)[400:].mean() - 0.01
    with pytest.raises(l1dist.L1DistError, match="column `source`"):
        l1dist.load(jobs.output).table("sources")


def test_sources_that_share_no_row_are_judged_by_the_model(jobs):
    rows, guessed = np.arange(600), np.arange(600) % 3 == 0
    labels = np.where(guessed, np.random.default_rng(0).integers(0, 4, 600), y[rows])
    source = np.where(guessed, "guess", "expert")
    jobs.label(X, pd.DataFrame({"id": rows, "label": labels, "source": source}))
    sources = l1dist.load(jobs.output).table("sources")
    assert sources["source"].tolist() == ["expert", "guess"]
    assert sources["reliability"].to_numpy() == pytest.approx([1, 0.25], abs=0.12)


def test_the_stated_accuracy_allows_for_wrong_labels_and_the_gate_does_not(jobs):
    rows, truth = blobs(3000, centres=6)
    labels = np.where(np.arange(3000) < 600, truth, -1)
    labels[:90] = (labels[:90] + np.random.default_rng(0).integers(1, 6, 90)) % 6
    accuracy = (jobs.label(rows, labels) == truth)[600:].mean()
    assert jobs.summary["representative"]
    assert jobs.summary["agreement"] == pytest.approx(accuracy, abs=0.03)
    with pytest.raises(l1dist.L1DistError, match=r"held-out labels is 0\.8"):
        jobs.label(rows, labels, min_agreement=0.9)
