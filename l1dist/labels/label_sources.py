"""One source of labels, of any kind, laid on the rows: a table, a form, an array or a Series."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import formats, parquet
from l1dist.io.columns import Column, as_strings
from l1dist.io.in_memory import HeldColumn
from l1dist.io.table_reader import held_cells, named, quoted
from l1dist.labels.forms import read_form
from l1dist.labels.given import Entries
from l1dist.labels.joins import Target, locate, match_rows
from l1dist.labels.label_cells import read_answers, whole_number
from l1dist.labels.label_evidence import agreement
from l1dist.labels.label_tables import LabelTable, Reading, only_known, read_label_table

Source = tuple[str, Any]  # a path and None, or a name and what a caller holds

UNNAMED_SOURCE = "(none)"


def read_sources(sources: Sequence[Source], target: Target, reading: Reading) -> list[Entries]:
    tables = [open_source(name, held, target, reading) for name, held in sources]
    headed = [table for table in tables if table.header and not table.is_form]
    for role in ("id", "label"):
        name = reading.given(role)
        if name and headed and not any(named([*t.header, t.id_column or ""], name) for t in headed):
            raise InputError(
                f'none of {some([table.name for table in headed])} has a column "{name}"; check '
                f"--{role}-column"
            )
    forms = [table for table in tables if table.is_form and len(table.filled)]
    old = {id(table) for table in forms[:-1]}
    return [_entries(table, target, reading, may_be_gone=id(table) in old) for table in tables]


def open_source(name: str, held: Any, target: Target, reading: Reading) -> LabelTable:
    import pandas as pd

    if held is None and not (parquet.find(name) or formats.is_table(name)):
        stored = formats.open_column(name, "labels")
        target.findings.extend(stored.findings())
        return _from_column(stored, target.count, reading)
    if held is None or (hasattr(held, "columns") and getattr(held, "ndim", 2) == 2):
        table = read_label_table(name, held, reading)
        if table.is_form and table.ids is not None:
            rows = locate(table.ids(np.arange(len(table.codes))), target.ids, target.count)
            target.forms.append(read_form(table, rows))
        return table
    if isinstance(held, dict):
        frame = pd.DataFrame({"id": list(held), "label": list(held.values())}, dtype=object)
        plainly = Reading(unlabelled=reading.unlabelled, multi_label=reading.multi_label)
        return replace(read_label_table(name, frame, plainly), header=[])
    column = HeldColumn.of(held_cells(held, name), name)
    if not isinstance(held, pd.Series) or held.index.nlevels > 1:
        return _from_column(column, target.count, reading)
    if held.index.name is None and held.index.equals(pd.RangeIndex(len(held))):
        ids = target.ids  # which may be the same numbers, in another order
        shuffled = ids is not None and ids.dtype.kind in "iu" and ids.max() == target.count - 1
        if column.rows != target.count or not (shuffled or "" in target.own_ids()):
            return _from_column(column, target.count, reading)
    index = HeldColumn.of(held.index, f"the index of {name}")
    return replace(
        _from_column(column, column.rows, reading),
        ids=lambda at: as_strings(index.plain().take(at), index.name),
        id_column=str(held.index.name or ""),
        indexed=True,
    )


def _from_column(column: Column, rows: int, reading: Reading) -> LabelTable:
    import pyarrow as pa

    column.check(rows, "labels")
    codes, answers = read_answers(
        values := column.read(0, rows),
        lambda at: column.name if at < 0 else f"{column.name} row {at}",
        unlabelled=reading.unlabelled,
        multi_label=reading.multi_label,
    )
    if pa.types.is_floating(values.type) and not all(whole_number(*answer) for answer in answers):
        raise InputError(
            f"{column.name} holds continuous values, which are not classes; use integers"
        )
    return LabelTable(column.name, "row", np.arange(rows, dtype=np.int32), codes, answers)


def by_position(column: Column, rows: int, unlabelled: tuple[str, ...] = ()) -> Entries:
    """One label a row, as scikit-learn has them: −1 is always none."""
    reading = Reading(unlabelled=(*unlabelled, "-1"))
    return _entries(_from_column(column, rows, reading), Target(rows), reading)


def _entries(
    table: LabelTable, target: Target, reading: Reading, *, may_be_gone: bool = False
) -> Entries:
    lines = table.filled
    rows = match_rows(table, target, lines, may_be_gone=may_be_gone)
    keep = rows >= 0
    if ("-1",) in table.answers and not _is_minus_one_a_class(table, rows, target, reading):
        blank = table.codes == table.answers.index(("-1",))
        keep &= ~blank[lines]
        table = replace(table, codes=np.where(blank, -1, table.codes))
    table = only_known(table, reading.classes)
    verified = np.zeros(len(lines), bool) if table.verified is None else table.verified[lines]
    voters: dict[str, int] = {}
    voter = np.full(len(lines), -1)
    if table.sources:
        names = (name or UNNAMED_SOURCE for name in table.sources)
        voter = np.where(verified, -1, [voters.setdefault(name, len(voters)) for name in names])
    lines, rows, verified, voter = (part[keep] for part in (lines, rows, verified, voter))
    keys = rows * (len(voters) + 1) + voter.astype(np.int64) + 1
    table, first, group = without_repeats(table, lines, keys, multi_label=reading.multi_label)
    sure = np.bincount(group, verified, len(first)) > 0
    codes, first, sure = table.codes[lines[np.sort(first)]], np.sort(first), sure[first.argsort()]
    return Entries(
        table.name, rows[first], codes, table.answers, sure, voter[first], [*voters], table.is_form
    )


def without_repeats(
    table: LabelTable, lines: np.ndarray, keys: np.ndarray, *, multi_label: bool
) -> tuple[LabelTable, np.ndarray, np.ndarray]:
    """Lines with one key must agree, or under `multi_label` the first gains the others' labels.

    Returns the table, the first of `lines` for each key, and each line's index into those.
    """
    _, first, group = np.unique(keys, return_index=True, return_inverse=True)
    leaders = lines[first[group]]
    clashes = np.flatnonzero(table.codes[lines] != table.codes[leaders])
    if not len(clashes):
        return table, first, group
    if multi_label:
        codes, places = table.codes.copy(), {answer: at for at, answer in enumerate(table.answers)}
        answers = list(table.answers)
        for leader, line in zip(leaders[clashes], lines[clashes], strict=True):
            both = tuple(sorted({*answers[codes[leader]], *answers[codes[line]]}))
            codes[leader] = places.setdefault(both, len(answers))
            if codes[leader] == len(answers):
                answers.append(both)
        return replace(table, codes=codes, answers=answers), first, group
    assert table.ids is not None
    one, other, more = leaders[clashes[0]], lines[clashes[0]], len(set(leaders[clashes])) - 1
    raise InputError(
        f"{table.name}: id {quoted(table.ids(np.array([one]))[0])} is {table.said(one)} on "
        f"{table.unit} {table.lines[one]} and {table.said(other)} on {table.unit} "
        f"{table.lines[other]}{f' (and likewise for {more:,} more)' * bool(more)}; keep one of "
        "them, say who gave each in a column source, or add --multi-label"
    )


def _is_minus_one_a_class(
    table: LabelTable, rows: np.ndarray, target: Target, reading: Reading
) -> bool:
    """−1 is scikit-learn's "no label", and also a sentiment. `rows` are those of filled lines."""
    if reading.classes is not None:
        return "-1" in reading.classes
    others = {name for answer in table.answers for name in answer} - {"-1"}
    is_column = not table.header and (table.ids is None or table.indexed)
    complete = len(table.filled) == target.count
    if not all(map(whole_number, others)):
        return not is_column
    if table.is_form or any(name.startswith("-") for name in others) or others == {"1"}:
        return True
    codes = table.codes[table.filled]
    minus = codes == table.answers.index(("-1",))
    if complete and not reading.unlabelled and (is_column or minus.mean() > 0.8):
        return False
    together = agreement(target.features, rows, minus)
    if others <= {"0", "1"}:
        rest = agreement(target.features, rows[~minus], codes[~minus])
        if minus.sum() < 5 or not rest.clear or together.kappa > rest.kappa / 4:
            return True
    elif together.clear and together.kappa > 0.25:
        target.doubt(
            "minus-one",
            f"{table.name} gives {minus.sum():,} rows the label -1, and they lie together as a "
            "class does; pass --unlabelled=-1 if it means no label",
        )
        return True
    target.notes.append(f"{table.name}: the label -1 on {minus.sum():,} rows means no label")
    return False
