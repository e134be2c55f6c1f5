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
    """How far an iterative solver got."""

    iterations: int
    residual: float  # relative, of the worst column


def jacobi(graph: ShardGraph, shift: Array, damping: float = 1.0) -> Preconditioner:
    """Return the preconditioner that divides by the diagonal of L + diag(shift)."""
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

    Z = graph.product(X, shift)
    R = B
    R -= Z
    P = np.empty_like(X)
    precondition(R, P)
    rho = dots(R, P)
    first_rho = rho
    iterations = 0
    while iterations < max_iter:
        active = rho > tol**2 * first_rho
        if not active.any():
            break
        AP = graph.product(P, shift, out=Z)
        alpha = _ratio(rho, dots(P, AP), active)
        _update_solution(_tiled(alpha, X), P.ravel(), AP.ravel(), X.ravel(), R.ravel())
        precondition(R, Z)
        previous_rho = rho
        rho = dots(R, Z)
        beta = _ratio(rho, previous_rho, active)
        _update_direction(_tiled(beta, X), Z.ravel(), P.ravel())
        iterations += 1
    squared_residuals = np.abs(_ratio(rho, first_rho, first_rho > 0))
    return Convergence(iterations, float(np.sqrt(squared_residuals.max())))


def column_dots(left: Array, right: Array) -> Array:
    """Return Σᵢ left[i, k] right[i, k] for each column k, over this shard only, in float64."""
    sums = np.zeros((_TILE, left.shape[1]))
    _dots(left.ravel(), right.ravel(), sums.ravel())
    return sums.sum(axis=0)


def _ratio(top: Array, bottom: Array, active: Array) -> Array:
    """Return top / bottom for the active columns, and 0 for the others."""
    return np.divide(top, bottom, out=np.zeros_like(top), where=active & (bottom > 0))


def _tiled(by_column: Array, like: Array) -> Array:
    return np.tile(by_column.astype(like.dtype), _TILE)


@njit(cache=True, nogil=True)
def _dots(left: Array, right: Array, sums: Array) -> None:
    for start in range(0, len(left), len(sums)):
        a = left[start:]
        b = right[start:]
        for k in range(min(len(sums), len(a))):
            sums[k] += np.float64(a[k]) * b[k]


@njit(cache=True, nogil=True)
def _update_solution(alpha: Array, P: Array, AP: Array, X: Array, R: Array) -> None:
    """X += alpha P and R −= alpha AP, on flattened blocks with `alpha` from `_tiled`."""
    for start in range(0, len(X), len(alpha)):
        p = P[start:]
        ap = AP[start:]
        x = X[start:]
        r = R[start:]
        for k in range(min(len(alpha), len(x))):
            x[k] += alpha[k] * p[k]
            r[k] -= alpha[k] * ap[k]


@njit(cache=True, nogil=True)
def _update_direction(beta: Array, Z: Array, P: Array) -> None:
    """P = Z + beta P, on flattened blocks with `beta` from `_tiled`."""
    for start in range(0, len(P), len(beta)):
        z = Z[start:]
        p = P[start:]
        for k in range(min(len(beta), len(p))):
            p[k] = z[k] + beta[k] * p[k]
