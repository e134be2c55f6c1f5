"""The table in a workbook of Excel or LibreOffice, which python-calamine reads."""

import datetime
import io
import warnings
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from xml.etree import ElementTree

from l1dist.errors import InputError, some
from l1dist.io import numerals
from l1dist.io.sheets import HEADER_LINES, Likeness, Sheet, is_filled
from l1dist.store import containers, files

SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
# How a zip file starts, and how a workbook of Excel 97 does.
SIGNATURES = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")

# A spreadsheet keeps 15 digits of a number that is typed, and a float holds integers up to 2⁵³.
_SIXTEEN_DIGITS = 10**15
_LARGEST_EXACT = 2**53
_ODS = "{urn:oasis:names:tc:opendocument:xmlns:table:1.0}"


@dataclass(frozen=True)
class _Worksheet:
    """A visible sheet that is not empty. Its rows and columns count from 0, at the cell A1."""

    name: str
    rows: list[list[Any]]  # None stands for an empty cell
    merged: list[tuple[int, int, int]]  # the first row, last row and column of merged cells
    top: int  # the row that is most like a header
    likeness: float  # of that row

    @property
    def header(self) -> list[str]:
        return _texts(self.rows[self.top])

    @property
    def first_row(self) -> list[str]:
        """The first row below the header that is not blank, or an empty list."""
        below = map(_texts, self.rows[self.top + 1 :])
        return next(filter(is_filled, below), [])


def open_sheet(path: str, likeness: Likeness, *, empty_rows: bool = False) -> Sheet | None:
    """Return the table whose header is most like the wanted one, or None if there is none.

    With `empty_rows`, a row whose cells are all empty is kept.
    """
    data = files.read(path)
    with containers.blamed(path, "a workbook without a password"):
        worksheets = list(_worksheets(data, likeness))
        if not worksheets:
            return None
        chosen = max(worksheets, key=_rank)
        _check_one_sheet(path, chosen, worksheets)
        _check_calculated(path, data, chosen)
    for first, last, column in chosen.merged:
        if first > chosen.top and column < len(chosen.header):
            for row in chosen.rows[first + 1 : last + 1]:
                row[column] = chosen.rows[first][column]

    def records() -> Iterator[tuple[int, list[str]]]:
        for line, row in enumerate(chosen.rows[chosen.top + 1 :], chosen.top + 2):
            cells = _texts(row)
            if empty_rows or is_filled(cells):
                yield line, cells

    return Sheet(chosen.header, chosen.top + 1, "row", records, _rounded_columns(path, chosen))


def _worksheets(data: bytes, likeness: Likeness) -> Iterator[_Worksheet]:
    import python_calamine as calamine

    book = calamine.load_workbook(io.BytesIO(data))
    for about in book.sheets_metadata:
        is_visible = about.visible == calamine.SheetVisibleEnum.Visible
        if not is_visible or about.typ != calamine.SheetTypeEnum.WorkSheet:
            continue
        sheet = book.get_sheet_by_name(about.name, load_merged_cells=True)
        rows = sheet.to_python(skip_empty_area=False, preserve_errors=True, empty_as_none=True)
        try:
            merged = [(start[0], end[0], start[1]) for start, end in sheet.merged_cell_ranges]
        except calamine.MergedCellsNotSupported:
            merged = list(_merged_in_ods(data, about.name))
        first_rows = enumerate(map(_texts, rows[:HEADER_LINES]))
        scores = {at: likeness(cells) for at, cells in first_rows if is_filled(cells)}
        if scores:
            top = max(scores, key=scores.__getitem__)
            yield _Worksheet(about.name, rows, merged, top, scores[top])


def _merged_in_ods(data: bytes, name: str) -> Iterator[tuple[int, int, int]]:
    """Yield the merged cells of a sheet in an .ods file, which calamine does not report."""
    content = zipfile.ZipFile(io.BytesIO(data)).read("content.xml")
    tables = ElementTree.fromstring(content).iter(f"{_ODS}table")
    table = next(table for table in tables if table.get(f"{_ODS}name") == name)
    row = 0
    for cells in table.iter(f"{_ODS}table-row"):
        column = 0
        for cell in cells:
            height = int(cell.get(f"{_ODS}number-rows-spanned", 1))
            if height > 1:
                yield row, row + height - 1, column
            column += int(cell.get(f"{_ODS}number-columns-repeated", 1))
        row += int(cells.get(f"{_ODS}number-rows-repeated", 1))


