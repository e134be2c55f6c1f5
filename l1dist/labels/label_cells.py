"""What a cell of labels says: no label, a class, or under `--multi-label` any number of them."""

from __future__ import annotations

import ast
import json
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError
from l1dist.io.columns import as_strings, plain
from l1dist.io.formulas import PADDING, unguard
from l1dist.io.table_reader import Table, quoted

if TYPE_CHECKING:
    import pyarrow as pa

Answer = tuple[str, ...]  # sorted names; empty for "none of them"

LONGEST_NAME = 10_000
_INVISIBLE = re.compile(r"[\s\0\u200b\u2060\ufeff]*")
# 12, 12.0 or 12,0. Not 12.000 or 12,000, which may be twelve thousand.
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,30})(?:[.,](?:0{1,2}|0{4,}))?")
_OBJECT = re.compile(r"""[\[\s]*\{\s*("[^"]*"|'[^']*')\s*:|\[\s*\[""")
# A list, tuple or set of names, or a list of integers, as Python, NumPy and JSON print them.
_LIST = re.compile(r"""[\[({]\s*['"].*['"],?\s*[\])}]|\[[-0-9,\s]*\]""", re.DOTALL)
# A list whose names have no quotes, as Spark and Java print it.
_BARE_LIST = re.compile(r"\[[^\[\]]+\]|\{[^{}]+\}")
_BRACKETED = re.compile(r"\[.*\]|\(.*\)", re.DOTALL)
_INDICATOR = re.compile(r"0(\.[0-9]*)?|1(\.0*)?|true|false", re.IGNORECASE)
_ITEM = re.compile(r""""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|-?[0-9]+""")


def whole_number(text: str) -> str | None:
    """`12` for `12` or `12.0`, exactly, however large. None for anything else."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else None


def clean(name: str) -> str:
    """A name without its padding, in Unicode's composed form."""
    for _ in range(2):
        name = _INVISIBLE.sub("", name, count=1)[::-1]
    return unicodedata.normalize("NFC", name)


def essence(name: str) -> str:
    """What the spellings of one name share, such as those with full-width letters."""
    return unicodedata.normalize("NFKC", name)


def strings(table: Table, column: pa.ChunkedArray) -> list[str]:
    """Cells as they were meant: `3` for 3.0, and without what a sheet has added."""
    import pyarrow.compute as pc

    if table.typed:
        return as_strings(plain(column, table.name), table.name)
    return unguard(pc.utf8_trim(column, PADDING).cast("string")).to_pylist()


def cleaned(table: Table, column: pa.ChunkedArray) -> list[str]:
    """A column of names, with "" for an empty cell."""
    cells = strings(table, column)
    names = {cell: clean(cell) for cell in set(cells)}
    return [names[cell] for cell in cells]


def as_integers(names: Iterable[str]) -> dict[str, str]:
    """`3` for `3.0`, if all the names are whole numbers. Otherwise nothing."""
    numbers = {name: whole_number(name) or "" for name in names}
    return numbers if all(numbers.values()) else {}


def read_answers(
    column: pa.ChunkedArray,
    where: Callable[[int], str],
    *,
    unlabelled: tuple[str, ...] = (),
    multi_label: bool = False,
    guarded: bool = False,
) -> tuple[np.ndarray, list[Answer]]:
    """Cell `i` says `answers[codes[i]]`, or has no label if its code is −1.

    `where` names a cell for a message, given its position.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    if listed := hasattr(column.type, "value_field"):
        column = _as_json(column, where, multi_label=multi_label)
    values = plain(column, where(-1))
    distinct = pa.chunked_array([values.unique().drop_null()])
    codes = pc.index_in(values, distinct).fill_null(-1).to_numpy()
    if guarded:
        distinct = unguard(pc.utf8_trim(distinct, PADDING).cast("string"))
    blank = {"", *map(clean, unlabelled)}
    found: list[list[str] | None] = []
    cells = [clean(cell) for cell in as_strings(distinct, where(-1))]
    indicators = _indicator_rows(set(cells) - blank, multi_label=multi_label)
    for code, cell in enumerate(cells):
        try:
            if cell in indicators:
                raise ValueError(
                    "is a row of indicators; write the row's labels by name or number, as a|b "
                    "under --multi-label"
                )
            names = [] if cell in blank and not listed else _names(cell, multi_label=multi_label)
        except ValueError as error:
            first = int(np.argmax(codes == code))
            raise InputError(f"{where(first)}: the label {quoted(cell)} {error}") from None
        kept = [name for name in names if name not in blank]
        found.append(kept if kept or (cell not in blank and not names) else None)
    numbers = as_integers(name for names in found for name in names or ())
    places: dict[Answer, int] = {}
    renumbered = np.full(len(found) + 1, -1, np.int32)
    for code, said in enumerate(found):
        answer = tuple(sorted({numbers.get(name, name) for name in said or ()} - blank))
        if answer or said == []:
            renumbered[code] = places.setdefault(answer, len(places))
    return renumbered[codes], list(places)


def _as_json(
    lists: pa.ChunkedArray, where: Callable[[int], str], *, multi_label: bool
) -> pa.ChunkedArray:
    import pyarrow as pa
    import pyarrow.compute as pc

    if not multi_label:
        raise InputError(
            f"{where(-1)} holds lists of labels; add --multi-label if a row has several, or else "
            "store one name a row"
        )
    items = iter(as_strings(plain(pc.list_flatten(lists), where(-1)), where(-1)))
    lengths = pc.list_value_length(lists).to_pylist()
    cells = [None if n is None else json.dumps([next(items) for _ in range(n)]) for n in lengths]
    return pa.chunked_array([cells], pa.large_string())


def _indicator_rows(cells: set[str], *, multi_label: bool) -> set[str]:
    """The cells that have a flag or a probability for each tag, and not the tags' names.

    `[0, 1]` may be the tags 0 and 1, so a pair counts only if all the cells are such pairs.
    """
    lengths = {}
    for cell in cells:
        if multi_label or _BRACKETED.fullmatch(cell):
            items = re.findall(r"""[^\s,;|\[\]()"']+""", cell)
            if len(items) > 1 and all(map(_INDICATOR.fullmatch, items)):
                lengths[cell] = len(items)
    if len(lengths) == len(cells) > 1:
        return cells
    return {cell for cell, length in lengths.items() if length > 2}


def _names(cell: str, *, multi_label: bool) -> list[str]:
    """Raises `ValueError` with the rest of a sentence about the cell."""
    if _OBJECT.match(cell):
        raise ValueError("is JSON, as labelling tools export it; put only the class's name there")
    if _LIST.fullmatch(cell):
        if not multi_label:
            raise ValueError(
                "is a list; add --multi-label if rows have lists of labels, or else write one "
                "name in each cell"
            )
        names = _items(cell)
    elif not multi_label:
        names = [cell]
    elif _BARE_LIST.fullmatch(cell):
        names = re.split("[,|]", cell[1:-1])
    else:
        names = cell.split("|")
    if any(len(name) > LONGEST_NAME for name in names):
        raise ValueError("is too long for the name of a class; check --label-column")
    return [clean(name) for name in names]


def _items(cell: str) -> list[str]:
    try:
        return [str(item) for item in json.loads(cell) if item is not None]
    except (ValueError, TypeError):
        pass
    try:  # one by one, since NumPy prints no commas
        if not _ITEM.sub("", cell[1:-1]).replace(",", "").strip():
            return [str(ast.literal_eval(item)) for item in _ITEM.findall(cell)]
    except SyntaxError:
        pass
    raise ValueError("is not a list of names; write them as a|b")
