"""The published algorithm for both jobs, in float64 and run to its tolerance."""

from collections.abc import Generator

import numpy as np

from l1dist.errors import some
from l1dist.linalg.cg import Convergence, cg
from l1dist.linalg.hierarchy import multigrid
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import lobpcg, noise
from l1dist.models.clustering import rounding
from l1dist.models.irls import Model, irls, next_step
from l1dist.models.problem import Nodes, Pause, RowLabels, Solution, State, Stopping

Array = np.ndarray

STOPPING = Stopping(max_iter=200, tol=1e-5)
FIDELITY = 100.0
# ε starts near the size of a row of Q and shrinks by this factor each step. Shrinking faster
# freezes edges before they have settled, which costs more steps than it saves.
SHRINK, LAST_EPSILON = 0.7, 1e-7
# A class or cluster with less than this part of its expected share has collapsed.
STARVED = 0.1


def _epsilon(step: int) -> float:
    return max(0.3 * SHRINK**step, LAST_EPSILON)


def cluster(
    nodes: Nodes, k: int, stopping: Stopping, seed: int, state: State
) -> Generator[Pause, None, Solution]:
    """Minimise TV(Q) subject to QᵀDQ = I. Every node must have an edge."""
    graph, D, notes = nodes.graph, nodes.graph.degree, state.history.notes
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
        start = rounding.nearest_centre(Q, rounding.farthest_rows(nodes, Q))
        return rounding.k_means(nodes, Q, start, 30)

    if not state.arrays:
        # Spare vectors keep the last wanted one from stalling next to the first unwanted one.
        X = noise(graph, min(k + 3 + k // 5, graph.n_global), seed)
        eigenvectors(graph, X, 300)
        Q = X[:, :k].copy()
        notes["eigenvalue"] /= unit
        state.arrays, state.history.rounds = {"Q": Q, "labels": rounded()}, [0]
        yield Pause(next_step(state))
    Q = state.arrays["Q"]
    model = Model(
        epsilon=lambda step: unit * _epsilon(step),
        improve=lambda weighted: eigenvectors(weighted, Q, 15),
        decide=lambda: rounding.k_means(nodes, Q, state.arrays["labels"], 1),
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
    centre = rounding.centres_of(nodes, Q, labels)[labels]
    away = np.linalg.norm(Q - centre, axis=1) / np.maximum(np.linalg.norm(centre, axis=1), 1e-300)
    return Solution(labels, 1 / (1 + 4 * away), Q)


def label(
    nodes: Nodes, given: RowLabels, c: int, fidelity: float | None, stopping: Stopping, state: State
) -> Generator[Pause, None, Solution]:
    """Minimise TV(Q) + Tr (Q − Y)ᵀ U (Q − Y). Every component must have a label."""
    graph = nodes.graph
    votes = given.votes(graph.n, c, np.float64)
    labelled = votes.any(axis=1)
    Y = votes[labelled] / votes[labelled].sum(axis=1, keepdims=True)
    weight = fidelity or FIDELITY
    U = np.where(labelled, weight, 0.0)

    def solve(weighted: ShardGraph, tol: float = 1e-2, iterations: int = 30) -> Convergence:
        B = np.zeros_like(Q)
        B[labelled] = weight * Y
        return cg(
            weighted, U, B, Q, tol=tol, max_iter=iterations, precondition=multigrid(weighted, U)
        )

    def decide() -> Array:
        return Q.argmax(axis=1).astype(np.int32)

    if not state.arrays:
        Q = np.zeros((graph.n, c))
        solve(graph, 1e-8, 300)
        state.arrays, state.history.rounds = {"Q": Q, "labels": decide()}, [0]
        yield Pause(next_step(state))
    Q = state.arrays["Q"]
    model = Model(
        epsilon=_epsilon,
        improve=solve,
        decide=decide,
        penalty=lambda: weight * float(np.square(Q[labelled] - Y).sum()),
        watch_objective=True,
    )
    yield from irls(nodes, state, model, stopping)
    labels = decide()
    won, counts = (
        nodes.sizes(np.where(labelled, -1, labels), c),
        graph.comm.allreduce(Y.sum(axis=0)),
    )
    if (starved := won < np.floor(STARVED * won.sum() * counts / counts.sum())).any():
        state.history.warnings.append(
            f"the published model collapsed: {starved.sum()} of the {c} classes hold little more "
            f"than their labelled rows, and one has {won.max() / won.sum():.0%} of the others; "
            "give more labels, or use the default method"
        )
    P = np.maximum(Q, 1e-12)
    P /= P.sum(axis=1, keepdims=True)
    return Solution(labels, P.max(axis=1), Q, P)
