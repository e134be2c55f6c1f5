"""The lines of an audit whose answer is a class that has been retired since, as in a split.

They are left out of the audit's own figures. But their rows are still there and now have other
classes, so the classes' true sizes must allow for them.
"""

from dataclasses import replace

import numpy as np

from l1dist.evaluation import class_sizes
from l1dist.evaluation.audits import AuditLines
from l1dist.evaluation.class_sizes import ClassQuality, RowCounts
from l1dist.evaluation.populations import Coverage
from l1dist.labels.given import Audit
from l1dist.models.tagging import sets

Array = np.ndarray


def as_blank(audit: Audit) -> Audit:
    """Return the audit with those lines back in it, as blank ones."""
    rows = audit.rows.tolist()
    truth = dict(zip(rows, audit.truth, strict=True))
    forms = dict(zip(rows, audit.forms, strict=True)) | audit.retired
    every_row = sorted(forms)
    return replace(
        audit,
        rows=np.array(every_row, np.int32),
        truth=[truth.get(row) for row in every_row],
        forms=[forms[row] for row in every_row],
        retired={},
    )


def allow_for(
    quality: ClassQuality,
    lines: AuditLines,
    is_retired: Array,
    coverage: Coverage,
    counts: RowCounts,
    lost: int,
) -> ClassQuality:
    """Return `quality`, which the other lines gave, with the `lines` of `as_blank` allowed for.

    In the intervals such a line may have any class, and in the estimates it has the model's.
    """
    bounds = class_sizes.measure(lines, lost, coverage, counts)
    width = max(lines.truth.shape[1], lines.answer.shape[1])
    truth = sets.widened(lines.truth, width)
    truth[is_retired] = sets.widened(lines.answer[is_retired], width)
    as_answered = replace(lines, truth=truth, blank=lines.blank & ~is_retired)
    estimate = class_sizes.measure(as_answered, lost, coverage, counts).estimate

    # The lines that are left for a part of a split class are only its mistakes.
    classes = len(estimate)
    is_part = 2 * sets.counts(lines.answer[is_retired], classes) > sets.counts(
        lines.answer, classes
    )
    return ClassQuality(
        estimate=estimate.clip(bounds.low, bounds.high),
        low=bounds.low,
        high=bounds.high,
        precision=np.where(is_part, np.nan, quality.precision),
        recall=np.where(is_part, np.nan, quality.recall),
    )
