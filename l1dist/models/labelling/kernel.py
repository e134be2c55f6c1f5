"""Ridge regression with a Gaussian kernel, for any targets. Nothing here communicates."""

from dataclasses import dataclass

import numpy as np
from scipy import linalg, sparse

from l1dist.linalg.shortlists import Shortlist

Array = np.ndarray

# The kernel is exp(−GAMMA d²) and the penalty RIDGE, for points of mean square length 1.
GAMMA, RIDGE = 0.5, 0.1
# Up to this many labels the regression is exact. Beyond, a third as many are its landmarks.
MOST_LANDMARKS = 9_000
# There are fewer where scoring all the nodes would take more multiplications than this.
WORK = 1e11
_BLOCK = 1_024


def most_landmarks(nodes: int, dimensions: int, c: int) -> int:
    # An exponential costs as much as some dozens of dimensions.
    most = int(min(WORK / max(nodes, 1) / (dimensions + 64 + c // 8), MOST_LANDMARKS))
    return most if most > dimensions else 16  # so few would add little to the linear terms


@dataclass(frozen=True)
class Kernel:
    """The scores Σⱼ dual[k, j] exp(−gamma ‖x − landmarks[j]‖²) + slopes[k] x + intercept[k]."""

    gamma: Array
    landmarks: Array
    dual: Array
    slopes: Array
    intercept: Array

    @classmethod
    def fit(
        cls, X: Array, Y: sparse.csr_array, weights: Array, variance: float, most: int
    ) -> "Kernel":
        """X has centred points in random order, from rows of mean square length `variance`.

        With more than `most` of them, the first are landmarks (Nyström), and linear terms make up
        for most of what those miss.
        """
        (n, d), gamma = X.shape, np.array(GAMMA / max(variance, 1e-30), np.float32)
        if n <= most:
            K = _gaussian(X, X, gamma)
            K += 1  # the intercept
            K[np.diag_indices(n)] += RIDGE / weights
            factor = linalg.cho_factor(K.T, overwrite_a=True, check_finite=False)
            dual = linalg.cho_solve(factor, Y.toarray(), check_finite=False).T.copy()
            return cls(gamma, X, dual, np.zeros((len(dual), d), np.float32), dual.sum(axis=1))
        m, unit = min(most, MOST_LANDMARKS // 3), np.sqrt(gamma)
        normal, B = RIDGE * np.eye(m + d + 1), np.zeros((Y.shape[1], m + d + 1))
        normal[:m, :m] = RIDGE * (_gaussian(X[:m], X[:m], gamma) + 1e-4 * np.eye(m))
        for rows in _blocks(n):
            parts = _gaussian(X[rows], X[:m], gamma), unit * X[rows], np.ones((len(X[rows]), 1))
            root = np.sqrt(weights[rows], dtype=float)[:, None]
            features = root * np.hstack(parts)
            normal += features.T @ features
            B += Y[rows].T @ (root * features)
        A = linalg.cho_solve(linalg.cho_factor(normal), B.T).T.astype(np.float32)
        return cls(gamma, X[:m].copy(), A[:, :m].copy(), unit * A[:, m:-1], A[:, -1].copy())

    def __call__(self, X: Array, shortlist: Shortlist) -> Array:
        Z = shortlist.products(X, self.slopes) + shortlist.by_slot(self.intercept)
        for rows in _blocks(len(X)):
            K = _gaussian(X[rows], self.landmarks, self.gamma)
            Z[rows] += shortlist[rows].products(K, self.dual)
        return Z


def _blocks(n: int) -> list[slice]:
    return [slice(start, start + _BLOCK) for start in range(0, n, _BLOCK)]


def _gaussian(X: Array, L: Array, gamma: Array) -> Array:
    scaled = 2 * gamma * X
    K = scaled @ L.T
    K -= np.einsum("ij,ij->i", scaled, X)[:, None] / 2
    K -= gamma * np.einsum("ij,ij->i", L, L)
    return np.exp(K.clip(-40, 0, out=K), out=K)  # lower values would be slow denormal numbers
