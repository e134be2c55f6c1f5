"""An audit speaks of the rows that it was drawn from, and of no others."""

from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.stats import binomtest

import l1dist
from l1dist.checks import audit_names
from l1dist.checks.verdicts import Verdicts
from l1dist.errors import InputError
from l1dist.evaluation import audits, populations, precision
from l1dist.evaluation.arrivals import Arrivals, stamp_of_first
from l1dist.evaluation.wording import shortfall
from l1dist.labels.given import Audit
from l1dist.tables.acceptance import Acceptance
from tests.doors import table
from tests.samples import blobs, read

ROWS = 20_000
IDS = np.arange(ROWS)
NO_HISTORY = Arrivals.without_history(IDS, ROWS)


def overconfident():
    """Confidence near 1 for all, and whether each row is right: the surest third nearly always."""
    random = np.random.default_rng(0)
    rank = random.random(ROWS)
    confidence = (1 - 0.02 * (1 - rank) ** 2).astype("f4")
    return confidence, random.random(ROWS) < (1.5 * rank).clip(0, 0.985)


def audit_of(forms):
    """`forms` has the rows of each form by its stamp or number."""
    form_of = {row: form for form, rows in reversed(forms.items()) for row in rows.tolist()}
    rows = sorted(form_of)
    return Audit(np.array(rows), [()] * len(rows), [form_of[row] for row in rows])


def covered(audit, arrivals=NO_HISTORY, ids=IDS):
    return populations.cover(audit, audit.rows >= 0, np.ones(len(ids), bool), arrivals, ids)


def judged(confidence, right, forms, blank=None):
    audit = audit_of(forms)
    coverage = covered(audit)
    rows = audit.rows
    skipped = np.zeros(len(rows), bool) if blank is None else blank[rows]
    marks = right[rows] & ~skipped
    lines = audits.AuditLines(rows, rows, rows, confidence[rows], marks, skipped, coverage.weights)
    return audits.judge(IDS, confidence, lines, coverage), coverage.dense


def drawn(count, among, seed=0):
    return np.random.default_rng(seed).choice(among, count, replace=False)


@pytest.mark.parametrize(
    ("old", "fresh"),
    [(ROWS, 0), (17_000, 0), (17_000, 50), (17_000, 400)],
    ids=["same", "new", "small form", "new form"],
)
def test_audits_hold_as_often_as_they_say(old, fresh):
    confidence, right = overconfident()
    right[old:] = False
    held = []
    for seed in range(40):
        forms = {
            stamp_of_first(IDS, old): drawn(400, old, seed),
            stamp_of_first(IDS[::-1], ROWS): drawn(fresh, ROWS, 100 + seed),
        }
        found, coverage = judged(confidence, right, forms)
        low, high = found.figures["interval"]
        best = found.figures["best"]
        sure = precision.calibrated(found.curve, confidence)
        accepted = coverage.rows & (sure >= best["confidence"])
        error = np.abs(np.bincount((10 * sure).astype(int), (sure - right) * coverage.rows)).sum()
        assert best["precision"] >= (0.5 if fresh == 400 else 0.9)
        assert coverage.rows[old:].all() or fresh < 400
        assert error / ROWS < 0.13
        held.append([low <= right.mean() <= high, right[accepted].mean() >= best["precision"]])
    assert (np.sum(held, axis=0) >= 36).all()


def test_one_form_gives_the_exact_binomial_interval():
    confidence, right = overconfident()
    rows = drawn(400, ROWS)
    found, _ = judged(confidence, right, {0: rows})
    exact = binomtest(int(right[rows].sum()), 400).proportion_ci()
    assert found.figures["interval"] == pytest.approx([exact.low, exact.high])


@pytest.mark.parametrize("deleted", [False, True], ids=["left blank", "deleted"])
def test_skipping_the_hard_rows_does_not_flatter(deleted):
    confidence, right = overconfident()
    hard = confidence < np.median(confidence)
    rows = drawn(400, ROWS)
    found, _ = judged(confidence, right, {0: rows[~hard[rows]] if deleted else rows}, hard)
    low, high = found.figures["interval"]
    assert low < found.figures["accuracy"] <= right.mean() < high
    assert found.figures["rows"] == (~hard[rows]).sum()
    assert found.figures["blank"] == (0 if deleted else hard[rows].sum())
    assert precision.calibrated(found.curve, confidence).mean() <= right.mean()
    assert "count as wrong" in found.warnings[0]


