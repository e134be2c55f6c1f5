"""A labelling job on one shard: set aside what no label reaches, run the method, and review."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from l1dist.linalg.hierarchy import DIRECT_NODES, Level, coarsen
from l1dist.models.labelling import diffusion, paper, review, spread
from l1dist.models.problem import Known, Nodes, Pause, Problem, RowLabels, Solution, State

Array = np.ndarray

SPREAD_TOL = 1e-4
# The held-out solve only has to get each row's argmax right.
AGREEMENT_TOL = 1e-3


def label(
    nodes: Nodes, problem: Problem, known: Known, state: State, *, spreads: bool
) -> Generator[Pause, None, Solution]:
    """Run `spread` if it `spreads`, and else `paper`. The solution uses the held labels too."""
    given, held, components, c = known.given, known.held, len(known.size), problem.columns
    assert given is not None
    assert held is not None
    fidelity, stopping = problem.fidelity, problem.stopping
    shares = None if problem.shares is None else np.array(problem.shares)
    if problem.knn and spreads:
        nodes = replace(nodes, graph=diffusion.sharpened(nodes.graph))
    comm, history = nodes.graph.comm, state.history
    labelled = comm.allreduce(np.bincount(nodes.component[given.nodes], minlength=components)) > 0
    # A labelled node without edges is its own answer, and has no degree to weigh it by.
    kept = labelled[nodes.component] & (nodes.graph.degree > 0)
    inner, seeds = nodes.restrict(kept), given.restrict(kept)
    state.cells = inner.graph.cells
    # One hierarchy preconditions both spreading solves, and gives the review its regions.
    graph, most_regions = inner.graph, review.most_regions(inner.graph)
    levels = coarsen(graph, graph.degree.astype(float), min(most_regions, DIRECT_NODES), 0)
    region = review.regions(graph, levels, most_regions)
    if not state.arrays:
        yield Pause("agreement")
        training = given.where(~np.isin(given.rows, held.rows)).restrict(kept)
        history.figures["agreement"] = _agreement(inner, levels, training, held.restrict(kept), c)
        yield Pause("spread")
        if spreads and graph.n_global:
            arrays = state.arrays
            arrays["P"], arrays["far"] = diffusion.spread(graph, levels, seeds, c, SPREAD_TOL)
    del levels
    if not graph.n_global:
        empty = np.zeros((0, c), np.float32)
        solution = Solution(np.zeros(0, np.int32), empty[:, 0], empty, empty)
    elif not spreads:
        solution = yield from paper.label(inner, seeds, c, fidelity, stopping, state)
    else:
        solution = yield from spread.label(inner, seeds, c, fidelity, shares, stopping, state)
    solution = solution.expand(kept)
    _keep_given(solution, given.where(~kept[given.nodes]))

    unknown = nodes.total_rows() - int(nodes.sizes(solution.labels, c).sum())
    if unknown:
        history.warnings.append(
            f"{unknown:,} rows in {(~labelled).sum():,} components have no path to a label and "
            "were left unknown (-1); `l1dist export --table next` lists rows that would reach them"
        )
    state.arrays.clear()
    yield Pause("review")
    suspects = review.suspects(nodes, given, solution)
    next_rows = review.next_rows(nodes, given, solution, kept, region)
    return replace(solution, tables={"suspects": suspects, "next": next_rows})


def _agreement(
    nodes: Nodes, levels: list[Level], training: RowLabels, held: RowLabels, c: int
) -> float | None:
    """The share of held-out labels that spreading the others gets right."""
    comm = nodes.graph.comm
    if not comm.allreduce(len(held.rows)):
        return None
    P = diffusion.spread(nodes.graph, levels, training, c, AGREEMENT_TOL)[0][held.nodes]
    reached = P.any(axis=1)
    right, total = comm.allreduce([(P.argmax(axis=1) == held.codes)[reached].sum(), reached.sum()])
    return float(right / total) if total else None


def _keep_given(solution: Solution, alone: RowLabels) -> None:
    solution.labels[alone.nodes], solution.confidence[alone.nodes] = alone.codes, 1
    for block in (solution.Q, solution.probabilities):
        if block is not None:
            block[alone.nodes] = np.eye(block.shape[1])[alone.codes]
