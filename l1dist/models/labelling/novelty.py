"""How unlike every labelled class a node is, and the threshold that rejects it.

A missing class shows in a whole region, as little mass from the labels, a long way to any class
mean, and a direction that the labelled rows lack. So that evidence is averaged over the graph.
Averaging would hide a lone stranger, so a node's own distance is added back.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from l1dist.errors import InputError
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import batches, spread
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import FEWEST_HELD, Labels
from l1dist.models.labelling.gaussians import class_means
from l1dist.models.problem import Arrays, Nodes
from l1dist.models.rows import uniform
from l1dist.models.voting import Neighbourhood

Array = np.ndarray

# Signals are in robust standard deviations, kept within these bounds before they are averaged.
BOUNDS = (-2.5, 8.0)
STEPS = 6
# So many directions are watched, after this many mean variances have been added to each.
LACKING, BLUR = 16, 3.0
# A node's own distance counts this much, beyond this many standard deviations.
LONE_WEIGHT, LONE_FROM = 2.0, 0.4
# A score of this much is a novelty of one half.
MIDDLE = 3.0
# Across batches, the ordinary evidence counts this much beside the distance beyond their shift.
ORDINARY_WEIGHT = 0.35
# No region of another batch has a label, so a group there must be this much more novel than most.
GROUP_HANDICAP = 2.0


@dataclass(frozen=True)
class Novelty:
    values: Array  # by node, 0 to 1
    regional: Array  # by node: the averaged evidence alone, in standard deviations
    model: dict[str, Array]  # global


def measure(
    nodes: Nodes, levels: list[Level], core: Core, labels: Labels, best: Array, second: Array
) -> Novelty:
    """Also without each fold's labels, whose nodes then show how known classes score.

    `best` and `second` are each node's likeliest classes. Communicates.
    """
    graph, comm, mine = nodes.graph, nodes.graph.comm, labels.local(nodes.graph)
    runs = [*labels.folds, len(labels.folds) + 1]  # the last holds nothing out
    sample = uniform(nodes.first, 0) * graph.n_global < 10_000

    def standard(Z: Array) -> tuple[Array, Array]:
        """Each column in robust standard deviations from its median; and those two."""
        low, centre, high = np.quantile(comm.concatenate(Z[sample]), [0.25, 0.5, 0.75], axis=0)
        scale = np.array([centre, np.where(high > low, (high - low) / 1.35, 1)], Z.dtype)
        return (Z - scale[0]) / scale[1], scale

    # A label speaks for as many rows as its class has for each label.
    speaks_for = (nodes.sizes(best, labels.c) + 1) / labels.counts
    B = np.zeros((graph.n, len(runs)), np.float32)
    for column, fold in enumerate(runs):
        share = 1 / labels.without(fold).counts / labels.c
        np.add.at(B[:, column], mine.without(fold).nodes, share[mine.without(fold).codes])
    tau = spread.fading(labels.counts, graph.n_global)
    mass = spread.mass(graph, levels, sparse.coo_array(B), tau)[1]
    signals = standard(-np.log(mass + 1e-3))[0].clip(*BOUNDS)
    far, model = np.zeros_like(signals), {}
    if nodes.points and core.basis:
        fitted = comm.each([partial(_fit, core, fold, speaks_for) for fold in runs])
        axes, lack = np.hstack([each[2] for each in fitted]), np.empty_like(far)
        near = _near(best, second, labels.c)
        for rows, X in nodes.points.blocks():
            far[rows] = _distances(X, near[rows], [each[:2] for each in fitted])
            along = (X @ axes - core.basis.origin @ axes).reshape(len(X), len(runs), -1)
            lack[rows] = np.einsum("ijk,ijk->ij", along, along)
        far, scale = standard(far)
        signals += far.clip(*BOUNDS) + 1.5 * standard(lack)[0].clip(*BOUNDS)
        model = {"means": fitted[-1][0], "lengths": fitted[-1][1], "distance_scale": scale[:, -1]}
    regional = standard(graph.walk(signals, STEPS))[0]

    held = mine.where(mine.fold >= 0)
    at, weight = (held.nodes, held.fold), comm.concatenate(speaks_for[held.codes])
    if len(weight) >= 10 * FEWEST_HELD:
        # Many novel rows widen the spread of all rows, but not that of the held-out ones.
        usual, beyond = _levels(comm.concatenate(regional[at]), weight)
        low, centre, high = np.interp([0.25, 0.5, 0.75], 1 - beyond, usual).tolist()
        regional = (regional - centre) / max((high - low) / 1.35, 0.2)
    values = _squashed(regional + _lone(far))
    # A prediction has no mass of its own, and reads the region off its neighbours' novelty.
    as_new = _squashed(_score(graph.walk(values.astype(far.dtype), 1)[at]) + _lone(far[at]))
    model["run_levels"] = _levels(comm.concatenate(values[at]), weight)
    model["new_levels"] = _levels(comm.concatenate(as_new), weight)
    return Novelty(values[:, -1].copy(), regional[:, -1].copy(), model)


def across_batches(
    ordinary: Novelty, nodes: Nodes, core: Core, labels: Labels, best: Array
) -> Novelty:
    """The novelty where the labelled rows lie apart from the others. Communicates."""
    assert core.basis is not None
    distance = batches.beyond_shift(nodes, core.basis, labels, best)
    if distance is None:
        return ordinary

    # By the ordinary evidence every unlabelled row is novel, so they are compared with each other.
    graph = nodes.graph
    is_free = np.ones(graph.n, bool)
    is_free[labels.local(graph).nodes] = False
    sample = is_free & (uniform(nodes.first, 0) * (graph.n_global - len(labels.nodes)) < 10_000)
    of_sample = graph.comm.concatenate(ordinary.regional[sample])
    low, centre, high = np.quantile(of_sample, [0.25, 0.5, 0.75])
    relative = (ordinary.regional - centre) / max((high - low) / 1.35, 0.2)

    score = (distance.of_nodes + ORDINARY_WEIGHT * relative.clip(*BOUNDS)).astype(np.float32)
    levels = _levels(_squashed(distance.of_labels), np.ones(len(distance.of_labels)))
    model = {"run_levels": levels, "new_levels": levels}
    return Novelty(_squashed(score), score - GROUP_HANDICAP, model)


def of_new(model: Arrays, around: Neighbourhood, answer: Arrays, c: int) -> Array:
    """The novelty of new rows."""
    W, known, X = around.W, around.known, around.points
    score = np.zeros(W.shape[0])
    if "novelty" in known:
        score = _score(W @ known["novelty"] / np.maximum(W.sum(axis=1), 1e-30))
    if X is None or "means" not in model:
        # Without class means, a row is far only when it is far from all the known ones.
        return _squashed(score + _lone(1 / np.maximum(around.familiar, 1e-30) - 1 + LONE_FROM))
    near, (centre, scale) = _near(answer["labels"], answer["runner_up"], c), model["distance_scale"]
    distance = _distances(X, near, [(model["means"], model["lengths"])])[:, 0]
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


def _fit(core: Core, fold: int, speaks_for: Array) -> tuple[Array, Array, Array]:
    """The terms of `_distance`, and axes along which all rows spread more than the labelled ones.

    A point's squared length along those is the log odds of a Gaussian on all rows against one on
    the labelled rows.
    """
    assert core.nodes.points
    assert core.basis
    assert core.coordinates is not None
    used = core.labels.where(core.labels.sampled & (core.labels.fold != fold))
    X = core.basis.centred(core.nodes.points.take(used.nodes)) + core.basis.origin
    means, counts = class_means(Shortlist(used.c, used.codes[:, None]), used.trust[:, None], X)
    lengths = np.einsum("kf,kf->k", means, means)
    # The mean of few rows is noisy, and that alone puts it farther from its class's rows.
    scatter = np.einsum("ij,ij->", X, X, dtype=float) - counts @ lengths
    lengths -= scatter / max(len(X) - np.count_nonzero(counts), 1) / np.maximum(counts, 1)

    # Only by the root, since a class that has swallowed a missing one seems larger than it is.
    weight = np.sqrt(speaks_for[used.codes])
    variance = np.einsum("ij,ij->j", core.coordinates, core.coordinates) / core.nodes.graph.n
    scale = (variance + BLUR * max(variance.mean(), 1e-30)) ** -0.5
    Z = core.coordinates[used.nodes] * scale
    shortfall, V = np.linalg.eigh(np.diag(variance * scale**2) - (Z.T * weight) @ Z / weight.sum())
    shortfall = shortfall[-LACKING:].clip(0, 0.999)
    axes = core.basis.axes @ (
        scale[:, None] * V[:, -LACKING:] * np.sqrt(shortfall / (1 - shortfall))
    )
    return (-2 * means).astype(np.float32), lengths.astype(np.float32), axes.astype(np.float32)


def _near(best: Array, second: Array, c: int) -> Shortlist:
    return Shortlist(c, np.column_stack([best, np.where(second < 0, best, second)]).clip(0))


def _distances(X: Array, near: Shortlist, means: list[tuple[Array, Array]]) -> Array:
    """Squared, to the nearer of two classes' means. It has a column for each set of those."""
    nearer = [np.minimum(*(near.products(X, A) + near.by_slot(b)).T) for A, b in means]
    return np.column_stack(nearer) + np.einsum("ij,ij->i", X, X)[:, None]


def _lone(far: Array) -> Array:
    return LONE_WEIGHT * np.clip(far - LONE_FROM, 0, 1e6)


def _squashed(score: Array) -> Array:
    """Into 0..1, with tails so long that far rows stay in order in float32."""
    return (0.5 + np.arctan(score - MIDDLE) / np.pi).astype(np.float32)


def _score(novelty: Array) -> Array:
    return MIDDLE + np.tan(np.pi * (np.clip(novelty, 1e-6, 1 - 1e-6) - 0.5))
