"""What an audit says of a run. A line that was skipped counts as wrong: people skip hard rows."""

from collections import defaultdict
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from l1dist.evaluation import comparisons, precision, sampling
from l1dist.evaluation.populations import Coverage
from l1dist.evaluation.precision import Cuts, Tally, Thresholds
from l1dist.labels import spellings
from l1dist.labels.given import Audit

Array = np.ndarray

# An audit whose rows are surer than the others by this many standard errors has lost some.
ERRORS = 3.7
# The sizes of audit that are tried, as multiples of this one, to tell how many rows it lacks.
ENLARGEMENTS = 1.25 ** np.arange(1, 21)


@dataclass(frozen=True)
class AuditLines:
    """The lines of an audit that count, each beside the model's own answer for its row."""

    rows: Array
    truth: Array  # line × place: the auditor's classes, as `codes_of` gives them
    answer: Array  # line × place: the model's classes, padded with −1
    confidence: Array  # of that answer, before calibration
    right: Array
    blank: Array  # the auditor skipped it
    weight: Array  # how many of today's rows it stands for

    def where(self, kept: Array) -> "AuditLines":
        """Returns some of the lines."""
        return AuditLines(**{name: values[kept] for name, values in vars(self).items()})


@dataclass(frozen=True)
class Findings:
    """What an audit shows."""

    figures: dict[str, Any]  # the summary's `audit`
    thresholds: Thresholds
    curve: dict[str, Array] | None  # from the model's confidence to the true one
    warnings: list[str]
    lost: int  # how many lines seem to have been deleted; they count as blank


def codes_of(audit: Audit, classes: list[str]) -> Array:
    """Returns each line's classes, padded with −1. A name that is no class gets `len(classes)`."""
    codes = {name: code for code, name in enumerate(classes)}
    spelt = defaultdict(list)
    for name, code in codes.items():
        spelt[spellings.plain(name)].append(code)

    def code_of(name: str) -> int:
        alike = spelt.get(spellings.plain(name), [])
        return codes.get(name, alike[0] if len(alike) == 1 else len(classes))

    found = [sorted(set(map(code_of, truth or ()))) for truth in audit.truth]
    padded = np.full((len(found), max(1, *map(len, found))), -1, np.int32)
    for line, own in zip(padded, found, strict=True):
        line[: len(own)] = own
    return padded


def new_names(audit: Audit, classes: list[str]) -> list[str]:
    """Returns the names in the audit that are none of the classes, sorted."""
    names = sorted({name for truth in audit.truth for name in truth or ()})
    if not names:
        return []
    one_a_line = Audit(np.arange(len(names)), [(name,) for name in names])
    codes = codes_of(one_a_line, classes)[:, 0]
    return [name for name, code in zip(names, codes, strict=True) if code == len(classes)]


def f1(lines: AuditLines, lost: int) -> float:
    """Returns the micro-averaged F1 of the tags. Blank lines and `lost` ones count as wrong."""
    of_lines = comparisons.micro_f1(lines.truth, lines.answer, lines.weight, lines.blank)
    return of_lines * len(lines.rows) / (len(lines.rows) + lost)


def judge(
    sample: Array, row_confidence: Array, lines: AuditLines, coverage: Coverage, by: str = "forms"
) -> Findings:
    """Returns the findings. `row_confidence` is that of a random `sample` of the rows.

    `by` says who answered, as in `Audit`.
    """
    whole = coverage.whole
    dense = coverage.dense
    lost = _lost(row_confidence[whole.rows[sample]], lines.confidence, lines.weight)
    confidence = np.append(lines.confidence, lost)
    right = np.append(lines.right, np.zeros(len(lost), bool))
    skipped = np.append(lines.blank, np.ones(len(lost), bool))
    weights = np.append(lines.weight, np.full(len(lost), lines.weight.mean()))

    # The skipped lines and the rows that no form could have drawn are all wrong, then all right.
    covered = whole.share * (1 - coverage.unidentified)
    least_right = Tally.of(right, weights, whole.heaviest).lower_bound(0.025)
    least_wrong = Tally.of(~right & ~skipped, weights, whole.heaviest).lower_bound(0.025)
    figures = {
        "rows": int((~lines.blank).sum()),
        "blank": int(lines.blank.sum()),
        "accuracy": float(np.average(right, weights=weights / weights.max())),
        "interval": [covered * least_right, 1 - covered * least_wrong],
        "covered": round(covered, precision.DIGITS),
        "by": by,
    }

    rows = row_confidence[dense.rows[sample]]
    weights[: len(lines.rows)] *= dense.rows[lines.rows]
    curve = precision.fit_curve(rows, confidence, right, weights) if rows.any() else None
    cuts = Cuts.of(precision.calibrated(curve, rows))
    confidence = precision.calibrated(curve, confidence)
    tally = Tally.by_cut(cuts, confidence, right, weights, dense.heaviest)
    search = _Search(cuts, tally, coverage, len(lines.rows))
    thresholds = {str(level): search.threshold(level) for level in precision.PRECISIONS}
    figures["best"] = search.best()
    figures["more_rows"] = {
        level: search.more_rows(float(level)) for level, at in thresholds.items() if at is None
    }
    return Findings(figures, thresholds, curve, _warnings(lines.blank, len(lost), by), len(lost))


