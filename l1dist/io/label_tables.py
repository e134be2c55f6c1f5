"""Read a table of ids and labels, as people save them: CSV, TSV or Parquet."""

from __future__ import annotations

import codecs
import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import compress, islice

from l1dist.errors import InputError, some
from l1dist.io.formulas import PADDING, unguard

# The first name of each wins. The others count when exactly one of them is present.
_NAMES = {
    "id": ("id", "ids", "row", "row_id", "item_id", "sample_id", "cell_id"),
    "label": ("label", "labels", "class", "class_name", "category"),
}
# pandas saves an index without a name under an empty header, and reads that back as "Unnamed: 0".
_UNNAMED = ("", "unnamed:_0")
_TRUE, _FALSE = ("true", "t", "yes", "y", "x", "1"), ("false", "f", "no", "n", "0", "")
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


# A text beside a label may be a whole document, and the default allows 128 KiB.
csv.field_size_limit(2**31 - 1)


@dataclass(frozen=True)
class Reading:
    """How to read a job's label tables. Among `several`, a named column need not be in each."""

    id_column: str | None = None
    label_column: str | None = None
    unlabelled: tuple[str, ...] = ()
    several: bool = False
    input_ids: str | None = None  # the column of the input that holds its ids
    input: str | None = None  # its path: as a label table it needs no ids

    def given(self, role: str) -> str | None:
        return self.id_column if role == "id" else self.label_column


@dataclass(frozen=True)
class LabelTable:
    """The labelled entries of a table, in its order. `lines` count from 1, as do Parquet rows."""

    name: str
    ids: list[str]
    labels: list[str]
    lines: list[int]
    warnings: list[str]
    unit: str = "line"  # what messages call an entry of `lines`: "row" in Parquet
    verified: list[str] | None = None  # the cells of that column; once tidied, "" where false
    header: tuple[str, ...] = ()
    counted: range | None = None  # the ids, if they are an unnamed index that counts the entries
    numbered: bool = False  # the ids are row numbers, even if the input has ids

    def only(self, keep: list[bool]) -> LabelTable:
        return replace(
            self,
            ids=list(compress(self.ids, keep)),
            labels=list(compress(self.labels, keep)),
            lines=list(compress(self.lines, keep)),
            verified=self.verified and list(compress(self.verified, keep)),
        )


def parse_label_table(data: bytes, name: str, reading: Reading | None = None) -> LabelTable:
    """The entries of a text table that have a label, of which there may be none.

    `name` is for messages. Ids stay text: see `match_rows`.
    """
    reading = reading or Reading()
    table = tidy(_read_text(data, name, reading), reading)
    # After tidying, so that '-1 names a class where a bare -1 would mean unlabelled.
    table = replace(table, ids=_unguarded(table.ids), labels=_unguarded(table.labels))
    return _without(table, reading.unlabelled)


