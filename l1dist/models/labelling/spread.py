"""Labelling by the graph alone: spread the labels to every node, then let ℓ1 place the boundaries.

The published model alone collapses when labels are few, because the cheapest cut runs round the
labelled rows. Here it gets a Y that covers every row, made from the spread labels.
"""

from collections.abc import Generator

import numpy as np

from l1dist.linalg.blocks import normalise, row_max, scale_rows
from l1dist.linalg.cg import Convergence, cg
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import slices
from l1dist.models.irls import Model, irls, next_step, schedule
from l1dist.models.labelling import diffusion
from l1dist.models.labelling.folds import Folds
from l1dist.models.labelling.shares import fitted_offsets
from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.labelling.trials import Answer, pull_of_labels
from l1dist.models.problem import Nodes, Pause, Problem, RowLabels, State, Stopping

Array = np.ndarray

STOPPING = Stopping(max_iter=12, tol=2e-3)
# A trial's spread only has to get each row's argmax right.
SPREAD_TOL, TRIAL_TOL = 1e-4, 1e-3
# U over the degree. Much less, and ℓ1 erases small true regions along with the noise.
FIDELITY = 0.1
EPSILONS = (0.3, 0.1, 0.05, 0.03, 0.02)
INNER_ITERATIONS = 8
# Evidence is log odds in units of the median margin, so that these two suit any data: Y is the
# softmax of SHARPNESS times the evidence, and no class is more than DEPTH margins behind.
SHARPNESS, DEPTH = 3.0, 6.0
MARGINS = np.geomspace(1e-3, 3, 400)
# A class with fewer labels is taken to be rarer by this power of the ratio.
PRIOR_POWER = 0.6
# With class shares, the second round starts from Q and this much of the evidence.
MEMORY = 0.3
# Probabilities are (Q + floor)^1.1 (P + floor)^0.5: Q knows the region, P how near a label is.
FLOOR, Q_POWER, P_POWER = 0.01, 1.1, 0.5


def label(
    nodes: Nodes,
    levels: list[Level],
    folds: Folds,
    problem: Problem,
    fold: int | None,
    state: State,
) -> Generator[Pause, None, Answer]:
    """Minimise TV(Q) + Tr (Q − Y)ᵀ U (Q − Y) without the labels that `fold` holds out."""
    graph, history, arrays = nodes.graph, state.history, state.arrays
    given, c, stopping = folds.training(fold), folds.c, problem.stopping
    shares = None if problem.shares is None else np.array(problem.shares)
    if not arrays:
        yield Pause("spread")
        tol = SPREAD_TOL if fold is None else TRIAL_TOL
        arrays["P"], arrays["far"] = diffusion.spread(graph, levels, given, c, tol)
    U = pull_of_labels(graph, folds, fold, FIDELITY, problem.fidelity or FIDELITY)

    def odds() -> Array:
        """The log odds so far, shifted to fit the shares if there are any."""
        Z = _evidence(nodes, given, arrays["P"], use_prior=shares is None)
        if shares is not None:
            if history.rounds:
                Z = MEMORY * Z + np.log(np.maximum(arrays["Q"], 0) + FLOOR) / SHARPNESS
            Z += fitted_offsets(nodes, Shortlist(c), Z, shares)
        return Z

    def improve(weighted: ShardGraph) -> Convergence:
        B = np.empty_like(arrays["Y"])
        scale_rows(U, arrays["Y"], B)
        return cg(weighted, U, B, arrays["Q"], tol=1e-3, max_iter=INNER_ITERATIONS)

    def penalty() -> float:
        Q, Y = arrays["Q"], arrays["Y"]
        return sum((U[r] @ np.square(Q[r] - Y[r])).sum(dtype=float) for r in slices(graph, c))

    def decide() -> Array:
        return arrays["Q"].argmax(axis=1).astype(np.int32)

    model = Model(schedule(*EPSILONS), improve, decide, penalty, least_steps=len(EPSILONS))
    # ℓ1 shifts the sizes, so fitting shares takes a second round. Otherwise it gains nothing.
    for number in range(max(1, len(history.rounds)), 2 if shares is None else 3):
        if len(history.rounds) < number:
            Y = odds()
            Y -= row_max(Y)[:, None]
            Y *= SHARPNESS
            np.exp(Y.clip(-SHARPNESS * DEPTH, out=Y), out=Y)
            Y[given.nodes] = 0
            np.add.at(Y, (given.nodes, given.codes), 1)
            arrays |= {"Y": normalise(Y), "Q": Y.copy()}
            arrays["labels"] = decide()
            history.rounds.append(0)
            history.converged = False
            del Y
            yield Pause(next_step(state))
        yield from irls(nodes, state, model, stopping)
    del arrays["Y"]
    labels = arrays["labels"] if shares is None else odds().argmax(axis=1).astype(np.int32)
    # ℓ1 can wear a very small class away altogether; such a class keeps what spreading gave it.
    if len(lost := np.flatnonzero(nodes.sizes(labels, c) == 0)):
        first = arrays["P"].argmax(axis=1)
        first[given.nodes] = given.codes
        labels = np.where(np.isin(first, lost), first, labels).astype(np.int32)
    P = _probabilities(graph, arrays["Q"], arrays["P"], arrays["far"], labels)
    return Answer(labels, Shortlist(c), arrays["Q"], P)


def _evidence(nodes: Nodes, given: RowLabels, P: Array, *, use_prior: bool) -> Array:
    """Each class's log odds against the node's best, in units of the median margin."""
    comm, c = nodes.graph.comm, P.shape[1]
    best, Z = (np.arange(len(P)), P.argmax(axis=1)), np.empty_like(P)
    scale_rows(1 / np.maximum(P[best], 1e-30), P, Z)
    np.log(Z.clip(1e-6, out=Z), out=Z)
    Z[best] = -np.inf
    bins = np.searchsorted(MARGINS[:-1], -row_max(Z))
    Z[best] = 0
    below = np.cumsum(comm.allreduce(np.bincount(bins, minlength=len(MARGINS))))
    margin = float(MARGINS[np.searchsorted(below, below[-1] / 2)])
    if use_prior:
        # A class is made rarer only as far as both its labels and its region say that it is.
        counts = np.maximum(comm.allreduce(np.bincount(given.codes, minlength=c)), 1)
        sizes = nodes.sizes(best[1], c) + 1
        by_labels = PRIOR_POWER * np.log(counts / counts.max())
        by_region = np.log(sizes / sizes[counts == counts.max()].mean())
        Z += (min(1, margin) * np.maximum(by_labels, by_region).clip(max=0)).astype(Z.dtype)
    Z /= margin
    return Z.clip(-DEPTH, out=Z)


def _probabilities(graph: ShardGraph, Q: Array, P: Array, far: Array, labels: Array) -> Array:
    """Overwrites P. A node beyond the labels' reach is half a guess, and its label is on top."""
    for rows in slices(graph, P.shape[1]):
        P[rows] = (Q[rows].clip(0) + FLOOR) ** Q_POWER * (P[rows] + FLOOR) ** P_POWER
    normalise(P)[far] += 1 / P.shape[1]
    beaten = np.flatnonzero(P.argmax(axis=1) != labels)
    P[beaten, labels[beaten]] = 1.001 * P[beaten].max(axis=1)
    return normalise(P)
