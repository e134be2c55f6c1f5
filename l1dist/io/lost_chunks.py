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
# A chunk counts as lost if it would be empty less often than this by chance.
UNLIKELY = 1e-3
# A row of at most this many features may rightly be all fill values, as the colour white is.
COLOUR_CHANNELS = 3
# Columns that are empty in more than this share of the rows are taken for rare features.
RARE_FEATURES = 0.2


def empty_chunks(array: Any, values: np.ndarray, start: int) -> Iterator[tuple[slice, slice]]:
    """Yield the rows and columns of each chunk that has only the fill value.

    `values` are the rows of `array` from `start` on.
    """
    if not getattr(array, "chunks", None) or not values.size:
        return
    values = values.reshape(len(values), -1)
    height = array.chunks[0]
    width = array.chunks[1] if len(array.chunks) > 1 else 1
    tops = np.unique(np.r_[0, np.arange(-start % height, len(values), height)])
    corners = values[tops, ::width]
    for row, column in np.argwhere(_is_fill(array, corners)):
        top = tops[row]
        bottom = top + height - (start + top) % height
        left = column * width
        chunk = values[top:bottom, left : left + width]
        if chunk.size >= FEWEST and _is_fill(array, chunk).all():
            yield slice(start + top, start + top + len(chunk)), slice(left, left + chunk.shape[1])


def in_rows(array: Any, X: np.ndarray, start: int, path: str) -> list[Finding]:
    """Return the first lost chunk in X, which is the rows of `array` from `start` on."""
    fill = _fill(array)
    if fill and X.shape[1] > COLOUR_CHANNELS:
        candidates = np.flatnonzero(_is_fill(array, X[:, 0]))
        filled = start + candidates[_is_fill(array, X[candidates]).all(axis=1)]
        if len(filled):
            return [finding(path, f"rows {filled[0]:,} to {filled[-1]:,}", fill)]

    chance = functools.cache(functools.partial(_chance_of_empty_row, array))
    for rows, columns in empty_chunks(array, X, start):
        height = rows.stop - rows.start
        whole_rows = columns.stop - columns.start == X.shape[1]
        if whole_rows and not fill and height < FEWEST:
            continue  # a few rows of zeros, as for items that failed
        if chance(columns.start, columns.stop) ** height < UNLIKELY:
            where = f"rows {rows.start:,} to {rows.stop - 1:,}"
            if not whole_rows:
                where += f", columns {columns.start:,} to {columns.stop - 1:,}"
            return [finding(path, where, fill)]
    return []


def _chance_of_empty_row(array: Any, left: int, right: int) -> float:
    """Return the chance that a row rightly has only the fill value in these columns.

    It is estimated from a sample of the array's chunks.
    """
    height = array.chunks[0]
    sampled_rows = np.linspace(0, array.shape[0] - 1, SAMPLED_CHUNKS, dtype=int)
    empty_shares = []
    are_flags = right - left <= FEWEST
    for top in np.unique(sampled_rows // height) * height:
        chunk = array[top : top + height, left:right]
        empty_shares.append(_is_fill(array, chunk).all(axis=1).mean())
        are_flags = are_flags and bool(np.isin(chunk, (0, 1)).all())
    written = [share for share in empty_shares if share < 1]
    share = float(np.median(written)) if written else 0.0

    whole_rows = right - left == array.shape[1]
    if whole_rows or _fill(array):
        return share
    # Padding is empty in every row. Flags and rare features come in runs, once rows are sorted.
    is_padding = not written
    if is_padding or are_flags or share > RARE_FEATURES:
        return 1.0
    return share


def finding(path: str, where: str, fill: Any = 0) -> Finding:
    """Return the finding that the part `where` of an array was never written."""
    return Finding(
        CHECK,
        f"{path} has only its fill value, {fill}, in {where}, as when chunks are absent because "
        "they were never written; write or copy it again",
    )


def _fill(array: Any) -> Any:
    return getattr(array, "fill_value", getattr(array, "fillvalue", 0)) or 0


def _is_fill(array: Any, values: np.ndarray) -> np.ndarray:
    fill = _fill(array)
    fill_is_nan = fill != fill
    return np.isnan(values) if fill_is_nan else values == fill