def test_a_small_audit_says_what_it_supports_and_how_many_rows_it_lacks():
    confidence, _ = overconfident()
    right = np.ones(ROWS, bool)
    found, _ = judged(confidence, right, {0: drawn(20, ROWS)})
    more = found.figures["more_rows"]["0.9"]
    assert found.figures["best"]["precision"] == 0.86  # 0.86 ** 20 is just under 0.05
    assert f"at most 0.86, and needs about {more} more rows" in shortfall(found.figures, 0.9)
    assert more <= 20
    assert judged(confidence, right, {0: drawn(20 + more, ROWS)})[0].thresholds["0.9"]
    poor, _ = judged(confidence, IDS % 2 == 0, {0: drawn(400, ROWS)})
    assert "add labels" in shortfall(poor.figures, 0.9)


def test_an_audit_does_not_ask_for_more_rows_than_are_left():
    confidence, _ = overconfident()
    right = IDS % 200 > 0
    found, _ = judged(confidence, right, {0: np.arange(0, ROWS, 67)})
    assert found.figures["more_rows"]["0.99"] > 500
    coverage = replace(covered(audit_of({0: np.arange(0, ROWS, 67)})), undrawn=500)
    with patch.object(populations, "cover", return_value=coverage):
        found, _ = judged(confidence, right, {0: np.arange(0, ROWS, 67)})
    assert "too few rows are left" in shortfall(found.figures, 0.99)


def test_a_form_without_a_record_stands_for_the_rows_that_it_reaches():
    assert covered(audit_of({0: drawn(200, ROWS)})).whole.share == 1
    assert covered(audit_of({0: np.arange(300, 500)})).whole.share == 1
    assert covered(audit_of({0: drawn(200, 17_000)})).whole.share == pytest.approx(0.84, abs=0.01)
    old = IDS % 100 > 0
    history = NO_HISTORY.followed_by("tonight", np.where(old, IDS, -1))
    assert (covered(audit_of({0: drawn(200, IDS[old])}), history).whole.rows == old).all()


def test_a_result_of_format_3_accepts_no_row_that_its_audit_did_not_reach():
    audited = 100 + drawn(400, 17_000)
    tables = {"given": {"rows": IDS[:100]}, "settled": {"rows": np.union1d(IDS[:100], audited)}}
    result = SimpleNamespace(
        rows=ROWS,
        summary={"thresholds": {"0.9": {"confidence": 0.5}}},
        stored_table=tables.get,
        has=lambda member: False,
    )
    excluded = Acceptance.of(result, 0.9).excluded
    assert excluded.tolist() == [*range(100), *range(audited.max() + 1, ROWS)]


def test_new_rows_that_nothing_identifies_are_counted():
    stamp = stamp_of_first(IDS[::-1], 16_000)
    audit = audit_of({stamp: drawn(400, ROWS)})
    assert covered(audit).unidentified == pytest.approx(0.2)
    assert covered(replace(audit, gone={stamp: 400})).unidentified == pytest.approx(0.62, abs=0.01)


def test_names_are_matched_with_the_classes_as_sets():
    audit = Audit(np.arange(5), [("b", "a"), (), ("B.",), ("new",), None])
    expected = [[0, 1], [-1, -1], [1, -1], [2, -1], [-1, -1]]
    assert audits.codes_of(audit, ["a", "b"]).tolist() == expected


ANSWERS = np.array(["bee", "cat", "hound"])[np.arange(300) % 3]
SOME_HOUNDS = (ANSWERS == "hound") & (np.arange(300) < 150)


def check_names(truth, novel=False):
    audit = Audit(np.arange(300), [(name,) for name in truth.tolist()], [0] * 300)
    novelty = np.arange(300) * 0.618 % 1 + novel
    answers = [[name] for name in ANSWERS.tolist()]
    known = ["bee", "cat", "hound"]
    Verdicts().run(audit_names.AuditedRows(audit, known, answers, np.ones(300), novelty))


def test_a_slip_in_an_audit_stops_the_job_but_a_short_new_name_does_not():
    check_names(np.where(np.arange(300) == 1, "bat", ANSWERS))
    with pytest.raises(InputError, match=r'"huond".*slip for "hound".*--allow spelling'):
        check_names(np.where(np.arange(300) == 2, "huond", ANSWERS))


