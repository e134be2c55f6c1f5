"""Row ids: reading them, and finding the same rows in an earlier result."""

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.columns import TEXT, Column, to_text

# Ids are read and compared in runs, so that the driver holds them only once.
RUN = 1 << 16


def id_values(column: Column, rows: int) -> np.ndarray:
    """The id of each of the input's rows, as integers or text."""
    column.check(rows, "ids")
    if _run(column, 0, 1).dtype != TEXT:
        return _run(column, 0, rows)
    ids = np.empty(rows, TEXT)
    for start in range(0, rows, 4 * RUN):
        ids[start : start + 4 * RUN] = _run(column, start, start + 4 * RUN)
    return ids


def is_unchanged(column: Column, ids: np.ndarray) -> bool:
    return column.rows == len(ids) and all(
        np.array_equal(_run(column, start, start + 4 * RUN), ids[start : start + 4 * RUN])
        for start in range(0, len(ids), 4 * RUN)
    )


def _run(column: Column, start: int, stop: int) -> np.ndarray:
    import pyarrow as pa

    values = column.plain(start, min(stop, column.rows))
    if values.null_count:
        missing = (start + np.flatnonzero(values.is_null())).tolist()
        raise InputError(f"{column.name} has no id in rows {some(missing)}; give every row one")
    if pa.types.is_large_string(values.type):
        return to_text(values)
    if not pa.types.is_integer(values.type):
        kind = f"float{values.type.bit_width}" if pa.types.is_floating(values.type) else values.type
        raise InputError(f"{column.name} holds {kind}; store ids as integers or strings")
    return values.to_numpy()


def read_ids(column: Column, rows: int) -> np.ndarray:
    """As `id_values`, and they must be distinct."""
    ids = id_values(column, rows)
    first = find(ids, ids)
    repeats = np.flatnonzero(first != np.arange(rows))
    if len(repeats):
        named = [
            f"{ids[row : row + 1].item()!r} (rows {first[row]} and {row})" for row in repeats[:5]
        ]
        raise InputError(
            f"{column.name} repeats {len(repeats):,} ids: {some(named)}; give every row its own id"
        )
    return ids


def are_row_numbers(ids: np.ndarray) -> bool:
    """Whether they are 0, 1, …, also as text, which pandas and AnnData make up for an index."""
    return str(ids[-1]) == str(len(ids) - 1) and np.array_equal(
        ids, np.arange(len(ids)).astype(ids.dtype)
    )


def find(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The first position of each id in `among`, or −1. The integer 12 matches the text `12`."""
    text = ids.dtype.kind not in "iu" or among.dtype.kind not in "iu"
    keys = np.empty(len(among), np.int64)
    for start in range(0, len(among), RUN):
        keys[start : start + RUN] = _keys(among[start : start + RUN], text)[0]
    order, found = np.argsort(keys, kind="stable"), np.full(len(ids), -1, np.int32)
    keys.sort()
    for start in range(0, len(ids), RUN):
        wanted, values = _keys(ids[start : start + RUN], text)
        left = np.argsort(wanted)
        place = np.searchsorted(keys, wanted[left])
        while len(left):  # more than once only where two ids share a hash
            there = np.flatnonzero(place < len(keys))
            there = there[keys[place[there]] == wanted[left[there]]]
            left, place = left[there], place[there]
            theirs = among[order[place]]
            same = (theirs.astype(TEXT, copy=False) if text else theirs) == values[left]
            found[start + left[same]] = order[place[same]]
            left, place = left[~same], place[~same] + 1
    return found


def _keys(ids: np.ndarray, text: bool) -> tuple[np.ndarray, np.ndarray]:
    """A hash of each id that holds within this process, and the ids as they are compared."""
    if not text:
        return ids.astype(np.int64), ids
    ids = ids.astype(TEXT, copy=False)
    return np.fromiter(map(hash, ids.tolist()), np.int64, len(ids)), ids
