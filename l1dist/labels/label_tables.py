"""The lines of a table of ids and labels: which columns hold them, and what they say."""

from __future__ import annotations

import difflib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import InputError
from l1dist.io import parquet
from l1dist.io.columns import from_any
from l1dist.io.table_reader import Table, key, listed, named, open_table, quoted
from l1dist.labels.label_cells import Answer, cleaned, essence, read_answers, strings, whole_number

if TYPE_CHECKING:
    import pyarrow as pa

# The first name of each wins. The others count when exactly one of them is present.
_NAMES = {
    "id": ("id", "ids", "row", "row_id", "item_id", "sample_id", "cell_id"),
    "label": ("label", "labels", "class", "class_name", "category"),
}
# pandas saves an index without a name under an empty header, and reads that back as "Unnamed: 0".
_UNNAMED = ("", "unnamed:_0")
_TRUE, _FALSE = ("true", "t", "yes", "y", "x", "1"), ("false", "f", "no", "n", "0", "")


@dataclass(frozen=True)
class Reading:
    """How to read a job's label tables. Among `several`, a named column need not be in each."""

    id_column: str | None = None
    label_column: str | None = None
    unlabelled: tuple[str, ...] = ()
    several: bool = False
    input_ids: str | None = None  # the column of the input that holds its ids
    input: str | None = None  # its path: as a label table it needs no ids
    multi_label: bool = False
    classes: tuple[str, ...] | None = None  # the only ones that exist

    def given(self, role: str) -> str | None:
        return self.id_column if role == "id" else self.label_column


@dataclass(frozen=True)
class LabelTable:
    """Line `lines[i]` says `answers[codes[i]]`, or has no label if its code is −1.

    `ids(positions)` gives those lines' ids. It is None if the table has one line a row, in order.
    """

    name: str
    unit: str
    lines: np.ndarray
    codes: np.ndarray
    answers: list[Answer]
    ids: Callable[[np.ndarray], list[str]] | None = None
    id_column: str | None = None  # None for an index; "" for one that has no name either
    indexed: bool = False
    # Reads the other columns that could hold the ids, at some positions.
    other_ids: Callable[[np.ndarray], dict[str, list[str]]] = lambda _: {}
    verified: np.ndarray | None = None
    sources: list[str] | None = None  # of the lines that have a label
    header: list[str] = field(default_factory=list)
    # Reads the cells of a further column by its name. They are empty if there is no such column.
    column: Callable[[str], list[str]] = lambda _: []

    @property
    def filled(self) -> np.ndarray:
        return np.flatnonzero(self.codes >= 0)

    @property
    def is_form(self) -> bool:
        return bool(named(self.header, "suggested"))

    def at(self, position: int) -> str:
        return f"{self.name} {self.unit} {self.lines[position]}"

    def said(self, position: int) -> str:
        return quoted("|".join(self.answers[self.codes[position]]) or "[]")


def read_label_table(name: str, held: Any, reading: Reading) -> LabelTable:
    """From the path `name`, or from the frame `held`."""
    table = open_table(name, partial(_likeness, reading), held=held)
    header, own = table.header, held is None and name == reading.input
    index = None if own or _candidates(header, "id", reading) else _index(table, reading)
    id_at = None if own or index else _column(table, "id", reading)
    if id_at == (label_at := _column(table, "label", reading)):
        raise InputError(
            f"{name}: the column {quoted(header[label_at])} cannot hold both the id and the label; "
            "name two columns with --id-column and --label-column"
        )
    wanted = {"label": label_at, "id": id_at}
    for role in ("verified", "source"):
        wanted[role] = None if (at := table.optional(role)) in (label_at, id_at) else at
    wanted = {role: at for role, at in wanted.items() if at is not None}
    cells = table.read([at for at in wanted.values() if at is not None])
    columns = dict(zip(wanted, cells.columns, strict=True))

    def where(position: int) -> str:
        whole = f"{name} column {quoted(header[label_at])}"
        return whole if position < 0 else table.at(cells.lines[position])

    options = {"multi_label": reading.multi_label, "guarded": not table.typed}
    codes, answers = read_answers(columns["label"], where, unlabelled=reading.unlabelled, **options)
    found = LabelTable(name, table.unit, cells.lines, codes, answers, header=header)
    found = replace(found, column=partial(_further_column, table, len(codes)))
    if table.unit == "line" and not table.typed:
        _refuse_line_breaks(found)
    if "verified" in columns:
        found = replace(found, verified=_flags(found, table, columns["verified"]))
    if "source" in columns:
        found = replace(found, sources=cleaned(table, columns["source"].take(found.filled)))
    if index:
        found = replace(found, id_column=index[0], indexed=True)
    elif id_at is not None:
        others = partial(_other_ids, table, id_at, reading)
        found = replace(found, id_column=header[id_at], other_ids=others)
    ids = index[1] if index else columns.get("id")
    return found if ids is None else replace(found, ids=lambda at: strings(table, ids.take(at)))


