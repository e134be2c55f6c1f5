"""Read a table of ids and labels, as people save them: CSV, TSV or Parquet."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import compress, islice
from typing import TYPE_CHECKING

from l1dist.errors import InputError, some
from l1dist.inputs.formulas import PADDING, unguard

if TYPE_CHECKING:
    import pyarrow as pa

# The first name of each wins. The others count when exactly one of them is present.
_NAMES = {
    "id": ("id", "ids", "row", "row_id", "item_id", "sample_id", "cell_id"),
    "label": ("label", "labels", "class", "class_name", "category"),
}
_DELIMITERS = ",;\t|"
# Titles and notes above a header are short. Looking further would only slow down an error.
_HEADER_LINES = 100
_NOT_TEXT = {
    b"PK\x03\x04": "an Excel workbook or another zip file",
    b"\xd0\xcf\x11\xe0": "an Excel 97 workbook",
    b"\x1f\x8b": "compressed with gzip",
    b"\x93NUMPY": "a NumPy array",
}
# 12, 12.0 or 12,0. Not 12.000 or 12,000, which may be twelve thousand.
_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,30})(?:[.,](?:0{1,2}|0{4,}))?")


@dataclass(frozen=True)
class LabelTable:
    """The labelled entries of a table, in its order. `lines` count from 1, as do Parquet rows."""

    name: str
    ids: list[str]
    labels: list[str]
    lines: list[int]
    warnings: list[str]
    unit: str = "line"  # what messages call an entry of `lines`: "row" in Parquet


def parse_label_table(
    data: bytes, name: str, *, id_column: str | None = None, label_column: str | None = None
) -> LabelTable:
    """The entries of a table that have a label, of which there may be none.

    The format is told from `data`; `name` is for messages. Ids stay text: see `match_rows`.
    """
    if data.startswith(b"PAR1") and b"\0" in data:
        return _tidy(_read_parquet(data, name, id_column, label_column))
    table = _tidy(_read_text(data, name, id_column, label_column))
    # After tidying, so that '-1 names a class where a bare -1 would mean unlabelled.
    return LabelTable(
        name, _unguarded(table.ids), _unguarded(table.labels), table.lines, table.warnings
    )


def whole_number(text: str) -> str | None:
    """`12` for `12` or `12.0`, exactly, however large. None for anything else."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else None


def _tidy(table: LabelTable) -> LabelTable:
    """Apply the rules that all formats share to entries whose label is not empty."""
    if "" in table.ids:
        at = table.ids.index("")
        raise InputError(
            f'{table.name} {table.unit} {table.lines[at]}: the label "{table.labels[at]}" has no '
            f"id; fill in the id or remove the {table.unit}"
        )
    numbers = {}
    for label in set(table.labels):
        if (number := whole_number(label)) is None:
            return table
        numbers[label] = number
    ids, lines, warnings = table.ids, table.lines, table.warnings
    labels = [numbers[label] for label in table.labels]
    if {number for number in numbers.values() if number.startswith("-")} == {"-1"}:
        keep = [label != "-1" for label in labels]
        warnings = [
            *warnings,
            f"{table.name}: the label -1 ({keep.count(False):,} of {len(keep):,} {table.unit}s) "
            "is read as unlabelled; if it is a class, give it another name",
        ]
        ids, labels = list(compress(ids, keep)), list(compress(labels, keep))
        lines = list(compress(lines, keep))
    return LabelTable(table.name, ids, labels, lines, warnings, table.unit)


def _unguarded(cells: list[str]) -> list[str]:
    import pyarrow as pa

    return unguard(pa.array(cells, pa.large_string())).to_pylist()


def _key(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


def _candidates(header: list[str], role: str, given: str | None) -> list[int]:
    """The positions of the columns that could be the `role` column, of the best kind found."""
    if given is not None and given in header:
        return [at for at, column in enumerate(header) if column == given]
    keys = [_key(column) for column in header]
    best, *others = _NAMES[role] if given is None else [_key(given)]
    return [at for at, key in enumerate(keys) if key == best] or [
        at for at, key in enumerate(keys) if key in others
    ]


def _find_columns(
    header: list[str], name: str, id_column: str | None, label_column: str | None
) -> tuple[int, int]:
    def listed(columns: Iterable[str]) -> str:
        return some([f'"{column.strip()[:60]}"' for column in columns], 20)

    positions = []
    for role, given in (("id", id_column), ("label", label_column)):
        found = _candidates(header, role, given)
        if not found:
            raise InputError(
                f'{name} has no column "{role if given is None else given}": its columns are '
                f"{listed(header)}; give it a header with id and label, or name the columns with "
                "--id-column and --label-column"
            )
        if len(found) > 1:
            raise InputError(
                f"{name} has {len(found)} columns that could hold the {role}: "
                f"{listed(header[at] for at in found)}; rename one, or choose with --{role}-column"
            )
        positions.append(found[0])
    if positions[0] == positions[1]:
        raise InputError(
            f'{name}: the column "{header[positions[0]]}" cannot hold both the id and the label; '
            "name two columns with --id-column and --label-column"
        )
    return positions[0], positions[1]


def _decode(data: bytes, name: str) -> tuple[str, list[str]]:
    """The text, and a warning if its encoding had to be assumed."""
    for magic, kind in _NOT_TEXT.items():
        if data.startswith(magic):
            raise InputError(f"{name} is {kind}; save the table as CSV (UTF-8) or Parquet")
    if data.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encodings = ["utf-32"]
    elif data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encodings = ["utf-16"]
    elif data.startswith(codecs.BOM_UTF8):
        encodings = ["utf-8"]
    elif b"\0" in data[:2]:
        encodings = ["utf-16-be" if data[0] == 0 else "utf-16-le"]
    else:
        encodings = ["utf-8", "cp1252"]
    for encoding in encodings:
        try:
            text = data.decode(encoding).lstrip("\ufeff")
        except UnicodeDecodeError as error:
            line = data.count(b"\n", 0, error.start) + 1
            continue
        if encoding != "cp1252":
            return text, []
        sample = text.split("\n")[line - 1].strip()[:60]
        return text, [
            f'{name} is not UTF-8 and was read as Windows-1252, where line {line} is "{sample}"; '
            "if that looks wrong, save it as CSV (UTF-8)"
        ]
    raise InputError(
        f"{name} line {line} is not valid {encodings[0].upper()} text; "
        "save the table as CSV (UTF-8) or Parquet"
    )


def _possible_headers(lines: list[str]) -> Iterator[tuple[int, str, list[str]]]:
    """Each line's cells under each delimiter, as (lines above it, delimiter, cells)."""
    declared = re.fullmatch(r'"?sep=(.)"?[,;\s]*', lines[0], re.IGNORECASE)
    for start in range(1 if declared else 0, len(lines)):
        for delimiter in declared[1] if declared else _DELIMITERS:
            try:
                cells = next(csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True))
            except (csv.Error, ValueError):
                continue
            yield start, delimiter, cells


