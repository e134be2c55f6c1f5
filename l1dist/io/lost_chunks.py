"""Chunks that were never written, which Zarr and HDF5 read as the array's fill value.

A listing would prove nothing: Zarr leaves out a chunk that holds only that value, and a shard hides
its chunks. So the values decide.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from l1dist.errors import Finding

CHECK = "lost-chunks"
# Fewer values than this may all be the fill value by chance.
FEWEST = 16
SAMPLED_CHUNKS = 8


def empty_chunks(array: Any, values: np.ndarray, start: int) -> Iterator[tuple[slice, slice]]:
    """The rows and columns of each chunk of only the fill value, in these rows of `array`."""
    if not getattr(array, "chunks", None) or not values.size:
        return
    values, (height, width) = values.reshape(len(values), -1), (*array.chunks, 1)[:2]
    tops = np.unique(np.r_[0, np.arange(-start % height, len(values), height)])
    for row, column in np.argwhere(_is_fill(array, values[tops, ::width])):
        top, left = tops[row], column * width
        chunk = values[top : top + height - (start + top) % height, left : left + width]
        if chunk.size >= FEWEST and _is_fill(array, chunk).all():
            yield slice(start + top, start + top + len(chunk)), slice(left, left + chunk.shape[1])


def in_rows(array: Any, X: np.ndarray, start: int, path: str) -> list[Finding]:
    """Return the first lost chunk in X, which is the rows of `array` from `start` on."""
    fill, chance = _fill(array), functools.cache(functools.partial(_chance, array))
    if fill and X.shape[1] > 3:  # fewer features may be a colour, such as white
        found = np.flatnonzero(_is_fill(array, X[:, 0]))
        if len(found := start + found[_is_fill(array, X[found]).all(axis=1)]):
            return [finding(path, f"rows {found[0]:,} to {found[-1]:,}", fill)]
    for rows, columns in empty_chunks(array, X, start):
        whole = columns.stop - columns.start == X.shape[1]
        if whole and not fill and rows.stop - rows.start < FEWEST:
            continue  # a few rows of zeros, as for items that failed
        if chance(columns.start, columns.stop) ** (rows.stop - rows.start) < 1e-3:
            part = "" if whole else f", columns {columns.start:,} to {columns.stop - 1:,}"
            return [finding(path, f"rows {rows.start:,} to {rows.stop - 1:,}{part}", fill)]
    return []


def _chance(array: Any, left: int, right: int) -> float:
    """That a row rightly has only the fill value in these columns, going by other chunks."""
    height, whole = array.chunks[0], right - left == array.shape[1]
    tops = np.unique(np.linspace(0, array.shape[0] - 1, SAMPLED_CHUNKS, dtype=int) // height)
    shares, flags = [], right - left <= FEWEST
    for chunk in (array[top : top + height, left:right] for top in tops * height):
        shares.append(_is_fill(array, chunk).all(axis=1).mean())
        flags = flags and bool(np.isin(chunk, (0, 1)).all())
    written = [share for share in shares if share < 1]
    share = float(np.median(written)) if written else 0.0
    # Padding is empty in every row. Flags and rare features come in runs, once rows are sorted.
    return 1.0 if not (whole or _fill(array)) and (not written or flags or share > 0.2) else share


def finding(path: str, where: str, fill: Any = 0) -> Finding:
    return Finding(
        CHECK,
        f"{path} has only its fill value, {fill}, in {where}, as when chunks are absent because "
        "they were never written; write or copy it again",
    )


def _fill(array: Any) -> Any:
    return getattr(array, "fill_value", getattr(array, "fillvalue", 0)) or 0


def _is_fill(array: Any, values: np.ndarray) -> np.ndarray:
    return np.isnan(values) if (fill := _fill(array)) != fill else values == fill
