"""How unlike every labelled class a node is, and the threshold that rejects it.

A missing class shows in a whole region, as little mass from the labels, a long way to any class
mean, and a direction that the labelled rows lack. So that evidence is averaged over the graph.
Averaging would hide a lone stranger, so a node's own distance is added back.
"""

from dataclasses import dataclass, field
from functools import partial

import numpy as np
from scipy import sparse

from l1dist.errors import InputError
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import batches, spread
from l1dist.models.labelling.class_means import class_means
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import FEWEST_HELD, Labels
from l1dist.models.problem import Arrays, Nodes
from l1dist.models.rows import uniform
from l1dist.models.voting import Neighbourhood

Array = np.ndarray

# Signals are in robust standard deviations, kept within these bounds before they are averaged.
BOUNDS = (-2.5, 8.0)
STEPS = 6
# So many directions are watched, after this many mean variances have been added to each.
LACKING = 16
BLUR = 3.0
# A node's own distance counts this much, beyond this many standard deviations.
LONE_WEIGHT = 2.0
LONE_FROM = 0.4
# A score of this much is a novelty of one half.
MIDDLE = 3.0
# Across batches, the ordinary evidence counts this much beside the distance beyond their shift.
ORDINARY_WEIGHT = 0.35
# No region of another batch has a label, so a group there must be this much more novel than most.
GROUP_HANDICAP = 2.0


@dataclass(frozen=True)
class Novelty:
    """How novel each node of a shard is."""

    values: Array  # by node, 0 to 1
    regional: Array  # by node: the averaged evidence alone, in standard deviations
    model: dict[str, Array]  # global, for predictions


@dataclass(frozen=True)
class _KnownClasses:
    """Where some labelled rows lie.

    The squared distance of a point x from the mean of class k is ‖x‖² + slopes[k] x + lengths[k].
    Along `lacking`, all the rows spread more than the labelled ones. A point's squared length
    along those axes is the log odds of a Gaussian on all rows against one on the labelled rows.
    """

    slopes: Array
    lengths: Array
    lacking: Array = field(default_factory=lambda: np.zeros((0, 0), np.float32))


def measure(
    nodes: Nodes, levels: list[Level], core: Core, labels: Labels, best: Array, second: Array
) -> Novelty:
    """Return the nodes' novelty, given their two likeliest classes. Communicates.

    Each signal has a column for each fold, made without that fold's labels, whose nodes then show
    how the rows of known classes score. A last column uses all the labels, and is the answer.
    """
    graph = nodes.graph
    comm = graph.comm
    runs = [*labels.folds, len(labels.folds) + 1]  # no label is in the last
    sample = uniform(nodes.first, 0) * graph.n_global < 10_000
    # A label speaks for as many rows as its class has for each label.
    speaks_for = (nodes.sizes(best, labels.c) + 1) / labels.counts

    def scale_of(Z: Array) -> Array:
        """Return each column's median, and its robust standard deviation."""
        low, centre, high = np.quantile(comm.concatenate(Z[sample]), [0.25, 0.5, 0.75], axis=0)
        return np.array([centre, np.where(high > low, (high - low) / 1.35, 1)], Z.dtype)

    def standard(Z: Array) -> Array:
        centre, deviation = scale_of(Z)
        return (Z - centre) / deviation

    signals = standard(-np.log(_label_mass(nodes, levels, labels, runs) + 1e-3)).clip(*BOUNDS)
    far = np.zeros_like(signals)
    model = {}
    if nodes.points is not None:
        fitted = comm.each([partial(_fit, core, fold, speaks_for) for fold in runs])
        distance, lack = _point_signals(nodes, core, _near(best, second, labels.c), fitted)
        scale = scale_of(distance)
        far = (distance - scale[0]) / scale[1]
        signals += far.clip(*BOUNDS) + 1.5 * standard(lack).clip(*BOUNDS)
        model["means"] = fitted[-1].slopes
        model["lengths"] = fitted[-1].lengths
        model["distance_scale"] = scale[:, -1]
    regional = standard(graph.walk(signals, STEPS))

    held = labels.where(labels.fold >= 0).local(graph)
    at = held.nodes, held.fold
    weight = comm.concatenate(speaks_for[held.codes])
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


def _label_mass(nodes: Nodes, levels: list[Level], labels: Labels, runs: list[int]) -> Array:
    """Return the mass that reaches each node without each fold of `runs`. Communicates."""
    graph = nodes.graph
    B = np.zeros((graph.n, len(runs)), np.float32)
    for column, fold in enumerate(runs):
        used = labels.without(fold)
        share = 1 / used.counts / labels.c
        mine = used.local(graph)
        np.add.at(B[:, column], mine.nodes, share[mine.codes])
    tau = spread.fading(labels.counts, graph.n_global)
    _, mass = spread.mass(graph, levels, sparse.coo_array(B), tau)
    return mass


