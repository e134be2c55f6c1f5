"""The lines of a table of ids and labels, and what each of them says."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import InputError
from l1dist.io.table_reader import Table, open_table, quoted
from l1dist.labels import label_columns
from l1dist.labels.given import ClassTable
from l1dist.labels.label_cells import (
    LabelSet,
    cleaned,
    read_answers,
    strings,
    whole_number,
)
from l1dist.labels.label_columns import Reading

if TYPE_CHECKING:
    import pyarrow as pa

# The words that the column `verified` may hold.
_TRUE = ("true", "t", "yes", "y", "x", "1")
_FALSE = ("false", "f", "no", "n", "0", "")


@dataclass(frozen=True)
class LabelTable:
    """One source of labels, before it is joined to the rows.

    The line at position `i` says `answers[codes[i]]`, or has no label if its code is −1.
    """

    name: str
    unit: str  # what messages call its lines: "line" or "row"
    lines: np.ndarray  # the number of each line, as the user sees it
    codes: np.ndarray
    answers: list[LabelSet]
    # Reads the ids at some positions. It is None if there is one line for each row, in order.
    ids: Callable[[np.ndarray], list[str]] | None = None
    id_column: str | None = None  # the name of the column or index of ids; "" if it has none
    indexed: bool = False  # whether the ids are a pandas index
    # Reads, at some positions, the other columns that could hold the ids.
    other_ids: Callable[[np.ndarray], dict[str, list[str]]] = lambda _: {}
    verified: np.ndarray | None = None  # a mask like `codes`
    sources: list[str] | None = None  # who gave the label, for each line that has one
    header: list[str] = field(default_factory=list)  # empty for an array or a dictionary
    # Reads a further column by its name, or returns None if there is no such column.
    column: Callable[[str], list[str] | None] = lambda _: None
    # What was written on the lines that --unlabelled has emptied, each with a mask of those lines.
    emptied: dict[LabelSet, np.ndarray] = field(default_factory=dict)

    @property
    def filled(self) -> np.ndarray:
        """The positions of the lines that have a label."""
        return np.flatnonzero(self.codes >= 0)

    @property
    def is_form(self) -> bool:
        """Whether l1dist exported the table for someone to fill in."""
        return label_columns.is_form(self.header)

    def cells(self, column: str) -> list[str]:
        """Return a further column's text on each line. It is empty if there is no such column."""
        return self.column(column) or [""] * len(self.lines)

    def at(self, position: int) -> str:
        """Return the file and the line, for a message."""
        return f"{self.name} {self.unit} {self.lines[position]}"

    def said(self, position: int) -> str:
        """Return the label on a line, in quotes, for a message."""
        return quoted("|".join(self.answers[self.codes[position]]) or "[]")

    def first_with(self, code: int) -> int:
        """Return the position of the first line that says `answers[code]`."""
        return int(np.argmax(self.codes == code))


def read_label_table(name: str, held: Any, reading: Reading) -> LabelTable:
    """Read the table at the path `name`, or the frame `held` if that is not None."""
    table = open_table(name, partial(label_columns.header_score, reading), held=held)
    is_input = held is None and name == reading.input  # Then its lines are the rows themselves.
    index = None
    if not is_input and not label_columns.candidates(table.header, "id", reading):
        index = label_columns.pandas_index(table, reading)
    positions = _column_positions(table, reading, needs_id=not is_input and index is None)
    cells = table.read(list(positions.values()))
    columns = dict(zip(positions, cells.columns, strict=True))

    said = read_answers(
        columns["label"],
        f"{name} column {quoted(table.header[positions['label']])}",
        lambda position: table.at(cells.lines[position]),
        unlabelled=reading.unlabelled,
        multi_label=reading.multi_label,
        guarded=not table.typed,
    )
    labels = LabelTable(
        name,
        table.unit,
        cells.lines,
        said.codes,
        said.answers,
        emptied=said.emptied,
        header=table.header,
        column=partial(_further_column, table),
    )
    if table.unit == "line" and not table.typed:
        _refuse_line_breaks(labels)
    if "verified" in columns:
        labels = replace(labels, verified=_verified_mask(labels, table, columns["verified"]))
    if "source" in columns:
        labels = replace(labels, sources=cleaned(table, columns["source"].take(labels.filled)))

    if index:
        ids = partial(_cells_at, table, index.values)
        return replace(labels, ids=ids, id_column=index.name, indexed=True)
    if is_input:
        return labels
    others = label_columns.other_id_columns(table, positions["id"], reading)
    return replace(
        labels,
        ids=partial(_cells_at, table, columns["id"]),
        id_column=table.header[positions["id"]],
        other_ids=partial(_other_ids, table, others),
    )


