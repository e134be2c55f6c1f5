"""The kernel's expert: ridge regression with a Gaussian kernel, from points to classes."""

from dataclasses import dataclass, fields
from typing import Self

import numpy as np
from scipy import linalg, sparse

from l1dist.models.labelling.experts.expert import Conditions, Expert, Query, Training
from l1dist.models.problem import Arrays
from l1dist.models.rows import uniform

Array = np.ndarray

# The kernel is exp(−GAMMA d²) and the penalty RIDGE, for points of mean square length 1.
GAMMA = 0.5
RIDGE = 0.1
# Up to this many labels the regression is exact. Beyond, a third as many are its landmarks.
MOST_LANDMARKS = 9_000
# There are fewer where scoring all the nodes would take more multiplications than this.
WORK = 1e11
_BLOCK = 1_024


@dataclass(frozen=True)
class KernelExpert(Expert):
    """Class k scores Σⱼ dual[k, j] exp(−gamma ‖x − landmarks[j]‖²) + slopes[k] x + intercept[k]."""

    gamma: Array
    landmarks: Array
    dual: Array
    slopes: Array
    intercept: Array

    name = "kernel"
    description = "a classifier trained on the labels"
    proposes_classes = True
    unreached_weight = 0.5

    @classmethod
    def default_weight(cls, conditions: Conditions) -> float:
        growth = np.sqrt(min(conditions.labels_a_class, 256))
        return conditions.between(straight=0.25, curved=0) * growth + conditions.doubt

    @classmethod
    def fit(cls, training: Training) -> Self:
        X = training.nodes.X
        assert X is not None
        labels = training.labels.where(training.labels.sampled)
        places = labels.nodes, labels.codes
        votes = sparse.csr_array((labels.trust, places), shape=(len(X), labels.c))
        at = np.unique(labels.nodes)
        at = at[np.argsort(uniform(training.core.nodes.first[at], 0))]
        total = votes[at].sum(axis=1)
        Y = sparse.diags_array(1 / total) @ votes[at]
        most = most_landmarks(training.graph_size, X.shape[1], labels.c)
        return cls.regression(X[at], Y, total.clip(max=1), mean_square(X), most)

    @classmethod
    def regression(
        cls, X: Array, Y: sparse.csr_array, weights: Array, variance: float, most: int
    ) -> Self:
        """Return the regression of any targets Y on centred points X, which are in random order.

        `variance` is the mean square length of all the rows, and `most` limits the landmarks.
        """
        gamma = gamma_for(variance)
        if len(X) <= most:
            return cls._exact(X, Y, weights, gamma)
        return cls._nystrom(X, Y, weights, gamma, min(most, MOST_LANDMARKS // 3))

    @classmethod
    def _exact(cls, X: Array, Y: sparse.csr_array, weights: Array, gamma: Array) -> Self:
        K = gaussian(X, X, gamma)
        K += 1  # the intercept
        K[np.diag_indices(len(X))] += RIDGE / weights
        factor = linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
        dual = linalg.cho_solve(factor, Y.toarray(), check_finite=False).T.copy()
        slopes = np.zeros((len(dual), X.shape[1]), np.float32)
        return cls(gamma, X, dual, slopes, dual.sum(axis=1))

    @classmethod
    def _nystrom(cls, X: Array, Y: sparse.csr_array, weights: Array, gamma: Array, m: int) -> Self:
        """The first m points are landmarks, and linear terms make up for most of what they miss."""
        landmarks = X[:m].copy()
        unit = np.sqrt(gamma)
        terms = m + X.shape[1] + 1
        normal = RIDGE * np.eye(terms)
        normal[:m, :m] = RIDGE * (gaussian(landmarks, landmarks, gamma) + 1e-4 * np.eye(m))
        B = np.zeros((Y.shape[1], terms))
        for rows in _blocks(len(X)):
            block = X[rows]
            parts = gaussian(block, landmarks, gamma), unit * block, np.ones((len(block), 1))
            root = np.sqrt(weights[rows], dtype=float)[:, None]
            design = root * np.hstack(parts)
            normal += design.T @ design
            B += Y[rows].T @ (root * design)
        A = linalg.cho_solve(linalg.cho_factor(normal), B.T).T.astype(np.float32)
        return cls(gamma, landmarks, A[:, :m].copy(), unit * A[:, m:-1], A[:, -1].copy())

    def scores(self, query: Query) -> Array:
        X = query.X
        assert X is not None
        shortlist = query.shortlist
        Z = shortlist.products(X, self.slopes) + shortlist.by_slot(self.intercept)
        for rows in _blocks(len(X)):
            K = gaussian(X[rows], self.landmarks, self.gamma)
            Z[rows] += shortlist[rows].products(K, self.dual)
        return Z

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self:
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})


def most_landmarks(nodes: int, dimensions: int, c: int) -> int:
    """Return how many landmarks a kernel can afford if it must score so many nodes."""
    # An exponential costs as much as some dozens of dimensions.
    cost = dimensions + 64 + c // 8
    most = int(min(WORK / max(nodes, 1) / cost, MOST_LANDMARKS))
    return most if most > dimensions else 16  # so few would add little to the linear terms


def gamma_for(variance: float) -> Array:
    """Return the kernel's gamma for centred points of this mean square length."""
    return np.array(GAMMA / max(variance, 1e-30), np.float32)


def mean_square(X: Array) -> float:
    """Return the mean square length of the rows of X."""
    return np.einsum("ij,ij->", X, X) / len(X)


def _blocks(n: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, n, _BLOCK)]


def gaussian(X: Array, landmarks: Array, gamma: Array) -> Array:
    """Return the kernel between each point and each landmark."""
    K = X @ landmarks.T
    K -= np.vecdot(X, X)[:, None] / 2
    K -= np.vecdot(landmarks, landmarks) / 2
    K *= 2 * gamma
    return np.exp(K.clip(-40, 0, out=K), out=K)  # lower values would be slow denormal numbers


EXPERT = KernelExpert
