"""Stream a table to a CSV, .xlsx or Parquet file."""

from __future__ import annotations

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import InputError, SettingsError
from l1dist.io.formulas import guard
from l1dist.store import files

if TYPE_CHECKING:
    import pyarrow as pa

SHEET_ROWS = (1 << 20) - 1  # below the header
_NOT_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def table_format(path: str) -> str:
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
    """Write at least one batch of columns to a file, and return the row count.

    The first batch fixes the columns and their types. An object array holds text or lists of it,
    unless its first batch shows otherwise, and None in it is an empty cell. A `form` is for a
    spreadsheet, where it offers `classes` in the column `label`.
    """
    kind, tables = kind or table_format(path), as_arrow(batches)
    first = next(tables)
    fs, inner = files.filesystem(path)
    with fs.open(inner, "wb") as file:
        if kind == "parquet":
            return _write_parquet(file, first, tables)
        if kind == "xlsx":
            return _write_workbook(file, first, tables, classes if form else ())
        # Without the mark Excel assumes the machine's code page. Scripts do not expect one.
        file.write(codecs.BOM_UTF8 * form)
        return _write_csv(file, first, tables)


def as_arrow(batches: Iterable[dict[str, np.ndarray]]) -> Iterator[pa.Table]:
    """The batches with one schema. NaN is an empty cell."""
    import pyarrow as pa

    def column(values: np.ndarray) -> pa.Array:
        if values.dtype.kind in "biuf":
            native = values.astype(values.dtype.newbyteorder("="), copy=False)
            return pa.array(native, from_pandas=True)
        array = pa.array(values.astype(object, copy=False))
        if array.type == pa.list_(pa.null()):
            return array.cast(pa.list_(pa.string()))
        textual = pa.types.is_null(array.type) or pa.types.is_binary(array.type)
        return array.cast(pa.string()) if textual else array

    schema = None
    for batch in batches:
        table = pa.table({name: column(values) for name, values in batch.items()})
        schema = schema or table.schema
        yield table.cast(schema)


def _flat(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Lists as `a|b`. JSON where that would not read back: `[]`, or a name that holds `|`."""
    import pyarrow as pa

    def joined(items: list[Any]) -> str:
        text = "|".join(map(str, items))
        plain = text.count("|") == len(items) - 1 and not text.startswith(("[", "{", "("))
        return text if plain else json.dumps(items, ensure_ascii=False)

    if not pa.types.is_list(column.type):
        return column
    cells = [None if items is None else joined(items) for items in column.to_pylist()]
    return pa.chunked_array([cells], pa.string())


def _write_csv(file: IO[bytes], first: pa.Table, rest: Iterator[pa.Table]) -> int:
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    # Arrow would quote every name, and scripts expect a first line that starts `id,label`.
    header, rows = io.StringIO(), 0
    csv.writer(header, lineterminator="\n").writerow(
        guard(pa.array(first.column_names)).to_pylist()
    )
    file.write(header.getvalue().encode())
    for table in chain([first], rest):
        columns = [guard(c) if pa.types.is_string(c.type) else c for c in map(_flat, table.columns)]
        write_csv(pa.table(columns, table.column_names), file, WriteOptions(include_header=False))
        rows += len(table)
    return rows


def _write_parquet(file: IO[bytes], first: pa.Table, rest: Iterator[pa.Table]) -> int:
    import pyarrow.parquet as pq

    rows = 0
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], rest):
            writer.write_table(table)
            rows += len(table)
    return rows


def _write_workbook(
    file: IO[bytes], first: pa.Table, rest: Iterator[pa.Table], classes: Sequence[str]
) -> int:
    import pyarrow as pa
    from openpyxl import Workbook
    from openpyxl.cell.cell import WriteOnlyCell
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    tables, rows, names = [], 0, first.column_names
    for table in chain([first], rest):
        tables.append(table)
        if (rows := rows + len(table)) > SHEET_ROWS:
            raise InputError(f"a workbook holds {SHEET_ROWS:,} rows; write .csv or .parquet")
    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")

    def text(value: Any) -> Any:
        """Never a formula or a number. What is typed over it stays text too."""
        cell = WriteOnlyCell(sheet)
        if value is not None:
            # A reader would take _x0041_ for the letter A, unless its underscore is escaped.
            escaped = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", str(value))
            cell.value = _NOT_XML.sub("\ufffd", escaped)
            cell.data_type = "s"
        cell.number_format = "@"
        return cell

    def cells(name: str, column: pa.ChunkedArray) -> Iterable[Any]:
        if pa.types.is_floating(column.type):  # 0.1, not float32's 0.100000001
            return column.cast(pa.string()).cast(pa.float64()).to_pylist()
        textual, values = name == "id" or pa.types.is_string(column.type), column.to_pylist()
        return (text(v) if textual or abs(v or 0) >= 1e15 else v for v in values)

    sheet.freeze_panes = "A2"
    for at, field in enumerate(first.schema, 1):
        narrow = pa.types.is_primitive(field.type)
        width = 80 if field.name in ("text", "examples") else 12 if narrow else 28
        sheet.column_dimensions[get_column_letter(at)].width = width
    sheet.append(list(map(text, names)))
    for table in tables:
        for row in zip(*map(cells, names, map(_flat, table.columns)), strict=True):
            sheet.append(row)
    if classes and rows and "label" in names:
        listing = book.create_sheet("classes")  # a list in the rule itself holds 255 characters
        listing.sheet_state = "hidden"
        for name in classes:
            listing.append([text(name)])
        letter = get_column_letter(names.index("label") + 1)
        rule = DataValidation(
            "list",
            f"classes!$A$1:$A${len(classes)}",
            sqref=f"{letter}2:{letter}{rows + 1}",
            allow_blank=True,
            showErrorMessage=not any(pa.types.is_list(field.type) for field in first.schema),
            errorStyle="warning",
            error="This is not one of the classes. Keep it as a new one?",
        )
        sheet.data_validations.append(rule)
    book.save(zipped := io.BytesIO())  # on a full disk, openpyxl would print tracebacks at exit
    file.write(zipped.getbuffer())
    return rows
