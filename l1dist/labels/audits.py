"""Audit forms: the true labels of rows that were drawn at random, and the lines left blank."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import seals
from l1dist.io.sheets import EmptyTableError
from l1dist.io.table_reader import named, open_table
from l1dist.labels.given import Audit
from l1dist.labels.joins import Target, match_rows
from l1dist.labels.label_cells import Answer, cleaned
from l1dist.labels.label_sources import Source, open_source, without_repeats
from l1dist.labels.label_tables import LabelTable, Reading, only_known

_OF_CHOSEN_ROWS = ("score", "given", "group", "previous")  # columns that other forms have
_REMEDY = "audit the form of `export --table audit --for-review`"
_STAMP = re.compile(r"of-[0-9]{1,12}-rows(-[0-9a-f]+)?")  # of the rows that a form was drawn from


def read_audit(sources: Sequence[Source], target: Target, reading: Reading) -> Audit | None:
    """For one row the later answer wins. A form with no answer at all adds no lines."""
    truth: dict[int, Answer | None] = {}
    forms: dict[int, str | int] = {}
    gone: Counter[str | int] = Counter()
    confirmed: set[str] = set()
    filled = []
    for number, (name, held) in enumerate(sources):
        try:
            table = only_known(open_source(name, held, target, reading), reading.classes)
        except EmptyTableError:
            continue
        if not len(table.filled):
            continue
        filled.append(name)
        _check_drawn(table, target, stored=held is None)
        rows = match_rows(table, target, np.arange(len(table.codes)), may_be_gone=True)
        for row, stamp in zip(rows.tolist(), _cells(table, held, "drawn"), strict=True):
            form = stamp if _STAMP.fullmatch(stamp) else number
            if row >= 0:
                forms.setdefault(row, form)
            else:
                gone[form] += 1
        suggested = _cells(table, held, "suggested")
        for line in table.filled:
            confirmed |= set(table.answers[table.codes[line]]) & set(suggested[line].split("|"))
        lines = np.flatnonzero((rows >= 0) & (table.codes >= 0))
        table, first, _ = without_repeats(
            table, lines, rows[lines], multi_label=reading.multi_label
        )
        truth = dict.fromkeys(rows[rows >= 0].tolist()) | truth
        truth |= {int(rows[line]): table.answers[table.codes[line]] for line in lines[first]}
    if not any(answer is not None for answer in truth.values()):
        if filled:
            message = f"no id of the audit {some(filled)} matches a row; check --ids, or {_REMEDY}"
            target.doubt("missing-ids", message)
        return None
    ordered = sorted(truth)
    return Audit(
        rows=np.array(ordered, np.int32),
        truth=[truth[row] for row in ordered],
        forms=[forms[row] for row in ordered],
        confirmed=frozenset(confirmed),
        gone=dict(gone),
    )


def _cells(form: LabelTable, held: Any, column: str) -> list[str]:
    """Returns the text of a column on each line, which is empty if there is no such column."""
    import pyarrow as pa

    found = named(form.header, column)
    if not found:
        return [""] * len(form.lines)
    table = open_table(form.name, form.header, held=held)
    cells = table.read(found[:1]).columns[0]
    if pa.types.is_nested(cells.type):  # several tags, as a frame holds them
        return ["|".join(map(str, tags or ())) for tags in cells.to_pylist()]
    return cleaned(table, cells.cast(pa.large_string()))


def _check_drawn(table: LabelTable, target: Target, *, stored: bool) -> None:
    if table.ids is None:
        raise InputError(f"{table.name} has no ids, so it is no audit; {_REMEDY}")
    if stored and named(table.header, "confidence") and seals.is_untouched(table.name):
        raise InputError(
            f"{table.name} holds a run's own answers, as they were exported, and no true labels; "
            f"{_REMEDY} once it is filled in"
        )
    if table.is_form and any(named(table.header, column) for column in _OF_CHOSEN_ROWS):
        target.doubt(
            "audit-sample",
            f"{table.name} is the form of another table, whose rows were not drawn at random; "
            f"pass it as --labels, and {_REMEDY}",
        )
