"""What a cell of labels says: no label, a class, or under `--multi-label` any number of them."""

from __future__ import annotations

import ast
import contextlib
import json
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError
from l1dist.io.columns import as_strings, plain
from l1dist.io.formulas import PADDING, unguard
from l1dist.io.table_reader import Table, quoted

if TYPE_CHECKING:
    import pyarrow as pa

# The sorted names of the classes that one cell gives. Under --multi-label there may be several,
# or none, which means "none of the tags".
LabelSet = tuple[str, ...]

LONGEST_NAME = 10_000
# Cells are looked up in runs of this many, because Arrow keeps the memory that it has once used.
_RUN = 1 << 18
_INVISIBLE = re.compile(r"[\s\0\u200b\u2060\ufeff]*")
# 12, 12.0 or 12,0. Not 12.000 or 12,000, which may be twelve thousand.
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,30})(?:[.,](?:0{1,2}|0{4,}))?")
# The start of a JSON object, or of a list of objects or of lists.
_OBJECT = re.compile(r"""[\[\s]*\{\s*("[^"]*"|'[^']*')\s*:|\[\s*\[""")
# A list, tuple or set of names, or a list of integers, as Python, NumPy and JSON print them.
_LIST = re.compile(r"""[\[({]\s*['"].*['"],?\s*[\])}]|\[[-0-9,\s]*\]""", re.DOTALL)
# A list whose names have no quotes, as Spark and Java print it.
_BARE_LIST = re.compile(r"\[[^\[\]]+\]|\{[^{}]+\}")
_BRACKETED = re.compile(r"\[.*\]|\(.*\)", re.DOTALL)
# A flag or a probability.
_INDICATOR = re.compile(r"0(\.[0-9]*)?|1(\.0*)?|true|false", re.IGNORECASE)
# One quoted name or integer in a printed list.
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[0-9]+""")


@dataclass(frozen=True)
class LabelColumn:
    """Cell `i` says `answers[codes[i]]`, or has no label if its code is −1."""

    codes: np.ndarray
    answers: list[LabelSet]
    # What was written in the cells that --unlabelled has emptied, each with a mask of those cells.
    emptied: dict[LabelSet, np.ndarray]


def whole_number(text: str) -> str | None:
    """Return `12` for `12` or `12.0`, exactly, however large. Anything else gives None."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else None


def clean(name: str) -> str:
    """Return a name without its padding, in Unicode's composed form."""
    name = _INVISIBLE.sub("", name, count=1)
    name = _INVISIBLE.sub("", name[::-1], count=1)[::-1]  # A search for the end is quadratic.
    return unicodedata.normalize("NFC", name)


def essence(name: str) -> str:
    """Return the form in which names are compared, so that full-width letters equal others."""
    return unicodedata.normalize("NFKC", name)


def strings(table: Table, column: pa.ChunkedArray) -> list[str]:
    """Return cells as text: `3` for 3.0, and without padding or a formula's guarding apostrophe."""
    import pyarrow.compute as pc

    if table.typed:
        return as_strings(plain(column, table.name), table.name)
    return unguard(pc.utf8_trim(column, PADDING).cast("string")).to_pylist()


def cleaned(table: Table, column: pa.ChunkedArray) -> list[str]:
    """Return a column of names, with "" for an empty cell."""
    cells = strings(table, column)
    names = {cell: clean(cell) for cell in set(cells)}
    return [names[cell] for cell in cells]


def name_lists(table: Table, column: pa.ChunkedArray) -> list[list[str]]:
    """Return the names in each cell of a column, which has them as lists or as `a|b`."""
    if hasattr(column.type, "value_field"):
        lists = [
            json.loads(cell or "[]") for cell in _lists_as_json(column, table.name).to_pylist()
        ]
    else:
        lists = [_split(cell) for cell in cleaned(table, column)]
    return [[clean(name) for name in names if clean(name)] for names in lists]


def _split(cell: str) -> list[str]:
    """Return the names in `a|b`, or in a list that pandas has printed into a CSV."""
    if _LIST.fullmatch(cell):
        with contextlib.suppress(ValueError):
            return _list_items(cell)
    return cell.split("|")


def as_integers(names: Iterable[str]) -> dict[str, str]:
    """Return a mapping such as `3.0` to `3` if all names are whole numbers, or an empty one."""
    numbers = {name: whole_number(name) or "" for name in names}
    return numbers if all(numbers.values()) else {}


