"""A few steps of the ℓ1 problem on the full graph, by IRLS with LOBPCG, from given clusters.

With few clusters, Q has a column for each. Many clusters share a few columns, and adjacent ones
seldom get the same. A boundary then costs what it would with a column each, and a node takes the
cluster around it whose column is highest. Everything here communicates.
"""

from collections.abc import Generator

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.blocks import normalise
from l1dist.linalg.cg import Convergence
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import gram, lobpcg, orthonormalise
from l1dist.models.clustering import coarse, counting
from l1dist.models.clustering.coarse import CoarseGraph
from l1dist.models.irls import Model, irls, next_step, schedule
from l1dist.models.problem import Nodes, Pause, Problem, Solution, State, Stopping, one_hot

Array = np.ndarray

STOPPING = Stopping(max_iter=8, tol=2e-3)
# Up to this many clusters have a column each, and more share them.
COLUMNS = 16
# The smoothing ε of the first steps, in units of 1/√ΣD, which is the size of a row of Q.
EPSILONS = (10.0, 1.0)
# Few on purpose: run to convergence, the eigenvectors drift to small, barely attached pockets.
INNER_ITERATIONS = 2
# IRLS sees only the graph. So it moves a node from its previous cluster, or from the one that the
# features gave it, only if its membership of another is higher by this much, where 1 is certainty.
ANCHOR_MARGIN = 0.9


def begin(nodes: Nodes, state: State, start: Array, anchored: Array) -> Pause:
    """Put the clusters `start` into the state, and return the pause before the first step.

    The nodes of the mask `anchored` will leave their cluster only by a wide margin.
    """
    graph = nodes.graph
    k = counting.cluster_count(graph.comm, start)
    column = start
    if k > COLUMNS:
        clusters = coarse.gather(nodes, start)
        column = graph.comm.from_root(lambda: _colouring(clusters, COLUMNS))[start]
    volume = graph.comm.allreduce(np.bincount(column, graph.degree, min(k, COLUMNS)))
    Q = one_hot(column, len(volume)) * volume.astype(np.float32) ** -0.5
    state.arrays |= {
        "Q": Q,
        "labels": start,
        "start": start,
        "column": column,
        "anchored": anchored,
    }
    state.history.notes["clusters"] = k
    state.history.rounds = [0]
    return Pause(next_step(state))


def refine(
    nodes: Nodes, problem: Problem, state: State, fewest: int
) -> Generator[Pause, None, Solution]:
    """Run IRLS from what `begin` left in the state, and return the clusters.

    A cluster that a step would halve, or leave with under `fewest` rows, keeps its nodes.
    """
    graph = nodes.graph
    comm = graph.comm
    D = graph.degree
    Q = state.arrays["Q"]
    start = state.arrays["start"]
    column = state.arrays["column"]
    anchored = np.flatnonzero(state.arrays["anchored"])
    k = state.history.notes["clusters"]
    c = Q.shape[1]

    column_of_cluster = np.zeros(k, np.int32)
    column_of_cluster[start] = column
    column_of_cluster = comm.allreduce(column_of_cluster, np.maximum)
    volume = comm.allreduce(np.bincount(column, D, c))
    least_rows = np.maximum(nodes.sizes(start, k) / 2, fewest)
    total_rows = nodes.total_rows()
    refused = False

    def memberships() -> Array:
        """Return Q rotated onto the starting indicators, and scaled so that those are 0 or 1."""
        overlap = gram(graph, Q, D, one_hot(column, c)) / np.sqrt(volume)
        U, _, Vt = np.linalg.svd(overlap)
        M = Q @ (U @ Vt * np.sqrt(volume)).astype(np.float32)
        M[anchored, column[anchored]] += ANCHOR_MARGIN
        return M

    def improve(weighted: ShardGraph) -> Convergence:
        return lobpcg(weighted, D, Q, tol=0, max_iter=INNER_ITERATIONS)[1]

    def decide() -> Array:
        nonlocal refused
        M = memberships()
        before = state.arrays["labels"]
        wanted = M.argmax(axis=1).astype(np.int32)
        if c < k:
            labels = counting.with_halo(graph, before)
            _best_nearby(graph.indptr, graph.indices, labels, start, column_of_cluster, M, wanted)
        allowed = counting.keeping_sizes(comm, nodes.rows, before, wanted, least_rows)
        held_back = comm.allreduce(nodes.rows[allowed != wanted].sum())
        refused = bool(held_back > problem.stopping.tol * total_rows)
        return allowed

    unit = volume.sum() ** -0.5 * (c / k) ** 0.5  # a shared column has lower values
    model = Model(
        epsilon=schedule(*(value * unit for value in EPSILONS)),
        improve=improve,
        decide=decide,
        refused=lambda: refused,
        least_steps=1 if "continued" in state.history.figures else len(EPSILONS),
    )
    yield from irls(nodes, state, model, problem.stopping)

    labels = state.arrays["labels"]
    M = memberships()
    confidence = _confidence(graph, column_of_cluster[labels], M)
    if c == k:
        return Solution(labels, confidence, Q)
    if "scores" in problem.keep:
        return Solution(labels, confidence, _full_scores(graph, labels, column_of_cluster, M))
    return Solution(labels, confidence, None)


