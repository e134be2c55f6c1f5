"""The published labelling, in float64 and run to its tolerance."""

from collections.abc import Generator

import numpy as np

from l1dist.linalg.blocks import normalise
from l1dist.linalg.cg import Convergence, cg
from l1dist.linalg.hierarchy import Level, multigrid
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.irls import Model, irls, next_step
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import FEWEST_HELD, Answer, Labels, Trials
from l1dist.models.problem import Nodes, Pause, Problem, RowLabels, State, Stopping
from l1dist.models.published import LARGE, STARVED, epsilon

Array = np.ndarray

FIDELITY = 100.0


def answer(
    nodes: Nodes,
    levels: list[Level],
    core: Core,
    labels: Labels,
    before: Array | None,
    problem: Problem,
    state: State,
) -> Generator[Pause, None, Answer]:
    """The solve with all the labels, and again without folds until enough have been held out."""
    graph, dense, trials = nodes.graph, Shortlist(labels.c), Trials.none(len(labels.rows))
    component = core.nodes.component[core.labels.nodes]

    def solve(some: Labels, state: State) -> Generator[Pause, None, Array]:
        mine = some.local(graph)
        given = RowLabels(mine.rows, mine.nodes, mine.codes)
        return label(nodes, given, labels.c, problem.fidelity, problem.stopping, state)

    Q = yield from solve(labels, state)
    state.arrays.clear()
    for fold in labels.folds:
        if (trials.guess >= 0).sum() < FEWEST_HELD:
            trial = State()
            yield from (Pause("folds") for _ in solve(labels.without(fold), trial))
            held = (labels.fold == fold) & np.isin(component, component[labels.fold != fold])
            P = graph.comm.concatenate(trial.arrays["Q"][labels.where(held).local(graph).nodes])
            trials.note(np.flatnonzero(held), labels.codes[held], dense, normalise(P.clip(1e-12)))
    return Answer(dense.best(Q), dense, Q, normalise(Q.clip(1e-12)), trials)


def label(
    nodes: Nodes, given: RowLabels, c: int, fidelity: float | None, stopping: Stopping, state: State
) -> Generator[Pause, None, Array]:
    """Minimise TV(Q) + Tr (Q − Y)ᵀ U (Q − Y). Every component must have a label."""
    graph = nodes.graph
    votes = given.votes(graph.n, c, np.float64)
    labelled = votes.any(axis=1)
    Y = votes[labelled] / votes[labelled].sum(axis=1, keepdims=True)
    weight = fidelity or FIDELITY
    U = np.where(labelled, weight, 0.0)

    def solve(weighted: ShardGraph, tol: float, iterations: int) -> Convergence:
        B = np.zeros_like(Q)
        B[labelled] = weight * Y
        return cg(
            weighted, U, B, Q, tol=tol, max_iter=iterations, precondition=multigrid(weighted, U)
        )

    def decide() -> Array:
        return Q.argmax(axis=1).astype(np.int32)

    first, later = ((1e-3, 30), (1e-1, 4)) if graph.n_global > LARGE else ((1e-8, 300), (1e-2, 30))
    if not state.arrays:
        yield Pause("quadratic")
        Q = np.zeros((graph.n, c))
        solve(graph, *first)
        state.arrays, state.history.rounds = {"Q": Q, "labels": decide()}, [0]
        yield Pause(next_step(state))
    Q = state.arrays["Q"]
    model = Model(
        epsilon=epsilon,
        improve=lambda weighted: solve(weighted, *later),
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
        state.history.figures["failures"] = {
            "collapse": (
                f"the published model collapsed: {starved.sum()} of the {c} classes hold little "
                f"more than their labelled rows, and one has {won.max() / won.sum():.0%} of the "
                "others; give more labels, or use the default method"
            )
        }
    return Q
