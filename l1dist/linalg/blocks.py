"""Row-wise work on tall, narrow blocks, where NumPy spends its time starting loops."""

import numpy as np
from numba import njit

from l1dist.linalg.lanes import WIDTH, lane, load

Array = np.ndarray

# Sums run over this many rows in the block's own type, and from there on in float64.
_RUN = 256
# Up to this many columns, a kernel sums products faster than BLAS.
_NARROW = 32


@njit(cache=True, nogil=True)
def scale_rows(factor: Array, X: Array, out: Array) -> None:
    """Set `out` to diag(factor) X. It may be X itself."""
    for i in range(X.shape[0]):
        for k in range(X.shape[1]):
            out[i, k] = factor[i] * X[i, k]


def add_gram(X: Array, D: Array, Y: Array, out: Array) -> None:
    """Add Xᵀ diag(D) Y to `out`, which is float64."""
    if Y.shape[1] <= _NARROW:
        _add_narrow_gram(X, D, Y, out)
    else:
        out += X.T @ (D[:, None] * Y)


@njit(cache=True, nogil=True)
def _add_narrow_gram(X: Array, D: Array, Y: Array, out: Array) -> None:
    """Do what `add_gram` does, for four columns of X and one SIMD value of Y at a time."""
    last = X.shape[1] - 1
    for first in range(0, len(X), _RUN):
        for a in range(0, X.shape[1], 4):
            b = min(a + 1, last)
            c = min(a + 2, last)
            d = min(a + 3, last)
            for k in range(0, Y.shape[1], WIDTH):
                p = q = r = s = load(Y, Y, first, Y.shape[1])  # zeros
                for i in range(first, min(first + _RUN, len(X))):
                    x = X[np.uint64(i)]
                    y = load(Y, Y, i, k) * D[np.uint64(i)]
                    p = p + y * x[a]
                    q = q + y * x[b]
                    r = r + y * x[c]
                    s = s + y * x[d]
                for step, sums in enumerate((p, q, r, s)):
                    if a + step <= last:
                        for j in range(min(WIDTH, Y.shape[1] - k)):
                            out[a + step, k + j] += lane(sums, j)


def row_max(X: Array) -> Array:
    """Return each row's maximum. For narrow rows this is quicker than `X.max(axis=1)`."""
    return np.take_along_axis(X, X.argmax(axis=1)[:, None], axis=1)[:, 0]


def normalise(P: Array) -> Array:
    """Scale each non-zero row of P to sum 1, in place, and return P."""
    sums = P @ np.ones(P.shape[1], P.dtype)
    scale_rows(1 / np.maximum(sums, 1e-30), P, P)
    return P
