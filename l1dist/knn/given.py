"""Checking a graph that the user supplies, and cutting it into cells."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee

from l1dist.errors import InputError, some
from l1dist.knn.cells import cell_count

# Solvers square and sum float32 weights, so the largest must be well inside that type's range.
WEIGHT_RANGE = (1e-20, 1e20)


def clean(matrix: sparse.sparray, name: str) -> tuple[sparse.csr_array, list[str]]:
    """The symmetric float32 weights without self-loops, and warnings on what that changed."""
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
    if abs(W - W.T).max() > 1e-6 * largest:
        notes.append(f"{name} is asymmetric and was symmetrised as (W + Wᵀ) / 2")
    W = ((W + W.T) / 2).astype(np.float32).tocsr()
    W.data = np.maximum(W.data, np.float32(largest * 1e-15))  # else float32 flushes them to 0
    return W, notes


def cut(W: sparse.csr_array) -> list[np.ndarray]:
    """The rows of each cell, in an order that keeps neighbours close."""
    order = reverse_cuthill_mckee(W, symmetric_mode=True).astype(np.int32)
    return np.array_split(order, cell_count(W.shape[0], 1))
