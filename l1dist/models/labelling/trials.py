"""Running a method without some labels, to see what it makes of them."""

from collections.abc import Callable, Generator
from dataclasses import dataclass, field

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling.folds import Folds
from l1dist.models.labelling.gaussians import Sample
from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.problem import Pause, State

Array = np.ndarray

# U over the degree at a verified label: far more than all of its edges can pull.
VERIFIED = 100.0
# On a graph of more nodes than this, a trial solves ℓ1 only around the labels that it holds out:
# at least so many edges from them, and on until it has this share of the nodes, or this many edges.
WHOLE_NODES, FEWEST_EDGES, SHARE, MOST_EDGES = 200_000, 2, 0.05, 8


@dataclass(frozen=True)
class Answer:
    """What a method makes of some labels. P holds its own, uncalibrated probabilities."""

    labels: Array
    shortlist: Shortlist  # of Q and P
    Q: Array
    P: Array
    model: dict[str, Array] = field(default_factory=dict)  # global, for predictions
    sample: Sample | None = None  # of the points, if the method read them
    # The spread mass of each node's strongest class: a column for each trial, then the real run's.
    mass: Array | None = None


Run = Callable[[int | None, State], Generator[Pause, None, Answer]]


@dataclass(frozen=True)
class Trials:
    """For each of a shard's labels, the answer of the trial that held it out."""

    guess: Array  # −1 if no trial held it out, or no other label reached it
    sure: Array  # the trial's own probability for its guess
    support: Array  # and for the label


def tried(
    comm: Comm, component: Array, folds: Folds, run: Run, enough: float
) -> Generator[Pause, None, Trials]:
    """Hold out one fold after another, until `enough` labels have been. Communicates."""
    given = folds.given
    trials = Trials(np.full(len(given.rows), -1, np.int32), *np.zeros((2, len(given.rows))))
    for fold in folds.trials:
        if comm.allreduce((trials.guess >= 0).sum()) >= enough:
            break
        yield Pause("agreement")
        steps = run(fold, State())
        try:
            while True:
                next(steps)
                yield Pause("agreement")
        except StopIteration as stop:
            answer = stop.value
        held = folds.held(fold)
        reached = comm.concatenate(np.unique(component[given.nodes[~held]]))
        held &= np.isin(component[given.nodes], reached)
        nodes = given.nodes[held]
        listed, P = answer.shortlist[nodes], answer.P[nodes]
        trials.guess[held] = answer.labels[nodes]
        trials.sure[held] = listed.at(P, answer.labels[nodes])
        trials.support[held] = listed.at(P, given.codes[held])
        del answer
    return trials


def pull_of_labels(
    graph: ShardGraph, folds: Folds, fold: int | None, usual: float, fidelity: float
) -> Array:
    """U: `usual` times the degree, `fidelity` times at a label, and far more at a verified one."""
    given = folds.training(fold)
    U = np.float32(usual) * graph.degree
    U[given.nodes] = fidelity * graph.degree[given.nodes]
    verified = folds.given.nodes[folds.verified & ~folds.held(fold)]
    U[verified] = max(VERIFIED, fidelity) * graph.degree[verified]
    return U


def surroundings(graph: ShardGraph, folds: Folds, fold: int) -> Array:
    """The mask of the nodes that decide a trial's answers. Communicates."""
    near = np.full((graph.n, 1), graph.n_global <= WHOLE_NODES, np.float32)
    near[folds.given.nodes[folds.held(fold)]] = 1
    for edges in range(MOST_EDGES * (graph.n_global > WHOLE_NODES)):
        if edges >= FEWEST_EDGES and graph.comm.allreduce(near.sum()) >= SHARE * graph.n_global:
            break
        near[graph.adjacent_sum(near) > 0] = 1
    return near[:, 0] > 0
