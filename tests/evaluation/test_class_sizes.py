"""The true size of each class, from audits that are drawn from a made-up labelling."""

import numpy as np
import pytest
from scipy.stats import beta

from l1dist.evaluation import class_sizes, populations
from l1dist.evaluation.arrivals import Arrivals, stamp_of_first
from l1dist.evaluation.audits import AuditLines
from l1dist.evaluation.class_sizes import Bounds, RowCounts
from l1dist.labels.given import Audit

ROWS = 6000
OLD = 4000  # class 4 has only later rows, and the model never gives it
RANDOM = np.random.default_rng(0)
TRUTH = np.append(RANDOM.choice(4, OLD, p=[0.6, 0.3, 0.08, 0.02]), np.full(ROWS - OLD, 4))
ANSWER = np.where((RANDOM.random(ROWS) < 0.1) | (TRUTH == 4), 3, TRUTH)
SIZES = np.bincount(TRUTH)


def counts(codes):
    return np.bincount(codes[codes >= 0], minlength=5)


def measured(forms, seed, skips=None, lost=0, by="forms"):
    """`forms` says how many lines are drawn from so many first rows."""
    random = np.random.default_rng(seed)
    form_of = {}
    for among, lines in forms.items():
        for row in random.choice(among, lines, replace=False).tolist():
            form_of.setdefault(row, stamp_of_first(None, among))
    rows = np.array(sorted(form_of))
    audit = Audit(rows, [()] * len(rows), [form_of[row] for row in rows])
    history = Arrivals.without_history(None, ROWS)
    coverage = populations.cover(audit, rows >= 0, np.ones(ROWS, bool), history, None)

    blank = np.zeros(len(rows), bool) if skips is None else skips[rows]
    truth = np.where(blank, -1, TRUTH[rows])
    answer = ANSWER[rows]
    lines = AuditLines(
        rows, truth[:, None], answer[:, None], rows, truth == answer, blank, coverage.weights
    )
    is_open = ~np.isin(np.arange(ROWS), rows[~blank])
    covered = ANSWER[is_open & coverage.whole.rows]
    later = ANSWER[is_open & ~coverage.whole.rows]
    known = Bounds(*[counts(truth)] * 3)
    row_counts = RowCounts(known, len(covered), counts(covered), len(later), counts(later))
    return class_sizes.measure(lines, lost, coverage, row_counts, by)


def holds(found):
    return (found.low <= SIZES) & (found.high >= SIZES)


@pytest.mark.parametrize(
    ("forms", "skips"),
    [
        ({ROWS: 400}, None),
        ({ROWS: 3000}, None),
        ({OLD: 400}, None),
        ({OLD: 1000, ROWS: 60}, None),
        ({ROWS: 400}, TRUTH == 2),
    ],
    ids=["one form", "half the rows", "later rows", "a thin second form", "a class is skipped"],
)
def test_the_intervals_hold_each_true_size(forms, skips):
    audits = [measured(forms, seed, skips) for seed in range(60)]
    assert np.mean([holds(found) for found in audits], axis=0).min() >= 0.88
    for found in audits:
        assert (found.low >= 0).all()
        assert (found.low <= found.estimate).all()
        assert (found.estimate <= found.high).all()
        assert (found.high <= ROWS).all()


@pytest.mark.parametrize("forms", [{ROWS: 400}, {OLD: 1000, ROWS: 200}])
def test_the_estimate_is_free_of_the_models_bias(forms):
    mean = np.mean([measured(forms, seed).estimate for seed in range(200)], axis=0)
    assert mean == pytest.approx(SIZES, abs=35)
    assert np.abs(counts(ANSWER) - SIZES).max() > 2000


def test_the_interval_of_a_well_labelled_class_is_narrower_than_from_the_audit_alone():
    found = measured({ROWS: 400}, 0)
    lines = 400 * SIZES[0] / ROWS
    low, high = beta.interval(0.95, lines + 0.5, 400 - lines + 0.5)
    assert found.high[0] - found.low[0] < 0.6 * ROWS * (high - low)


def test_an_audit_of_every_row_leaves_no_doubt():
    found = measured({ROWS: ROWS}, 0)
    assert found.low.tolist() == found.estimate.tolist() == found.high.tolist() == SIZES.tolist()
    assert found.recall[0] == pytest.approx((ANSWER[TRUTH == 0] == 0).mean())
    assert found.precision[3] == pytest.approx((TRUTH[ANSWER == 3] == 3).mean())
    assert np.isnan(found.precision[4])
    assert found.recall[4] == 0


def test_deleted_lines_widen_the_intervals():
    whole = measured({ROWS: 400}, 0)
    thinned = measured({ROWS: 400}, 0, lost=40)
    assert (thinned.high - whole.high).min() > 300


def test_a_row_for_which_the_annotator_named_no_class_joins_no_other_class():
    skips = np.arange(ROWS) % 20 == 0
    by_people = measured({ROWS: 400}, 0, skips)
    by_annotator = measured({ROWS: 400}, 0, skips, by="annotator")
    assert by_annotator.high[2] < by_people.high[2] - 150
    assert holds(by_annotator)[2]
