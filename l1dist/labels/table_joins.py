"""The join of a label table's lines to the input's rows, and what to say of ids that miss."""

import re

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.formulas import PADDING
from l1dist.io.table_reader import key, quoted
from l1dist.labels.index_joins import join_on_index
from l1dist.labels.joins import Target, exact_integer, locate
from l1dist.labels.label_cells import whole_number
from l1dist.labels.label_evidence import Agreement, agreement_of_lines
from l1dist.labels.label_tables import LabelTable

# This is how pandas and spreadsheets write a long id once they have taken it for a float.
_SCIENTIFIC = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")
# A form's ids came from a result, so if fewer than this match no row, they were deleted since.
FEW_GONE = 10


def match_rows(
    table: LabelTable, target: Target, positions: np.ndarray, *, may_be_gone: bool = False
) -> np.ndarray:
    """Return the input's row for each of the table's lines at `positions`.

    A label with an unknown id is refused, or gets −1 if the target skips missing ids. Even then
    most ids must be known, unless the table is so old that its rows `may_be_gone`.
    """
    if table.ids is None or not len(positions):
        return positions
    ids = table.ids(positions)
    is_labelled = table.codes[positions] >= 0
    _refuse_labels_without_id(table, positions[is_labelled & np.array([not text for text in ids])])

    rows = locate(ids, target.ids, target.count)
    if table.indexed:
        rows = join_on_index(table, target, positions, rows)
    elif not table.is_form and key(table.id_column or "") != "row":
        _check_forgotten_ids(table, target, positions, ids, rows)
        _check_other_id_columns(table, target, positions, ids, rows)

    unknown = {int(positions[at]): ids[at] for at in np.flatnonzero(is_labelled & (rows < 0))}
    if unknown:
        _refuse_rounded_ids(table, unknown)
        _report_unknown_ids(table, target, unknown, is_labelled.sum(), may_be_gone=may_be_gone)
    return rows


def _refuse_labels_without_id(table: LabelTable, positions: np.ndarray) -> None:
    if len(positions):
        first = positions[0]
        raise InputError(
            f"{table.at(first)}: the label {table.said(first)} has no id; fill in the id or remove "
            f"the {table.unit}"
        )


def _check_forgotten_ids(
    table: LabelTable, target: Target, positions: np.ndarray, ids: list[str], rows: np.ndarray
) -> None:
    """Doubt ids that are read as row numbers, if they also fit a column of the input.

    Ids such as 1 to n fit both ways. They pass as row numbers if the labels clearly say so.
    """
    if target.ids is not None:
        return

    def agreement(joined: np.ndarray) -> Agreement:
        return agreement_of_lines(target.features, joined, table.codes[positions])

    for name, own_ids in target.own_ids().items():
        other_rows = locate(ids, own_ids, target.count)
        if not _fits_as_well(other_rows, rows, ids):
            continue
        if (rows >= 0).all() and agreement(rows).beats(agreement(other_rows)):
            continue
        fitting = f"column {quoted(name)}" if name else "index"
        option = f"--ids {name}" if name else "--ids"
        message = (
            f"without --ids, the column {quoted(table.id_column or '')} of {table.name} would be "
            f"read as row numbers, but it fits the input's {fitting}; pass that as {option}"
        )
        if (rows < 0).all():
            raise InputError(message)
        target.doubt("row-numbers", message)


def _check_other_id_columns(
    table: LabelTable, target: Target, positions: np.ndarray, ids: list[str], rows: np.ndarray
) -> None:
    """Doubt the table's id column if another of its columns fits the input's rows better."""

    def agreement(joined: np.ndarray) -> Agreement:
        return agreement_of_lines(target.features, joined, table.codes[positions])

    are_most_unknown = 2 * (rows >= 0).sum() < len(rows)
    for name, texts in table.other_ids(positions).items():
        other_rows = locate(texts, target.ids, target.count)
        if not _fits_as_well(other_rows, rows, ids):
            continue
        if are_most_unknown or agreement(other_rows).beats(agreement(rows)):
            target.doubt(
                "id-column",
                f"the column {quoted(name)} of {table.name} fits the rows better than "
                f"{quoted(table.id_column or '')}, which may be a tool's own numbers; pass "
                f"--id-column {name}",
            )


def _fits_as_well(other_rows: np.ndarray, rows: np.ndarray, ids: list[str]) -> bool:
    """Return whether another join differs, and finds as many rows and one for most of the ids."""
    if np.array_equal(other_rows, rows):
        return False
    found = len(np.unique(rows[rows >= 0]))
    found_by_other = len(np.unique(other_rows[other_rows >= 0]))
    return found_by_other >= found and 2 * found_by_other > len(set(ids))


def _refuse_rounded_ids(table: LabelTable, unknown: dict[int, str]) -> None:
    """Raise if an unknown id has lost digits. `unknown` has the ids by their lines' positions."""
    for position, text in unknown.items():
        is_huge_float = exact_integer(text) != whole_number(text.strip(PADDING))
        if is_huge_float or _SCIENTIFIC.fullmatch(text):
            raise InputError(
                f"{table.at(position)}: id {quoted(text)} was saved as a float, so its digits are "
                "not exact; keep the id column as text or integers when you open and save the table"
            )


def _report_unknown_ids(
    table: LabelTable,
    target: Target,
    unknown: dict[int, str],
    label_count: int,
    *,
    may_be_gone: bool,
) -> None:
    """Refuse the labels with `unknown` ids, or note that they are skipped."""
    examples = some(
        [f"{quoted(text)} ({table.unit} {table.lines[at]})" for at, text in unknown.items()]
    )
    if len(unknown) == 1:
        subject = f"id {examples} is"
        lines = table.unit
    else:
        subject = f"ids {examples} are"
        lines = f"{table.unit}s"
    if target.ids is None:
        cause = f"{subject} not among the row numbers 0 to {target.count - 1:,}"
        remedy = "give the input's ids with --ids"
    else:
        cause = f"{subject} not among the input's ids"
        remedy = "check --ids and --id-column"

    if not target.skip_missing:
        raise InputError(
            f"{table.name}: {cause}; remove the {lines}, {remedy}, or skip such labels with "
            "--missing-labels warn"
        )
    counted = f"{table.name}: {len(unknown):,} of {label_count:,} labels"
    is_expected = may_be_gone or (table.is_form and len(unknown) < FEW_GONE)
    if 2 * len(unknown) > label_count and not is_expected:
        target.doubt("missing-ids", f"{counted} match no row, because {cause}; {remedy}")
    target.notes.append(f"{counted} were skipped, because {cause}")
