"""Choosing rows in ways that do not depend on how they are sharded."""

import numpy as np

from l1dist.linalg.comm import Comm

Array = np.ndarray

TYPICAL_ROWS = 5


def uniform(rows: Array, seed: int) -> Array:
    """Return a number in [0, 1) for each row number, by SplitMix64."""
    x = rows.astype(np.uint64) + np.random.default_rng(seed).integers(2**63, dtype=np.uint64)
    x *= np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        x = (x ^ (x >> np.uint64(shift))) * np.uint64(factor)
    return (x >> np.uint64(32)) / 2**32


def typical_rows(comm: Comm, group: Array, merit: Array, first: Array, count: int) -> Array:
    """Return the rows of highest merit in each of `count` groups, padded with −1. Communicates.

    The group −1 is none. `first` has each node's row.
    """
    mine = np.flatnonzero(group >= 0)
    leaders, _ = _leaders(group[mine], merit[mine], first[mine])
    mine = mine[leaders]
    group = comm.concatenate(group[mine])
    merit = comm.concatenate(merit[mine])
    first = comm.concatenate(first[mine])
    leaders, place = _leaders(group, merit, first)
    rows = np.full((count, TYPICAL_ROWS), -1, np.int64)
    rows[group[leaders], place] = first[leaders]
    return rows


def _leaders(group: Array, merit: Array, first: Array) -> tuple[Array, Array]:
    """Return the positions of each group's few highest merits, and their ranks in their groups."""
    order = np.lexsort((first, -merit, group))
    place = np.arange(len(order)) - np.searchsorted(group[order], group[order])
    wanted = place < TYPICAL_ROWS
    return order[wanted], place[wanted]


def ranked(comm: Comm, **columns: Array) -> dict[str, Array]:
    """Return all shards' lines of a table, by falling `score` and then by `rows`. Communicates."""
    columns = {name: comm.concatenate(values) for name, values in columns.items()}
    columns["score"] = columns["score"].astype(np.float32)
    order = np.lexsort((columns["rows"], -columns["score"]))
    return {name: values[order] for name, values in columns.items()}


def best_of_each(group: Array, merit: Array, first: Array) -> Array:
    """Return the position of each group's highest merit ≥ 0; the earliest row wins a tie."""
    top = np.zeros(group.max(initial=0) + 1, merit.dtype)
    np.maximum.at(top, group, merit)
    tied = np.flatnonzero(merit == top[group])
    tied = tied[np.argsort(first[tied])]
    return tied[np.unique(group[tied], return_index=True)[1]]
