"""The header and the records of a CSV, a TSV or a workbook: all of them, or an error."""

from __future__ import annotations

import contextlib
import csv
import io
import re
import warnings
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import islice
from typing import Any

from l1dist.errors import InputError, some
from l1dist.io.decoding import open_text
from l1dist.io.formulas import PADDING
from l1dist.store import containers, files

Likeness = Callable[[list[str]], float]  # how much some cells look like the header
Records = Iterator[tuple[int, list[str]]]

_SEPARATORS = "\t;,|"  # the first that splits the header, since commas also stand in numbers
# Titles and notes above a header are short. Looking further would only slow down an error.
_HEADER_LINES = 100
_SAVE_AS = 'save it as "CSV UTF-8", .xlsx or Parquet'
_NOT_TEXT = {
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook, or one with a password",
    b"\x1f\x8b": "compressed with gzip",
    b"\x93NUM": "a NumPy array",
}

# A cell may be a whole document, and the default allows 128 KiB.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Sheet:
    header: list[str]
    line: int
    unit: str
    separator: str  # empty in a workbook
    records: Callable[[], Records]  # below the header, as wide as it, and not blank


def open_sheet(path: str, likeness: Likeness) -> Sheet:
    head = files.read(path, 0, 4)
    for magic, kind in _NOT_TEXT.items():
        if head.startswith(magic):
            raise InputError(f"{path} is {kind}; {_SAVE_AS}")
    sheet = (_open_workbook if head == b"PK\x03\x04" else _open_csv)(path, likeness)
    if sheet is None:
        raise EmptyTableError(f"{path} is empty; it needs a header and some rows")
    return sheet


class EmptyTableError(InputError):
    """A file that has not even a header."""


def _filled(cells: list[str]) -> bool:
    return any(cell.strip(PADDING) for cell in cells)


def _open_csv(path: str, likeness: Likeness) -> Sheet | None:
    with open_text(path, _SAVE_AS) as text:
        lines = [line.lstrip("\ufeff") for line in islice(text, _HEADER_LINES)]
    declared = lines and re.fullmatch(r'"?sep=([^"\r\n ])"?[,;\s]*', lines[0], re.IGNORECASE)
    found = []
    for above in range(1 if declared else 0, len(lines)):
        for separator in declared[1] if declared else _SEPARATORS:
            cells = next(csv.reader(lines[above:], delimiter=separator, skipinitialspace=True))
            if lines[above].strip(PADDING + _SEPARATORS + '"'):
                found.append(((likeness(cells), -above, len(cells) > 1), above, separator, cells))
    if not found:
        return None
    _, above, separator, header = max(found, key=lambda option: option[0])
    records = partial(_csv_records, path, above, separator, len(header))
    return Sheet(header, above + 1, "line", separator, records)


def _csv_records(path: str, above: int, separator: str, width: int) -> Records:
    with open_text(path, _SAVE_AS) as text:
        rest = islice(text, above, None)
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        end = above
        try:
            next(reader)
            end += reader.line_num
            for cells in reader:
                line, end = end + 1, above + reader.line_num
                if not (cells and cells[0].strip(PADDING)) and not _filled(cells):
                    continue
                if len(cells) != width:
                    cells = _fitted(cells, width, separator, f"{path} line {line}")
                if end > line and _swallows(cells, separator):
                    last, end = end, line - 1
                    raise csv.Error(f"it takes lines {line} to {last} into one cell")
                yield line, cells
        except csv.Error as error:
            raise InputError(
                f"{path} line {end + 1} has a stray quote ({error}); put double quotes around the "
                'whole cell and write "" for a quote inside it, or save the table as .xlsx'
            ) from None


