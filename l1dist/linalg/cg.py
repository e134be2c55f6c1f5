"""Preconditioned conjugate gradients on all columns of a sharded block."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numba import njit

from l1dist.linalg.blocks import scale_rows
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray
Preconditioner = Callable[[Array, Array], None]  # writes M⁻¹ R into its second argument

# Column-wise kernels see a block as rows of this many rows laid end to end, which is long enough
# for the compiler to vectorise however few the columns are.
_TILE = 32


@dataclass(frozen=True)
class Convergence:
    iterations: int
    residual: float  # relative, of the worst column


def jacobi(graph: ShardGraph, shift: Array, damping: float = 1.0) -> Preconditioner:
    diagonal = graph.degree + shift
    inverse = np.divide(damping, diagonal, out=np.zeros_like(diagonal), where=diagonal > 0)
    return lambda R, Z: scale_rows(inverse, R, Z)


def cg(
    graph: ShardGraph,
    shift: Array,
    B: Array,
    X: Array,
    *,
    tol: float,
    max_iter: int,
    precondition: Preconditioner | None = None,
) -> Convergence:
    """Improve X in place toward the solution of (L + diag(shift)) X = B. Communicates.

    B and X are this shard's rows, and B is overwritten with the residual. With ‖r‖² = rᵀM⁻¹r, a
    column stops when ‖r‖ ≤ tol ‖r₀‖. Every iteration lowers the quadratic form, so a warm start
    may stop anywhere. The preconditioner M is the diagonal unless one is given.
    """
    precondition = precondition or jacobi(graph, shift)

    def dots(left: Array, right: Array) -> Array:
        return graph.comm.allreduce(column_dots(left, right))

    R, Z, P = B, graph.product(X, shift), np.empty_like(X)
    R -= Z
    precondition(R, P)
    rho = first = dots(R, P)
    iterations = 0
    while iterations < max_iter and (active := rho > tol**2 * first).any():
        AP = graph.product(P, shift, out=Z)
        alpha = _ratio(rho, dots(P, AP), active)
        _advance(_tiled(alpha, X), P.ravel(), AP.ravel(), X.ravel(), R.ravel())
        precondition(R, Z)
        rho, before = dots(R, Z), rho
        _turn(_tiled(_ratio(rho, before, active), X), Z.ravel(), P.ravel())
        iterations += 1
    return Convergence(iterations, float(np.sqrt(np.abs(_ratio(rho, first, first > 0)).max())))


def column_dots(left: Array, right: Array) -> Array:
    """Σᵢ left[i, k] right[i, k] over this shard, in float64."""
    sums = np.zeros((_TILE, left.shape[1]))
    _dots(left.ravel(), right.ravel(), sums.ravel())
    return sums.sum(axis=0)


def _ratio(top: Array, bottom: Array, active: Array) -> Array:
    return np.divide(top, bottom, out=np.zeros_like(top), where=active & (bottom > 0))


def _tiled(by_column: Array, like: Array) -> Array:
    return np.tile(by_column.astype(like.dtype), _TILE)


@njit(cache=True, nogil=True)
def _dots(left: Array, right: Array, sums: Array) -> None:
    for start in range(0, len(left), len(sums)):
        a, b = left[start:], right[start:]
        for k in range(min(len(sums), len(a))):
            sums[k] += np.float64(a[k]) * b[k]


@njit(cache=True, nogil=True)
def _advance(alpha: Array, P: Array, AP: Array, X: Array, R: Array) -> None:
    for start in range(0, len(X), len(alpha)):
        p, ap, x, r = P[start:], AP[start:], X[start:], R[start:]
        for k in range(min(len(alpha), len(x))):
            x[k] += alpha[k] * p[k]
            r[k] -= alpha[k] * ap[k]


@njit(cache=True, nogil=True)
def _turn(beta: Array, Z: Array, P: Array) -> None:
    for start in range(0, len(P), len(beta)):
        z, p = Z[start:], P[start:]
        for k in range(min(len(beta), len(p))):
            p[k] = z[k] + beta[k] * p[k]
