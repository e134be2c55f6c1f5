"""Row ids: reading them, and finding the same rows in an earlier result."""

from collections.abc import Iterable, Iterator

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.columns import TEXT, Column, to_text

# Ids are read and compared in runs, so that the driver holds them only once.
RUN = 1 << 16
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that it spreads integers over the high bits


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
    count, named = 0, list[tuple[int, int]]()
    for run, first in enumerate(find_each(_runs(ids), ids)):
        repeats = np.flatnonzero(first != RUN * run + np.arange(len(first)))
        count += len(repeats)
        named += [(first[at], RUN * run + at) for at in repeats[: 5 - len(named)]]
    if count:
        pairs = [f"{ids[row : row + 1].item()!r} (rows {one} and {row})" for one, row in named]
        raise InputError(
            f"{column.name} repeats {count:,} ids: {some(pairs)}; give every row its own id"
        )
    return ids


def are_row_numbers(ids: np.ndarray) -> bool:
    """Whether they are 0, 1, …, also as text, which pandas and AnnData make up for an index."""
    return str(ids[-1]) == str(len(ids) - 1) and np.array_equal(
        ids, np.arange(len(ids)).astype(ids.dtype)
    )


def find(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The first position of each id in `among`, or −1. The integer 12 matches the text `12`."""
    return np.concatenate([np.zeros(0, np.int32), *find_each(_runs(ids), among)])


def find_each(runs: Iterable[np.ndarray], among: np.ndarray) -> Iterator[np.ndarray]:
    """`find` for each of some runs of ids of one type. It holds 8 bytes for each of `among`."""
    # A key has a hash in its high bits and a position in the low ones.
    low, keys = np.uint64((1 << len(among).bit_length()) - 1), None
    for ids in runs:
        text = ids.dtype.kind not in "iu" or among.dtype.kind not in "iu"
        if keys is None:
            keys = np.arange(len(among), dtype=np.uint64)
            for part, theirs in zip(_runs(keys), _runs(among), strict=True):
                part |= _hashes(theirs, text) & ~low
            keys.sort()
        values = ids.astype(TEXT, copy=False) if text else ids
        found = np.full(len(ids), -1, np.int32)
        left = np.argsort(wanted := _hashes(values, text) & ~low)
        place = np.searchsorted(keys, wanted[left])
        while len(left):  # more than once only where two ids share a hash
            there = np.flatnonzero(place < len(keys))
            there = there[keys[place[there]] & ~low == wanted[left[there]]]
            left, place = left[there], place[there]
            theirs = among[at := (keys[place] & low).astype(np.int64)]
            same = (theirs.astype(TEXT, copy=False) if text else theirs) == values[left]
            found[left[same]] = at[same]
            left, place = left[~same], place[~same] + 1
        yield found


def _runs(values: np.ndarray) -> Iterator[np.ndarray]:
    return (values[start : start + RUN] for start in range(0, len(values), RUN))


def _hashes(ids: np.ndarray, text: bool) -> np.ndarray:
    """They hold only within this process."""
    if text:
        ids = np.fromiter(map(hash, ids.astype(TEXT, copy=False).tolist()), np.int64, len(ids))
    return ids.astype(np.uint64) * _MIXER
