"""Row ids: reading them, and finding the same rows in an earlier result."""

from collections.abc import Iterable, Iterator

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.columns import TEXT, Column, to_text

# Ids are compared and read in runs of this many, so that the driver holds them only once.
RUN = 1 << 16
_RUNS_PER_READ = 4
_REPEATS_SHOWN = 5
_MIXER = np.uint64(0x9E3779B97F4A7C15)  # odd, so that it spreads integers over the high bits


def id_values(column: Column, rows: int) -> np.ndarray:
    """Return the id of each of the input's rows, as integers or as text."""
    column.check(rows, "ids")
    if _read(column, 0, 1).dtype != TEXT:
        return _read(column, 0, rows)
    ids = np.empty(rows, TEXT)
    for start, stop in _reads(rows):
        ids[start:stop] = _read(column, start, stop)
    return ids


def is_unchanged(column: Column, ids: np.ndarray) -> bool:
    """Return whether the column still holds exactly `ids`."""
    if column.rows != len(ids):
        return False
    return all(
        np.array_equal(_read(column, start, stop), ids[start:stop])
        for start, stop in _reads(len(ids))
    )


def _reads(rows: int) -> list[tuple[int, int]]:
    """Return the start and the stop of each read that it takes to cover so many rows."""
    step = _RUNS_PER_READ * RUN
    return [(start, min(start + step, rows)) for start in range(0, rows, step)]


def _read(column: Column, start: int, stop: int) -> np.ndarray:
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
    """Return the id of each of the input's rows, and raise an InputError if any is repeated."""
    ids = id_values(column, rows)
    repeat_count = 0
    examples: list[str] = []
    for number, first_rows in enumerate(find_each(_runs(ids), ids)):
        own_rows = number * RUN + np.arange(len(first_rows))
        repeats = np.flatnonzero(first_rows != own_rows)
        repeat_count += len(repeats)
        for at in repeats[: _REPEATS_SHOWN - len(examples)]:
            row = own_rows[at]
            examples.append(f"{ids.item(row)!r} (rows {first_rows[at]} and {row})")
    if repeat_count:
        raise InputError(
            f"{column.name} repeats {repeat_count:,} ids: {some(examples)}; give every row its "
            "own id"
        )
    return ids


def are_row_numbers(ids: np.ndarray) -> bool:
    """Return whether the ids are 0, 1, …, even as text, which pandas and AnnData make up."""
    if str(ids[-1]) != str(len(ids) - 1):  # this quick test settles most cases
        return False
    return np.array_equal(ids, np.arange(len(ids)).astype(ids.dtype))


def find(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    """Return the first position of each id in `among`, or −1. The integer 12 matches "12"."""
    return np.concatenate([np.zeros(0, np.int32), *find_each(_runs(ids), among)])


def find_each(runs: Iterable[np.ndarray], among: np.ndarray) -> Iterator[np.ndarray]:
    """Yield what `find` returns for each of several runs of ids, which must have one type."""
    lookup = None
    for ids in runs:
        if lookup is None:
            as_text = ids.dtype.kind not in "iu" or among.dtype.kind not in "iu"
            lookup = _SortedHashes(among, as_text)
        yield lookup.find(ids)


class _SortedHashes:
    """Finds ids in an array, with only 8 bytes of memory for each of its entries.

    Each entry has a 64-bit key, with the hash of its id in the high bits and its position in the
    low ones. The keys are sorted, so equal hashes are adjacent and in the order of their positions.
    """

    def __init__(self, ids: np.ndarray, as_text: bool) -> None:
        self._ids = ids
        self._as_text = as_text
        self._position_bits = np.uint64((1 << len(ids).bit_length()) - 1)
        self._hash_bits = ~self._position_bits
        self._keys = np.arange(len(ids), dtype=np.uint64)
        for keys, run in zip(_runs(self._keys), _runs(ids), strict=True):
            keys |= _hashes(run, as_text) & self._hash_bits
        self._keys.sort()

    def find(self, ids: np.ndarray) -> np.ndarray:
        """Return the first position of each of `ids`, or −1."""
        ids = self._comparable(ids)
        hashes = _hashes(ids, self._as_text) & self._hash_bits
        found = np.full(len(ids), -1, np.int32)
        pending = np.argsort(hashes)  # searching in sorted order is kinder to the cache
        slots = np.searchsorted(self._keys, hashes[pending])
        # The loop repeats only for ids that share their hash with a different id.
        while len(pending):
            hits = np.flatnonzero(slots < len(self._keys))
            slot_hashes = self._keys[slots[hits]] & self._hash_bits
            hits = hits[slot_hashes == hashes[pending[hits]]]
            pending = pending[hits]
            slots = slots[hits]

            positions = (self._keys[slots] & self._position_bits).astype(np.int64)
            is_equal = self._comparable(self._ids[positions]) == ids[pending]
            found[pending[is_equal]] = positions[is_equal]
            pending = pending[~is_equal]
            slots = slots[~is_equal] + 1
        return found

    def _comparable(self, ids: np.ndarray) -> np.ndarray:
        return ids.astype(TEXT, copy=False) if self._as_text else ids


def _runs(values: np.ndarray) -> Iterator[np.ndarray]:
    return (values[start : start + RUN] for start in range(0, len(values), RUN))


def _hashes(ids: np.ndarray, text: bool) -> np.ndarray:
    """Return a 64-bit hash of each id. Those of text are valid only within this process."""
    if text:
        ids = np.fromiter(map(hash, ids.astype(TEXT, copy=False).tolist()), np.int64, len(ids))
    return ids.astype(np.uint64) * _MIXER
