"""What the features say: a Gaussian for each class, with one covariance for all.

The Gaussians are fitted by EM on a sample that stays on its shards; only sums travel. Everything
here communicates, except `Linear`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from l1dist.linalg.comm import Comm
from l1dist.models.labelling.evidence import behind, softmax, typical_margin
from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.points import Points
from l1dist.models.problem import RowLabels

Array = np.ndarray

COORDINATES = 256
EM_STEPS = 14
# EM starts from the spread and from the nearest mean of labelled rows, with these weights.
# More of the spread, and EM keeps the mistakes that it makes when labels are few.
START = (0.4, 1.0)
# Its last step listens to the spread again, which keeps a mean from drifting off its class.
LAST = (1.2, 2.0)
# The covariance is moved this far toward a sphere: it would otherwise fit EM's own mistakes.
SHRINKAGE = 0.5
# A class's mean leans at least m / (m + TRUST) toward the mean of its m labelled rows.
TRUST = 100
# Sampled points are pulled in to this many times the median length, so a wild one spoils no sum.
WILD = 10.0


@dataclass(frozen=True)
class Linear:
    """The score xᵀ A[k] + b[k] for each class k. Global."""

    A: Array
    b: Array

    def __call__(self, X: Array, shortlist: Shortlist) -> Array:
        Z = shortlist.products(X, self.A)
        Z += shortlist.by_slot(self.b)
        return Z


@dataclass(frozen=True)
class Sample:
    """This shard's sampled `nodes`, whose points x have the coordinates X = (x − mean) axes."""

    comm: Comm
    nodes: Array
    X: Array
    mean: Array
    axes: Array
    variance: Array  # of each coordinate

    @classmethod
    def of(cls, comm: Comm, points: Points, nodes: Array) -> "Sample":
        X = tamed(comm, points.take(nodes))
        count, d = comm.allreduce(len(X)), X.shape[1]
        mean = (comm.allreduce(X.sum(axis=0, dtype=float)) / count).astype(np.float32)
        X -= mean
        scatter = np.zeros((d, d))
        for part in np.array_split(X, len(X) // 4096 + 1):
            part = part.astype(float)
            scatter += part.T @ part
        scatter, largest = comm.allreduce(scatter) / count, (max(d - COORDINATES, 0), d - 1)
        both = comm.from_root(lambda: np.vstack(linalg.eigh(scatter, subset_by_index=largest)))
        axes = both[1:].astype(np.float32)
        return cls(comm, nodes, X @ axes, mean, axes, both[0])

    def in_margins(self, model: Linear, shortlist: Shortlist) -> Linear:
        """A model of the coordinates as one of the points, in units of its median margin."""
        margin = np.float32(typical_margin(self.comm, model(self.X, shortlist)))
        A = model.A @ self.axes.T
        return Linear(A / margin, (model.b - A @ self.mean) / margin)


def tamed(comm: Comm, X: Array) -> Array:
    """A copy of a sample of points with the wild ones pulled in."""
    length = np.sqrt(np.einsum("ij,ij->i", X, X, dtype=float))
    longest = WILD * np.median(comm.concatenate(length)) or np.inf
    return X * np.minimum(1, longest / np.maximum(length, 1e-30)).astype(np.float32)[:, None]


def fit(sample: Sample, shortlist: Shortlist, spread: Array, training: RowLabels) -> Linear:
    """Log odds in units of the median margin. `spread` is the sample's evidence from the graph.

    `shortlist` is the sample's, and the nodes of `training` are in the sample.
    """
    comm, X, c = sample.comm, sample.X, shortlist.c
    labelled = np.searchsorted(sample.nodes, training.nodes)
    own = Shortlist(c, training.codes.astype(np.int32)[:, None])
    known, counts = class_means(comm, own, np.ones((len(labelled), 1), np.float32), X[labelled])

    def guided(Z: Array, weights: tuple[float, float]) -> Array:
        return weights[0] * spread + weights[1] * behind(Z / np.float32(typical_margin(comm, Z)))

    Z = guided(_by_direction(known, known)(X, shortlist), START)
    for step in range(EM_STEPS):
        R = softmax(guided(Z, LAST) if step == EM_STEPS - 1 else Z)
        R[labelled] = shortlist[labelled].holds(training.codes)
        means, sizes = class_means(comm, shortlist, R, X)
        both = comm.from_root(lambda: _leaning(sample.variance, means, sizes, known, counts))  # noqa: B023
        model = _by_direction(*both)
        Z = model(X, shortlist)
    return sample.in_margins(model, shortlist)


def class_means(comm: Comm, shortlist: Shortlist, R: Array, X: Array) -> tuple[Array, Array]:
    sums, totals = map(comm.allreduce, shortlist.sums(R, X))
    sums /= np.maximum(totals, 1e-30)[:, None]
    return sums, totals


def _leaning(variance: Array, means: Array, sizes: Array, known: Array, counts: Array) -> Array:
    """The means times the precision, over the means: EM's, moved toward the labels', `known`."""
    within = np.diag(variance) - (means.T * (sizes / sizes.sum())) @ means
    sphere = max(np.trace(within), 1e-6 * variance.sum(), 1e-30) / len(variance)
    precision = np.linalg.inv((1 - SHRINKAGE) * within + SHRINKAGE * sphere * np.eye(len(within)))
    # EM's mean is steady but can drift off its class, and the labels' mean is noisy but cannot.
    # As James and Stein do, believe the part of their gap that noise does not explain. One label
    # cannot show that, since it may just be untypical.
    gap = known - means
    seen = counts * np.einsum("kf,kf->k", gap @ precision, gap)
    unexplained = 1 - (precision * within).sum() / np.maximum(seen, 1e-30)
    lean = np.maximum(unexplained * (1 - 1 / np.maximum(counts, 1)), counts / (counts + TRUST))
    means = means + lean[:, None] * gap
    return np.array([means @ precision, means])


def _by_direction(A: Array, means: Array) -> Linear:
    """The Gaussians' scores, A being `means` times the precision, with all means equally far out.

    Noise lengthens a mean and a mixed class shortens it, and a short mean would swallow the rows
    of its neighbours.
    """
    squares = np.maximum(np.einsum("kf,kf->k", A, means), 1e-30)
    A = A * np.sqrt(squares.mean() / squares)[:, None]
    return Linear(A.astype(np.float32), np.zeros(len(A), np.float32))
