"""Resolve the ids of a label table to rows of the input."""

import numpy as np

from l1dist.errors import InputError, some
from l1dist.inputs.tables import LabelTable, whole_number

# Strings reach Arrow as Python objects, so only this many are converted at once.
_BLOCK = 500_000


def match_rows(
    table: LabelTable, row_count: int, ids: np.ndarray | None
) -> tuple[np.ndarray, list[str]]:
    """The labelled rows (int64, sorted, unique) and the label of each.

    `ids` holds the distinct id of every row, as integers or strings. Without it, an id is a row
    number from 0. `12.0` means 12, unless the string `12.0` is itself an id.
    """
    if not table.ids:
        return np.empty(0, np.int64), []
    if ids is None:
        rows = np.array([-1 if n is None else n for n in _integers(table.ids, 0, row_count - 1)])
    elif ids.dtype.kind in "iu":
        rows = _find_integers(table.ids, ids)
    else:
        rows = _find_strings(table.ids, ids)
    _refuse_unknown(table, np.flatnonzero(rows < 0), row_count, numbered=ids is None)

    unique, first, inverse = np.unique(rows, return_index=True, return_inverse=True)
    labels = np.array(table.labels, dtype=object)
    clashes = np.flatnonzero(labels != labels[first[inverse]])
    if clashes.size:
        one, other = first[inverse[clashes[0]]], clashes[0]
        more = np.unique(rows[clashes]).size - 1
        raise InputError(
            f'{table.name}: id "{table.ids[one]}" is "{labels[one]}" on {table.unit} '
            f'{table.lines[one]} and "{labels[other]}" on {table.unit} {table.lines[other]}; '
            "keep one of them" + (f" (and likewise for {more:,} more)" if more else "")
        )
    return unique.astype(np.int64), labels[first].tolist()


def _integers(texts: list[str], low: int, high: int) -> list[int | None]:
    """Each text as an integer from `low` to `high`, or None."""
    numbers = (None if (whole := whole_number(text)) is None else int(whole) for text in texts)
    return [n if n is not None and low <= n <= high else None for n in numbers]


def _find_integers(texts: list[str], ids: np.ndarray) -> np.ndarray:
    import pyarrow as pa

    known = pa.array(ids.astype(ids.dtype.newbyteorder("="), copy=False))
    limits = np.iinfo(ids.dtype)
    return _positions(pa.array(_integers(texts, limits.min, limits.max), known.type), known)


def _find_strings(texts: list[str], ids: np.ndarray) -> np.ndarray:
    import pyarrow as pa

    text = pa.large_string()
    known = pa.chunked_array(
        [pa.array(ids[at : at + _BLOCK].astype(object), text) for at in range(0, len(ids), _BLOCK)],
        text,
    )
    rows = _positions(pa.array(texts, text), known)
    missing = np.flatnonzero(rows < 0)
    if missing.size:
        rows[missing] = _positions(pa.array([whole_number(texts[i]) for i in missing], text), known)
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


def _refuse_unknown(
    table: LabelTable, unknown: np.ndarray, row_count: int, *, numbered: bool
) -> None:
    if not unknown.size:
        return
    entries = some([f'"{table.ids[at]}" ({table.unit} {table.lines[at]})' for at in unknown])
    subject = f"id {entries} is" if unknown.size == 1 else f"ids {entries} are"
    remove = f"remove the {table.unit}" + ("s" if unknown.size > 1 else "")
    if numbered:
        raise InputError(
            f"{table.name}: {subject} not among the row numbers 0 to {row_count - 1:,}; "
            f"{remove}, or give the input's ids with --ids"
        )
    raise InputError(f"{table.name}: {subject} not among the input's ids; {remove} or check --ids")
