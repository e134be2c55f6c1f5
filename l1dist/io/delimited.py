"""The header and the rows of a CSV or TSV file: all of them, or an error that names the line.

Python's `csv` splits the lines. Arrow's reader is faster, but it gives no line numbers, cannot
keep a row that lacks its last empty cells, and reads past a stray quote without a word.
"""

import csv
import re
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from l1dist.errors import InputError
from l1dist.io import numerals
from l1dist.io.decoding import open_text
from l1dist.io.formulas import PADDING
from l1dist.io.sheets import HEADER_LINES, SAVE_AS, Likeness, Records, Sheet, is_filled

SUFFIXES = (".csv", ".tsv", ".tab", ".txt")

_SEPARATORS = "\t;,|"  # the first that splits the header, since commas also stand in numbers
_DECLARATION = re.compile(r'"?sep=([^"\r\n ])"?[,;\s]*', re.IGNORECASE)
_QUOTED_NAMES = re.compile(r'"[^"]*"([ ,;|\t]"[^"]*")*\s*')

# A cell may be a whole document, and the default allows 128 KiB.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class _Header:
    """One way to read the top of a file."""

    above: int  # how many lines stand above the header
    separator: str
    cells: list[str]


def open_sheet(path: str, likeness: Likeness, *, empty_rows: bool = False) -> Sheet | None:
    """Return the table under the line that is most like a header, or None for an empty file.

    With `empty_rows`, a row whose cells are all empty is kept. A line with nothing on it is such
    a row only between the rows of a table of one column, where spreadsheets write it so.
    """
    with open_text(path, SAVE_AS) as text:
        lines = [line.lstrip("\ufeff") for line in islice(text, HEADER_LINES)]
    headers = _possible_headers(lines)
    if not headers:
        return None
    header = max(headers, key=lambda h: (likeness(h.cells), -h.above, len(h.cells) > 1))
    if len(header.cells) == 1 and _QUOTED_NAMES.fullmatch(lines[header.above]):
        # One name shows no separator, but R's row names may.
        options = (replace(header, separator=separator) for separator in _SEPARATORS + " ")
        header = next((option for option in options if _has_row_names(lines, option)), header)
    names = header.cells
    if _has_row_names(lines, header):
        names = ["", *names]
    records = partial(_records, path, header.above, header.separator, len(names), empty_rows)
    return Sheet(names, header.above + 1, "line", records)


def _possible_headers(lines: list[str]) -> list[_Header]:
    declared = _DECLARATION.fullmatch(lines[0]) if lines else None
    separators = declared[1] if declared else _SEPARATORS + " "
    headers: list[_Header] = []
    for above in range(1 if declared else 0, len(lines)):
        if not lines[above].strip(PADDING + _SEPARATORS + '"'):
            continue
        for separator in separators:
            cells = next(csv.reader(lines[above:], delimiter=separator, skipinitialspace=True))
            header = _Header(above, separator, cells)
            is_first = all(other.above == above for other in headers)
            if separator != " " or (is_first and _is_split_by_spaces(lines, header)):
                headers.append(header)
    return headers


def _first_rows(lines: list[str], header: _Header) -> list[list[str]]:
    reader = csv.reader(lines[header.above :], delimiter=header.separator, skipinitialspace=True)
    rows = [row for row in islice(reader, 1, None) if is_filled(row)]
    if len(lines) == HEADER_LINES:
        return rows[:-1]  # the last may go on past these lines
    return rows


def _has_no_bare_prose(lines: list[str], header: _Header, rows: list[list[str]]) -> bool:
    """Whether text is quoted, as R quotes it, or most cells are numbers.

    Only then is a space or a spare comma sure to separate cells.
    """
    if _QUOTED_NAMES.fullmatch(lines[header.above]):
        return True
    are_numbers = [numerals.is_number(cell) for row in rows for cell in row]
    return 2 * sum(are_numbers) > len(are_numbers)


