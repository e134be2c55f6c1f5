"""How unlike every labelled class a node is, and the threshold that rejects it.

A missing class shows in a whole region, as little mass from the labels, a long way to any class
mean, and a direction that the labelled rows lack. So that evidence is averaged over the graph.
Averaging would hide a lone stranger, so a node's own distance is added back.
"""

from collections.abc import Generator
from dataclasses import dataclass

import numpy as np

from l1dist.errors import InputError
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling import diffusion, gaussians, shortlists
from l1dist.models.labelling.folds import FEWEST_HELD, Folds
from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.labelling.trials import Answer
from l1dist.models.problem import Arrays, Nodes, Pause
from l1dist.models.voting import Neighbourhood

Array = np.ndarray

MASS_TOL = 1e-4
# Below this share of the mean, mass is the solver's noise.
LEAST_MASS = 1e-3
# A node is compared with the means of this many of its neighbours' classes.
NEAREST = 4
# Signals are in robust standard deviations, kept within these bounds before they are averaged.
BOUNDS = (-2.5, 8.0)
DISTANCE_WEIGHT, LACK_WEIGHT, STEPS = 1.0, 1.5, 6
# So many directions are watched, after this many mean variances have been added to each.
LACKING, BLUR = 16, 3.0
# This many held-out labels set the scale of the average, down to this part of all rows' scale.
FEWEST_TO_SCALE, NARROWEST = 100, 0.2
# A node's own distance counts this much, beyond this many standard deviations.
LONE_WEIGHT, LONE_FROM = 2.0, 0.4
# A score of this much is a novelty of one half.
MIDDLE = 3.0


@dataclass(frozen=True)
class Novelty:
    values: Array  # by node, 0 to 1
    regional: Array  # by node: the averaged evidence alone, in standard deviations
    model: dict[str, Array]  # global


def measure(
    nodes: Nodes, levels: list[Level], folds: Folds, answer: Answer
) -> Generator[Pause, None, Novelty]:
    """Also without each fold's labels, whose nodes then show how known classes score."""
    graph, comm, given = nodes.graph, nodes.graph.comm, folds.given
    runs = [*folds.trials, None]
    yield Pause("novelty")
    labels, sample, counts = answer.labels, answer.sample, folds.training_counts(None)
    mass = _mass(graph, levels, folds) if answer.mass is None else answer.mass
    scarce = _standard(nodes, folds, -np.log(mass + LEAST_MASS))[0]
    # A label speaks for as many rows as its class has for each label.
    speaks_for = (nodes.sizes(labels, folds.c) + 1) / counts
    far, lack, model = np.zeros_like(scarce), np.zeros_like(scarce), {}
    if nodes.points is not None and sample is not None:
        yield Pause("novelty")
        ones = np.ones((graph.n, 1), np.float32)
        near = shortlists.swept(graph, Shortlist(folds.c, labels[:, None]), ones, NEAREST)[0]
        X = gaussians.tamed(comm, nodes.points.take(given.nodes[folds.sampled]))
        fitted = [_means(nodes, folds, fold, X) for fold in runs]
        axes = np.hstack([_lacking(sample, folds, fold, speaks_for) for fold in runs])
        for rows, X in nodes.points.blocks():
            far[rows] = _distances(fitted, X, near[rows])
            along = (X @ axes - sample.mean @ axes).reshape(len(X), len(runs), -1)
            lack[rows] = np.einsum("ijk,ijk->ij", along, along)
        (far, scale), lack = _standard(nodes, folds, far), _standard(nodes, folds, lack)[0]
        model = {"means": fitted[-1].A, "lengths": fitted[-1].b, "distance_scale": scale[:, -1]}
    signals = scarce.clip(*BOUNDS) + DISTANCE_WEIGHT * far.clip(*BOUNDS)
    signals += LACK_WEIGHT * lack.clip(*BOUNDS)
    regional = _standard(nodes, folds, graph.walk(signals, STEPS))[0]

    held = folds.scored & folds.testable[given.codes]
    at, codes = (given.nodes[held], folds.fold[held]), given.codes[held]
    weight = comm.concatenate(speaks_for[codes])
    if len(weight) >= FEWEST_TO_SCALE:
        # Many novel rows widen the spread of all rows, but not that of the held-out ones.
        usual, beyond = _levels(comm.concatenate(regional[at]), weight)
        low, centre, high = np.interp([0.25, 0.5, 0.75], 1 - beyond, usual).tolist()
        regional = (regional - centre) / max((high - low) / 1.35, NARROWEST)
    values = _squashed(regional + _lone(far))
    # A prediction has no mass of its own, and reads the region off its neighbours' novelty.
    as_new = _squashed(_score(graph.walk(values.astype(far.dtype), 1)) + _lone(far))
    model["run_levels"] = _levels(comm.concatenate(values[at]), weight)
    model["new_levels"] = _levels(comm.concatenate(as_new[at]), weight)
    return Novelty(values[:, -1].copy(), regional[:, -1].copy(), model)


def of_new(model: Arrays, around: Neighbourhood, c: int) -> Array:
    """The novelty of new rows."""
    W, known, X = around.W, around.known, around.points
    score = np.zeros(W.shape[0])
    if "novelty" in known:
        score = _score(W @ known["novelty"] / np.maximum(W.sum(axis=1), 1e-30))
    if X is None or "means" not in model:
        # Without class means, a row is far only when it is far from all the known ones.
        return _squashed(score + _lone(1 / np.maximum(around.familiar, 1e-30) - 1 + LONE_FROM))
    near = shortlists.gathered(W, known["labels"], np.ones(W.shape[1]), c, NEAREST)[0]
    distance = _distances([gaussians.Linear(model["means"], model["lengths"])], X, near)[:, 0]
    centre, scale = model["distance_scale"]
    return _squashed(score + _lone((distance - centre) / scale))


