"""Chunks that were never written, which Zarr and HDF5 read as the array's fill value.

A listing would prove nothing: Zarr leaves out a chunk that holds only that value, and a shard hides
its chunks. So the values decide.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np

from l1dist.checks import Checks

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


def check_rows(array: Any, X: np.ndarray, start: int, path: str, checks: Checks) -> None:
    """`X` is the rows of `array` from `start` on."""
    fill, chance = _fill(array), dict[int, bool]()
    if fill and X.shape[1] > 3:  # fewer features may be a colour, such as white
        found = np.flatnonzero(_is_fill(array, X[:, 0]))
        if len(found := start + found[_is_fill(array, X[found]).all(axis=1)]):
            return fail(checks, path, f"rows {found[0]:,} to {found[-1]:,}", fill)
    for rows, columns in empty_chunks(array, X, start):
        whole = columns.stop - columns.start == X.shape[1]
        if whole and not fill and rows.stop - rows.start < FEWEST:
            continue  # a few rows of zeros, as for items that failed
        if columns.start not in chance:
            chance[columns.start] = _may_be_empty(array, columns)
        if not chance[columns.start]:
            part = "" if whole else f", columns {columns.start:,} to {columns.stop - 1:,}"
            return fail(checks, path, f"rows {rows.start:,} to {rows.stop - 1:,}{part}", fill)
    return None


def _may_be_empty(array: Any, columns: slice) -> bool:
    """Whether other chunks of these columns are so nearly empty that one could be by chance."""
    height = array.chunks[0]
    tops = (
        np.unique(np.linspace(0, array.shape[0] - 1, SAMPLED_CHUNKS, dtype=int) // height) * height
    )
    shares = [_is_fill(array, array[t : t + height, columns]).all(axis=1).mean() for t in tops]
    if not (written := [share for share in shares if share < 1]):
        # Padding, or features that never occur: the same in every row.
        return not _fill(array) and columns.stop - columns.start < array.shape[1]
    return bool(np.median(written) ** height > 1e-3)


def fail(checks: Checks, path: str, where: str, fill: Any = 0) -> None:
    checks.fail(
        CHECK,
        f"{path} has only its fill value, {fill}, in {where}, as when chunks are absent because "
        "they were never written; write or copy it again",
    )


def _fill(array: Any) -> Any:
    return getattr(array, "fill_value", getattr(array, "fillvalue", 0)) or 0


def _is_fill(array: Any, values: np.ndarray) -> np.ndarray:
    return np.isnan(values) if (fill := _fill(array)) != fill else values == fill
