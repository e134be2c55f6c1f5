"""One source of labels, of any kind, laid on the rows: a table, a form, an array or a Series."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import formats, parquet
from l1dist.io.columns import Column, as_strings
from l1dist.io.in_memory import HeldColumn
from l1dist.io.table_reader import held_cells, named
from l1dist.labels.forms import Form, FormLine
from l1dist.labels.given import Entries
from l1dist.labels.joins import Target, locate
from l1dist.labels.label_cells import read_answers, whole_number
from l1dist.labels.label_columns import Reading
from l1dist.labels.label_tables import (
    LabelTable,
    only_known,
    read_label_table,
    renamed,
    suggestions,
)
from l1dist.labels.minus_one import MINUS_ONE, is_minus_one_a_class
from l1dist.labels.repeated_lines import combine_repeats
from l1dist.labels.table_joins import match_rows

# The voter of a line whose cell in the column `source` is empty.
UNNAMED_SOURCE = "(none)"


class Source(NamedTuple):
    """Where some labels are: in a file, or in an object that the caller holds."""

    name: str  # a path or a pattern, or what messages call the object
    held: Any = None  # None for a path


def read_sources(sources: Sequence[Source], target: Target, reading: Reading) -> list[Entries]:
    """Return what each source says about the rows of `target`."""
    tables = [open_source(name, held, target, reading) for name, held in sources]
    _refuse_unused_column_options(tables, reading)
    filled_forms = [at for at, table in enumerate(tables) if table.is_form and len(table.filled)]
    older_forms = filled_forms[:-1]
    return [
        _entries(table, target, reading, may_be_gone=at in older_forms)
        for at, table in enumerate(tables)
    ]


def open_source(name: str, held: Any, target: Target, reading: Reading) -> LabelTable:
    """Return any kind of source as a table. If it is a form, `target.forms` gains it."""
    import pandas as pd

    if held is None and not (parquet.find(name) or formats.is_table(name)):
        stored = formats.open_column(name, "labels")
        target.findings.extend(stored.findings())
        return _from_column(stored, target.count, reading)
    is_frame = hasattr(held, "columns") and getattr(held, "ndim", 2) == 2
    if held is None or is_frame:
        table = read_label_table(name, held, reading)
        if table.is_form and table.ids is not None:
            ids = table.ids(np.arange(len(table.codes)))
            rows = locate(ids, target.ids, target.count)
            target.forms.append(_as_form(table, rows, reading))
        return table
    if isinstance(held, dict):
        return _from_dictionary(name, held, reading)
    column = HeldColumn.of(held_cells(held, name), name)
    if isinstance(held, pd.Series) and _may_index_give_rows(held.index, target):
        return _from_series(column, held.index, reading)
    return _from_column(column, target.count, reading)


def by_position(column: Column, rows: int, unlabelled: tuple[str, ...] = ()) -> Entries:
    """Return the labels of a column with one for each row. As in scikit-learn, −1 is no label."""
    reading = Reading(unlabelled=(*unlabelled, "-1"))
    return _entries(_from_column(column, rows, reading), Target(rows), reading)


def _refuse_unused_column_options(tables: list[LabelTable], reading: Reading) -> None:
    """Raise if --id-column or --label-column names a column that none of the tables has."""
    own_tables = [table for table in tables if table.header and not table.is_form]
    if not own_tables:
        return
    columns = [name for table in own_tables for name in (*table.header, table.id_column or "")]
    for role in ("id", "label"):
        chosen = reading.chosen_column(role)
        if chosen and not named(columns, chosen):
            raise InputError(
                f'none of {some([table.name for table in own_tables])} has a column "{chosen}"; '
                f"check --{role}-column"
            )


def _as_form(table: LabelTable, rows: np.ndarray, reading: Reading) -> Form:
    """Return the form in `table`, with today's names. `rows` has each line's row, or −1."""
    suggested = suggestions(table, reading)
    confidence = table.cells("confidence")
    novelty = table.cells("novelty")
    texts = table.cells("text")
    lines = []
    for at in np.flatnonzero(rows >= 0).tolist():
        code = table.codes[at]
        line = FormLine(
            place=table.at(at),
            row=int(rows[at]),
            answer=renamed(table.answers[code], reading.classes) if code >= 0 else None,
            suggested="|".join(suggested[at]),
            confidence=confidence[at],
            novelty=novelty[at],
            text=texts[at],
        )
        lines.append(line)
    return Form(table.name, lines, is_scored=bool(named(table.header, "score")))


def _from_dictionary(name: str, labels: dict, reading: Reading) -> LabelTable:
    import pandas as pd

    frame = pd.DataFrame({"id": list(labels), "label": list(labels.values())}, dtype=object)
    without_columns = Reading(unlabelled=reading.unlabelled, multi_label=reading.multi_label)
    return replace(read_label_table(name, frame, without_columns), header=[])


def _may_index_give_rows(index: Any, target: Target) -> bool:
    """Return whether a Series' index may say which rows it labels. If not, its order does."""
    import pandas as pd

    if index.nlevels > 1:
        return False
    is_default = index.name is None and index.equals(pd.RangeIndex(len(index)))
    if not is_default:
        return True
    if len(index) != target.count:
        return False
    # The input's ids, or its own index, may be the same numbers in another order.
    ids = target.ids
    if ids is not None and ids.dtype.kind in "iu" and ids.max() == target.count - 1:
        return True
    return "" in target.own_ids()