def check(share: float, held: int) -> None:
    """Refuse to set a threshold that `held` labels cannot."""
    needed = max(int(np.ceil(1 / share - 1 - 1e-9)), FEWEST_HELD)
    if held < needed:
        raise InputError(
            f"--reject {share:g} needs {needed:,} labels to hold out, in classes with two labels "
            f"or more, and the run has {held:,}; label more rows, or raise the share"
        )


def threshold(levels: Array, share: float) -> float:
    """The novelty that about `share` of the known classes' rows exceed, by conformal prediction."""
    values, beyond = levels
    return float(values[min(np.count_nonzero(beyond > share + 1e-9), len(values) - 1)])


def _levels(values: Array, weight: Array) -> Array:
    """Held-out novelties in rising order, over the share of known rows expected above each."""
    order = np.lexsort((weight, values))
    weight = weight[order] / (weight.mean() if len(weight) else 1)
    beyond = (len(weight) - np.cumsum(weight) + 1) / (len(weight) + 1)
    return np.array([values[order], beyond])


def _mass(graph: ShardGraph, levels: list[Level], folds: Folds) -> Array:
    """For a method that has none to hand: the mass of all classes together."""
    B = np.zeros((graph.n, len(folds.trials) + 1), graph.degree.dtype)
    for column, fold in enumerate([*folds.trials, None]):
        sources = folds.training(fold).nodes
        B[sources, column] = graph.degree[sources]
    tau = diffusion.fading(graph, folds.training_counts(None))
    totals = graph.comm.allreduce(B.sum(axis=0, dtype=float))
    return diffusion.mass(graph, levels, B, totals, tau, MASS_TOL)


def _means(nodes: Nodes, folds: Folds, fold: int | None, X: Array) -> gaussians.Linear:
    """xᵀ A[k] + b[k] + ‖x‖² is the squared distance to class k's mean. X: the sampled labels'."""
    comm, used = nodes.graph.comm, ~folds.held(fold)[folds.sampled]
    own = Shortlist(folds.c, folds.given.codes[folds.sampled].astype(np.int32)[:, None])
    means, counts = gaussians.class_means(comm, own, used.astype(np.float32)[:, None], X)
    lengths = np.einsum("kf,kf->k", means, means)
    # The mean of few rows is noisy, and that alone puts it farther from its class's rows.
    scatter = comm.allreduce(np.einsum("ij,ij->i", X, X, dtype=float) @ used) - counts @ lengths
    noise = scatter / max(counts.sum() - np.count_nonzero(counts), 1) / np.maximum(counts, 1)
    return gaussians.Linear((-2 * means).astype(np.float32), (lengths - noise).astype(np.float32))


def _lacking(sample: gaussians.Sample, folds: Folds, fold: int | None, speaks_for: Array) -> Array:
    """Axes along which all rows spread more than the labelled ones, each scaled by how much more.

    A point's squared length along them is the log odds of a Gaussian on all rows against one on the
    labelled rows. Communicates.
    """
    comm, used = sample.comm, folds.given.where(folds.sampled & ~folds.held(fold))
    # Only by the root, since a class that has swallowed a missing one seems larger than it is.
    weight = np.sqrt(speaks_for[used.codes])
    scale = (sample.variance + BLUR * max(sample.variance.mean(), 1e-30)) ** -0.5
    Z = sample.X[np.searchsorted(sample.nodes, used.nodes)] * scale
    moments = comm.allreduce((Z.T * weight) @ Z) / comm.allreduce(weight.sum())

    def axes() -> Array:
        shortfall, V = np.linalg.eigh(np.diag(sample.variance * scale**2) - moments)
        shortfall = shortfall[-LACKING:].clip(0, 0.999)
        return scale[:, None] * V[:, -LACKING:] * np.sqrt(shortfall / (1 - shortfall))

    return (sample.axes @ comm.from_root(axes)).astype(np.float32)


def _distances(models: list[gaussians.Linear], X: Array, near: Shortlist) -> Array:
    nearest = np.column_stack([model(X, near).min(axis=1) for model in models])
    return nearest + np.einsum("ij,ij->i", X, X)[:, None]


def _standard(nodes: Nodes, folds: Folds, Z: Array) -> tuple[Array, Array]:
    """Each column in robust standard deviations from its median; and those two. Communicates."""
    sample = nodes.graph.comm.concatenate(Z[folds.sample])
    low, centre, high = np.quantile(sample, [0.25, 0.5, 0.75], axis=0)
    scale = np.array([centre, np.where(high > low, (high - low) / 1.35, 1)], Z.dtype)
    return (Z - scale[0]) / scale[1], scale


def _lone(far: Array) -> Array:
    return LONE_WEIGHT * np.clip(far - LONE_FROM, 0, 1e6)


def _squashed(score: Array) -> Array:
    """Into 0..1, with tails so long that far rows stay in order in float32."""
    return (0.5 + np.arctan(score - MIDDLE) / np.pi).astype(np.float32)


def _score(novelty: Array) -> Array:
    return MIDDLE + np.tan(np.pi * (np.clip(novelty, 1e-6, 1 - 1e-6) - 0.5))