def only_known(table: LabelTable, classes: ClassTable | None) -> LabelTable:
    """Return the table with each label as the class that it counts as. Any other is refused."""
    if classes is None:
        return table
    for code in np.unique(table.codes[table.filled]):
        for name in table.answers[code]:
            if classes.class_of(name) is None:
                raise InputError(_unknown_class(table.at(table.first_with(code)), name, classes))
    # Answers that differed may now be the same, if their classes were merged.
    code_of: dict[LabelSet, int] = {}
    new_codes = []
    for answer in table.answers:
        new_codes.append(code_of.setdefault(renamed(answer, classes), len(code_of)))
    codes = np.array([*new_codes, -1], np.int32)[table.codes]  # −1 stays −1
    return replace(table, codes=codes, answers=list(code_of))


def renamed(names: Iterable[str], classes: ClassTable | None) -> LabelSet:
    """Return the classes that some names count as. A name that is no class stays as it is."""
    if classes is not None:
        names = map(classes.renamed, names)
    return tuple(sorted(set(names)))


def suggestions(table: LabelTable, reading: Reading) -> list[LabelSet]:
    """Return the classes that each line of a form suggests, under today's names."""
    found = []
    for cell in table.cells("suggested"):
        names = cell.split("|") if reading.multi_label else [cell]
        found.append(renamed(filter(None, names), reading.classes))
    return found


def _unknown_class(place: str, name: str, classes: ClassTable) -> str:
    similar = difflib.get_close_matches(name[:100], classes.names[:2000], n=1)
    hint = f" (is {quoted(similar[0])} meant?)" if similar else ""
    return (
        f"{place}: the label {quoted(name)} is not in --classes{hint}; correct it, or add the "
        "class there. If it was renamed or merged, put it in that table's column also. If it was "
        "retired, pass --unlabelled"
    )


def _column_positions(table: Table, reading: Reading, *, needs_id: bool) -> dict[str, int]:
    """Return the positions of the columns id, label, verified and source that are to be read."""
    positions = {}
    if needs_id:
        positions["id"] = label_columns.column_for(table, "id", reading)
    positions["label"] = label_columns.column_for(table, "label", reading)
    if positions.get("id") == positions["label"]:
        raise InputError(
            f"{table.name}: the column {quoted(table.header[positions['id']])} cannot hold both "
            "the id and the label; name two columns with --id-column and --label-column"
        )
    for role in ("verified", "source"):
        position = table.optional(role)
        if position is not None and position not in positions.values():
            positions[role] = position
    return positions


def _cells_at(table: Table, column: pa.ChunkedArray, positions: np.ndarray) -> list[str]:
    return strings(table, column.take(positions))


def _other_ids(table: Table, columns: list[int], positions: np.ndarray) -> dict[str, list[str]]:
    """Return the cells of these columns at `positions`, by the column's name."""
    if not columns:
        return {}
    try:
        texts = [_cells_at(table, cells, positions) for cells in table.read(columns).columns]
    except InputError:  # What cannot be read as ids was not meant as ids.
        return {}
    return {table.header[at]: ids for at, ids in zip(columns, texts, strict=True)}


def _further_column(table: Table, name: str) -> list[str] | None:
    """Return the cells of the column `name` as text, with lists as `a|b`."""
    position = table.optional(name)
    if position is None:
        return None
    cells = table.read([position]).columns[0]
    if hasattr(cells.type, "value_field"):
        return ["|".join(map(str, items or ())) for items in cells.to_pylist()]
    return cleaned(table, cells)


def _refuse_line_breaks(labels: LabelTable) -> None:
    for code, answer in enumerate(labels.answers):
        if any("\n" in name or "\r" in name for name in answer):
            position = labels.first_with(code)
            raise InputError(
                f"{labels.at(position)}: the label {labels.said(position)} runs over several "
                "lines; remove the stray quote or the line break"
            )


def _verified_mask(labels: LabelTable, table: Table, column: pa.ChunkedArray) -> np.ndarray:
    """Return which lines have a label that is marked as verified."""
    cells = cleaned(table, column.take(labels.filled))
    means_true = {}
    for cell in dict.fromkeys(cells):
        word = whole_number(cell) or cell.casefold()
        if word not in _TRUE + _FALSE:
            raise InputError(
                f"{labels.at(labels.filled[cells.index(cell)])}: verified is {quoted(cell)}; "
                "write true or false (or 1 or 0) there, or rename the column"
            )
        means_true[cell] = word in _TRUE
    verified = np.zeros(len(labels.codes), bool)
    verified[labels.filled] = [means_true[cell] for cell in cells]
    return verified