def _is_split_by_spaces(lines: list[str], header: _Header) -> bool:
    width = len(header.cells)
    if width < 2 or any(numerals.is_number(cell) for cell in header.cells):
        return False  # a line of numbers is read as one vector
    rows = _first_rows(lines, header)
    widths = {len(row) for row in rows}
    return widths in ({width}, {width + 1}) and _has_no_bare_prose(lines, header, rows)


def _has_row_names(lines: list[str], header: _Header) -> bool:
    """Whether each row starts with a name that has no cell in the header, as R writes them."""
    rows = _first_rows(lines, header)
    if {len(row) for row in rows} != {len(header.cells) + 1}:
        return False
    if not is_filled([row[-1] for row in rows]) or len({row[0] for row in rows}) < len(rows):
        return False
    if all(numerals.is_number(row[0]) and not row[0].isdigit() for row in rows):
        return False  # these are measurements, so the header lacks a name
    return header.separator == "\t" or _has_no_bare_prose(lines, header, rows)


def _records(path: str, above: int, separator: str, width: int, empty_rows: bool) -> Records:
    with open_text(path, SAVE_AS) as text:
        rest = islice(text, above, None)
        reader = csv.reader(rest, delimiter=separator, skipinitialspace=True, strict=True)
        next_line = above + 1
        blank_lines: list[int] = []
        try:
            next(reader)
            next_line = above + reader.line_num + 1
            for cells in reader:
                line = next_line
                last_line = above + reader.line_num
                next_line = last_line + 1
                if empty_rows and width == 1:
                    if not cells:
                        blank_lines.append(line)
                        continue
                    yield from ((blank, [""]) for blank in blank_lines)
                    blank_lines = []
                if not is_filled(cells):
                    if empty_rows and len(cells) >= width:
                        yield line, [""] * width
                    continue
                if len(cells) != width:
                    cells = _fitted(cells, width, separator, f"{path} line {line}")
                if last_line > line and _swallows(cells, separator):
                    reason = f"it takes lines {line} to {last_line} into one cell"
                    raise _stray_quote(path, line, reason)
                yield line, cells
        except csv.Error as error:
            raise _stray_quote(path, next_line, str(error)) from None


def _stray_quote(path: str, line: int, reason: str) -> InputError:
    return InputError(
        f"{path} line {line} has a stray quote ({reason}); put double quotes around the "
        'whole cell and write "" for a quote inside it, or save the table as .xlsx'
    )


def _fitted(cells: list[str], width: int, separator: str, where: str) -> list[str]:
    """Return `width` cells. Spreadsheets add and drop empty ones at the end of a line."""
    noun = "cells" if len(cells) > 1 else "cell"
    counts = f"{where} has {len(cells)} {noun} and the header has {width}"
    if is_filled(cells[width:]):
        raise InputError(
            f"{counts}; put double quotes around any cell that holds {separator!r}, and give "
            "every column a name, also one of row names"
        )
    text = "".join(cells)
    others = set(_SEPARATORS) - {separator}
    has_another_separator = any(text.count(other) >= width - 1 for other in others)
    if len(cells) == 1 or (len(cells) < width and has_another_separator):
        raise InputError(
            f"{counts}; separate its cells with {separator!r} as the header does, or remove it"
        )
    return cells[:width] + [""] * (width - len(cells))


def _swallows(cells: list[str], separator: str) -> bool:
    """Whether each line of this record is a record itself. In prose a space follows a comma."""
    if separator == " ":
        return False
    lines = filter(None, re.split(r"[\r\n]+", separator.join(cells)))
    split = [re.split(re.escape(separator) + "(?! )", line) for line in lines]
    if len(cells) < 2 or min(map(len, split)) < len(cells):
        return False
    if separator == "\t":
        return len(split) > 1 and all(len(line) == len(cells) for line in split)
    columns = zip(*split, strict=False)
    return len(split) * len(cells) > 4 and any(map(_holds_ids_or_names, columns))


def _holds_ids_or_names(column: tuple[str, ...]) -> bool:
    is_uniform = len({cell.isdigit() for cell in column}) == 1
    return is_uniform and not any(" " in cell for cell in column)
