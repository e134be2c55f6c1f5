"""The published clustering, in float64 and run to its tolerance."""

from collections.abc import Generator

import numpy as np

from l1dist.errors import some
from l1dist.linalg.cg import Convergence
from l1dist.linalg.hierarchy import multigrid
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import gram, lobpcg, noise
from l1dist.models.clustering import kmeans
from l1dist.models.irls import Model, irls, next_step
from l1dist.models.problem import Known, Nodes, Pause, Problem, Solution, State, one_hot
from l1dist.models.published import LARGE, STARVED, epsilon

Array = np.ndarray


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Return the clusters of the Q that minimises TV(Q) under QᵀDQ = I. Every node has an edge."""
    graph = nodes.graph
    D = graph.degree
    k = problem.columns
    notes = state.history.notes
    unit = float(graph.comm.allreduce(D.sum())) ** -0.5

    def eigenvectors(weighted: ShardGraph, X: Array, iterations: int) -> Convergence:
        # The shift makes the preconditioner definite; near the wanted eigenvalues it costs nothing.
        precondition = multigrid(weighted, max(notes.get("eigenvalue", 0), 1e-5) * D / 2)
        values, ended = lobpcg(
            weighted, D, X, tol=1e-4, max_iter=iterations, precondition=precondition
        )
        notes["eigenvalue"] = float(values[k - 1])
        return ended

    def rounded() -> Array:
        start = kmeans.nearest(Q, _farthest_rows(nodes, Q))
        return _k_means(nodes, Q, start, 30)

    large = graph.n_global > LARGE
    first_iterations = 20 if large else 300
    later_iterations = 5 if large else 15
    if not state.arrays:
        yield Pause("quadratic")
        # Spare vectors keep the last wanted one from stalling next to the first unwanted one.
        X = noise(graph, min(k + 3 + k // 5, graph.n_global), problem.seed)
        eigenvectors(graph, X, first_iterations)
        Q = X[:, :k].copy()
        notes["eigenvalue"] /= unit
        state.arrays = {"Q": Q, "labels": rounded()}
        state.history.rounds = [0]
        yield Pause(next_step(state))
    Q = state.arrays["Q"]
    model = Model(
        epsilon=lambda step: unit * epsilon(step),
        improve=lambda weighted: eigenvectors(weighted, Q, later_iterations),
        decide=lambda: _k_means(nodes, Q, state.arrays["labels"], 1),
        watch_objective=True,
    )
    yield from irls(nodes, state, model, problem.stopping)
    labels = rounded()
    sizes = nodes.sizes(labels, k)
    starved = sizes < STARVED * sizes.mean()
    if starved.any():
        state.history.failures["collapse"] = (
            f"the published model collapsed: {starved.sum()} of the {k} clusters are tiny "
            f"({some(sizes[starved].astype(int).tolist())} rows); use the default method"
        )
    centre = _centres_of(nodes, Q, labels)[labels]
    away = np.linalg.norm(Q - centre, axis=1) / np.maximum(np.linalg.norm(centre, axis=1), 1e-300)
    return Solution(labels, 1 / (1 + 4 * away), Q)


def _farthest_rows(nodes: Nodes, Q: Array) -> Array:
    """Return the rows of Q that span it best, by pivoted QR: one from each cluster."""
    comm = nodes.graph.comm
    left = Q.copy()
    picked = []
    for _ in range(Q.shape[1]):
        # Rounding makes ties of rows that differ only by noise; the earliest row wins those.
        norms = np.einsum("ij,ij->i", left, left)
        best = comm.allreduce(norms.max(initial=0), np.maximum)
        rows = np.where(norms >= best * (1 - 1e-3), nodes.first, np.inf)
        mine = nodes.first == comm.allreduce(rows.min(initial=np.inf), np.minimum)
        row, rest = comm.allreduce(np.stack([Q[mine].sum(axis=0), left[mine].sum(axis=0)]))
        picked.append(row)
        left -= np.outer(left @ rest, rest / max(rest @ rest, 1e-300))
    return np.array(picked)


def _centres_of(nodes: Nodes, Q: Array, labels: Array) -> Array:
    graph = nodes.graph
    c = Q.shape[1]
    volume = graph.comm.allreduce(np.bincount(labels, graph.degree, c))
    sums = gram(graph, one_hot(labels, c, Q.dtype), graph.degree, Q)
    return sums / np.maximum(volume, 1e-300)[:, None]


def _k_means(nodes: Nodes, Q: Array, labels: Array, iterations: int) -> Array:
    """Return `labels` after Lloyd's steps on Q, weighted by degree. No cluster is emptied."""
    for _ in range(iterations):
        moved = kmeans.nearest(Q, _centres_of(nodes, Q, labels))
        if not nodes.sizes(moved, Q.shape[1]).all():
            break
        changed = nodes.graph.comm.allreduce((moved != labels).sum())
        labels = moved
        if not changed:
            break
    return labels
