"""Any table as people save it or hold it, with the line of each row."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import delimited, json_lines, numerals, parquet, sheets, workbooks
from l1dist.io.columns import from_any
from l1dist.store import containers, files

if TYPE_CHECKING:
    import pyarrow as pa

_TEXT_SUFFIXES = (*delimited.SUFFIXES, *json_lines.SUFFIXES)
# The names of the files that are read as tables. Their content tells which reader they need.
SUFFIXES = (
    *_TEXT_SUFFIXES,
    *(f"{suffix}.gz" for suffix in _TEXT_SUFFIXES),
    *workbooks.SUFFIXES,
    *parquet.SUFFIXES,
)
# A batch holds about this many cells, or this many characters of text.
BATCH_CELLS = 1 << 19
BATCH_CHARACTERS = 1 << 24
PARQUET_BATCH_ROWS = 1 << 15


@dataclass(frozen=True)
class Cells:
    """Some columns of some rows. Row `i` starts on line `lines[i]`, counted from 1."""

    lines: np.ndarray
    columns: list[pa.ChunkedArray]


@dataclass(frozen=True)
class Table:
    """An open table. Columns go by their position in `header`.

    Parquet, JSON Lines and frames are `typed`. The cells of any other table are strings as they
    were saved, "" where empty. Its blank lines, and its empty columns without a name, are skipped.
    """

    name: str
    header: list[str]
    typed: bool
    unit: str  # what messages call a place in it: "line" or "row"
    batches: Callable[[Sequence[int]], Iterator[Cells]]  # at least one, in bounded memory
    header_line: int = 0
    source: Any = None  # the Parquet dataset or the frame
    rounded: Mapping[int, str] = field(default_factory=dict)  # as `Sheet.rounded`

    def read(self, columns: Sequence[int]) -> Cells:
        """Return whole columns. Raises `InputError` if a spreadsheet has spoilt one."""
        import pyarrow as pa

        parts = list(self.batches(columns))
        lines = np.concatenate([part.lines for part in parts])
        whole = []
        for place, at in enumerate(columns):
            chunks = [chunk for part in parts for chunk in part.columns[place].chunks]
            whole.append(pa.chunked_array(chunks, parts[0].columns[place].type))
            self.check_intact(at, lines, whole[-1])
        return Cells(lines, whole)

    def check_intact(self, at: int, lines: np.ndarray, cells: pa.ChunkedArray) -> None:
        """Refuse cells of the column `at` if they hold a formula's error, or rounded numbers."""
        import pyarrow.compute as pc

        if at in self.rounded:
            raise InputError(self.rounded[at])
        if self.typed:
            return
        is_error = pc.match_substring_regex(cells, f"^({numerals.SPREADSHEET_ERROR})$")
        row = pc.index(is_error, True).as_py()
        if row >= 0:
            raise InputError(
                f"{self.at(lines[row])} has the spreadsheet error {cells[row].as_py()} in column "
                f"{quoted(self.header[at])}; repair the formula, or clear the cell"
            )

    def optional(self, name: str) -> int | None:
        found = named(self.header, name)
        if len(found) > 1:
            raise InputError(
                f'{self.name} has {len(found)} columns called "{name}"; rename all but one'
            )
        return found[0] if found else None

    def position(self, name: str, remedy: str = "add it, or correct the header") -> int:
        if (found := self.optional(name)) is None:
            raise InputError(
                f'{self.name} has no column "{name}": its columns are {listed(self.header)}; '
                f"{remedy}"
            )
        return found

    def at(self, line: int) -> str:
        return f"{self.name} {self.unit} {line}"


