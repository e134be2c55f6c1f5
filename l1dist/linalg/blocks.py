"""Row-wise work on tall, narrow blocks, where NumPy spends its time starting loops."""

import numpy as np
from numba import njit

Array = np.ndarray


@njit(cache=True, nogil=True)
def scale_rows(factor: Array, X: Array, out: Array) -> None:
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            out[i, k] = factor[i] * X[i, k]


def row_max(X: Array) -> Array:
    return np.take_along_axis(X, X.argmax(axis=1)[:, None], axis=1)[:, 0]


def normalise(P: Array) -> Array:
    """Scale each non-zero row to sum 1, in place."""
    scale_rows(1 / np.maximum(P @ np.ones(P.shape[1], P.dtype), 1e-30), P, P)
    return P
