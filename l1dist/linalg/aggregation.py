"""Shrink a graph: choose groups of nodes, then sum the edges between them.

For a Q that is constant on each group, total variation on the contracted graph equals total
variation on the original. Nothing here communicates.
"""

import numpy as np
from numba import njit
from numpy.typing import NDArray

# Groups this small seldom straddle two clusters, and still shrink a level about fivefold.
GROUP_SIZE = 8
# Label propagation has all but settled after this many passes.
SWEEPS = 2
# Nodes are visited at random within runs of this many, whose edges stay in cache.
WINDOW = 2048
# A node joins a group only over this share of its own volume. Below it the node is a cluster
# in its own right, or its real neighbours lie outside the block.
WEAKEST_TIE = 0.01


def aggregate(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    weights: NDArray[np.float32],
    volume: NDArray[np.float64],
    start: int,
    stop: int,
    seed: int,
    *,
    size: int = GROUP_SIZE,
) -> NDArray[np.int32]:
    """Return a group for each of the nodes `start` to `stop`, with at most `size` in a group.

    The groups come from label propagation, and are numbered from 0 in the order of their first
    nodes. `volume` is indexed like the rows. Edges that leave the range are ignored, so the result
    depends only on the range and the seed. A graph may barely shrink, as a star does, so callers
    must check.
    """
    random = np.random.default_rng(seed)
    group = np.arange(stop - start, dtype=np.int32)  # each node starts in a group of its own
    windows = np.split(group, range(WINDOW, len(group), WINDOW))
    order = np.concatenate([random.permutation(window) for window in windows])
    _propagate(
        *kernel_arrays(indptr[start : stop + 1], indices, weights),
        np.require(volume[start:stop], np.float64, ["C", "W"]),
        int(start),
        order,
        size,
        group,
    )
    return renumber(group)


def contract(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    weights: NDArray[np.float32],
    group: NDArray[np.int32],
    n_groups: int,
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    """Return the summed edges between groups, as CSR arrays with `n_groups` rows and no loops.

    `group` has an entry for each column. The rows are the first columns, and their groups are
    below `n_groups`; halo columns may have any non-negative group. Sums are taken in float64,
    in row order and then stored order. A row's columns come in order of first appearance.
    """
    group = np.require(group, np.int32, ["C", "W"])
    rows = np.argsort(group[: len(indptr) - 1], kind="stable")
    new_indptr = np.zeros(n_groups + 1, np.int64)
    new_indices = np.empty(len(indices), np.int32)
    new_weights = np.empty(len(indices), np.float32)
    total = np.full(int(group.max(initial=0)) + 1, -1.0)
    arrays = kernel_arrays(indptr, indices, weights)
    _sum_edges(*arrays, group, rows, total, new_indptr, new_indices, new_weights)
    np.cumsum(new_indptr, out=new_indptr)
    entries = new_indptr[-1]
    return new_indptr, new_indices[:entries].copy(), new_weights[:entries].copy()


def renumber(group: NDArray[np.integer]) -> NDArray[np.int32]:
    """Return `group` with its values, which must be small, numbered from 0 as they first appear."""
    positions = np.arange(len(group))
    first_of_value = np.full(int(group.max(initial=0)) + 1, len(group))
    first_of_value[group[::-1]] = positions[::-1]  # the last write stays
    first = first_of_value[group]
    number = np.cumsum(first == positions, dtype=np.int32) - np.int32(1)
    return number[first]


def kernel_arrays(
    indptr: NDArray[np.integer], indices: NDArray[np.integer], weights: NDArray[np.floating]
) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.float32]]:
    """Return CSR arrays in the types that the kernels are compiled for, copied only if need be."""
    return (
        np.require(indptr, np.int64, ["C", "W"]),
        np.require(indices, np.int32, ["C", "W"]),
        np.require(weights, np.float32, ["C", "W"]),
    )


@njit(cache=True, nogil=True, error_model="numpy")
def _propagate(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    weights: NDArray[np.float32],
    volume: NDArray[np.float64],
    start: int,
    order: NDArray[np.int32],
    size: int,
    group: NDArray[np.int32],
) -> None:
    """Move each node in turn to the group with room that pulls it hardest.

    The pull is the summed weight over the root of the joint volume, so that heavy groups do
    not win by bulk alone.
    """
    n = np.uint64(len(group))
    # The last place stands for every column outside the block, and has no room.
    members = np.full(len(group) + 1, size, np.int32)
    mass = np.ones(len(group) + 1)
    tie = np.zeros(len(group) + 1)
    longest = 0
    for i in range(len(group)):
        members[i] = 1
        mass[i] = volume[i]
        longest = max(longest, indptr[i + 1] - indptr[i])
    neighbour_group = np.empty(longest, np.uint32)
    # Choices are written as selects, not branches, which would be mispredicted half the time.
    for _ in range(SWEEPS):
        for i in order:
            best = np.uint32(group[i])
            own = volume[i]
            members[best] -= 1
            mass[best] -= own
            first = np.uint64(indptr[i])
            count = np.uint64(indptr[i + 1] - indptr[i])
            for e in range(count):
                j = np.uint64(indices[first + e] - start)
                g = np.uint32(group[min(j, n - np.uint64(1))])
                g = g if (j < n) & (j != np.uint64(i)) else np.uint32(n)
                neighbour_group[e] = g
                tie[g] += weights[first + e]
            strongest = 0.0
            for e in range(count):
                g = neighbour_group[e]
                joint = mass[g] + own
                squared_pull = tie[g] * tie[g] / joint
                allowed = (members[g] < size) & (tie[g] > WEAKEST_TIE * own) & (joint > 0.0)
                squared_pull = squared_pull if allowed else 0.0
                best = g if squared_pull > strongest else best
                strongest = max(strongest, squared_pull)
                tie[g] = 0.0
            group[i] = best
            members[best] += 1
            mass[best] += own


@njit(cache=True, nogil=True)
def _sum_edges(
    indptr: NDArray[np.int64],
    indices: NDArray[np.int32],
    weights: NDArray[np.float32],
    group: NDArray[np.int32],
    rows: NDArray[np.int64],
    total: NDArray[np.float64],
    lengths: NDArray[np.int64],
    new_indices: NDArray[np.int32],
    new_weights: NDArray[np.float32],
) -> None:
    """Fill the contracted rows, and `lengths[g + 1]`, from `rows` sorted by group.

    `total` is scratch, negative for each group that the current row has not met.
    """
    begin = 0
    end = 0
    for position in range(len(rows)):
        i = rows[position]
        g = group[i]
        total[g] = 0.0  # as if met, so that it is not listed
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            h = np.uint32(group[np.uint32(indices[e])])
            new_indices[np.uint64(end)] = h
            end += total[h] < 0.0
            total[h] = max(total[h], 0.0) + weights[e]
        total[g] = -1.0
        if position + 1 == len(rows) or group[rows[position + 1]] != g:
            for e in range(begin, end):
                new_weights[e] = total[new_indices[e]]
                total[new_indices[e]] = -1.0
            lengths[g + 1] = end - begin
            begin = end
