"""An annotator's answers as labels and as an audit, beside those of people, who always win."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from l1dist.annotator.answers_file import AUDIT
from l1dist.annotator.known import KnownAnswers
from l1dist.labels.given import Audit, GivenLabels, in_order
from l1dist.labels.label_cells import LabelSet

Array = np.ndarray


def rows_of_people(given: GivenLabels | None) -> Array:
    """Return the rows whose labels people gave, and not those whose labels were made."""
    if given is None:
        return np.zeros(0, np.int32)
    return given.rows if given.made is None else given.rows[~given.made]


def labels_with(
    known: KnownAnswers, given: GivenLabels | None, audit: Audit | None
) -> GivenLabels | None:
    """Return the labels `given` and the annotator's, or None if there are none at all.

    `audit` is people's. If there is one, the annotator's own audit is not needed, and teaches too.
    """
    settled = set(rows_of_people(given).tolist())
    if audit:
        lines = zip(audit.rows.tolist(), audit.truth, strict=True)
        settled.update(row for row, truth in lines if truth is not None)
    taught = {}
    for row, answer in known.current.items():
        judges = answer.line.purpose == AUDIT and audit is None
        if answer.classes is not None and row not in settled and not judges:
            taught[row] = answer.classes
    if not taught:
        return given
    if given is None:
        given = GivenLabels(np.zeros(0, np.int32), np.zeros(0, np.int32), [])
    return _with_chosen(given.where(~np.isin(given.rows, list(taught))), taught)


def audit_with(known: KnownAnswers, given: GivenLabels | None, audit: Audit | None) -> Audit | None:
    """Return people's `audit` if there is one, and otherwise the annotator's, if that exists."""
    if audit:
        return audit
    labelled = set(rows_of_people(given).tolist())
    rows = [
        row
        for row, answer in sorted(known.current.items())
        if answer.line.purpose == AUDIT and row not in labelled
    ]
    answers = [known.current[row] for row in rows]
    if all(answer.classes is None for answer in answers):
        return None
    retired: dict[int, str | int] = {
        row: line.drawn
        for row, line in known.outdated.items()
        if line.purpose == AUDIT and known.vocabulary.is_retired(line.label)
    }
    return Audit(
        rows=np.array(rows, np.int32),
        truth=[answer.classes for answer in answers],
        forms=[answer.line.drawn for answer in answers],
        gone=dict(known.gone),
        by="annotator",
        retired=retired,
    )


def _with_chosen(given: GivenLabels, taught: Mapping[int, LabelSet]) -> GivenLabels:
    """Return `given` with labels on further rows, which are marked as chosen and not verified."""
    names = {name for classes in taught.values() for name in classes}
    classes = in_order({*given.classes, *names})
    code_of = {name: code for code, name in enumerate(classes)}
    recoded = np.array([*(code_of[name] for name in given.classes), -1], np.int32)

    rows = []
    codes = []
    for row, own in taught.items():
        own_codes = sorted(code_of[name] for name in own) or [-1]
        rows += [row] * len(own_codes)
        codes += own_codes
    all_rows = np.append(given.rows, rows).astype(np.int32)
    order = np.argsort(all_rows, kind="stable")

    def extended(mask: Array | None) -> Array | None:
        return None if mask is None else np.append(mask, np.zeros(len(rows), bool))[order]

    reviewed = np.ones(len(all_rows), bool)
    reviewed[: len(given.rows)] = False if given.reviewed is None else given.reviewed
    votes = given.votes
    if votes:
        votes = replace(votes, codes=recoded[votes.codes])
    return replace(
        given,
        rows=all_rows[order],
        codes=np.append(recoded[given.codes], codes).astype(np.int32)[order],
        classes=classes,
        verified=extended(given.verified),
        reviewed=reviewed[order],
        made=extended(given.made),
        votes=votes,
        outside_forms=given.outside_forms | names,
    )