@pytest.mark.parametrize(
    ("name", "lines"),
    [("dog", ANSWERS == "hound"), ("dog", SOME_HOUNDS), ("fine", np.arange(300) > 3)],
    ids=["renamed", "second name", "verdict"],
)
def test_another_name_for_known_classes_stops_the_job(name, lines):
    with pytest.raises(InputError, match=f'"{name}".*"hound"'):
        check_names(np.where(lines, name, ANSWERS))
    check_names(np.where(SOME_HOUNDS, "fox", ANSWERS), novel=SOME_HOUNDS)


def test_nights_after_an_audit(jobs, tmp_path):
    X, y = blobs(900, centres=4, features=6, spread=2.5)
    ids = np.array([f"row-{row}" for row in range(900)])
    old = np.flatnonzero(y < 3)
    labels = table(ids[old[:30]], y[old[:30]])

    def night(rows, **options):
        return jobs.label(X[rows], labels, ids=ids[rows].tolist(), **options)

    night(old)
    form = l1dist.load(jobs.output).table("audit", rows=200, for_review=True)
    form["label"] = pd.Series(y, ids)[form["id"]].to_numpy()
    form.loc[0, "label"] = (int(form.loc[0, "suggested"]) + 1) % 3
    form.sort_values("id").to_excel(audit := tmp_path / "audit.xlsx", index=False)

    # A fourth class arrives, ten rows leave, and the order changes.
    rows = np.random.default_rng(0).permutation(np.setdiff1d(np.arange(900), old[-10:]))
    options = {"audit": audit, "previous": jobs.output}
    published = night(rows, **options)
    first = jobs.summary
    answers = l1dist.load(jobs.output).table(precision=0.9).set_index("id")
    assert first["audit"]["covered"] == pytest.approx(1 - (y == 3).sum() / 860, abs=1e-3)
    assert first["audit"]["interval"][0] < (published == y[rows]).mean()
    assert first["audit"]["accuracy"] < 1
    assert first["sizes"] == np.bincount(published).tolist()
    assert answers.loc[form.loc[0, "id"], "label"] == str(form.loc[0, "label"])
    assert not answers.loc[ids[y == 3], "accepted"].any()
    assert answers.loc[ids[old[30:-10]], "accepted"].mean() > 0.9
    night(rows, output=jobs.output, **options)
    assert jobs.summary["status"] == "up-to-date"

    # The history is carried on, and the auditor's correction teaches nothing.
    night(rows[::-1], audit=audit, previous=jobs.output)
    assert jobs.summary["audit"]["covered"] == first["audit"]["covered"]
    assert jobs.summary["changed"] == 0

    jobs.predict(jobs.output, X[:5])
    with pytest.raises(InputError, match="it is a prediction"):
        l1dist.load(jobs.output).table(precision=0.9)


def test_a_class_that_was_renamed_since_its_form_stops_the_job(jobs):
    X, y = blobs(300)
    form = pd.DataFrame({"id": [200, 250], "label": "dog", "suggested": "dog"})
    with pytest.raises(InputError, match=f'"dog".*"{y[200]}"'):
        jobs.label(X, table(range(30), y[:30]), audit=form)


def test_an_auditor_may_give_a_row_more_tags_than_the_model_gives_any(jobs):
    X, y = blobs(300)
    form = pd.DataFrame({"id": [200, 201, 202], "label": ["0|1|2", "new", str(y[202])]})
    jobs.label(X, table(range(60), y[:60]), audit=form, multi_label=True)
    assert read(jobs.output, "tags")[200:203].tolist() == [[0, 1, 2], [-1] * 3, [y[202], -1, -1]]
    assert jobs.summary["audit"]["accuracy"] == pytest.approx(1 / 3)


def test_a_suspect_is_neither_accepted_nor_typical(jobs):
    X, y = blobs(400)
    given = np.where(np.arange(400) < 200, y, -1)
    given[:8] = (y[:8] + 1) % 3
    jobs.label(X, given)
    result = l1dist.load(jobs.output)
    suspects = result.table("suspects", precision=0.9)
    accepted = result.table(precision=0.9)["accepted"]
    typical = " | ".join(result.table("classes")["typical_ids"]).split(" | ")
    assert set(range(8)) <= set(suspects["id"])
    assert not suspects["accepted"].any()
    assert not accepted[suspects["id"]].any()
    assert accepted[8:].mean() > 0.9
    assert not set(map(int, typical)) & set(suspects["id"])
