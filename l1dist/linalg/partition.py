"""Cutting arrays into consecutive ranges or into groups, and finding values in sorted arrays."""

import numpy as np


def offsets(sizes: np.ndarray | list[int]) -> np.ndarray:
    """Return where each range of these sizes starts, and where the last one ends, in int64."""
    return np.concatenate([[0], np.cumsum(sizes, dtype=np.int64)]).astype(np.int64)


def split_cells(sizes: np.ndarray | list[int], shards: int) -> np.ndarray:
    """Return cuts that give each shard consecutive cells of nearly equal total size.

    Shard r owns the cells `cuts[r]:cuts[r + 1]`. Some shards are empty if there are few cells.
    """
    ends = offsets(sizes)
    targets = ends[-1] * np.arange(shards + 1) / shards
    cuts = np.abs(ends[None, :] - targets[:, None]).argmin(axis=1)
    cuts[0] = 0
    cuts[-1] = len(sizes)
    return cuts


def group_by(keys: np.ndarray, groups: int) -> list[np.ndarray]:
    """Return, for each key from 0 to `groups` − 1, the ascending positions that hold it."""
    # NumPy sorts 16-bit keys by radix, in linear time.
    sort_keys = keys.astype(np.uint16) if groups <= 2**16 else keys
    order = np.argsort(sort_keys, kind="stable")
    ends = np.cumsum(np.bincount(keys, minlength=groups))
    return np.split(order, ends[:-1])


def locate(ordered: np.ndarray, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask of the `values` found in the sorted `ordered`, and their positions."""
    places = np.searchsorted(ordered, values)
    found = places < len(ordered)
    found[found] = ordered[places[found]] == values[found]
    return found, places[found]