def open_table(
    name: str,
    expected: Sequence[str] | sheets.Likeness = (),
    *,
    held: Any = None,
    for_copy: bool = False,
) -> Table:
    """The table at the path `name`, or the frame `held`.

    The header is the first line that has most of the `expected` columns, so titles may stand
    above it. With none expected, it is the first line that is not blank. A table that is opened
    `for_copy` keeps the rows whose cells are all empty, and Parquet's bytes that may be no text.
    """
    if held is not None:
        return _from_frame(name, held)
    dataset = parquet.find(name)
    if dataset:
        check_no_rows_beside(dataset, dataset.names)
        read = partial(_parquet_batches, dataset, keeps_bytes=for_copy)
        return Table(name, list(dataset.names), True, "row", read, source=dataset)
    if not files.is_file(name):
        state = "is a folder with no Parquet files" if files.exists(name) else "does not exist"
        raise InputError(f"{name} {state}; check the path")
    likeness = expected if callable(expected) else partial(_has, expected)
    head = files.read(name, 0, 4)
    if head == b"\x93NUM":
        raise InputError(f"{name} is a NumPy array; {sheets.SAVE_AS}")
    if head in workbooks.SIGNATURES:
        sheet = workbooks.open_sheet(name, likeness, empty_rows=for_copy)
    elif json_lines.is_json(name, sheets.SAVE_AS):
        types = json_lines.column_types(name)
        return Table(name, list(types), True, "line", partial(_json_batches, name, types))
    else:
        sheet = delimited.open_sheet(name, likeness, empty_rows=for_copy)
    if sheet is None:
        raise sheets.EmptyTableError(f"{name} is empty; it needs a header and some rows")
    return _from_sheet(name, sheet, likeness)


def check_no_rows_beside(dataset: parquet.Dataset, columns: Sequence[str]) -> None:
    """Refuse a folder of Parquet files in which a table of another format has these columns."""
    listing = dataset.listing
    if listing is None or listing.top != dataset.path:
        return
    # A folder such as year=2026 gives a column, and pandas stores its index as one.
    given = dict(dataset.parts[0].keys)
    needed = {name for name in columns if name not in given and not name.startswith("__index")}
    for name in listing.strangers():
        if not name.lower().endswith(SUFFIXES):
            continue
        try:
            header = open_table(files.join(listing.top, name), list(needed)).header
        except InputError:
            continue  # it is no table
        if needed.issubset(header):
            raise listing.mixed_formats([name])


def _from_sheet(name: str, sheet: sheets.Sheet, likeness: sheets.Likeness) -> Table:
    kept = _used_columns(sheet)
    header = [sheet.header[at] for at in kept]
    rounded = {place: sheet.rounded[at] for place, at in enumerate(kept) if at in sheet.rounded}

    def batches(columns: Sequence[int]) -> Iterator[Cells]:
        """Only ids and the expected columns are checked, since a caller may just copy others."""
        checked = [
            place
            for place, at in enumerate(columns)
            if likeness([header[at]]) > 0 or key(header[at]) == "id"
        ]
        for cells in _text_batches(sheet, [kept[at] for at in columns]):
            for place in checked:
                table.check_intact(columns[place], cells.lines, cells.columns[place])
            yield cells

    table = Table(name, header, False, sheet.unit, batches, sheet.line, rounded=rounded)
    return table


def _used_columns(sheet: sheets.Sheet) -> list[int]:
    """Return the positions of the columns that have a name, or a value in any row."""
    unused = {at for at, name in enumerate(sheet.header) if not sheets.is_filled([name])}
    if unused:
        for _, cells in sheet.records():
            unused = {at for at in unused if not sheets.is_filled([cells[at]])}
            if not unused:
                break
    return [at for at in range(len(sheet.header)) if at not in unused]


