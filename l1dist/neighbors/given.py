"""Checking a graph that the user supplies, and cutting it into cells."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from l1dist.errors import InputError, some
from l1dist.neighbors.cells import cell_count

# Solvers square and sum float32 weights, so the largest must be well inside that type's range.
WEIGHT_RANGE = (1e-20, 1e20)
# Whether weights are distances is judged on this many edges, if there are at least a tenth as many.
SAMPLED_EDGES = 1_000


def clean(matrix: sparse.sparray, name: str) -> tuple[sparse.csr_array, list[str], bool]:
    """The symmetric float32 weights without self-loops; what that changed; if they are lengths."""
    if matrix.ndim != 2 or matrix.shape[0] != matrix.shape[1] or matrix.dtype.kind not in "biuf":
        raise InputError(
            f"{name} has shape {matrix.shape} and type {matrix.dtype}; a graph is a square matrix "
            "of real edge weights (features go in a dense array)"
        )
    edges = sparse.coo_array(matrix, dtype=np.float64, copy=True)
    edges.sum_duplicates()
    for bad, kind in ((~np.isfinite(edges.data), "NaN or infinite"), (edges.data < 0, "negative")):
        if bad.any():
            raise InputError(
                f"{name} has {bad.sum():,} {kind} weights, in rows "
                f"{some(np.unique(edges.row[bad]).tolist())}; weights must be finite and at least 0"
            )
    notes = []
    loops = (edges.row == edges.col) & (edges.data != 0)
    if loops.any():
        notes.append(f"{name} has {loops.sum():,} self-loops, which were dropped")
        edges.data[loops] = 0
    W = edges.tocsr()
    W.eliminate_zeros()
    if not W.nnz:
        raise InputError(f"{name} has no edges; give a matrix of positive edge weights")
    largest = W.data.max()
    if not WEIGHT_RANGE[0] <= largest <= WEIGHT_RANGE[1]:
        raise InputError(f"the largest weight in {name} is {largest:g}; rescale it to about 1")
    distances = _like_distances(W.maximum(W.T).tocsr())
    if abs(W - W.T).max() > 1e-6 * largest:
        notes.append(f"{name} is asymmetric and was symmetrised as (W + Wᵀ) / 2")
    W = ((W + W.T) / 2).astype(np.float32).tocsr()
    W.data = np.maximum(W.data, np.float32(largest * 1e-15))  # else float32 flushes them to 0
    return W, notes, distances


def _like_distances(W: sparse.csr_array) -> bool:
    """Whether the symmetric W holds all distances, or those to the nearest neighbours."""
    if W.nnz < SAMPLED_EDGES // 10:
        return False
    edges = np.random.default_rng(0).choice(W.nnz, min(W.nnz, SAMPLED_EDGES), replace=False)
    ends = np.c_[np.searchsorted(W.indptr, edges, "right") - 1, W.indices[edges]]
    weights = W.data[edges]
    if W.nnz > 0.9 * W.shape[0] * (W.shape[0] - 1):
        # Close rows have alike rows of W. So with distances, heavier edges join less alike rows.
        unlike = np.array([abs(W[[i]] - W[[j]]).sum() for i, j in ends[:200]])
        return bool(np.ptp(weights[:200]) and np.ptp(unlike)) and (
            np.corrcoef(weights[:200], unlike)[0, 1] > 0.5
        )
    degrees = np.diff(W.indptr)
    for scaled in (
        weights * np.sqrt(degrees[ends].prod(axis=1)),
        weights * degrees[ends].min(axis=1),
    ):
        if np.allclose(scaled, scaled[0], rtol=1e-3, atol=0):  # ones, normalised by the degrees
            return False
    # Every edge of a kNN graph is among the k nearest of one of its ends, and few rows have just k.
    k = np.quantile(degrees, 0.05)
    light = heavy = 0
    for weight, pair in zip(weights, ends, strict=True):
        around = [W.data[W.indptr[row] : W.indptr[row + 1]] for row in pair]
        light += min((others < weight).sum() for others in around) < k
        heavy += min((others > weight).sum() for others in around) < k
    return light >= 0.99 * len(edges) and heavy < 0.97 * len(edges)


def cut(W: sparse.csr_array) -> list[np.ndarray]:
    """The rows of each cell, in an order that keeps neighbours close."""
    order = reverse_cuthill_mckee(W, symmetric_mode=True).astype(np.int32)
    return np.array_split(order, cell_count(W.shape[0], 1))
