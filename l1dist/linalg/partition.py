"""Cutting ordered things into runs."""

import numpy as np


def offsets(sizes: np.ndarray | list[int]) -> np.ndarray:
    """Where each run starts, and where the last ends. 64-bit whatever `sizes` is."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]).astype(np.int64)


def split_cells(sizes: np.ndarray | list[int], shards: int) -> np.ndarray:
    """Cut cells into `shards` runs of nearly equal total size; some are empty if cells are few.

    Shard r owns the cells `result[r]:result[r + 1]`.
    """
    ends = offsets(sizes)
    targets = ends[-1] * np.arange(shards + 1) / shards
    cuts = np.abs(ends[None, :] - targets[:, None]).argmin(axis=1)
    cuts[0], cuts[-1] = 0, len(sizes)
    return cuts


def group_by(keys: np.ndarray, groups: int) -> list[np.ndarray]:
    """For each key in 0..groups-1, the positions that hold it, in order."""
    # NumPy sorts 16-bit keys by radix, in linear time.
    order = np.argsort(keys.astype(np.uint16) if groups <= 2**16 else keys, kind="stable")
    return np.split(order, np.cumsum(np.bincount(keys, minlength=groups))[:-1])


def locate(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which `values` occur in the sorted array `ordered` (a mask), and where those are."""
    places = np.searchsorted(ordered, values)
    found = places < len(ordered)
    found[found] = ordered[places[found]] == values[found]
    return found, places[found]