def _fitted(cells: list[str], width: int, separator: str, where: str) -> list[str]:
    """Spreadsheets add and drop empty cells at the end of a line. Nothing else is forgiven."""
    counts = f"{where} has {len(cells)} cell{'s' * (len(cells) > 1)} and the header has {width}"
    if _filled(cells[width:]):
        raise InputError(f"{counts}; put double quotes around any cell that holds {separator!r}")
    others = set(_SEPARATORS) - {separator}
    if len(cells) == 1 or (
        len(cells) < width and any("".join(cells).count(other) >= width - 1 for other in others)
    ):
        raise InputError(
            f"{counts}; separate its cells with {separator!r} as the header does, or remove it"
        )
    return cells[:width] + [""] * (width - len(cells))


def _swallows(cells: list[str], separator: str) -> bool:
    """Whether each line of this record is a record itself. In prose a space follows a comma."""
    lines = filter(None, re.split(r"[\r\n]+", separator.join(cells)))
    split = [re.split(re.escape(separator) + "(?! )", line) for line in lines]
    if len(cells) < 2 or min(map(len, split)) < len(cells):
        return False
    if separator == "\t":
        return len(split) > 1 and all(len(line) == len(cells) for line in split)
    alike = (  # a column of ids or names
        len({cell.isdigit() for cell in column}) == 1 and not any(" " in cell for cell in column)
        for column in zip(*split, strict=False)
    )
    return len(split) * len(cells) > 4 and any(alike)


@contextlib.contextmanager
def _workbook(path: str, *, values: bool = False) -> Iterator[Any]:
    import openpyxl

    data = io.BytesIO(files.read(path))
    with containers.blamed(path, "an .xlsx workbook"):
        with warnings.catch_warnings(action="ignore"):  # of styles, which are not read
            book = openpyxl.load_workbook(data, read_only=True, data_only=values)
        for sheet in book.worksheets:
            sheet.reset_dimensions()  # some programs declare fewer rows than they write
        yield book


def _text(value: Any) -> str:
    if isinstance(value, float) and value.is_integer() and abs(value) < 1e15:
        return str(int(value))
    if isinstance(value, int) and abs(value) >= 1e15:  # Excel keeps 15 digits
        return str(value) if value % 10 else f"{value:.14e}"
    return "" if value is None else str(value)


def _open_workbook(path: str, likeness: Likeness) -> Sheet | None:
    found = []
    with _workbook(path) as book:
        for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
            rows = [list(map(_text, row)) for row in islice(sheet.values, _HEADER_LINES)]
            filled = [(likeness(row), -at, row) for at, row in enumerate(rows, 1) if _filled(row)]
            found += [(*max(filled), sheet.title, len(filled) > 1)] if filled else []
    if not found:
        return None
    best, line, header, title, _ = max(found, key=lambda option: (option[0], option[4]))
    if best > 0 and len(both := [o[3] for o in found if o[0] == best and o[4]]) > 1:
        raise InputError(
            f"{path} has such a table in {len(both)} sheets ({some(both)}); put their rows in one "
            "sheet, or hide the others"
        )
    return Sheet(
        header, -line, "row", "", partial(_workbook_records, path, title, -line, len(header))
    )


def _workbook_records(path: str, title: str, above: int, width: int) -> Records:
    with _workbook(path) as book, _workbook(path, values=True) as computed:
        results = enumerate(computed[title].iter_rows(), 1)  # read only as far as formulas go
        for line, row in islice(enumerate(book[title].iter_rows(), 1), above, None):
            cells = [_text(cell.value) for cell in row[:width]]
            if formulas := [at for at, cell in enumerate(row[:width]) if cell.data_type == "f"]:
                values = next(values for at, values in results if at == line)
                for at in formulas:
                    if values[at].value is None and values[at].data_type != "str":
                        raise InputError(
                            f"{path} row {line} has a formula that was never calculated, in "
                            f"{row[at].coordinate}; save the file from a spreadsheet, or as CSV"
                        )
                    cells[at] = _text(values[at].value)
            if _filled(cells):
                yield line, cells + [""] * (width - len(cells))