@dataclass(frozen=True)
class _Search:
    """The search for thresholds in one audit."""

    cuts: Cuts
    tally: Tally
    coverage: Coverage
    lines: int

    def threshold(self, level: float) -> dict[str, float] | None:
        """Returns the threshold for a precision. Its share is of all rows, covered or not."""
        found = precision.from_audit(self.cuts, self.tally, level, self.coverage.unidentified)
        if found is None:
            return None
        return found | {
            "share": round(found["share"] * self.coverage.dense.share, precision.DIGITS)
        }

    def best(self) -> dict[str, float] | None:
        """Returns the highest precision in whole percent that has a threshold, with it."""
        for percent in range(99, 0, -1):
            found = self.threshold(percent / 100)
            if found is not None:
                return {"precision": percent / 100, **found}
        return None

    def more_rows(self, level: float) -> int | None:
        """Returns about how many more lines like these would give a threshold.

        It is None if all the rows that are left would not.
        """
        fresh = replace(self.coverage, unidentified=0)  # a new form stands for all of the rows
        for times in ENLARGEMENTS:
            more = (times - 1) * self.lines
            if more > self.coverage.undrawn:
                return None
            larger = replace(self, tally=self.tally.enlarged(times), coverage=fresh)
            if larger.threshold(level):
                return min(10 * int(np.ceil(more / 10)), self.coverage.undrawn)
        return None


def _warnings(blank: Array, lost: int, by: str) -> list[str]:
    """Returns the warnings about blank lines, and about lines that seem to be missing."""
    warnings = []
    if blank.any() and by == "annotator":
        warnings.append(
            f"the annotator named no class for {blank.sum():,} of the audit's {len(blank):,} rows, "
            "which count as disagreeing with it"
        )
    elif blank.any():
        warnings.append(
            f"{blank.sum():,} of the audit's {len(blank):,} lines are blank, and count as wrong; "
            "fill them in, or delete the end of a form if nobody has looked at it"
        )
    if lost:
        remedy = "draw a new audit, and keep it all"
        if by == "annotator":
            remedy = "keep every line of --answers, and run again to ask about more rows"
        warnings.append(
            "the audited rows are surer than the others, as if hard ones were deleted or have "
            f"come since, so {lost:,} more count as wrong; {remedy}"
        )
    return warnings


def _lost(rows: Array, confidence: Array, weights: Array) -> Array:
    """Returns the confidence of the lines that an audit lacks, if it has too few unsure rows.

    `rows` is the confidence of random rows, and the other arrays describe the lines.
    """
    if not len(rows):
        return confidence[:0]
    ordered = np.sort(rows)
    twice_rank = np.searchsorted(ordered, confidence) + np.searchsorted(
        ordered, confidence, "right"
    )
    shift = np.average(twice_rank, weights=weights) / (2 * len(rows)) - 0.5
    if shift * np.sqrt(12 * sampling.effective(weights)) < ERRORS:
        return confidence[:0]
    # The surest rows were kept, so they tell how many lines each tenth of the rows should have.
    tenth = (5 * twice_rank // len(rows)).clip(0, 9)
    lines_by_tenth = np.bincount(tenth, weights / weights.mean(), minlength=10)
    mean_of_surest = np.cumsum(lines_by_tenth[::-1]) / np.arange(1, 11)
    fair = mean_of_surest[1:].max()
    lacking_so_far = np.maximum.accumulate(np.append(0, np.cumsum(fair - lines_by_tenth)))
    lacking = np.diff(lacking_so_far.round()).astype(int)
    middles = ordered[(np.arange(0.5, 10) * len(rows) / 10).astype(int)]
    return np.repeat(middles, lacking)