def _from_series(column: Column, index: Any, reading: Reading) -> LabelTable:
    ids = HeldColumn.of(index, f"the index of {column.name}")
    return replace(
        _from_column(column, column.rows, reading),
        ids=lambda positions: as_strings(ids.plain().take(positions), ids.name),
        id_column=str(index.name or ""),
        indexed=True,
    )


def _from_column(column: Column, rows: int, reading: Reading) -> LabelTable:
    """Return a column of `rows` labels as a table without ids."""
    import pyarrow as pa

    column.check(rows, "labels")
    values = column.read(0, rows)
    said = read_answers(
        values,
        column.name,
        lambda row: f"{column.name} row {row}",
        unlabelled=reading.unlabelled,
        multi_label=reading.multi_label,
    )
    is_float = pa.types.is_floating(values.type)
    if is_float and not all(whole_number(*answer) for answer in said.answers):
        raise InputError(
            f"{column.name} holds continuous values, which are not classes; use integers"
        )
    lines = np.arange(rows, dtype=np.int32)
    return LabelTable(column.name, "row", lines, said.codes, said.answers, emptied=said.emptied)


def _entries(
    table: LabelTable, target: Target, reading: Reading, *, may_be_gone: bool = False
) -> Entries:
    """Join a table to the rows, and return one entry for each row and voter."""
    positions = table.filled
    rows = match_rows(table, target, positions, may_be_gone=may_be_gone)
    # An array with −1 for no label has a position for every row, so constants are not spelt out.
    verified = np.broadcast_to(False, len(positions))
    if table.verified is not None:
        verified = table.verified[positions]
    voter, voters = _voters(table, verified)

    if MINUS_ONE in table.answers and not is_minus_one_a_class(table, rows, target, reading):
        minus_one = table.answers.index(MINUS_ONE)
        table = replace(table, codes=np.where(table.codes == minus_one, -1, table.codes))
    table = only_known(table, reading.classes)

    kept = np.flatnonzero((table.codes >= 0)[positions])
    kept = kept[rows[kept] >= 0]
    row_and_voter = rows[kept].astype(np.int64) * (len(voters) + 1) + voter[kept] + 1
    table = combine_repeats(table, positions[kept], row_and_voter, multi_label=reading.multi_label)
    # Lines that repeat a row and a voter now agree. The first stays, and is verified if any is.
    first = np.sort(np.unique(row_and_voter, return_index=True)[1])
    is_verified = np.isin(row_and_voter[first], row_and_voter[verified[kept]])
    kept = kept[first]
    return Entries(
        name=table.name,
        rows=rows[kept],
        codes=table.codes[positions[kept]],
        answers=table.answers,
        verified=is_verified,
        voter=voter[kept],
        voters=voters,
        is_form=table.is_form,
        retired_rows=_retired_rows(table, target, reading),
    )


def _retired_rows(table: LabelTable, target: Target, reading: Reading) -> np.ndarray:
    """Return the rows that a form gives a retired class.

    --unlabelled also has words such as `unsure`, which change nothing. A name was a class if the
    form suggests it, or if the table of classes has it.
    """
    if not table.is_form or table.ids is None or not table.emptied:
        return np.zeros(0, int)
    were_classes = {name for names in suggestions(table, reading) for name in names}
    if reading.classes:
        were_classes |= reading.classes.retired
    is_retired = np.zeros(len(table.codes), bool)
    for names, is_emptied in table.emptied.items():
        if were_classes.issuperset(names):
            is_retired |= is_emptied
    rows = locate(table.ids(np.flatnonzero(is_retired)), target.ids, target.count)
    return rows[rows >= 0]


def _voters(table: LabelTable, verified: np.ndarray) -> tuple[np.ndarray, list[str]]:
    """Return the number of each filled line's voter, and the voters' names.

    The number is −1 for a line that is no vote: a verified one, or any of a table without sources.
    """
    if not table.sources:
        return np.broadcast_to(-1, len(verified)), []
    names = [name or UNNAMED_SOURCE for name in table.sources]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(names))}
    return np.where(verified, -1, [numbers[name] for name in names]), list(numbers)
