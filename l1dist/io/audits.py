"""Audit forms: the true labels of rows that were drawn at random, and the lines left blank."""

from collections.abc import Sequence

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import seals
from l1dist.io.joins import Target, match_rows
from l1dist.io.label_cells import Answer
from l1dist.io.label_sources import Source, open_source, without_repeats
from l1dist.io.label_tables import LabelTable, Reading, only_known
from l1dist.io.labels import Audit
from l1dist.io.sheets import EmptyTableError
from l1dist.io.table_reader import named

_OF_CHOSEN_ROWS = ("score", "given", "group", "previous")  # columns that other forms have
_REMEDY = "audit the form of `export --table audit --for-review`"


def read_audit(sources: Sequence[Source], target: Target, reading: Reading) -> Audit | None:
    """For one row the later answer wins. A form with no answer at all adds no lines."""
    truth: dict[int, Answer | None] = {}
    filled = []
    for name, held in sources:
        try:
            table = only_known(open_source(name, held, target, reading), reading.classes)
        except EmptyTableError:
            continue
        if not len(table.filled):
            continue
        filled.append(name)
        _check_drawn(table, target, stored=held is None)
        rows = match_rows(table, target, np.arange(len(table.codes)), may_be_gone=True)
        lines = np.flatnonzero((rows >= 0) & (table.codes >= 0))
        table, first, _ = without_repeats(
            table, lines, rows[lines], multi_label=reading.multi_label
        )
        truth = dict.fromkeys(rows[rows >= 0].tolist()) | truth
        truth |= {int(rows[line]): table.answers[table.codes[line]] for line in lines[first]}
    if not any(answer is not None for answer in truth.values()):
        if filled:
            message = f"no id of the audit {some(filled)} matches a row; check --ids, or {_REMEDY}"
            target.checks.fail("missing-ids", message)
        return None
    ordered = sorted(truth)
    return Audit(np.array(ordered, np.int32), [truth[row] for row in ordered])


def _check_drawn(table: LabelTable, target: Target, *, stored: bool) -> None:
    if table.ids is None:
        raise InputError(f"{table.name} has no ids, so it is no audit; {_REMEDY}")
    if stored and named(table.header, "confidence") and seals.is_untouched(table.name):
        raise InputError(
            f"{table.name} holds a run's own answers, as they were exported, and no true labels; "
            f"{_REMEDY} once it is filled in"
        )
    if table.is_form and any(named(table.header, column) for column in _OF_CHOSEN_ROWS):
        target.checks.fail(
            "audit-sample",
            f"{table.name} is the form of another table, whose rows were not drawn at random; "
            f"pass it as --labels, and {_REMEDY}",
        )