def _colouring(clusters: CoarseGraph, columns: int) -> Array:
    """Return a column for each cluster, by greedy colouring.

    The largest cluster chooses first. Each takes the column to whose clusters it has the least
    edge weight, and among such columns the emptiest.
    """
    W = clusters.W
    column = np.full(len(clusters), columns, np.int32)  # one past the last stands for none yet
    nodes_in_column = np.zeros(columns)
    for cluster in np.argsort(-clusters.count, kind="stable").tolist():
        edges = slice(W.indptr[cluster], W.indptr[cluster + 1])
        link = np.bincount(column[W.indices[edges]], W.data[edges], columns + 1)[:columns]
        column[cluster] = np.lexsort((nodes_in_column, link))[0]
        nodes_in_column[column[cluster]] += clusters.count[cluster]
    return column


def _confidence(graph: ShardGraph, column: Array, M: Array) -> Array:
    """Return the share that each node's `column` has in the memberships M two edges away.

    The node's own row of M would say little, since ℓ1 drives it to 0 or 1.
    """
    nearby = graph.walk(M, 2)
    nearby.clip(1e-6, out=nearby)
    return normalise(nearby)[np.arange(len(nearby)), column]


def _full_scores(graph: ShardGraph, labels: Array, column_of_cluster: Array, M: Array) -> Array:
    """Return an orthonormal Q with a column for each cluster, from the shared columns of M.

    A cluster's column holds its memberships on its own nodes and on their neighbours.
    """
    own = np.arange(graph.n)
    node = np.append(own, np.repeat(own, np.diff(graph.indptr)))
    cluster = np.append(labels, counting.with_halo(graph, labels)[graph.indices])
    shape = (graph.n, len(column_of_cluster))
    near = sparse.csr_array((np.ones(len(node), bool), (node, cluster)), shape=shape).tocoo()

    # A membership in the column of the node's own cluster belongs to no other cluster.
    is_own = near.col == labels[near.row]
    in_other_column = column_of_cluster[near.col] != column_of_cluster[labels[near.row]]
    kept = is_own | in_other_column
    node = near.row[kept]
    cluster = near.col[kept]
    Q = np.zeros(shape, np.float32)
    Q[node, cluster] = M[node, column_of_cluster[cluster]]
    orthonormalise(graph, graph.degree, Q)
    return Q


@njit(cache=True, nogil=True)
def _best_nearby(
    indptr: Array, indices: Array, labels: Array, start: Array, column: Array, M: Array, out: Array
) -> None:
    """Write to `out` the cluster whose column is highest in each node's row of M.

    The node's starting cluster, its present one and its neighbours' are tried in that order. Of
    clusters that share a column, the first wins.
    """
    for i in range(len(out)):
        best = start[i]
        if M[i, column[labels[i]]] > M[i, column[best]]:
            best = labels[i]
        for e in range(indptr[i], indptr[i + 1]):
            label = labels[indices[e]]
            if M[i, column[label]] > M[i, column[best]]:
                best = label
        out[i] = best
