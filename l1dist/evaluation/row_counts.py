"""Counting a draft's rows by class, apart for those that an audit does and does not speak for."""

import numpy as np

from l1dist.evaluation.audits import AuditLines
from l1dist.evaluation.class_sizes import Bounds, RowCounts
from l1dist.evaluation.comparisons import CheckedAnswers, in_common
from l1dist.models.tagging import sets
from l1dist.store.results import Draft, Result

Array = np.ndarray


def count_rows(
    written: Result,
    draft: Draft,
    member: str,
    classes: int,
    labelled: CheckedAnswers,
    audited: AuditLines,
    is_covered: Array,
) -> RowCounts:
    """Return the counts of the model's answers, which the draft has in the array `member`.

    `labelled` has the given and the published classes of the rows that no audit draws. `audited`
    has the auditor's answers. `is_covered` is the mask of the rows that the audit stands for.
    """
    labelled = labelled.where(~np.isin(labelled.rows, audited.rows))
    is_open = np.ones(draft.rows, bool)
    is_open[labelled.rows] = False
    is_open[audited.rows] = False
    is_later = is_open & ~is_covered
    is_covered = is_open & is_covered

    covered_sizes = np.zeros(classes, np.int64)
    later_sizes = np.zeros(classes, np.int64)
    for start in range(0, draft.rows, draft.chunk_rows):
        stop = min(start + draft.chunk_rows, draft.rows)
        answer = written.read(member, start, stop).reshape(stop - start, -1)
        covered_sizes += sets.counts(answer[is_covered[start:stop]], classes)
        later_sizes += sets.counts(answer[is_later[start:stop]], classes)

    # Where the model has overruled a given label, either of the two may be right.
    by_auditor = sets.counts(audited.truth, classes)[:classes]
    published = sets.counts(labelled.answer, classes)
    undisputed = sets.counts(in_common(labelled.answer, labelled.truth), classes)
    either = published + sets.counts(labelled.truth, classes) - undisputed
    known = Bounds(by_auditor + published, by_auditor + undisputed, by_auditor + either)
    return RowCounts(known, int(is_covered.sum()), covered_sizes, int(is_later.sum()), later_sizes)
