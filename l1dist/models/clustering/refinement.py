"""The ℓ1 problem on the full graph, by IRLS with LOBPCG, from given clusters.

Q has a column for each of a few clusters. Many clusters share a few columns, adjacent ones
seldom the same: a boundary then costs what it would in a Q with a column each, and a node takes
the cluster around it whose column is highest. Everything here communicates.
"""

from collections.abc import Generator

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.blocks import normalise
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import gram, lobpcg, orthonormalise
from l1dist.models.clustering import pieces, tallies
from l1dist.models.irls import Model, irls, next_step, schedule
from l1dist.models.problem import Nodes, Pause, Problem, Solution, State, Stopping, one_hot

Array = np.ndarray

STOPPING = Stopping(max_iter=8, tol=2e-3)
# Up to this many clusters have a column each, and more share them.
COLUMNS = 16
# In units of 1/√ΣD, the size of a row of Q.
EPSILONS = (10.0, 1.0)
# Few on purpose: run to convergence, the eigenvectors drift to small, barely attached pockets.
INNER_ITERATIONS = 2
# IRLS sees only the graph. It moves a row from its previous cluster, or from the one that the
# features gave it, only if another leads by this much, where 1 is certainty.
LOYALTY = 0.9


def begin(nodes: Nodes, state: State, start: Array, anchored: Array) -> Pause:
    """Put the clusters `start` into the state. The `anchored` nodes lean to theirs."""
    graph, column = nodes.graph, start
    k = state.history.notes["clusters"] = tallies.count(graph.comm, start)
    if k > COLUMNS:
        clusters = pieces.gather(nodes, start)
        column = graph.comm.from_root(lambda: _coloured(clusters, COLUMNS))[start]
    volume = graph.comm.allreduce(np.bincount(column, graph.degree, min(k, COLUMNS)))
    Q = one_hot(column, len(volume)) * volume.astype(np.float32) ** -0.5
    state.arrays |= {
        "Q": Q,
        "labels": start,
        "start": start,
        "column": column,
        "anchored": anchored,
    }
    state.history.rounds = [0]
    return Pause(next_step(state))


def refine(
    nodes: Nodes, problem: Problem, state: State, fewest: int
) -> Generator[Pause, None, Solution]:
    """Run IRLS from what `begin` left.

    A cluster that a step would halve, or leave under `fewest` rows, keeps its nodes.
    """
    graph, comm, D = nodes.graph, nodes.graph.comm, nodes.graph.degree
    Q, start, column = (state.arrays[name] for name in ("Q", "start", "column"))
    k, c = state.history.notes["clusters"], Q.shape[1]
    column_of = np.zeros(k, np.int32)
    column_of[start] = column
    column_of = comm.allreduce(column_of, np.maximum)
    volume = comm.allreduce(np.bincount(column, D, c))
    least = np.maximum(nodes.sizes(start, k) / 2, fewest)
    loyal, total, refused = np.flatnonzero(state.arrays["anchored"]), nodes.total_rows(), False

    def memberships() -> Array:
        """Q rotated onto the starting indicators, and scaled so that those would be 0 or 1."""
        overlap = gram(graph, Q, D, one_hot(column, c)) / np.sqrt(volume)
        U, _, Vt = np.linalg.svd(overlap)
        M = Q @ (U @ Vt * np.sqrt(volume)).astype(np.float32)
        M[loyal, column[loyal]] += LOYALTY
        return M

    def decide() -> Array:
        nonlocal refused
        M, before = memberships(), state.arrays["labels"]
        wanted = M.argmax(axis=1).astype(np.int32)
        if c < k:
            around = tallies.extended(graph, before)
            _highest_around(graph.indptr, graph.indices, around, start, column_of, M, wanted)
        labels = tallies.at_least(comm, nodes.rows, before, wanted, least)
        held = comm.allreduce(nodes.rows[labels != wanted].sum())
        refused = bool(held > problem.stopping.tol * total)
        return labels

    unit = volume.sum() ** -0.5 * (c / k) ** 0.5  # a shared column has lower values
    model = Model(
        epsilon=schedule(*(value * unit for value in EPSILONS)),
        improve=lambda weighted: lobpcg(weighted, D, Q, tol=0, max_iter=INNER_ITERATIONS)[1],
        decide=decide,
        refused=lambda: refused,
        least_steps=1 if "continued" in state.history.figures else len(EPSILONS),
    )
    yield from irls(nodes, state, model, problem.stopping)
    labels, M = state.arrays["labels"], memberships()
    confidence = _confidence(graph, column_of[labels], M)
    if c == k:
        return Solution(labels, confidence, Q)
    scores = _unfolded(graph, labels, column_of, M) if "scores" in problem.keep else None
    return Solution(labels, confidence, scores)


def _coloured(clusters: pieces.Pieces, columns: int) -> Array:
    """A column for each cluster, the largest first: the one with least weight to it so far."""
    W, column, used = clusters.W, np.full(len(clusters), columns, np.int32), np.zeros(columns)
    for a in np.argsort(-clusters.count, kind="stable").tolist():
        edges = slice(W.indptr[a], W.indptr[a + 1])
        clash = np.bincount(column[W.indices[edges]], W.data[edges], columns + 1)[:columns]
        column[a] = np.lexsort((used, clash))[0]
        used[column[a]] += clusters.count[a]
    return column


def _confidence(graph: ShardGraph, column: Array, M: Array) -> Array:
    """The share of a node's column in the memberships M two edges away.

    The node's own row would say little, since ℓ1 drives it to 0 or 1.
    """
    M = graph.walk(M, 2)
    return normalise(M.clip(1e-6, out=M))[np.arange(len(M)), column]


def _unfolded(graph: ShardGraph, labels: Array, column_of: Array, M: Array) -> Array:
    """A Q with a column for each cluster: its memberships on and next to it, made orthonormal."""
    own, around = np.arange(graph.n), tallies.extended(graph, labels)[graph.indices]
    rows = np.append(own, np.repeat(own, np.diff(graph.indptr)))
    near = (
        sparse.coo_array(
            (np.ones(len(rows), bool), (rows, np.append(labels, around))),
            shape=(graph.n, len(column_of)),
        )
        .tocsr()
        .tocoo()
    )
    # Of the clusters that share a column, only the node's own takes it.
    meant = (near.col == labels[near.row]) | (column_of[near.col] != column_of[labels[near.row]])
    rows, clusters = near.row[meant], near.col[meant]
    Q = np.zeros(near.shape, np.float32)
    Q[rows, clusters] = M[rows, column_of[clusters]]
    orthonormalise(graph, graph.degree, Q)
    return Q


@njit(cache=True, nogil=True)
def _highest_around(
    indptr: Array, indices: Array, labels: Array, start: Array, column: Array, M: Array, out: Array
) -> None:
    """Of clusters that share a column, the first met wins: the node's own, if it is one."""
    for i in range(len(out)):
        best = start[i]
        if M[i, column[labels[i]]] > M[i, column[best]]:
            best = labels[i]
        for e in range(indptr[i], indptr[i + 1]):
            label = labels[indices[e]]
            if M[i, column[label]] > M[i, column[best]]:
                best = label
        out[i] = best
