"""The published labelling, in float64 and run to its tolerance."""

from collections.abc import Generator

import numpy as np

from l1dist.linalg.blocks import normalise
from l1dist.linalg.cg import Convergence, cg
from l1dist.linalg.hierarchy import multigrid
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.irls import Model, irls, next_step
from l1dist.models.labelling.evidence import lead, of_probabilities
from l1dist.models.labelling.folds import FEWEST_HELD, Guesses, Labels
from l1dist.models.labelling.task import ClassEstimate, LabelTask
from l1dist.models.problem import Nodes, Pause, RowLabels, State, Stopping
from l1dist.models.published import LARGE, STARVED, epsilon

Array = np.ndarray

FIDELITY = 100.0


def estimate(task: LabelTask) -> Generator[Pause, None, ClassEstimate]:
    """Solve with all the labels, then without each fold until enough are held out. Communicates."""
    graph = task.nodes.graph
    labels = task.labels
    problem = task.problem
    dense = Shortlist(labels.c)

    def solve(some: Labels, state: State) -> Generator[Pause, None, Array]:
        mine = some.local(graph)
        given = RowLabels(mine.rows, mine.nodes, mine.codes)
        return label(task.nodes, given, labels.c, problem.fidelity, problem.stopping, state)

    Q = yield from solve(labels, task.state)
    task.state.arrays.clear()

    guesses = Guesses.none(len(labels.rows))
    component = task.core.nodes.component[task.core.labels.nodes]
    for fold in labels.folds:
        if guesses.tried.sum() >= FEWEST_HELD:
            break
        of_fold = State()
        for _ in solve(labels.without(fold), of_fold):
            yield Pause("folds")
        held = (labels.fold == fold) & np.isin(component, component[labels.fold != fold])
        P = graph.comm.concatenate(of_fold.arrays["Q"][labels.where(held).local(graph).nodes])
        guesses.record(np.flatnonzero(held), labels.codes[held], dense, normalise(P.clip(1e-12)))
    P = normalise(Q.clip(1e-12))
    return ClassEstimate(dense.best(Q), dense, Q, P, lead(of_probabilities(P)), guesses)


def label(
    nodes: Nodes, given: RowLabels, c: int, fidelity: float | None, stopping: Stopping, state: State
) -> Generator[Pause, None, Array]:
    """Return the Q that minimises TV(Q) + Tr (Q − Y)ᵀ U (Q − Y). Communicates.

    Every component must have a label.
    """
    graph = nodes.graph
    votes = given.votes(graph.n, c, np.float64)
    labelled = votes.any(axis=1)
    Y = votes[labelled] / votes[labelled].sum(axis=1, keepdims=True)
    weight = fidelity or FIDELITY
    U = np.where(labelled, weight, 0.0)
    is_large = graph.n_global > LARGE

    def solve(weighted: ShardGraph, tol: float, iterations: int) -> Convergence:
        B = np.zeros_like(Q)
        B[labelled] = weight * Y
        precondition = multigrid(weighted, U)
        return cg(weighted, U, B, Q, tol=tol, max_iter=iterations, precondition=precondition)

    def improve(weighted: ShardGraph) -> Convergence:
        if is_large:
            return solve(weighted, tol=1e-1, iterations=4)
        return solve(weighted, tol=1e-2, iterations=30)

    def decide() -> Array:
        return Q.argmax(axis=1).astype(np.int32)

    if not state.arrays:  # IRLS starts from the solution of the quadratic problem
        yield Pause("quadratic")
        Q = np.zeros((graph.n, c))
        if is_large:
            solve(graph, tol=1e-3, iterations=30)
        else:
            solve(graph, tol=1e-8, iterations=300)
        state.arrays = {"Q": Q, "labels": decide()}
        state.history.rounds = [0]
        yield Pause(next_step(state))
    Q = state.arrays["Q"]
    model = Model(
        epsilon=epsilon,
        improve=improve,
        decide=decide,
        penalty=lambda: weight * float(np.square(Q[labelled] - Y).sum()),
        watch_objective=True,
    )
    yield from irls(nodes, state, model, stopping)

    won = nodes.sizes(np.where(labelled, -1, decide()), c)
    counts = graph.comm.allreduce(Y.sum(axis=0))
    starved = won < np.floor(STARVED * won.sum() * counts / counts.sum())
    if starved.any():
        state.history.failures["collapse"] = (
            f"the published model collapsed: {starved.sum()} of the {c} classes hold little "
            f"more than their labelled rows, and one has {won.max() / won.sum():.0%} of the "
            "others; give more labels, or use the default method"
        )
    return Q