def _read_text(
    data: bytes, name: str, id_column: str | None, label_column: str | None
) -> LabelTable:
    text, warnings = _decode(data, name)
    if not text.strip():
        raise InputError(f"{name} is empty; it needs a header with id and label, and some rows")
    stream = io.StringIO(text, newline="")

    def likeness(cells: list[str]) -> tuple[int, bool]:
        named = bool(_candidates(cells, "id", id_column))
        named_too = bool(_candidates(cells, "label", label_column))
        filled = sum(bool(cell.strip()) for cell in cells)
        return (named + named_too if filled > 1 else -1), filled > 0

    # The first line that names both columns. Failing that, the likeliest one, for the error.
    above, delimiter, header = max(
        _possible_headers(list(islice(stream, _HEADER_LINES))),
        key=lambda possible: likeness(possible[2]),
        default=(0, ",", [text[:60]]),
    )
    id_at, label_at = _find_columns(header, name, id_column, label_column)

    stream.seek(0)
    reader = csv.reader(
        islice(stream, above, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    ids, labels, lines, short = [], [], [], []
    width, end = len(header), above
    try:
        next(reader)
        end = above + reader.line_num
        for cells in reader:
            line, end = end + 1, above + reader.line_num
            if len(cells) != width:
                if "".join(cells[width:]).strip(PADDING):
                    raise InputError(
                        f"{name} line {line} has {len(cells)} cells and the header has {width}; "
                        f"put double quotes around any cell that holds {delimiter!r}"
                    )
                if len(cells) <= label_at and "".join(cells).strip(PADDING):
                    short.append(line)
                cells += [""] * (width - len(cells))
            if label := cells[label_at].strip(PADDING):
                ids.append(cells[id_at].strip(PADDING))
                labels.append(label)
                lines.append(line)
    except csv.Error as error:
        raise InputError(
            f"{name} line {end + 1} has a broken quote ({error}); close the quote at the end of "
            'the cell, and write "" for a quote inside it'
        ) from None
    if short:
        warnings.append(
            f"{name}: lines that end before the label column were skipped ({some(short)}); "
            f"check that they are whole and separated by {delimiter!r}"
        )
    if broken := [at for at, label in zip(lines, labels, strict=True) if "\n" in label]:
        warnings.append(
            f"{name}: the label on line {some(broken)} runs over several lines; "
            "check for a stray quote"
        )
    return LabelTable(name, ids, labels, lines, warnings)


def _read_parquet(
    data: bytes, name: str, id_column: str | None, label_column: str | None
) -> LabelTable:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        file = pq.ParquetFile(pa.BufferReader(data))
        header = file.schema_arrow.names
        wanted = [header[at] for at in _find_columns(header, name, id_column, label_column)]
        table = file.read(wanted, use_threads=False)
        ids, labels = (_as_text(table[column], f'{name} column "{column}"') for column in wanted)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise InputError(
            f"{name} cannot be read as a Parquet table ({error}); write or copy it again"
        ) from None
    rows = [at for at, label in enumerate(labels) if label]
    return LabelTable(
        name,
        [ids[at] for at in rows],
        [labels[at] for at in rows],
        [at + 1 for at in rows],
        [],
        unit="row",
    )


def _as_text(column: pa.ChunkedArray, where: str) -> list[str]:
    """A Parquet column as text, with the empty string for null and NaN."""
    import numpy as np
    import pyarrow as pa

    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if pa.types.is_nested(column.type):
        raise InputError(
            f"{where} holds {column.type}; it needs one string or integer a row, "
            "so convert it or name another with --id-column or --label-column"
        )
    if pa.types.is_floating(column.type):
        values = column.to_numpy()
        inexact = np.abs(values) >= 2.0 ** (np.finfo(values.dtype).nmant + 1)
        if inexact.any():
            raise InputError(
                f"{where} row {inexact.argmax() + 1}: {values[inexact][0]} is too large to be "
                f"exact in {values.dtype}; store the column as integers or strings"
            )
        return [
            "" if value != value else str(int(value)) if value.is_integer() else str(value)
            for value in values
        ]
    return [
        "" if value is None else value.decode() if isinstance(value, bytes) else str(value)
        for value in column.to_pylist()
    ]
