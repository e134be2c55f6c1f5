"""Checks on blank rows: zeros and other stand-ins for failed items, which can only be unknown."""

from dataclasses import dataclass

import numpy as np

from l1dist.checks.check import Check
from l1dist.errors import InputError, some
from l1dist.io.table_reader import quoted
from l1dist.labels.given import GivenLabels

Array = np.ndarray

BLANK = "zeros or another stand-in for failed items"


@dataclass(frozen=True)
class BlankShare:
    path: str
    share: float  # of a sample of the rows


@dataclass(frozen=True)
class LabelledBlanks:
    """The labels of a job, once its graph shows which rows are blank."""

    given: GivenLabels
    blank_rows: Array
    ids: Array | None


def mostly_blank(rows: BlankShare) -> str | None:
    if rows.share <= 0.5:
        return None
    return (
        f"{rows.share:.0%} of the rows of {rows.path} are {BLANK}, and would be unknown; check how "
        "it was written"
    )


def blank_answers(labels: LabelledBlanks) -> str | None:
    """Return a message if a verified label, or one from a form, is on a blank row."""
    given = labels.given
    answered = np.array([line.row for form in given.forms for line in form.answered], int)
    if given.verified is not None:
        answered = np.append(answered, given.rows[given.verified])
    lost = np.intersect1d(np.intersect1d(answered, given.rows), labels.blank_rows)
    if not len(lost):
        return None
    ids = lost if labels.ids is None else labels.ids[lost]
    shown = [quoted(str(each)) for each in ids.tolist()]
    return (
        f"the ids {some(shown)} have a verified label or a correction, but their rows are {BLANK}, "
        "and would be unknown; embed them again, or remove those labels"
    )


def refuse_blank_classes(labels: LabelledBlanks) -> None:
    """Raise if all labels of a class are on blank rows, where they teach nothing."""
    given = labels.given
    usable = given.codes[~np.isin(given.rows, labels.blank_rows)]
    lost = np.setdiff1d(given.codes[given.codes >= 0], usable)
    if len(lost):
        names = [repr(given.classes[code]) for code in lost]
        raise InputError(
            f"all rows labelled {some(names)} are {BLANK}; embed them again, or label other rows"
        )


CHECKS = (
    Check("mostly-blank", BlankShare, mostly_blank),
    Check("blank-answers", LabelledBlanks, blank_answers),
)
