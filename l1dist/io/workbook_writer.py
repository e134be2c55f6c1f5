"""Writing a table as an .xlsx workbook, in which text is never taken for a formula or a number."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence
from typing import IO, TYPE_CHECKING, Any

from l1dist.errors import InputError

if TYPE_CHECKING:
    import pyarrow as pa

SHEET_ROWS = (1 << 20) - 1  # below the header
_LARGEST_EXACT_NUMBER = 1e15  # Excel keeps 15 digits
_NOT_XML = re.compile(r"[\0-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def write_workbook(
    file: IO[bytes], schema: pa.Schema, batches: Iterable[pa.Table], classes: Sequence[str]
) -> int:
    """Write the batches as one sheet, and return the number of rows.

    The batches hold as text any lists that `schema` has. If there are `classes`, each cell of the
    column `label` offers them in a drop-down list.
    """
    from openpyxl import Workbook
    from openpyxl.utils import get_column_letter

    tables = []
    rows = 0
    for table in batches:
        tables.append(table)
        rows += len(table)
        if rows > SHEET_ROWS:
            raise InputError(f"a workbook holds {SHEET_ROWS:,} rows; write .csv or .parquet")

    book = Workbook(write_only=True)
    sheet = book.create_sheet("table")
    sheet.freeze_panes = "A2"
    for number, field in enumerate(schema, 1):
        sheet.column_dimensions[get_column_letter(number)].width = _column_width(field)
    sheet.append([_text_cell(sheet, name) for name in schema.names])
    for table in tables:
        columns = [_cells(sheet, name, table[name]) for name in schema.names]
        for row in zip(*columns, strict=True):
            sheet.append(row)
    if classes and rows and "label" in schema.names:
        _offer_classes(book, sheet, schema, rows, classes)

    # If it saved straight to a full disk, openpyxl would print tracebacks at exit.
    zipped = io.BytesIO()
    book.save(zipped)
    file.write(zipped.getbuffer())
    return rows


def _column_width(field: pa.Field) -> int:
    import pyarrow as pa

    if field.name in ("text", "examples"):
        return 80
    return 12 if pa.types.is_primitive(field.type) else 28


def _cells(sheet: Any, name: str, column: pa.ChunkedArray) -> Iterable[Any]:
    """Return a column's cells. Ids, and integers that Excel would round, are written as text."""
    import pyarrow as pa

    if pa.types.is_floating(column.type):  # 0.1, and not float32's 0.100000001
        return column.cast(pa.string()).cast(pa.float64()).to_pylist()
    is_local_time = pa.types.is_timestamp(column.type) and column.type.tz is None
    if is_local_time or pa.types.is_date(column.type):
        return column.to_pylist()
    if pa.types.is_temporal(column.type):  # a workbook has no time zones
        column = column.cast(pa.string())
    values = column.to_pylist()
    if name == "id" or pa.types.is_string(column.type):
        return (_text_cell(sheet, value) for value in values)
    return (
        _text_cell(sheet, value) if abs(value or 0) >= _LARGEST_EXACT_NUMBER else value
        for value in values
    )


def _text_cell(sheet: Any, value: Any) -> Any:
    """Return a cell that holds `value` as text. What a user types over it stays text too."""
    from openpyxl.cell.cell import WriteOnlyCell

    cell = WriteOnlyCell(sheet)
    if value is not None:
        # A reader would take _x0041_ for the letter A, unless its underscore is escaped.
        escaped = re.sub(r"_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", str(value))
        cell.value = _NOT_XML.sub("\ufffd", escaped)
        cell.data_type = "s"
    cell.number_format = "@"
    return cell


def _offer_classes(
    book: Any, sheet: Any, schema: pa.Schema, rows: int, classes: Sequence[str]
) -> None:
    """Give the column `label` a drop-down list of the classes."""
    import pyarrow as pa
    from openpyxl.utils import get_column_letter
    from openpyxl.worksheet.datavalidation import DataValidation

    # They go on a hidden sheet, because a list within the rule itself holds only 255 characters.
    class_sheet = book.create_sheet("classes")
    class_sheet.sheet_state = "hidden"
    for name in classes:
        class_sheet.append([_text_cell(sheet, name)])
    letter = get_column_letter(schema.names.index("label") + 1)
    several_labels = any(pa.types.is_list(field.type) for field in schema)
    rule = DataValidation(
        "list",
        f"classes!$A$1:$A${len(classes)}",
        sqref=f"{letter}2:{letter}{rows + 1}",
        allow_blank=True,
        showErrorMessage=not several_labels,
        errorStyle="warning",
        error="This is not one of the classes. Keep it as a new one?",
    )
    sheet.data_validations.append(rule)