def whole_number(text: str) -> str | None:
    """`12` for `12` or `12.0`, exactly, however large. None for anything else."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else None


def tidy(table: LabelTable, reading: Reading) -> LabelTable:
    """Apply the rules that all formats share to entries whose label is not empty."""
    table = _without(table, reading.unlabelled)
    if "" in table.ids:
        at = table.ids.index("")
        raise InputError(
            f'{table.name} {table.unit} {table.lines[at]}: the label "{table.labels[at]}" has no '
            f"id; fill in the id or remove the {table.unit}"
        )
    table, numbers = _with_flags(table), {}
    for label in set(table.labels):
        if (number := whole_number(label)) is None:
            return table
        numbers[label] = number
    table = replace(table, labels=[numbers[label] for label in table.labels])
    table = _without(table, reading.unlabelled)
    if {number for number in set(table.labels) if number.startswith("-")} != {"-1"}:
        return table
    note = (
        f"{table.name}: the label -1 ({table.labels.count('-1'):,} of {len(table.labels):,} "
        f"{table.unit}s) is read as unlabelled; if it is a class, give it another name"
    )
    return replace(_without(table, ("-1",)), warnings=[*table.warnings, note])


def _without(table: LabelTable, labels: tuple[str, ...]) -> LabelTable:
    return table.only([label not in labels for label in table.labels]) if labels else table


def _with_flags(table: LabelTable) -> LabelTable:
    if not table.verified:
        return table
    words = {cell: whole_number(cell) or cell.casefold() for cell in dict.fromkeys(table.verified)}
    for cell, word in words.items():
        if word not in _TRUE + _FALSE:
            raise InputError(
                f"{table.name} {table.unit} {table.lines[table.verified.index(cell)]}: verified "
                f'is "{cell[:60]}"; write true or false (or 1 or 0) there, or rename the column'
            )
    return replace(table, verified=["true" * (words[cell] in _TRUE) for cell in table.verified])


def _unguarded(cells: list[str]) -> list[str]:
    import pyarrow as pa

    return unguard(pa.array(cells, pa.large_string())).to_pylist()


def _key(column: str) -> str:
    return re.sub(r"[\s_-]+", "_", column.strip().casefold())


def named(header: Iterable[str], name: str) -> list[int]:
    """The positions of the columns called `name`, exactly or else but for case and padding."""
    return [at for at, column in enumerate(header) if column == name] or [
        at for at, column in enumerate(header) if _key(column) == _key(name)
    ]


def candidates(header: list[str], role: str, reading: Reading) -> list[int]:
    """The positions of the columns that could be the `role` column, of the best kind found."""
    given = reading.given(role)
    if given is not None and ((found := named(header, given)) or not reading.several):
        return found
    keys, (best, *others) = [_key(column) for column in header], _NAMES[role]
    found = [at for at, key in enumerate(keys) if key == best]
    if not found and role == "id" and reading.input_ids:
        found = named(header, reading.input_ids)
    return found or [at for at, key in enumerate(keys) if key in others]


def has_index(header: list[str], reading: Reading) -> bool:
    """Whether the ids are in an unnamed first column, for want of any other."""
    if candidates(header, "id", reading) or not (reading.id_column is None or reading.several):
        return False
    return len(header) > 1 and _key(header[0]) in _UNNAMED


def counting(ids: list[str]) -> range | None:
    """The numbers, if `ids` count up from 0 as pandas does, or from 1 as R does."""
    numbers = range(first := int(ids[:1] == ["1"]), first + len(ids))
    return numbers if all(text == str(n) for text, n in zip(ids, numbers, strict=True)) else None


def find_columns(header: list[str], name: str, reading: Reading) -> tuple[int, int, int | None]:
    """The positions of the id, the label and, if there is one, `verified`."""

    def listed(columns: Iterable[str]) -> str:
        return some([f'"{column.strip()[:60]}"' for column in columns], 20)

    positions = []
    for role in ("id", "label"):
        given, unnamed = reading.given(role), role == "id" and has_index(header, reading)
        found = [0] if unnamed else candidates(header, role, reading)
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
    flags = [at for at in named(header, "verified") if at not in positions]
    if len(flags) > 1:
        raise InputError(f'{name} has {len(flags)} columns called "verified"; rename all but one')
    return positions[0], positions[1], flags[0] if flags else None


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


def _read_text(data: bytes, name: str, reading: Reading) -> LabelTable:
    text, warnings = _decode(data, name)
    if not text.strip():
        raise InputError(f"{name} is empty; it needs a header with id and label, and some rows")
    stream = io.StringIO(text, newline="")

    def likeness(cells: list[str]) -> tuple[float, bool]:
        found = sum(bool(candidates(cells, role, reading)) for role in _NAMES)
        filled = sum(bool(cell.strip()) for cell in cells)
        if found and has_index(cells, reading):
            return 1.5, True
        return (found if filled > 1 else -1), filled > 0

    # The first line that names both columns. Failing that, the likeliest one, for the error.
    above, delimiter, header = max(
        _possible_headers(list(islice(stream, _HEADER_LINES))),
        key=lambda possible: likeness(possible[2]),
        default=(0, ",", [text[:60]]),
    )
    id_at, label_at, verified_at = find_columns(header, name, reading)
    indexed = has_index(header, reading)

    stream.seek(0)
    reader = csv.reader(
        islice(stream, above, None), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    ids, labels, lines, short, flags, index = [], [], [], [], [], []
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
            if indexed and any(cells):
                index.append(cells[0].strip(PADDING))
            if label := cells[label_at].strip(PADDING):
                ids.append(cells[id_at].strip(PADDING))
                labels.append(label)
                lines.append(line)
                if verified_at is not None:
                    flags.append(cells[verified_at].strip(PADDING))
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
    counted = counting(index) if indexed else None
    return LabelTable(
        name, ids, labels, lines, warnings, "line", flags or None, tuple(header), counted
    )