def _further_column(table: Table, lines: int, name: str) -> list[str]:
    """The cells of the column `name` as text, with lists as `a|b`."""
    at = table.optional(name)
    if at is None:
        return [""] * lines
    cells = table.read([at]).columns[0]
    if hasattr(cells.type, "value_field"):
        return ["|".join(map(str, items or ())) for items in cells.to_pylist()]
    return cleaned(table, cells)


def only_known(table: LabelTable, classes: tuple[str, ...] | None) -> LabelTable:
    """Refuse a label that is not among `classes`, and spell the others as they do."""
    if classes is None:
        return table
    known = {essence(name): name for name in classes}
    for code in np.unique(table.codes[table.filled]):
        for name in (name for name in table.answers[code] if essence(name) not in known):
            near = difflib.get_close_matches(name[:100], classes[:2000], 1)
            hint = f" (is {quoted(near[0])} meant?)" if near else ""
            raise InputError(
                f"{table.at(int(np.argmax(table.codes == code)))}: the label {quoted(name)} is "
                f"not in --classes{hint}; correct it, add the class there, or pass --unlabelled"
            )
    answers = [tuple(known.get(essence(name), name) for name in a) for a in table.answers]
    return replace(table, answers=answers)


def _candidates(header: list[str], role: str, reading: Reading) -> list[int]:
    """The positions of the columns that could be the `role` column, of the best kind found."""
    given = reading.given(role)
    if given is not None and ((found := named(header, given)) or not reading.several):
        return found
    if role == "id" and reading.input_ids and (found := named(header, reading.input_ids)):
        return found  # before `id`, which may be a labelling tool's own
    keys, (best, *others) = [key(column) for column in header], _NAMES[role]
    found = [at for at, name in enumerate(keys) if name == best]
    return found or [at for at, name in enumerate(keys) if name in others]


def _likeness(reading: Reading, cells: list[str]) -> float:
    if len(cells) < 2:
        return -1
    ids, labels = (bool(_candidates(cells, role, reading)) for role in _NAMES)
    return labels + (ids or 0.5 * (labels and key(cells[0]) in _UNNAMED))


def _column(table: Table, role: str, reading: Reading) -> int:
    found = _candidates(table.header, role, reading)
    if not found:
        raise InputError(
            f'{table.name} has no column "{reading.given(role) or role}": its columns'
            f"{f' on {table.unit} {table.header_line}' * (not table.typed)} are "
            f"{listed(table.header)}; give it a header with id and label, or name the columns "
            "with --id-column and --label-column"
        )
    if len(found) > 1:
        raise InputError(
            f"{table.name} has {len(found)} columns that could hold the {role}: "
            f"{listed(table.header[at] for at in found)}; rename one, or pass --{role}-column"
        )
    return found[0]


def _index(table: Table, reading: Reading) -> tuple[str, pa.ChunkedArray] | None:
    """The name and the values of the index that pandas keeps or has saved."""
    if hasattr(table.source, "index"):
        name = str(table.source.index.name or "")
        wanted = reading.several or reading.id_column in (None, name)
        return (name, from_any(table.source.index, f"{table.name}'s index")) if wanted else None
    if reading.id_column is not None and not reading.several:
        return None
    if len(table.header) > 1 and key(table.header[0]) in _UNNAMED:
        return "", table.read([0]).columns[0]
    index = parquet.pandas_index(table.source) if table.source else None
    if isinstance(index, range):
        return "", from_any(np.arange(index.start, index.stop, index.step), table.name)
    if index is None:
        return None
    values = table.read([table.header.index(index)]).columns[0]
    return "" if index.startswith("__index") else index, values


def _other_ids(
    table: Table, id_at: int, reading: Reading, positions: np.ndarray
) -> dict[str, list[str]]:
    chosen = {key(name) for name in (reading.id_column, reading.input_ids) if name}
    others = [
        at
        for at, name in enumerate(map(key, table.header))
        if at != id_at and (name in _NAMES["id"] or name.endswith("_id"))
    ]
    if not others or key(table.header[id_at]) in chosen:
        return {}
    try:
        columns = [strings(table, cells.take(positions)) for cells in table.read(others).columns]
    except InputError:  # what cannot be ids is no rival
        return {}
    return {table.header[at]: ids for at, ids in zip(others, columns, strict=True)}


def _refuse_line_breaks(table: LabelTable) -> None:
    for code, answer in enumerate(table.answers):
        if any("\n" in name or "\r" in name for name in answer):
            at = int(np.argmax(table.codes == code))
            raise InputError(
                f"{table.at(at)}: the label {table.said(at)} runs over several lines; remove the "
                "stray quote or the line break"
            )


def _flags(labels: LabelTable, table: Table, column: pa.ChunkedArray) -> np.ndarray:
    cells, flags = cleaned(table, column.take(labels.filled)), np.zeros(len(labels.codes), bool)
    words = {cell: whole_number(cell) or cell.casefold() for cell in dict.fromkeys(cells)}
    for cell, word in words.items():
        if word not in _TRUE + _FALSE:
            raise InputError(
                f"{labels.at(labels.filled[cells.index(cell)])}: verified is {quoted(cell)}; "
                "write true or false (or 1 or 0) there, or rename the column"
            )
    flags[labels.filled] = [words[cell] in _TRUE for cell in cells]
    return flags