def _rank(sheet: _Worksheet) -> tuple[float, bool, bool]:
    """Among sheets with equal headers, a table comes before a page of notes."""
    return sheet.likeness, bool(sheet.first_row), len(sheet.header) > 1


def _check_one_sheet(path: str, chosen: _Worksheet, worksheets: list[_Worksheet]) -> None:
    names = [sheet.name for sheet in worksheets if sheet is chosen or _continues(sheet, chosen)]
    if len(names) > 1:
        raise InputError(
            f"{path} has such a table in {len(names)} sheets ({some(names)}); put their rows in "
            "one sheet, or hide the others"
        )


def _continues(sheet: _Worksheet, table: _Worksheet) -> bool:
    """Whether `sheet` may hold more rows of `table`, with a header of its own or with none."""
    if sheet.first_row and sheet.likeness == table.likeness:
        names = set(filter(None, table.header))
        if table.likeness > 0 or 2 * len(names.intersection(sheet.header)) > len(names):
            return True
    numbers = _number_columns(table.first_row)
    if len(sheet.header) != len(table.header) or not numbers:
        return False
    if table.likeness > 0:
        return _number_columns(sheet.header) == numbers
    return numbers in (_number_columns(sheet.header), _number_columns(sheet.first_row))


def _number_columns(cells: list[str]) -> list[int]:
    return [at for at, cell in enumerate(cells) if numerals.is_number(cell)]


def _check_calculated(path: str, data: bytes, sheet: _Worksheet) -> None:
    """Refuse a formula that a script wrote without its value, which calamine reads as empty."""
    if not _has_formulas(data):
        return
    import openpyxl

    with warnings.catch_warnings(action="ignore"):  # of styles, which are not read
        formulas = openpyxl.load_workbook(io.BytesIO(data), read_only=True)[sheet.name]
    formulas.reset_dimensions()  # some programs declare fewer rows than they write
    for row in formulas.iter_rows(min_row=sheet.top + 2, max_col=len(sheet.header)):
        for cell in row:
            if cell.data_type != "f":
                continue
            if cell.row > len(sheet.rows) or sheet.rows[cell.row - 1][cell.column - 1] is None:
                raise InputError(
                    f"{path} row {cell.row} has a formula that was never calculated, in "
                    f"{cell.coordinate}; save the file from a spreadsheet, or as CSV"
                )


def _has_formulas(data: bytes) -> bool:
    """Whether this is an .xlsx or .xlsm file with a formula in any sheet."""
    if not data.startswith(SIGNATURES[0]):
        return False
    archive = zipfile.ZipFile(io.BytesIO(data))
    names = [name for name in archive.namelist() if name.startswith("xl/worksheets/")]
    return any(b"</f>" in archive.read(name) for name in names if name.endswith(".xml"))


def _rounded_columns(path: str, sheet: _Worksheet) -> dict[int, str]:
    """Return a message for each column whose long numbers may have lost their last digits.

    A spreadsheet turns the sixteenth digit into 0. So one number with another digit there shows
    that a program wrote the column, and exactly, as far as a float can hold it.
    """
    messages = {}
    for at, column in enumerate(zip(*sheet.rows[sheet.top + 1 :], strict=True)):
        long = {
            line: abs(value)
            for line, value in enumerate(column, sheet.top + 2)
            if isinstance(value, int | float) and abs(value) >= _SIXTEEN_DIGITS
        }
        if not long:
            continue
        line = max(long, key=long.__getitem__)
        if long[line] >= _LARGEST_EXACT or not any(value % 10 for value in long.values()):
            messages[at] = (
                f"{path} row {line} has the number {long[line]:.14e} in column "
                f'"{sheet.header[at]}", whose digits are not exact, since a workbook keeps only '
                "15; format the column as text and fill it in again, or use CSV or Parquet"
            )
    return messages


def _texts(row: list[Any]) -> list[str]:
    return [_text(value) for value in row]


def _text(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float) and value.is_integer() and abs(value) < _LARGEST_EXACT:
        return str(int(value))
    if type(value) is datetime.date:  # so that all the dates of a column are written alike
        return f"{value} 00:00:00"
    return str(getattr(value, "value", value))  # an error cell has its text in `value`
