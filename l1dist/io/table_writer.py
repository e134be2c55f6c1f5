"""Writing a table as CSV, Parquet or an .xlsx workbook, one batch of rows at a time."""

from __future__ import annotations

import codecs
import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import SettingsError
from l1dist.io.formulas import guard
from l1dist.io.workbook_writer import write_workbook
from l1dist.store import files

if TYPE_CHECKING:
    import pandas as pd
    import pyarrow as pa

# Text is converted and guarded in runs of this many rows, since each of those steps copies it.
RUN_ROWS = 4096


def table_format(path: str) -> str:
    """Return "csv", "xlsx" or "parquet", going by the end of the name."""
    suffix = path.rpartition(".")[2].lower()
    if suffix not in ("csv", "xlsx", "parquet"):
        raise SettingsError(
            f"cannot tell the format of {files.redact(path)}; end its name in .csv, .xlsx or "
            ".parquet"
        )
    return suffix


def write_table(
    path: str,
    batches: Iterable[dict[str, np.ndarray]],
    *,
    kind: str | None = None,
    form: bool = False,
    classes: Sequence[str] = (),
) -> int:
    """Write one or more batches of columns to a file, and return the number of rows.

    The first batch fixes the columns and their types. An array of objects is taken to hold text or
    lists of text, unless the first batch shows otherwise. None is written as an empty cell.

    `kind` is the format, by default that of the name. A `form` is meant to be filled in with a
    spreadsheet, and as a workbook it offers `classes` in the column `label`.
    """
    kind = kind or table_format(path)
    tables = as_arrow(batches)
    first = next(tables)
    fs, inner = files.filesystem(path)
    with fs.open(inner, "wb") as file:
        if kind == "parquet":
            return _write_parquet(file, first, tables)
        if kind == "xlsx":
            flat_tables = map(_without_lists, chain([first], tables))
            return write_workbook(file, first.schema, flat_tables, classes if form else ())
        # Without the mark, Excel assumes the machine's code page. But scripts do not expect one.
        if form:
            file.write(codecs.BOM_UTF8)
        return _write_csv(file, first, tables)


def as_arrow(batches: Iterable[dict[str, np.ndarray]]) -> Iterator[pa.Table]:
    """Yield the batches as Arrow tables that all have the first one's schema. NaN becomes null."""
    import pyarrow as pa

    schema = None
    for batch in batches:
        table = pa.table({name: _arrow_column(values) for name, values in batch.items()})
        if schema is None:
            schema = table.schema
        yield table.cast(schema)


def as_pandas(table: pa.Table) -> pd.DataFrame:
    """Return a table as a DataFrame, in which lists are Python's and no integer is rounded."""
    import pandas as pd
    import pyarrow as pa

    frame = table.to_pandas()
    for name, values in zip(table.column_names, table.columns, strict=True):
        if pa.types.is_list(values.type):
            frame[name] = values.to_pylist()
        elif pa.types.is_integer(values.type) and values.null_count:
            numbers = values.fill_null(0).to_numpy()
            frame[name] = pd.arrays.IntegerArray(numbers.copy(), np.array(values.is_null()))
    return frame


def _arrow_column(values: np.ndarray | pa.ChunkedArray) -> pa.Array | pa.ChunkedArray:
    """Return the values in Arrow. If they are all missing, they are taken to be text."""
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):  # a kept column
        is_text = pa.types.is_large_string(values.type)
        return values.cast(pa.string()) if is_text else values
    if values.dtype.kind in "biuf":
        native = values.astype(values.dtype.newbyteorder("="), copy=False)
        return pa.array(native, from_pandas=True)
    if values.dtype.kind == "T":
        runs = np.split(values, range(RUN_ROWS, len(values), RUN_ROWS))
        return pa.chunked_array([pa.array(run.astype(object), pa.string()) for run in runs])
    array = pa.array(values.astype(object, copy=False))
    if array.type == pa.list_(pa.null()):
        return array.cast(pa.list_(pa.string()))
    if pa.types.is_null(array.type) or pa.types.is_binary(array.type):
        return array.cast(pa.string())
    return array


def _without_lists(table: pa.Table) -> pa.Table:
    """Return the table with each list written as text, for a format that has no lists."""
    import pyarrow as pa

    columns = []
    for column in table.columns:
        if pa.types.is_list(column.type):
            cells = [
                None if items is None else _list_as_text(items) for items in column.to_pylist()
            ]
            columns.append(pa.chunked_array([cells], pa.string()))
        else:
            columns.append(column)
    return pa.table(columns, table.column_names)


def _list_as_text(items: list[Any]) -> str:
    """Return `a|b`, or JSON where that would be misread: for no items, or a name that has `|`."""
    text = "|".join(map(str, items))
    reads_back = text.count("|") == len(items) - 1 and not text.startswith(("[", "{", "("))
    return text if reads_back else json.dumps(items, ensure_ascii=False)


def _write_csv(file: IO[bytes], first: pa.Table, rest: Iterator[pa.Table]) -> int:
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    # Arrow would quote every name, and scripts expect a first line that starts `id,label`.
    names = guard(pa.array(first.column_names)).to_pylist()
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(names)
    file.write(header.getvalue().encode())
    rows = 0
    for table in map(_without_lists, _in_runs(chain([first], rest))):
        columns = [
            guard(column) if pa.types.is_string(column.type) else column for column in table.columns
        ]
        write_csv(pa.table(columns, table.column_names), file, WriteOptions(include_header=False))
        rows += len(table)
    return rows


def _in_runs(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    for table in tables:
        for start in range(0, len(table), RUN_ROWS):
            yield table.slice(start, RUN_ROWS)


def _write_parquet(file: IO[bytes], first: pa.Table, rest: Iterator[pa.Table]) -> int:
    import pyarrow.parquet as pq

    rows = 0
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], rest):
            writer.write_table(table)
            rows += len(table)
    return rows
