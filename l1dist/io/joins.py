"""Resolve the ids of a label table to rows of the input."""

import re
from dataclasses import dataclass

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.columns import from_numpy
from l1dist.io.label_tables import LabelTable, whole_number

# As pandas and spreadsheets write a long id once they have taken it for a float.
_SCIENTIFIC = re.compile(r"-?[0-9](?:[.,][0-9]+)?[eE]\+[0-9]+")


@dataclass(frozen=True)
class Entries:
    """What one source says: row `rows[i]` (ascending, int64) has the class `names[codes[i]]`."""

    name: str
    rows: np.ndarray
    codes: np.ndarray
    names: list[str]
    verified: np.ndarray
    warnings: list[str]


def match_rows(
    table: LabelTable, row_count: int, ids: np.ndarray | None, *, skip_missing: bool = False
) -> Entries:
    """The table's entries by row. With `skip_missing`, unknown ids get a warning, not an error.

    `ids` holds the distinct id of every row, as integers or strings. Without it, an id is a row
    number from 0. `12.0` means 12, unless the string `12.0` is itself an id.
    """
    ids = None if table.numbered else ids
    if ids is None:
        numbers = _integers(table.ids, 0, row_count - 1)
        rows = np.array([-1 if n is None else n for n in numbers], np.int64)
    elif ids.dtype.kind in "iu":
        rows = _find_integers(table.ids, ids)
    else:
        rows = _find_strings(table.ids, ids)
    notes = [*table.warnings, *_doubts_about_index(table, row_count, ids)]
    if len(unknown := np.flatnonzero(rows < 0)):
        _refuse_rounded(table, unknown)
        notes.append(_unknown(table, unknown, row_count, numbered=ids is None, skip=skip_missing))
        table, rows = table.only((rows >= 0).tolist()), rows[rows >= 0]

    unique, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    places: dict[str, int] = {}
    labels = table.labels
    codes = np.array([places.setdefault(label, len(places)) for label in labels], np.int32)
    clashes = np.flatnonzero(codes != codes[first[inverse]])
    if clashes.size:
        one, other = first[inverse[clashes[0]]], clashes[0]
        more = np.unique(rows[clashes]).size - 1
        raise InputError(
            f'{table.name}: id "{table.ids[one]}" is "{labels[one]}" on {table.unit} '
            f'{table.lines[one]} and "{labels[other]}" on {table.unit} {table.lines[other]}; '
            "keep one of them" + (f" (and likewise for {more:,} more)" if more else "")
        )
    verified = np.zeros(len(unique), bool)
    verified[inverse[np.flatnonzero([bool(cell) for cell in table.verified or ()])]] = True
    return Entries(table.name, unique, codes[first], list(places), verified, notes)


def _exact(text: str) -> str | None:
    """As `whole_number`, but not where the text was a float too large to keep all its digits."""
    whole = whole_number(text)
    return None if whole and whole != text and abs(int(whole)) >= 2**53 else whole


def _integers(texts: list[str], low: int, high: int) -> list[int | None]:
    """Each text as an integer from `low` to `high`, or None."""
    numbers = (None if (whole := _exact(text)) is None else int(whole) for text in texts)
    return [n if n is not None and low <= n <= high else None for n in numbers]


def _find_integers(texts: list[str], ids: np.ndarray) -> np.ndarray:
    import pyarrow as pa

    known = pa.array(ids.astype(ids.dtype.newbyteorder("="), copy=False))
    limits = np.iinfo(ids.dtype)
    return _positions(pa.array(_integers(texts, limits.min, limits.max), known.type), known)


def _find_strings(texts: list[str], ids: np.ndarray) -> np.ndarray:
    import pyarrow as pa

    text = pa.large_string()
    known = from_numpy(ids, "ids").cast(text)
    rows = _positions(pa.array(texts, text), known)
    missing = np.flatnonzero(rows < 0)
    if missing.size:
        rows[missing] = _positions(pa.array([_exact(texts[i]) for i in missing], text), known)
    return rows


def _positions(wanted: object, known: object) -> np.ndarray:
    """Where each of the Arrow array `wanted` is in `known`, or -1.

    Only `wanted` is hashed, since it is usually far the shorter.
    """
    import pyarrow.compute as pc

    distinct = pc.drop_null(pc.unique(wanted))
    hits = np.asarray(pc.index_in(known, distinct).fill_null(-1))
    found = np.flatnonzero(hits >= 0)
    rows = np.full(len(distinct) + 1, -1, np.int64)  # the last place is for nulls
    rows[hits[found]] = found
    return rows[np.asarray(pc.index_in(wanted, distinct).fill_null(-1))]


def _doubts_about_index(table: LabelTable, row_count: int, ids: np.ndarray | None) -> list[str]:
    if not table.counted or (ids is None and table.counted == range(row_count)):
        return []
    return [
        f"{table.name} has no id column, so its unnamed index was used, which merely counts from "
        f"{table.counted[0]} to {table.counted[-1]:,}; if those are not the rows' ids, name the "
        "right column with --id-column"
    ]


def _refuse_rounded(table: LabelTable, unknown: np.ndarray) -> None:
    for at in unknown:
        text = table.ids[at]
        if _SCIENTIFIC.fullmatch(text) or _exact(text) != whole_number(text):
            raise InputError(
                f'{table.name} {table.unit} {table.lines[at]}: id "{text}" was saved as a float, '
                "so its digits are not exact; keep the id column as text or integers when you "
                "open and save the table"
            )


def _unknown(
    table: LabelTable, unknown: np.ndarray, row_count: int, *, numbered: bool, skip: bool
) -> str:
    """The warning about ids that match no row, which is raised as an error unless they `skip`."""
    entries = some([f'"{table.ids[at]}" ({table.unit} {table.lines[at]})' for at in unknown])
    subject = f"id {entries} is" if unknown.size == 1 else f"ids {entries} are"
    known = f"the row numbers 0 to {row_count - 1:,}" if numbered else "the input's ids"
    if skip:
        return (
            f"{table.name}: {unknown.size:,} of {len(table.ids):,} labels were skipped, because "
            f"{subject} not among {known}"
        )
    remove = f"remove the {table.unit}" + ("s" if unknown.size > 1 else "")
    check = "give the input's ids with --ids" if numbered else "check --ids"
    raise InputError(
        f"{table.name}: {subject} not among {known}; {remove}, {check}, or skip such labels with "
        "--missing-labels warn"
    )
