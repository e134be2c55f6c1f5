"""Audit forms: the true labels of rows that were drawn at random, and the lines left blank."""

import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import seals
from l1dist.io.sheets import EmptyTableError
from l1dist.io.table_reader import named
from l1dist.labels.given import Audit
from l1dist.labels.joins import Target
from l1dist.labels.label_cells import LabelSet
from l1dist.labels.label_columns import Reading
from l1dist.labels.label_sources import Source, open_source
from l1dist.labels.label_tables import LabelTable, only_known, suggestions
from l1dist.labels.repeated_lines import combine_repeats
from l1dist.labels.table_joins import match_rows

# Only the forms of rows that a run chose, and did not draw at random, have these columns.
_COLUMNS_OF_OTHER_FORMS = ("score", "given", "group", "previous")
_REMEDY = "audit the form of `export --table audit --for-review`"
# In the column `drawn`, this identifies the rows that a form was drawn from.
_STAMP = re.compile(r"of-[0-9]{1,12}-rows(-[0-9a-f]+)?")


def read_audit(sources: Sequence[Source], target: Target, reading: Reading) -> Audit | None:
    """Return all audit forms as one audit, or None if they answer no row of the input.

    For one row the later answer wins. A form with no answer at all adds no lines.
    """
    answers: dict[int, LabelSet] = {}
    form_of_row: dict[int, str | int] = {}
    gone: Counter[str | int] = Counter()
    emptied: dict[int, LabelSet] = {}
    suggested: set[str] = set()
    confirmed: set[str] = set()
    filled_names = []
    for number, (name, held) in enumerate(sources):
        try:
            table = only_known(open_source(name, held, target, reading), reading.classes)
        except EmptyTableError:
            continue
        if not len(table.filled):
            continue
        filled_names.append(name)
        _check_is_audit(table, target, is_file=held is None)
        rows = match_rows(table, target, np.arange(len(table.codes)), may_be_gone=True)
        for row, stamp in zip(rows.tolist(), table.cells("drawn"), strict=True):
            form = stamp if _STAMP.fullmatch(stamp) else number
            if row >= 0:
                form_of_row.setdefault(row, form)
            else:
                gone[form] += 1
        suggested_by_line = suggestions(table, reading)
        suggested.update(*suggested_by_line)
        confirmed |= _confirmed_names(table, suggested_by_line)

        new_answers = _answers_by_row(table, rows, multi_label=reading.multi_label)
        answers |= new_answers
        emptied |= _emptied_by_row(table, rows)
        emptied = {row: names for row, names in emptied.items() if row not in new_answers}

    if not answers:
        if filled_names:
            target.doubt(
                "missing-ids",
                f"no id of the audit {some(filled_names)} matches a row; check --ids, or {_REMEDY}",
            )
        return None
    audited = sorted(form_of_row)
    return Audit(
        rows=np.array(audited, np.int32),
        truth=[answers.get(row) for row in audited],
        forms=[form_of_row[row] for row in audited],
        confirmed=frozenset(confirmed),
        gone=dict(gone),
        suggested=frozenset(suggested),
        emptied=emptied,
    )


def without_retired_rows(audit: Audit, rows: Collection[int]) -> Audit | None:
    """Return the audit without these rows of retired classes, or None if no answer is left."""
    kept = [line for line, row in enumerate(audit.rows.tolist()) if row not in rows]
    if all(audit.truth[line] is None for line in kept):
        return None
    form_of_row = dict(zip(audit.rows.tolist(), audit.forms, strict=True))
    return replace(
        audit,
        rows=audit.rows[kept],
        truth=[audit.truth[line] for line in kept],
        forms=[audit.forms[line] for line in kept],
        emptied={row: names for row, names in audit.emptied.items() if row not in rows},
        retired=audit.retired | {row: form_of_row[row] for row in rows},
    )


def _answers_by_row(
    table: LabelTable, rows: np.ndarray, *, multi_label: bool
) -> dict[int, LabelSet]:
    """Return the answer for each row that has one. `rows` has each line's row, or −1."""
    answered = np.flatnonzero((rows >= 0) & (table.codes >= 0))
    table = combine_repeats(table, answered, rows[answered], multi_label=multi_label)
    answers: dict[int, LabelSet] = {}
    for position in answered:
        answers.setdefault(int(rows[position]), table.answers[table.codes[position]])
    return answers


def _emptied_by_row(table: LabelTable, rows: np.ndarray) -> dict[int, LabelSet]:
    """Return what was written for each row whose answer --unlabelled has emptied."""
    return {
        row: names
        for names, is_emptied in table.emptied.items()
        for row in rows[is_emptied & (rows >= 0)].tolist()
    }


def _confirmed_names(table: LabelTable, suggested: list[LabelSet]) -> set[str]:
    """Return the names that a line both suggests and gives as its answer."""
    confirmed: set[str] = set()
    for position in table.filled:
        answer = table.answers[table.codes[position]]
        confirmed |= set(answer) & set(suggested[position])
    return confirmed


def _check_is_audit(table: LabelTable, target: Target, *, is_file: bool) -> None:
    """Refuse, or doubt, a table that cannot hold the true labels of random rows."""
    if table.ids is None:
        raise InputError(f"{table.name} has no ids, so it is no audit; {_REMEDY}")
    if is_file and named(table.header, "confidence") and seals.is_untouched(table.name):
        raise InputError(
            f"{table.name} holds a run's own answers, as they were exported, and no true labels; "
            f"{_REMEDY} once it is filled in"
        )
    if table.is_form and any(named(table.header, column) for column in _COLUMNS_OF_OTHER_FORMS):
        target.doubt(
            "audit-sample",
            f"{table.name} is the form of another table, whose rows were not drawn at random; "
            f"pass it as --labels, and {_REMEDY}",
        )
