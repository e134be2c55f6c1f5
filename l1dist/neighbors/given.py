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
    """Return the matrix as symmetric float32 weights without self-loops, or raise `InputError`.

    Also returns warnings about what was changed, and whether the weights look like distances.
    """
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
    """Return whether the symmetric W seems to hold all distances, or those to near neighbours."""
    if W.nnz < SAMPLED_EDGES // 10:
        return False
    edges = np.random.default_rng(0).choice(W.nnz, min(W.nnz, SAMPLED_EDGES), replace=False)
    sources = np.searchsorted(W.indptr, edges, "right") - 1
    ends = np.column_stack([sources, W.indices[edges]])
    weights = W.data[edges]
    is_dense = W.nnz > 0.9 * W.shape[0] * (W.shape[0] - 1)
    if is_dense:
        return _like_all_distances(W, ends[:200], weights[:200])
    return _like_neighbour_distances(W, ends, weights)


def _like_all_distances(W: sparse.csr_array, ends: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether heavier edges join less alike rows of W, as lengths would."""
    unlike = np.array([abs(W[[i]] - W[[j]]).sum() for i, j in ends])
    if not np.ptp(weights) or not np.ptp(unlike):
        return False
    return np.corrcoef(weights, unlike)[0, 1] > 0.5


def _like_neighbour_distances(W: sparse.csr_array, ends: np.ndarray, weights: np.ndarray) -> bool:
    """Return whether nearly every sampled edge is among the lightest of one of its ends."""
    degrees = np.diff(W.indptr)
    # Equal weights that were normalised by the degrees are not distances.
    for normaliser in (np.sqrt(degrees[ends].prod(axis=1)), degrees[ends].min(axis=1)):
        scaled = weights * normaliser
        if np.allclose(scaled, scaled[0], rtol=1e-3, atol=0):
            return False
    # Every edge of a kNN graph is among the k nearest of one of its ends, and few rows have just k.
    k = np.quantile(degrees, 0.05)
    light = heavy = 0
    for weight, pair in zip(weights, ends, strict=True):
        around = [W.data[W.indptr[row] : W.indptr[row + 1]] for row in pair]
        light += min((others < weight).sum() for others in around) < k
        heavy += min((others > weight).sum() for others in around) < k
    return light >= 0.99 * len(ends) and heavy < 0.97 * len(ends)


def cut(W: sparse.csr_array) -> list[np.ndarray]:
    """Return the rows of each cell, in an order that keeps neighbours close."""
    order = reverse_cuthill_mckee(W, symmetric_mode=True).astype(np.int32)
    return np.array_split(order, cell_count(W.shape[0], 1))
