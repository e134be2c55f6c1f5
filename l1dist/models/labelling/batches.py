"""Labelled rows that lie apart from the others, as one batch of cells does from the next.

Every row of another batch is far from the labels. But a batch shifts all classes along the same
directions, and a missing class lies in a direction of its own. So a row's distance from its class
is measured by how the unlabelled rows of the other classes scatter round theirs.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.basis import Basis, whitening
from l1dist.models.labelling.class_means import class_means
from l1dist.models.labelling.folds import Labels
from l1dist.models.problem import Nodes
from l1dist.models.rows import uniform

Array = np.ndarray

# Labelled rows lie apart if there are this many, and their neighbours are labelled this much more
# often than other rows' are.
FEWEST_LABELS = 50
APART = 0.2
# Shifts are fitted on about this many labelled nodes and as many others, in so many coordinates.
SAMPLE = 10_000
COORDINATES = 64
# A class shows its shift with this many unlabelled nodes. Its estimates start from as many
# nodes of a usual class.
FEWEST_NODES = 10
# The classes are dealt into this many groups, and each group is measured by the others' scatter.
GROUPS = 8
SHRINKAGE = 0.1
# A distance is averaged over walks of this many edges. That leaves about this part of its spread.
STEPS = 6
SPREAD_LEFT = 0.7


def separation(nodes: Nodes, labels: Labels, classes: Array) -> float:
    """How much more often a labelled node's neighbours are labelled than its classmates' are.

    `classes` has a guess for each node. The result is 0 unless the labelled rows lie apart.
    Communicates.
    """
    graph = nodes.graph
    is_labelled = np.zeros(graph.n, np.float32)
    is_labelled[labels.local(graph).nodes] = 1
    labelled_around = graph.walk(is_labelled[:, None], 1)[:, 0]

    # Both have a row for each class, and a column each for its unlabelled and labelled nodes.
    kind = 2 * classes + is_labelled.astype(int)
    counts = graph.comm.allreduce(np.bincount(kind, minlength=2 * labels.c)).reshape(-1, 2)
    sums = graph.comm.allreduce(np.bincount(kind, labelled_around, 2 * labels.c)).reshape(-1, 2)
    compared = counts.min(axis=1)
    if compared.sum() < FEWEST_LABELS:
        return 0
    means = sums / counts.clip(1)
    excess = round(float(np.average(means[:, 1] - means[:, 0], weights=compared)), 2)
    return excess if excess > APART else 0


@dataclass(frozen=True)
class BeyondShift:
    """Distances from a class, beyond what the batch explains, in standard deviations."""

    of_nodes: Array  # by node of this shard, averaged over its surroundings
    of_labels: Array  # global: of a sample of the labelled rows, each alone


def beyond_shift(nodes: Nodes, basis: Basis, labels: Labels, best: Array) -> BeyondShift | None:
    """Measure each node against its class in `best`. Communicates.

    Returns None if most classes have no unlabelled rows. Then nothing shows a shift that the
    classes share, and the unlabelled rows may all be of a new class.
    """
    assert nodes.points is not None
    graph = nodes.graph
    comm = graph.comm
    is_labelled = np.zeros(graph.n, bool)
    is_labelled[labels.local(graph).nodes] = True
    of_its_kind = np.where(is_labelled, len(labels.nodes), graph.n_global - len(labels.nodes))
    sample = np.flatnonzero(uniform(nodes.first, 0) * of_its_kind < SAMPLE)
    classes = comm.concatenate(best[sample])
    labelled = comm.concatenate(is_labelled[sample])
    unlabelled_counts = np.bincount(classes[~labelled], minlength=labels.c)
    shown = np.flatnonzero(unlabelled_counts >= FEWEST_NODES)
    if 2 * len(shown) <= labels.c:
        return None

    X = comm.concatenate(basis(nodes.points.take(sample))[:, :COORDINATES])
    metric = comm.once(partial(_ClassMetric.fit, X, classes, labelled, labels.c))
    distance = np.empty(graph.n, np.float32)
    for run, points in nodes.points.blocks():
        distance[run] = metric.log_distance(basis(points)[:, :COORDINATES], best[run])
    averaged = graph.walk(distance[:, None], STEPS)[:, 0]

    # What the batch still adds is the usual distance in a usual class. A few may hold new types.
    of_sample = comm.concatenate(averaged[sample])
    usual = np.median([np.median(of_sample[~labelled & (classes == k)]) for k in shown])
    averaged[~is_labelled] -= usual
    of_labels = comm.concatenate(distance[sample])[labelled]
    low, high = np.quantile(of_labels, [0.25, 0.75])
    deviation = max(float(high - low) / 1.35, 0.05)
    return BeyondShift(averaged / (SPREAD_LEFT * deviation), of_labels / deviation)


@dataclass(frozen=True)
class _ClassMetric:
    """Mahalanobis distances from the classes' means, over those of their labelled rows."""

    means: Array  # by class, of its labelled rows
    whitenings: Array  # by group of classes
    usual: Array  # by class: the log distance of its labelled rows

    @classmethod
    def fit(cls, X: Array, classes: Array, labelled: Array, c: int) -> "_ClassMetric":
        members = Shortlist(c, classes[:, None])
        means, counts = class_means(members, labelled[:, None].astype(np.float32), X)
        residuals = X - means[classes]
        within = residuals[labelled].T @ residuals[labelled] / labelled.sum()

        # Each class has the same say in the scatter, however many unlabelled rows it has.
        sizes = np.bincount(classes[~labelled], minlength=c) + FEWEST_NODES
        residuals /= np.sqrt(sizes)[classes, None]
        whitenings = []
        for group in range(min(GROUPS, c)):
            others = np.arange(c) % GROUPS != group
            R = residuals[~labelled & others[classes]]
            scatter = R.T @ R + (FEWEST_NODES / sizes[others]).sum() * within
            whitenings.append(whitening(scatter / max(others.sum(), 1) + within / 2, SHRINKAGE))

        # A class's usual distance is drawn toward that of all classes, if its labels are few.
        unscaled = cls(means, np.array(whitenings), np.zeros(c))
        distance = unscaled.log_distance(X[labelled], classes[labelled])
        totals = np.bincount(classes[labelled], distance, c) + FEWEST_NODES * np.median(distance)
        return cls(means, unscaled.whitenings, totals / (counts + FEWEST_NODES))

    def log_distance(self, X: Array, classes: Array) -> Array:
        """The log of each point's squared distance from its class, less the usual one there."""
        residuals = X - self.means[classes]
        squares = np.empty(len(X))
        for group, A in enumerate(self.whitenings):
            members = classes % GROUPS == group
            squares[members] = np.square(residuals[members] @ A).sum(axis=1)
        return np.log(squares + 1e-3) - self.usual[classes]