def read_answers(
    column: pa.ChunkedArray,
    column_name: str,
    place_of: Callable[[int], str],
    *,
    unlabelled: tuple[str, ...] = (),
    multi_label: bool = False,
    guarded: bool = False,
) -> LabelColumn:
    """Return what each cell of a column says.

    `place_of` names a cell for a message, given its position. `guarded` cells come from a text
    file, in which an apostrophe may precede what looks like a formula.
    """
    holds_lists = hasattr(column.type, "value_field")
    if holds_lists:
        if not multi_label:
            raise InputError(
                f"{column_name} holds lists of labels; add --multi-label if a row has several, or "
                "else store one name a row"
            )
        column = _lists_as_json(column, column_name)
    cell_numbers, cells = _distinct_cells(column, column_name, guarded=guarded)

    blank = {"", *map(clean, unlabelled)}
    indicators = _indicator_rows(set(cells) - blank, multi_label=multi_label)
    names_by_cell: dict[int, list[str]] = {}
    for number, cell in enumerate(cells):
        if cell in blank and not holds_lists:
            names_by_cell[number] = [cell]
            continue
        try:
            if cell in indicators:
                raise ValueError(
                    "is a row of indicators; write the row's labels by name or number, as a|b "
                    "under --multi-label"
                )
            names = _names(cell, multi_label=multi_label)
        except ValueError as error:
            first = int(np.argmax(cell_numbers == number))
            raise InputError(f"{place_of(first)}: the label {quoted(cell)} {error}") from None
        if names or cell not in blank:
            names_by_cell[number] = names

    code_of_cell = np.full(len(cells) + 1, -1, np.int32)  # The last place is for missing values.
    code_of_answer: dict[LabelSet, int] = {}
    emptied_cells: dict[LabelSet, list[int]] = defaultdict(list)
    integers = as_integers({name for names in names_by_cell.values() for name in names} - blank)
    for number, names in names_by_cell.items():
        written = {integers.get(name, name) for name in names}
        answer = tuple(sorted(written - blank))
        if answer or not names:  # An empty list is an answer, but one of only blank names is none.
            code_of_cell[number] = code_of_answer.setdefault(answer, len(code_of_answer))
        elif written != {""}:
            emptied_cells[tuple(sorted(written - {""}))].append(number)
    emptied = {names: np.isin(cell_numbers, numbers) for names, numbers in emptied_cells.items()}
    return LabelColumn(code_of_cell[cell_numbers], list(code_of_answer), emptied)


def _distinct_cells(
    column: pa.ChunkedArray, column_name: str, *, guarded: bool
) -> tuple[np.ndarray, list[str]]:
    """Return each cell's position among the distinct ones (−1 if missing), and their clean text."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = plain(column, column_name)
    distinct = pa.chunked_array([values.unique().drop_null()])
    numbers = np.empty(len(values), np.int32)
    for start in range(0, len(values), _RUN):
        found = pc.index_in(values.slice(start, _RUN), distinct)
        numbers[start : start + _RUN] = found.fill_null(-1).to_numpy()
    if guarded:
        distinct = unguard(pc.utf8_trim(distinct, PADDING).cast("string"))
    return numbers, [clean(cell) for cell in as_strings(distinct, column_name)]


def _lists_as_json(lists: pa.ChunkedArray, column_name: str) -> pa.ChunkedArray:
    """Return a column of lists as one of text, so that both kinds are read in the same way."""
    import pyarrow as pa
    import pyarrow.compute as pc

    items = iter(as_strings(plain(pc.list_flatten(lists), column_name), column_name))
    cells: list[str | None] = []
    for length in pc.list_value_length(lists).to_pylist():
        if length is None:
            cells.append(None)
        else:
            cells.append(json.dumps([next(items) for _ in range(length)]))
    return pa.chunked_array([cells], pa.large_string())


def _indicator_rows(cells: set[str], *, multi_label: bool) -> set[str]:
    """Return the cells that have a flag or a probability for each tag, and not the tags' names.

    `[0, 1]` may be the tags 0 and 1, so a pair counts only if all the cells are such pairs.
    """
    lengths = {}
    for cell in cells:
        if multi_label or _BRACKETED.fullmatch(cell):
            items = re.findall(r"""[^\s,;|\[\]()"']+""", cell)
            if len(items) > 1 and all(map(_INDICATOR.fullmatch, items)):
                lengths[cell] = len(items)
    if len(cells) > 1 and len(lengths) == len(cells):
        return cells
    return {cell for cell, length in lengths.items() if length > 2}


def _names(cell: str, *, multi_label: bool) -> list[str]:
    """Return the names in a cell, or raise a ValueError with the rest of a sentence about it."""
    if _OBJECT.match(cell):
        raise ValueError("is JSON, as labelling tools export it; put only the class's name there")
    if _LIST.fullmatch(cell):
        if not multi_label:
            raise ValueError(
                "is a list; add --multi-label if rows have lists of labels, or else write one "
                "name in each cell"
            )
        names = _list_items(cell)
    elif not multi_label:
        names = [cell]
    elif _BARE_LIST.fullmatch(cell):
        names = re.split("[,|]", cell[1:-1])
    else:
        names = cell.split("|")
    if any(len(name) > LONGEST_NAME for name in names):
        raise ValueError("is too long for the name of a class; check --label-column")
    return [clean(name) for name in names]


def _list_items(cell: str) -> list[str]:
    """Return the items of a list as JSON, Python or NumPy prints it."""
    with contextlib.suppress(ValueError, TypeError):
        return [str(item) for item in json.loads(cell) if item is not None]
    # NumPy prints no commas, so the items are read one by one.
    between_items = _ITEM.sub("", cell[1:-1])
    if not between_items.replace(",", "").strip():
        with contextlib.suppress(SyntaxError):
            return [str(ast.literal_eval(item)) for item in _ITEM.findall(cell)]
    raise ValueError("is not a list of names; write them as a|b")
