"""The published clustering, in float64 and run to its tolerance."""

from collections.abc import Generator

import numpy as np

from l1dist.errors import some
from l1dist.linalg.cg import Convergence
from l1dist.linalg.hierarchy import multigrid
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import gram, lobpcg, noise
from l1dist.models.irls import Model, irls, next_step
from l1dist.models.problem import Known, Nodes, Pause, Problem, Solution, State, one_hot
from l1dist.models.published import LARGE, STARVED, epsilon

Array = np.ndarray


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Minimise TV(Q) subject to QᵀDQ = I. Every node must have an edge."""
    graph, D, notes = nodes.graph, nodes.graph.degree, state.history.notes
    k, stopping, seed = problem.columns, problem.stopping, problem.seed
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
        start = _nearest_centre(Q, _farthest_rows(nodes, Q))
        return _k_means(nodes, Q, start, 30)

    first, later = (20, 5) if graph.n_global > LARGE else (300, 15)
    if not state.arrays:
        yield Pause("quadratic")
        # Spare vectors keep the last wanted one from stalling next to the first unwanted one.
        X = noise(graph, min(k + 3 + k // 5, graph.n_global), seed)
        eigenvectors(graph, X, first)
        Q = X[:, :k].copy()
        notes["eigenvalue"] /= unit
        state.arrays, state.history.rounds = {"Q": Q, "labels": rounded()}, [0]
        yield Pause(next_step(state))
    Q = state.arrays["Q"]
    model = Model(
        epsilon=lambda step: unit * epsilon(step),
        improve=lambda weighted: eigenvectors(weighted, Q, later),
        decide=lambda: _k_means(nodes, Q, state.arrays["labels"], 1),
        watch_objective=True,
    )
    yield from irls(nodes, state, model, stopping)
    labels = rounded()
    sizes = nodes.sizes(labels, k)
    if (starved := sizes < STARVED * sizes.mean()).any():
        state.history.warnings.append(
            f"the published model collapsed: {starved.sum()} of the {k} clusters are tiny "
            f"({some(sizes[starved].astype(int).tolist())} rows); use the default method"
        )
    centre = _centres_of(nodes, Q, labels)[labels]
    away = np.linalg.norm(Q - centre, axis=1) / np.maximum(np.linalg.norm(centre, axis=1), 1e-300)
    return Solution(labels, 1 / (1 + 4 * away), Q)


def _farthest_rows(nodes: Nodes, Q: Array) -> Array:
    """c rows of Q that span it best (pivoted QR): one from each cluster, whatever Q's rotation."""
    comm, c = nodes.graph.comm, Q.shape[1]
    left, picked = Q.copy(), []
    for _ in range(c):
        # Rounding makes ties of rows that differ only by noise; the earliest row wins those.
        norms = np.einsum("ij,ij->i", left, left)
        best = comm.allreduce(norms.max(initial=0), np.maximum)
        rows = np.where(norms >= best * (1 - 1e-3), nodes.first, np.inf)
        mine = nodes.first == comm.allreduce(rows.min(initial=np.inf), np.minimum)
        row, rest = comm.allreduce(np.stack([Q[mine].sum(axis=0), left[mine].sum(axis=0)]))
        picked.append(row)
        left -= np.outer(left @ rest, rest / max(rest @ rest, 1e-300))
    return np.array(picked)


def _nearest_centre(Q: Array, centres: Array) -> Array:
    return (Q @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1).astype(np.int32)


def _centres_of(nodes: Nodes, Q: Array, labels: Array) -> Array:
    graph, c = nodes.graph, Q.shape[1]
    volume = graph.comm.allreduce(np.bincount(labels, graph.degree, c))
    sums = gram(graph, one_hot(labels, c, Q.dtype), graph.degree, Q)
    return sums / np.maximum(volume, 1e-300)[:, None]


def _k_means(nodes: Nodes, Q: Array, labels: Array, iterations: int) -> Array:
    """Lloyd's iterations on the rows of Q, weighted by degree. No cluster is emptied."""
    for _ in range(iterations):
        moved = _nearest_centre(Q, _centres_of(nodes, Q, labels))
        if not nodes.sizes(moved, Q.shape[1]).all():
            break
        changed, labels = nodes.graph.comm.allreduce((moved != labels).sum()), moved
        if not changed:
            break
    return labels
