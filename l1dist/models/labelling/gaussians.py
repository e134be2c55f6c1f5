"""What the features say: a Gaussian for each class, with one covariance for all.

The Gaussians are fitted by EM on a sample that stays on its shards; only sums travel. Everything
here communicates, except `Linear`.
"""

from dataclasses import dataclass

import numpy as np
from scipy import linalg

from l1dist.models.labelling.evidence import behind, softmax, typical_margin
from l1dist.models.labelling.shortlists import Shortlist
from l1dist.models.points import Points
from l1dist.models.problem import RowLabels
from l1dist.shard.comm import Comm

Array = np.ndarray

COORDINATES = 256
EM_STEPS = 12
# EM starts from the spread and from the nearest mean of labelled rows, with these weights.
# More of the spread, and EM keeps the mistakes that it makes when labels are few.
START = (0.4, 1.0)
# The covariance is moved this far toward a sphere: it would otherwise fit EM's own mistakes.
SHRINKAGE = 0.6
# A class's mean leans at least m / (m + TRUST) toward the mean of its m labelled rows.
TRUST = 60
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
    centres = known.astype(np.float32)
    near = Linear(centres, -0.5 * np.einsum("kf,kf->k", centres, centres))(X, shortlist)
    near = behind(near / np.float32(typical_margin(comm, near)))
    R = softmax(START[0] * spread + START[1] * near)
    for _ in range(EM_STEPS):
        R[labelled] = shortlist[labelled].holds(training.codes)
        means, sizes = class_means(comm, shortlist, R, X)
        both = comm.from_root(
            lambda: _discriminant(sample.variance, means, sizes, known, counts)  # noqa: B023
        )
        model = Linear(np.ascontiguousarray(both[:, :-1]), both[:, -1])
        Z = model(X, shortlist)
        R = softmax(Z.copy())
    A = model.A @ sample.axes.T
    margin = np.float32(typical_margin(comm, Z))
    return Linear(A / margin, (model.b - A @ sample.mean) / margin)


def class_means(comm: Comm, shortlist: Shortlist, R: Array, X: Array) -> tuple[Array, Array]:
    sums, totals = map(comm.allreduce, shortlist.sums(R, X))
    sums /= np.maximum(totals, 1e-30)[:, None]
    return sums, totals


def _discriminant(
    variance: Array, means: Array, sizes: Array, known: Array, counts: Array
) -> Array:
    """A beside b, from EM's `means` and those of the labelled rows, `known`."""
    within = np.diag(variance) - (means.T * (sizes / sizes.sum())) @ means
    sphere = max(np.trace(within), 1e-6 * variance.sum(), 1e-30) / len(variance)
    precision = np.linalg.inv((1 - SHRINKAGE) * within + SHRINKAGE * sphere * np.eye(len(within)))
    # EM's mean is steady but can drift off its class, and the labels' mean is noisy but cannot.
    # As James and Stein do, believe the part of their gap that noise does not explain.
    gap = known - means
    seen = counts * np.einsum("kf,kf->k", gap @ precision, gap)
    unexplained = 1 - (precision * within).sum() / np.maximum(seen, 1e-30)
    means = means + np.clip(unexplained, counts / (counts + TRUST), 1)[:, None] * gap
    A = means @ precision
    return np.column_stack([A, -0.5 * np.einsum("kf,kf->k", A, means)]).astype(np.float32)
