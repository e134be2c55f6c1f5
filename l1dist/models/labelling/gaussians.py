"""Classes as Gaussian clouds with one covariance, fitted by EM. Nothing here communicates."""

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.basis import precision
from l1dist.models.labelling.blend import in_margins, softmax
from l1dist.models.labelling.folds import Labels

Array = np.ndarray

STEPS = 7
# EM starts from the nearest mean of labelled rows, and this much of the spread. With more, it
# keeps the mistakes that the spread makes when labels are few.
START = 0.4
# The covariance is moved this far toward a sphere: it would otherwise fit EM's own mistakes.
SHRINKAGE = 0.35
# A class's mean leans at least m / (m + HALFWAY) toward the mean of its m labelled rows.
HALFWAY = 100


def fit(X: Array, shortlist: Shortlist, spread: Array, labels: Labels) -> tuple[Array, Array]:
    """A and b of the log densities A x + b, from principal coordinates X and the spread there."""
    scatter, at, trust = (X.T @ X).astype(float) / len(X), labels.nodes, labels.trust[:, None]
    scatter += 1e-5 * np.eye(len(scatter))  # more than its rounding
    known, counts = class_means(Shortlist(labels.c, labels.codes[:, None]), trust, X[at])
    middle = known.mean(axis=0)
    A = (known - middle) / np.linalg.norm(known - middle, axis=1, keepdims=True).clip(1e-30)
    Z = shortlist.products(X - middle.astype(np.float32), A.astype(np.float32))
    Z, sizes = START * spread + in_margins(Z), counts
    own, counts = trust * shortlist[at].holds(labels.codes), counts.clip(1)
    for step in range(STEPS):
        R = softmax(Z + shortlist.by_slot(np.log(sizes + 1e-3, dtype=np.float32)))
        R[at] = own + (1 - trust) * R[at]
        means, sizes = class_means(shortlist, R, X)
        shares = sizes / sizes.sum()
        within = scatter - (means.T * shares) @ means
        if step % 2 == 0:
            inverse = precision(within, SHRINKAGE)
        # EM's mean is steady but can drift off its class, and the labels' mean is noisy but cannot.
        # As James and Stein do, believe the part of their gap that noise does not explain.
        gap = known - means
        seen = counts * np.einsum("kf,kf->k", gap @ inverse, gap)
        unexplained = (1 - (inverse * within).sum() / seen.clip(1e-30)) * (1 - 1 / counts)
        means += np.maximum(unexplained, counts / (counts + HALFWAY))[:, None] * gap
        # Noise lengthens a mean and a mixed class shortens it, and a short mean swallows its
        # neighbours' rows. So lengths are evened out, unless a large class explains a short one.
        A, evenness = means @ inverse, 1 / len(shares) / (shares @ shares)
        squares = np.einsum("kf,kf->k", A, means).clip(1e-12)
        scale = (squares.mean() / squares) ** (evenness**2 / 2)
        A, b = (scale[:, None] * A).astype(np.float32), (squares * scale**2 / -2).astype(np.float32)
        Z = shortlist.products(X, A) + shortlist.by_slot(b)
    return A, b


def class_means(shortlist: Shortlist, R: Array, X: Array) -> tuple[Array, Array]:
    """And each class's total weight."""
    weights = R if shortlist.ids is None else shortlist.matrix(R)
    totals = weights.sum(axis=0, dtype=float)
    return (weights.T @ X) / totals.clip(1e-30)[:, None], totals
