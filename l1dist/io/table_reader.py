"""Any table as people save it (CSV, TSV, .xlsx, Parquet) or hold it, with the line of each row."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import parquet, sheets
from l1dist.io.columns import from_any
from l1dist.store import files

if TYPE_CHECKING:
    import pyarrow as pa

# A batch holds about this many cells, or this many characters of text.
BATCH_CELLS, BATCH_CHARACTERS = 1 << 19, 1 << 24


@dataclass(frozen=True)
class Cells:
    """Some columns of some rows. Row `i` starts on line `lines[i]`, counted from 1."""

    lines: np.ndarray
    columns: list[pa.ChunkedArray]


@dataclass(frozen=True)
class Table:
    """An open table. Columns go by their position in `header`.

    Parquet and frames are `typed`. The cells of any other table are strings as they were saved,
    "" where empty, and its blank lines are skipped.
    """

    name: str
    header: list[str]
    typed: bool
    unit: str  # what messages call a place in it: "line" or "row"
    batches: Callable[[Sequence[int]], Iterator[Cells]]  # at least one, in bounded memory
    header_line: int = 0
    source: Any = None  # the Parquet dataset or the frame

    def read(self, columns: Sequence[int]) -> Cells:
        import pyarrow as pa

        if isinstance(dataset := self.source, parquet.Dataset) and dataset.rows:  # in one type
            whole = [dataset.column(self.header[at]).read(0, dataset.rows) for at in columns]
            return Cells(np.arange(1, dataset.rows + 1), whole)
        parts = list(self.batches(columns))
        whole = [
            pa.chunked_array([c for part in parts for c in part.columns[at].chunks], first.type)
            for at, first in enumerate(parts[0].columns)
        ]
        return Cells(np.concatenate([part.lines for part in parts]), whole)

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
    name: str, expected: Sequence[str] | sheets.Likeness = (), *, held: Any = None
) -> Table:
    """The table at the path `name`, or the frame `held`.

    The header is the first line that has most of the `expected` columns, so titles may stand
    above it. With none expected, it is the first line that is not blank.
    """
    if held is not None:
        return _from_frame(name, held)
    if dataset := parquet.find(name):
        read = partial(_parquet_batches, dataset)
        return Table(name, list(dataset.names), True, "row", read, source=dataset)
    if not files.is_file(name):
        state = "is a folder with no Parquet files" if files.exists(name) else "does not exist"
        raise InputError(f"{name} {state}; check the path")
    sheet = sheets.open_sheet(name, expected if callable(expected) else partial(_has, expected))
    return Table(name, sheet.header, False, sheet.unit, partial(_text_batches, sheet), sheet.line)


def key(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


def named(header: Sequence[str], name: str) -> list[int]:
    """The positions of the columns called `name`, exactly or else but for case and padding."""
    wanted = key(name)
    return [at for at, column in enumerate(header) if column == name] or [
        at for at, column in enumerate(header) if key(column) == wanted
    ]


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
        flat, step = pa.array(cells, pa.large_string()), len(columns)
        taken = [flat.take(np.arange(at, len(flat), step)) for at in range(step)]
        return Cells(np.array(lines, np.int64), [pa.chunked_array([part]) for part in taken])

    lines: list[int] = []
    cells: list[str] = []
    characters = 0
    for line, record in sheet.records():
        if len(cells) >= BATCH_CELLS or characters >= BATCH_CHARACTERS:
            yield batch()
            lines, cells, characters = [], [], 0
        lines.append(line)
        cells += (wanted := [record[at] for at in columns])
        characters += sum(map(len, wanted))
    yield batch()


def _parquet_batches(dataset: parquet.Dataset, columns: Sequence[int]) -> Iterator[Cells]:
    import pyarrow as pa

    if not dataset.rows:
        yield Cells(np.empty(0, np.int64), [pa.chunked_array([], pa.null()) for _ in columns])
    opened, step = [dataset.column(dataset.names[at]) for at in columns], 1 << 15
    for start in range(0, dataset.rows, step):
        stop = min(start + step, dataset.rows)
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
    """A column that a caller holds, whose cells may be lists."""
    import pandas as pd
    import pyarrow as pa

    is_list = pd.api.types.is_list_like
    objects = isinstance(values, list | tuple) or (
        isinstance(values, np.ndarray | pd.Series) and values.dtype.kind == "O" and values.ndim == 1
    )
    if not (objects and any(map(is_list, values))):
        return from_any(values, name)
    lists = [
        list(v) if is_list(v) else None if pd.isna(v) or v in ("", -1) else [v] for v in values
    ]
    with contextlib.suppress(pa.ArrowException):
        if not any(isinstance(cell, dict) for cell in values):
            return pa.chunked_array([pa.array(lists)])
    raise InputError(f"{name} holds dictionaries or mixed lists; keep only names or numbers there")