def key(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


def named(header: Sequence[str], name: str) -> list[int]:
    """The positions of the columns called `name`, exactly or else but for case and padding."""
    wanted = key(name)
    exact = [at for at, column in enumerate(header) if column == name]
    return exact or [at for at, column in enumerate(header) if key(column) == wanted]


def quoted(cell: str, limit: int = 60) -> str:
    """A cell for a message: on one line, and cut if it is long."""
    shown = repr(cell[:limit])[1:-1].replace("\\'", "'")
    return f'"{shown}"' if len(cell) <= limit else f'"{shown}…" ({len(cell):,} characters)'


def listed(cells: Iterable[str], limit: int = 20) -> str:
    return some([quoted(cell) for cell in cells], limit)


def _has(expected: Sequence[str], cells: list[str]) -> float:
    return sum(bool(named(cells, name)) for name in expected)


def _text_batches(sheet: sheets.Sheet, columns: Sequence[int]) -> Iterator[Cells]:
    import pyarrow as pa

    def batch() -> Cells:
        flat = pa.array(cells, pa.large_string())
        step = len(columns)
        taken = [flat.take(np.arange(at, len(flat), step)) for at in range(step)]
        return Cells(np.array(lines, np.int64), [pa.chunked_array([part]) for part in taken])

    lines: list[int] = []
    cells: list[str] = []
    characters = 0
    for line, record in sheet.records():
        if len(cells) >= BATCH_CELLS or characters >= BATCH_CHARACTERS:
            yield batch()
            lines = []
            cells = []
            characters = 0
        lines.append(line)
        wanted = [record[at] for at in columns]
        cells += wanted
        characters += sum(map(len, wanted))
    yield batch()


def _json_batches(
    path: str, types: dict[str, pa.DataType], columns: Sequence[int]
) -> Iterator[Cells]:
    import pyarrow as pa

    header = list(types)
    names = [header[at] for at in columns]

    def batch() -> Cells:
        with containers.blamed(path, "JSON Lines"):
            arrays = [
                json_lines.to_arrow([record.get(name) for record in records], types[name])
                for name in names
            ]
        return Cells(np.array(lines, np.int64), [pa.chunked_array([array]) for array in arrays])

    lines: list[int] = []
    records: list[dict[str, Any]] = []
    characters = 0
    for line, record, length in json_lines.records(path):
        if characters >= BATCH_CHARACTERS:
            yield batch()
            lines = []
            records = []
            characters = 0
        lines.append(line)
        records.append(record)
        characters += length
    yield batch()


def _parquet_batches(
    dataset: parquet.Dataset, columns: Sequence[int], *, keeps_bytes: bool
) -> Iterator[Cells]:
    import pyarrow as pa

    if not dataset.rows:
        yield Cells(np.empty(0, np.int64), [pa.chunked_array([], pa.null()) for _ in columns])
    opened = [dataset.column(dataset.names[at]) for at in columns]
    opened = [replace(column, keeps_bytes=keeps_bytes) for column in opened]
    if dataset.rows > PARQUET_BATCH_ROWS:
        opened = [column.in_one_type() for column in opened]
    for start in range(0, dataset.rows, PARQUET_BATCH_ROWS):
        stop = min(start + PARQUET_BATCH_ROWS, dataset.rows)
        yield Cells(np.arange(start, stop) + 1, [column.read(start, stop) for column in opened])


def _from_frame(name: str, held: Any) -> Table:
    """A frame of pandas, Polars, Arrow or Dask, or a dictionary of columns."""
    import pandas as pd

    frame = held.compute() if hasattr(held, "compute") else held
    try:
        frame = frame.to_pandas() if hasattr(frame, "to_pandas") else pd.DataFrame(frame)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} is not a table ({error}); pass a DataFrame or a path") from None
    header = [str(column) for column in frame.columns]

    def batches(columns: Sequence[int]) -> Iterator[Cells]:
        found = [held_cells(frame.iloc[:, at], f'{name} column "{header[at]}"') for at in columns]
        yield Cells(np.arange(len(frame)) + 1, found)

    return Table(name, header, True, "row", batches, source=frame)


def held_cells(values: Any, name: str) -> pa.ChunkedArray:
    """Return a column that a caller holds as an Arrow array. Its cells may be lists."""
    import pandas as pd
    import pyarrow as pa

    is_list = pd.api.types.is_list_like
    objects = isinstance(values, list | tuple) or (
        isinstance(values, np.ndarray | pd.Series) and values.dtype.kind == "O" and values.ndim == 1
    )
    if not (objects and any(map(is_list, values))):
        return from_any(values, name)

    def as_list(cell: Any) -> list | None:
        if is_list(cell):
            return list(cell)
        is_empty = pd.isna(cell) or cell in ("", -1)
        return None if is_empty else [cell]

    lists = [as_list(cell) for cell in values]
    with contextlib.suppress(pa.ArrowException):
        if not any(isinstance(cell, dict) for cell in values):
            return pa.chunked_array([pa.array(lists)])
    raise InputError(f"{name} holds dictionaries or mixed lists; keep only names or numbers there")
