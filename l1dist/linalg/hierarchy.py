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
# Multigrid factorises the first level of at most this many nodes. A level has a node for each
# cell at least, so the last one of a huge graph is larger, and is only smoothed.
DIRECT_NODES, MOST_DIRECT_NODES = 1_000, 3_000
DAMPING = 0.85


@dataclass(frozen=True)
class Level:
    """`graph` is the level above with each of its local nodes merged into `group[node]`."""

    graph: ShardGraph
    group: Array
    connected: bool = True  # whether the groups follow edges

    def total(self, values: Array) -> Array:
        """Values of the level above, summed by group."""
        return np.bincount(self.group, values, self.graph.n)


def coarsen(graph: ShardGraph, volume: Array, limit: int, seed: int) -> list[Level]:
    """Ever smaller levels, until one has at most `limit` nodes or one a cell. Communicates."""
    levels: list[Level] = []
    while graph.n_global > limit:
        level = _contracted(graph, volume, seed + len(levels))
        if level.graph.n_global == graph.n_global:
            break
        levels.append(level)
        graph, volume = level.graph, level.total(volume)
    return levels


def down_to(graph: ShardGraph, levels: list[Level], limit: int) -> list[Level]:
    """The first of `levels`, as `coarsen` would have given them for a higher limit."""
    above = [graph, *(level.graph for level in levels)]
    return [level for level, finer in zip(levels, above, strict=False) if finer.n_global > limit]


def lift(levels: list[Level], values: Array) -> Array:
    """Values of the last level's local nodes, copied to the nodes that they stand for."""
    for level in reversed(levels):
        values = values[level.group]
    return values


def _contracted(graph: ShardGraph, volume: Array, seed: int) -> Level:
    comm, weights = graph.comm, graph.weights.astype(np.float32, copy=False)
    cells = list(zip(graph.cells[:-1], graph.cells[1:], strict=True))
    groups = [
        aggregate(graph.indptr, graph.indices, weights, volume, *cell, seed) for cell in cells
    ]
    connected = bool(comm.allreduce(sum(map(_count, groups))) <= LEAST_SHRINKAGE * graph.n_global)
    if not connected:
        groups = [np.arange(stop - start, dtype=np.int32) // GROUP_SIZE for start, stop in cells]
    firsts = offsets([_count(group) for group in groups])
    group = np.concatenate([[], *map(np.add, groups, firsts)]).astype(np.int32)
    n = int(firsts[-1])
    start = comm.concatenate(np.array([n]))[: comm.rank].sum()
    foreign, place = np.unique(graph.halo.fetch(group + start), return_inverse=True)
    indptr, local, summed = contract(
        graph.indptr, graph.indices, weights, np.append(group, n + place), n
    )
    columns = np.append(start + np.arange(n), foreign).astype(np.int32)[local]
    coarse = ShardGraph.build(comm, indptr, columns, summed.astype(graph.weights.dtype), firsts)
    return Level(coarse, group, connected)


def _count(group: Array) -> int:
    return int(group.max(initial=-1)) + 1


def multigrid(graph: ShardGraph, shift: Array, levels: list[Level] | None = None) -> Preconditioner:
    """One V-cycle for L + diag(shift), which must be positive definite. Communicates.

    Groups follow the heavy edges, so it copes with the weights of late IRLS steps, which span many
    orders of magnitude and defeat the diagonal.
    """
    if levels is None:
        levels = coarsen(graph, graph.degree.astype(np.float64), DIRECT_NODES, 0)
    return _cycle(graph, shift, down_to(graph, levels, DIRECT_NODES))


def _cycle(graph: ShardGraph, shift: Array, levels: list[Level]) -> Preconditioner:
    if not levels:
        return (_direct if graph.n_global <= MOST_DIRECT_NODES else jacobi)(graph, shift)
    level, n = levels[0], graph.n
    below = _cycle(level.graph, level.total(shift).astype(shift.dtype), levels[1:])
    summing = sparse.csr_array(
        (np.ones(n, shift.dtype), (level.group, np.arange(n))), shape=(level.graph.n, n)
    )
    smooth = jacobi(graph, shift, DAMPING)

    def cycle(R: Array, Z: Array) -> None:
        smooth(R, Z)
        left = graph.product(Z, shift)
        coarse = summing @ np.subtract(R, left, out=left)
        correction = np.empty_like(coarse)
        below(coarse, correction)
        Z += correction.take(level.group, axis=0, out=left, mode="clip")
        smooth(np.subtract(R, graph.product(Z, shift, out=left), out=left), left)
        Z += left

    return cycle


def _direct(graph: ShardGraph, shift: Array) -> Preconditioner:
    W = graph.gather().astype(np.float64)
    # The small excess keeps the factorisation alive when the shift is below the weights' rounding.
    diagonal = W.sum(axis=1) * (1 + 1e-14) + graph.comm.concatenate(shift)
    A = sparse.csc_array(sparse.diags_array(diagonal) - W)
    factors = splu(A, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})

    def solve(R: Array, Z: Array) -> None:
        whole = factors.solve(graph.comm.concatenate(R).astype(np.float64))
        Z[:] = whole[graph.start : graph.start + graph.n]

    return solve