def _point_signals(
    nodes: Nodes, core: Core, near: Shortlist, fitted: list[_KnownClasses]
) -> tuple[Array, Array]:
    """Return each node's squared distance from its classes, and along the lacking directions."""
    assert nodes.points is not None
    assert core.basis is not None
    axes = np.hstack([known.lacking for known in fitted])
    distance = np.empty((nodes.graph.n, len(fitted)), nodes.graph.weights.dtype)
    lack = np.empty_like(distance)
    for rows, X in nodes.points.blocks():
        distance[rows] = _distances(X, near[rows], fitted)
        along = (X @ axes - core.basis.origin @ axes).reshape(len(X), len(fitted), -1)
        lack[rows] = np.einsum("ijk,ijk->ij", along, along)
    return distance, lack


def across_batches(
    ordinary: Novelty, nodes: Nodes, core: Core, labels: Labels, best: Array
) -> Novelty:
    """Return the novelty where the labelled rows lie apart from the others. Communicates."""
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


def of_new(model: Arrays, around: Neighbourhood, best: Array, second: Array, c: int) -> Array:
    """Return the novelty of new rows, given their two likeliest classes."""
    W = around.W
    of_nodes = around.known.get("novelty")  # results of formats 1 and 2 have none
    score = np.zeros(W.shape[0])
    if of_nodes is not None:
        score = _score(W @ of_nodes / np.maximum(W.sum(axis=1), 1e-30))

    if around.points is None or "means" not in model:
        # Without class means, a row is far only when it is far from all the known ones.
        far = 1 / np.maximum(around.familiar, 1e-30) - 1 + LONE_FROM
    else:
        known = _KnownClasses(model["means"], model["lengths"])
        distance = _distances(around.points, _near(best, second, c), [known])[:, 0]
        centre, deviation = model["distance_scale"]
        far = (distance + around.unseen - centre) / deviation
    values = _squashed(score + _lone(far))
    if of_nodes is not None:
        values[around.is_stored] = of_nodes[around.stored_nodes()]
    return values


def rejected_new(model: Arrays, around: Neighbourhood, values: Array, share: float) -> Array:
    """Return the mask of the new rows that `--reject share` leaves unknown, from their novelty."""
    held = model["new_levels"].shape[1] if "new_levels" in model else 0
    check(share, held)
    of_stored = threshold(model["run_levels"], share)
    of_others = threshold(model["new_levels"], share)
    return values > np.where(around.is_stored, of_stored, of_others)


def check(share: float, held: int) -> None:
    """Refuse to set a threshold that `held` labels cannot."""
    needed = max(int(np.ceil(1 / share - 1 - 1e-9)), FEWEST_HELD)
    if held < needed:
        raise InputError(
            f"--reject {share:g} needs {needed:,} labels to hold out, in classes with two labels "
            f"or more, and the run has {held:,}; label more rows, or raise the share"
        )


def threshold(levels: Array, share: float) -> float:
    """Return the novelty that about `share` of the known classes' rows exceed (conformal)."""
    values, beyond = levels
    return float(values[min(np.count_nonzero(beyond > share + 1e-9), len(values) - 1)])


def _levels(values: Array, weight: Array) -> Array:
    """Return two rows: the held-out `values` in rising order, and the share expected above each."""
    order = np.lexsort((weight, values))
    weight = weight[order] / (weight.mean() if len(weight) else 1)
    beyond = (len(weight) - np.cumsum(weight) + 1) / (len(weight) + 1)
    return np.array([values[order], beyond])


def _fit(core: Core, fold: int, speaks_for: Array) -> _KnownClasses:
    """Return where the labelled rows outside one fold lie."""
    assert core.nodes.points is not None
    assert core.basis is not None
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
    directions = scale[:, None] * V[:, -LACKING:] * np.sqrt(shortfall / (1 - shortfall))
    return _KnownClasses(
        slopes=(-2 * means).astype(np.float32),
        lengths=lengths.astype(np.float32),
        lacking=(core.basis.axes @ directions).astype(np.float32),
    )


def _near(best: Array, second: Array, c: int) -> Shortlist:
    """Return the shortlist of each row's two likeliest classes."""
    return Shortlist(c, np.column_stack([best, np.where(second < 0, best, second)]).clip(0))


def _distances(X: Array, near: Shortlist, fitted: list[_KnownClasses]) -> Array:
    """Return the squared distance to the nearer listed class's mean, in a column for each fit."""
    columns = []
    for known in fitted:
        both = near.products(X, known.slopes) + near.by_slot(known.lengths)
        columns.append(np.minimum(both[:, 0], both[:, 1]))
    return np.column_stack(columns) + np.vecdot(X, X)[:, None]


def _lone(far: Array) -> Array:
    """Return what a row's own distance, in standard deviations, adds to its score."""
    return LONE_WEIGHT * np.clip(far - LONE_FROM, 0, 1e6)


def _squashed(score: Array) -> Array:
    """Return scores within 0 to 1, with tails so long that far rows stay in order in float32."""
    return (0.5 + np.arctan(score - MIDDLE) / np.pi).astype(np.float32)


def _score(novelty: Array) -> Array:
    """Return the inverse of `_squashed`."""
    return MIDDLE + np.tan(np.pi * (np.clip(novelty, 1e-6, 1 - 1e-6) - 0.5))
