"""Running solver code on a SciPy graph cut into shards."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.partition import split_cells
from l1dist.linalg.threads import run_ranks
from l1dist.models.problem import Nodes, RowLabels
from l1dist.runtime.base import advance

CELLS = 6
# Seven shards of six cells leave one shard empty.
on_shards = pytest.mark.parametrize("shards", [1, 2, 7])


def sharded(W, shards, program, dtype=np.float64):
    """`program(graph, rows)` on each shard, where `rows` is the slice that the shard owns."""
    W = sparse.csr_array(W)
    cells = np.linspace(0, W.shape[0], CELLS + 1).astype(np.int64)
    cuts = split_cells(np.diff(cells), shards)

    def rank(comm):
        mine = cells[cuts[comm.rank] : cuts[comm.rank + 1] + 1]
        part = W[mine[0] : mine[-1]]
        arrays = part.indptr.astype(np.int64), part.indices.astype(np.int32)
        graph = ShardGraph.build(comm, *arrays, part.data.astype(dtype), mine - mine[0])
        return program(graph, slice(mine[0], mine[-1]))

    return run_ranks(shards, rank)


def nodes_of(W, graph, rows):
    component = connected_components(W)[1]
    component = np.argsort(np.argsort(-np.bincount(component), kind="stable"))[component]
    first = np.arange(rows.start, rows.stop, dtype=np.int32)
    return Nodes(graph, np.ones(graph.n, np.int32), first, component[rows])


def labels_of(y, rows):
    nodes = np.flatnonzero(y[rows] >= 0)
    return RowLabels(nodes + rows.start, nodes, y[rows][nodes])


def finish(steps):
    while not (outcome := advance(steps))[0]:
        pass
    return outcome[1]


def laplacian(W):
    return sparse.diags_array(W.sum(axis=1)) - W


def variation(W, Q, epsilon=0.0):
    edges = sparse.triu(W).tocoo()
    return edges.data @ np.sqrt(np.square(Q[edges.row] - Q[edges.col]).sum(axis=1) + epsilon**2)
