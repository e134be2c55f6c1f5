"""Contracting a sharded graph inside its cells, and multigrid on the levels that result.

Groups never cross a cell, and cells follow from the data, so every level is the same on any
number of ranks.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from l1dist.linalg.aggregation import GROUP_SIZE, aggregate, contract
from l1dist.linalg.cg import Preconditioner, jacobi
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.partition import offsets

Array = np.ndarray

# If groups shrink a level by less than this (a star's leaves have no neighbour in their cell),
# consecutive nodes are grouped instead.
LEAST_SHRINKAGE = 0.8
# Multigrid factorises the first level that has at most this many nodes.
DIRECT_NODES = 1_000
# A level has at least one node for each cell, so the last level of a huge graph is larger. Beyond
# this size it is only smoothed.
MOST_DIRECT_NODES = 3_000
# The weight of the Jacobi smoother.
DAMPING = 0.85


@dataclass(frozen=True)
class Level:
    """A contracted graph, in which each local node of the finer one became `group[node]`."""

    graph: ShardGraph
    group: Array
    connected: bool = True  # whether the groups follow edges

    def total(self, values: Array) -> Array:
        """Return the sums by group of values on the finer graph's local nodes."""
        return np.bincount(self.group, values, self.graph.n)


def coarsen(graph: ShardGraph, volume: Array, limit: int, seed: int) -> list[Level]:
    """Return ever smaller levels, down to `limit` nodes or one for each cell. Communicates."""
    levels: list[Level] = []
    while graph.n_global > limit:
        level = _contracted(graph, volume, seed + len(levels))
        if level.graph.n_global == graph.n_global:
            break
        levels.append(level)
        graph = level.graph
        volume = level.total(volume)
    return levels


def down_to(graph: ShardGraph, levels: list[Level], limit: int) -> list[Level]:
    """Return the first of `levels`, as `coarsen` would have given them for a higher `limit`."""
    above = [graph, *(level.graph for level in levels)]
    return [level for level, finer in zip(levels, above, strict=False) if finer.n_global > limit]


def lift(levels: list[Level], values: Array) -> Array:
    """Return values on the last level's local nodes, copied to the finest nodes that they merge."""
    for level in reversed(levels):
        values = values[level.group]
    return values


def _contracted(graph: ShardGraph, volume: Array, seed: int) -> Level:
    """Return the next level, whose groups lie inside the cells. Communicates."""
    comm = graph.comm
    weights = graph.weights.astype(np.float32, copy=False)
    cells = list(zip(graph.cells[:-1], graph.cells[1:], strict=True))
    groups = [
        aggregate(graph.indptr, graph.indices, weights, volume, start, stop, seed)
        for start, stop in cells
    ]
    group_count = comm.allreduce(sum(_count(group) for group in groups))
    connected = bool(group_count <= LEAST_SHRINKAGE * graph.n_global)
    if not connected:
        groups = [np.arange(stop - start, dtype=np.int32) // GROUP_SIZE for start, stop in cells]

    # Number the groups through this shard's cells, and then through the shards.
    cell_starts = offsets([_count(group) for group in groups])
    numbered = [group + first for group, first in zip(groups, cell_starts[:-1], strict=True)]
    group = np.concatenate([[], *numbered]).astype(np.int32)
    n = int(cell_starts[-1])
    start = comm.concatenate(np.array([n]))[: comm.rank].sum()

    # The groups of the halo get the local numbers from n on.
    halo_groups, halo_position = np.unique(graph.halo.fetch(group + start), return_inverse=True)
    group_of_column = np.append(group, n + halo_position).astype(np.int32)
    indptr, local_columns, summed = contract(
        graph.indptr, graph.indices, weights, group_of_column, n
    )
    global_of_local = np.append(start + np.arange(n), halo_groups).astype(np.int32)
    columns = global_of_local[local_columns]
    summed = summed.astype(graph.weights.dtype)
    return Level(ShardGraph.build(comm, indptr, columns, summed, cell_starts), group, connected)


def _count(group: Array) -> int:
    return int(group.max(initial=-1)) + 1


def multigrid(graph: ShardGraph, shift: Array, levels: list[Level] | None = None) -> Preconditioner:
    """Return one V-cycle for L + diag(shift), which must be positive definite. Communicates.

    Groups follow the heavy edges, so it copes with the weights of late IRLS steps, which span many
    orders of magnitude and defeat the diagonal.
    """
    if levels is None:
        levels = coarsen(graph, graph.degree.astype(np.float64), DIRECT_NODES, 0)
    return _cycle(graph, shift, down_to(graph, levels, DIRECT_NODES))


def _cycle(graph: ShardGraph, shift: Array, levels: list[Level]) -> Preconditioner:
    if not levels:
        if graph.n_global <= MOST_DIRECT_NODES:
            return _direct(graph, shift)
        return jacobi(graph, shift)
    level = levels[0]
    coarse_shift = level.total(shift).astype(shift.dtype)
    solve_coarse = _cycle(level.graph, coarse_shift, levels[1:])
    ones = np.ones(graph.n, shift.dtype)
    restriction = sparse.csr_array(
        (ones, (level.group, np.arange(graph.n))), shape=(level.graph.n, graph.n)
    )
    smooth = jacobi(graph, shift, DAMPING)

    def cycle(R: Array, Z: Array) -> None:
        # Smooth. One block, `work`, holds each intermediate result in turn.
        smooth(R, Z)
        work = graph.product(Z, shift)
        np.subtract(R, work, out=work)
        # Correct on the coarser level.
        coarse_residual = restriction @ work
        correction = np.empty_like(coarse_residual)
        solve_coarse(coarse_residual, correction)
        correction.take(level.group, axis=0, out=work, mode="clip")
        Z += work
        # Smooth again.
        graph.product(Z, shift, out=work)
        np.subtract(R, work, out=work)
        smooth(work, work)
        Z += work

    return cycle


def _direct(graph: ShardGraph, shift: Array) -> Preconditioner:
    """Return an exact solver, for which every rank factorises the whole graph. Communicates."""
    W = graph.gather().astype(np.float64)
    # The small excess keeps the factorisation alive when the shift is below the weights' rounding.
    diagonal = W.sum(axis=1) * (1 + 1e-14) + graph.comm.concatenate(shift)
    A = sparse.csc_array(sparse.diags_array(diagonal) - W)
    factors = splu(A, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def solve(R: Array, Z: Array) -> None:
        whole = factors.solve(graph.comm.concatenate(R).astype(np.float64))
        Z[:] = whole[graph.start : graph.start + graph.n]

    return solve
