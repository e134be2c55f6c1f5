"""The clouds' expert: each class is a Gaussian, and all share one covariance.

They are fitted by EM on labelled and unlabelled rows alike, in principal coordinates.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.basis import precision
from l1dist.models.labelling.class_means import class_means
from l1dist.models.labelling.evidence import in_margins, softmax
from l1dist.models.labelling.experts.expert import Conditions, Expert, Query, Training
from l1dist.models.labelling.folds import Labels
from l1dist.models.problem import Arrays

Array = np.ndarray

STEPS = 7
# EM starts from the nearest mean of labelled rows, and this much of the graph's evidence. With
# more, it keeps the mistakes that the graph makes when labels are few.
START = 0.4
# The covariance is moved this far toward a sphere: it would otherwise fit EM's own mistakes.
SHRINKAGE = 0.35
# A class's mean leans at least m / (m + HALFWAY) toward the mean of its m labelled rows.
HALFWAY = 100


@dataclass(frozen=True)
class CloudExpert(Expert):
    """The classes' log densities at a centred point x are A x + b, up to a constant."""

    A: Array
    b: Array

    name = "clouds"
    description = "the nearest class centre"
    # Clouds overlap in the graph, and a low fidelity would wear the small ones away.
    l1_fidelity = 0.7
    unreached_weight = 2.0

    @classmethod
    def default_weight(cls, conditions: Conditions) -> float:
        return conditions.between(straight=1, curved=0) * conditions.cluster_weight

    @classmethod
    def default_l1_weight(cls, conditions: Conditions) -> float:
        return conditions.between(straight=1, curved=0) * conditions.cluster_weight

    @classmethod
    def fit(cls, training: Training) -> Self:
        core = training.core
        assert core.basis is not None
        assert core.coordinates is not None
        assert training.nodes.nearby is not None
        labels = training.labels.where(training.labels.sampled)
        A, b = _by_em(core.coordinates, training.nodes.shortlist, training.nodes.nearby, labels)
        return cls(A @ core.basis.axes.T, b)

    def scores(self, query: Query) -> Array:
        assert query.X is not None
        return query.shortlist.products(query.X, self.A) + query.shortlist.by_slot(self.b)

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(arrays["A"], arrays["b"])


def _by_em(X: Array, shortlist: Shortlist, nearby: Array, labels: Labels) -> tuple[Array, Array]:
    """Return A and b of the log densities A x + b, in the principal coordinates X."""
    scatter = (X.T @ X).astype(float) / len(X)
    scatter += 1e-5 * np.eye(len(scatter))  # more than its rounding
    at = labels.nodes
    trust = labels.trust[:, None]
    given = trust * shortlist[at].holds(labels.codes)
    label_means, sizes = class_means(Shortlist(labels.c, labels.codes[:, None]), trust, X[at])
    label_counts = sizes.clip(1)

    Z = START * nearby + _nearest_mean(X, shortlist, label_means)
    for step in range(STEPS):
        # The E step gives each node its classes' responsibilities R.
        R = softmax(Z + shortlist.by_slot(np.log(sizes + 1e-3, dtype=np.float32)))
        R[at] = given + (1 - trust) * R[at]

        # The M step fits the means and the covariance within the classes.
        means, sizes = class_means(shortlist, R, X)
        shares = sizes / sizes.sum()
        within = scatter - (means.T * shares) @ means
        if step % 2 == 0:
            inverse = precision(within, SHRINKAGE)
        means = _toward_labels(means, label_means, label_counts, within, inverse)
        A, b = _discriminants(means, shares, inverse)
        Z = shortlist.products(X, A) + shortlist.by_slot(b)
    return A, b


def _nearest_mean(X: Array, shortlist: Shortlist, means: Array) -> Array:
    """Return the evidence of the angle to each class's mean, as seen from the means' middle."""
    middle = means.mean(axis=0)
    directions = (means - middle) / np.linalg.norm(means - middle, axis=1)[:, None].clip(1e-30)
    centred = X - middle.astype(np.float32)
    return in_margins(shortlist.products(centred, directions.astype(np.float32)))


def _toward_labels(
    means: Array, label_means: Array, counts: Array, within: Array, inverse: Array
) -> Array:
    """Return EM's means, moved toward the means of the classes' `counts` labelled rows.

    EM's mean is steady but can drift off its class, and the labels' mean is noisy but cannot. As
    James and Stein do, this believes the part of their gap that noise does not explain.
    """
    gap = label_means - means
    seen = counts * np.einsum("kf,kf->k", gap @ inverse, gap)
    noise = (inverse * within).sum()
    unexplained = (1 - noise / seen.clip(1e-30)) * (1 - 1 / counts)
    return means + np.maximum(unexplained, counts / (counts + HALFWAY))[:, None] * gap


def _discriminants(means: Array, shares: Array, inverse: Array) -> tuple[Array, Array]:
    """Return A and b for Gaussians with these means and this inverse covariance.

    Noise lengthens a mean and a mixed class shortens it, and a short mean swallows its neighbours'
    rows. So the lengths are evened out, unless a large class explains a short one.
    """
    A = means @ inverse
    squares = np.einsum("kf,kf->k", A, means).clip(1e-12)
    evenness = 1 / len(shares) / (shares @ shares)
    scale = (squares.mean() / squares) ** (evenness**2 / 2)
    b = squares * scale**2 / -2
    return (scale[:, None] * A).astype(np.float32), b.astype(np.float32)


EXPERT = CloudExpert
