"""What an audit says of a run. A line that was skipped counts as wrong: people skip hard rows."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import betaincinv

from l1dist.io.labels import Audit
from l1dist.pipeline.judge import precision, spellings
from l1dist.pipeline.judge.precision import Cuts, Thresholds

Array = np.ndarray

# An audit whose rows are surer than the others by this many standard errors has lost some.
ERRORS = 3.7


@dataclass(frozen=True)
class Findings:
    figures: dict[str, Any]  # the summary's `audit`
    thresholds: Thresholds
    curve: dict[str, Array] | None
    warnings: list[str]


def marks(audit: Audit, answers: Array, classes: list[str]) -> Array:
    """Whether each line's answer, a row of classes padded with −1, is its whole truth."""
    codes, spelt = {name: code for code, name in enumerate(classes)}, defaultdict(list)
    for name, code in codes.items():
        spelt[spellings.plain(name)].append(code)

    def code_of(name: str) -> int:
        alike = spelt.get(spellings.plain(name), [])
        return codes.get(name, alike[0] if len(alike) == 1 else len(classes))

    return np.array(
        [
            truth is not None and set(map(code_of, truth)) == set(answer) - {-1}
            for truth, answer in zip(audit.truth, answers.tolist(), strict=True)
        ],
        bool,
    )


def judge(rows: Array, confidence: Array, right: Array, blank: Array) -> Findings:
    """`rows` is the confidence of the rows that were drawn from; the rest is by line."""
    lost, warnings = _lost(rows, confidence), []
    if blank.any():
        warnings.append(
            f"{blank.sum():,} of the audit's {len(blank):,} lines are blank, and count as wrong; "
            "fill them in, or delete the end of a form if nobody has looked at it"
        )
    if len(lost):
        warnings.append(
            "the audited rows are surer than the others, as if hard ones were deleted or have "
            f"come since, so {len(lost):,} more count as wrong; draw a new audit, and keep it all"
        )
    hits, unsure, count = right.sum(), blank.sum() + len(lost), len(right) + len(lost)
    confidence, right = np.append(confidence, lost), np.append(right, np.zeros(len(lost), bool))
    # Clopper and Pearson's bounds, with the skipped lines all wrong, and then all right.
    low = betaincinv(hits, count - hits + 1, 0.025) if hits else 0.0
    most = hits + unsure
    high = betaincinv(most + 1, count - most, 0.975) if most < count else 1.0
    figures = {
        "rows": int((~blank).sum()),
        "accuracy": float(hits / count),
        "interval": [float(low), float(high)],
    }
    curve = precision.fit_curve(rows, confidence, right) if rows.any() else None
    rows, confidence = (precision.calibrated(curve, values) for values in (rows, confidence))
    return Findings(
        figures, precision.from_audit(Cuts.of(rows), confidence, right), curve, warnings
    )


def _lost(rows: Array, confidence: Array) -> Array:
    """The confidence of the lines that an audit lacks, if it has too few of the unsure rows."""
    ordered, count = np.sort(rows), len(confidence)
    ranks = np.searchsorted(ordered, confidence) + np.searchsorted(ordered, confidence, "right")
    if not len(rows) or (ranks.mean() / (2 * len(rows)) - 0.5) * np.sqrt(12 * count) < ERRORS:
        return confidence[:0]
    # The surest rows were kept, so they tell how many lines each tenth of the rows should have.
    tenths = np.bincount((5 * ranks // len(rows)).clip(0, 9), minlength=10)
    fair = (np.cumsum(tenths[::-1]) / np.arange(1, 11))[1:].max()
    gaps = np.diff(np.maximum.accumulate(np.append(0, np.cumsum(fair - tenths))).round())
    middles = ordered[(np.arange(0.5, 10) * len(rows) / 10).astype(int)]
    return np.repeat(middles, gaps.astype(int))
