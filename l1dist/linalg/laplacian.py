"""One shard of a symmetric graph, and products with its Laplacian."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.blocks import scale_rows
from l1dist.linalg.comm import Comm
from l1dist.linalg.halo import Halo
from l1dist.linalg.lanes import WIDTH, load, prefetch, store, total
from l1dist.linalg.partition import offsets

Array = np.ndarray

# Kernels ask for the row of the entry this far ahead: waiting for memory is half of a product.
_AHEAD = np.uint64(64)


@dataclass(frozen=True)
class ShardGraph:
    """The rows of W that one rank owns, in CSR form.

    Columns below `n` are owned rows and the rest are halo rows. A row's entries keep their stored
    order on any number of ranks, so a product has the same bits on all of them.
    """

    indptr: Array  # int64
    indices: Array  # int32, local
    weights: Array  # float32, or float64 for the paper's method
    halo: Halo
    bounds: Array  # rank r owns the global nodes bounds[r]:bounds[r + 1]
    cells: Array  # this rank's cell i is the local rows cells[i]:cells[i + 1]

    @classmethod
    def build(
        cls, comm: Comm, indptr: Array, columns: Array, weights: Array, cells: Array
    ) -> "ShardGraph":
        """From rows whose `columns` are global; those are renumbered in place. Communicates."""
        bounds = offsets(comm.concatenate(np.array([len(indptr) - 1])))
        start, stop = int(bounds[comm.rank]), int(bounds[comm.rank + 1])
        outside = np.flatnonzero((columns < start) | (columns >= stop))
        nodes, place = np.unique(columns[outside], return_inverse=True)
        columns -= start
        columns[outside] = stop - start + place
        return cls(indptr, columns, weights, Halo.plan(comm, bounds, nodes), bounds, cells)

    @property
    def comm(self) -> Comm:
        return self.halo.comm

    @property
    def n(self) -> int:
        return len(self.indptr) - 1

    @property
    def start(self) -> int:
        return int(self.bounds[self.comm.rank])

    @property
    def n_global(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def degree(self) -> Array:
        out = np.empty(self.n, self.weights.dtype)
        _row_sums(self.indptr, self.weights, out)
        return out

    def with_weights(self, weights: Array) -> "ShardGraph":
        return replace(self, weights=weights)

    def restrict(self, keep: Array) -> "ShardGraph":
        """The subgraph on the nodes of the mask `keep`. Communicates."""
        counts = self.comm.concatenate(np.array([keep.sum()]))
        if counts.sum() == self.n_global:
            return self
        before = offsets(keep)
        names = np.where(keep, counts[: self.comm.rank].sum() + before[:-1], -1).astype(np.int32)
        indptr = np.zeros(before[-1] + 1, np.int64)
        most = int(np.diff(self.indptr)[keep].sum())
        columns, weights = np.empty(most, np.int32), np.empty(most, self.weights.dtype)
        old = (self.indptr, self.indices, self.weights)
        _restrict(*old, self.halo.extend(names), indptr, columns, weights)
        kept = slice(indptr[-1])
        return ShardGraph.build(self.comm, indptr, columns[kept], weights[kept], before[self.cells])

    def adjacent_sum(self, X: Array) -> Array:
        """W X for this shard's rows. Exchanges the halo."""
        out = self.product(X, -self.degree)
        return np.negative(out, out=out)

    def walk(self, X: Array, steps: int) -> Array:
        """(D⁻¹W)^steps X, a new block; a node without edges keeps its row. Exchanges halos."""
        X, LX, zero = X.copy(), np.empty_like(X), np.zeros_like(self.degree)
        inverse = np.divide(1, self.degree, out=zero.copy(), where=self.degree > 0)
        for _ in range(steps):
            scale_rows(inverse, self.product(X, zero, out=LX), LX)
            X -= LX
        return X

    def product(self, X: Array, shift: Array, out: Array | None = None) -> Array:
        """(L + diag(shift)) X for this shard's rows. Exchanges the halo."""
        out = np.empty_like(X) if out is None else out
        _product(self.indptr, self.indices, self.weights, shift, X, self.halo.fetch(X), out)
        return out

    def reweight(self, Q: Array, epsilon: float, out: Array) -> float:
        """Fill `out` with W / (2 √(‖qᵢ − qⱼ‖² + ε²)). Exchanges the halo.

        Returns this shard's part of the smoothed total variation, each edge counted once overall.
        """
        _squared_gaps(self.indptr, self.indices, Q, self.halo.fetch(Q), out)
        return _reweight(self.weights, out.dtype.type(epsilon**2), out)

    def cut(self, labels: Array) -> float:
        """The weight of the edges between different labels, from both ends. Communicates."""
        extended = self.halo.extend(labels.astype(np.int32, copy=False))
        return float(self.comm.allreduce(_cut(self.indptr, self.indices, self.weights, extended)))

    def gather(self) -> sparse.csr_array:
        """The whole of W on every rank. For small contracted levels only. Communicates."""
        nodes = np.concatenate([self.start + np.arange(self.n), self.halo.nodes]).astype(np.int32)
        parts = (self.weights, nodes[self.indices], np.diff(self.indptr))
        weights, columns, lengths = (self.comm.concatenate(part) for part in parts)
        return sparse.csr_array((weights, columns, offsets(lengths)), shape=(self.n_global,) * 2)


@njit(cache=True, nogil=True)
def _row_sums(indptr: Array, weights: Array, out: Array) -> None:
    for i in range(len(out)):
        value = 0.0
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            value += weights[e]
        out[i] = value


@njit(cache=True, nogil=True)
def _cut(indptr: Array, indices: Array, W: Array, labels: Array) -> float:
    cut = 0.0
    for i in range(len(indptr) - 1):
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            cut += W[e] * (labels[np.uint32(indices[e])] != labels[i])
    return cut


@njit(cache=True, nogil=True)
def _restrict(
    indptr: Array, indices: Array, W: Array, names: Array, ends: Array, columns: Array, out: Array
) -> None:
    row, end = 0, 0
    for i in range(len(indptr) - 1):
        if names[i] >= 0:
            for e in range(indptr[i], indptr[i + 1]):
                if names[indices[e]] >= 0:
                    columns[end], out[end] = names[indices[e]], W[e]
                    end += 1
            row += 1
            ends[row] = end


@njit(cache=True, nogil=True)
def _product(
    indptr: Array, indices: Array, weights: Array, shift: Array, X: Array, H: Array, out: Array
) -> None:
    # Summing w (xᵢ − xⱼ), not d xᵢ − Σ w xⱼ, keeps its digits when IRLS makes w huge and the
    # differences tiny. Unsigned offsets spare numba's check for negative indices.
    last = np.uint64(len(indices) - 1)
    for i in range(X.shape[0]):
        for k in range(0, X.shape[1], WIDTH):
            x = load(X, H, i, k)
            y = x * shift[i]
            for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                prefetch(X, H, indices[min(e + _AHEAD, last)], k)
                y = y + (x - load(X, H, indices[e], k)) * weights[e]
            store(out, i, k, y)


@njit(cache=True, nogil=True)
def _squared_gaps(indptr: Array, indices: Array, Q: Array, H: Array, out: Array) -> None:
    last = np.uint64(len(indices) - 1)
    for i in range(Q.shape[0]):
        q = load(Q, H, i, 0)
        for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
            prefetch(Q, H, indices[min(e + _AHEAD, last)], 0)
            gap = q - load(Q, H, indices[e], 0)
            out[e] = total(gap * gap)
        for k in range(WIDTH, Q.shape[1], WIDTH):
            q = load(Q, H, i, k)
            for e in range(np.uint64(indptr[i]), np.uint64(indptr[i + 1])):
                prefetch(Q, H, indices[min(e + _AHEAD, last)], k)
                gap = q - load(Q, H, indices[e], k)
                out[e] += total(gap * gap)


@njit(cache=True, nogil=True, fastmath={"reassoc", "nsz"}, error_model="numpy")
def _reweight(weights: Array, epsilon_squared: float, out: Array) -> float:
    variation = 0.0
    for e in range(len(weights)):
        length = np.sqrt(out[e] + epsilon_squared)
        variation += weights[e] * length
        out[e] = weights[e] / (length + length)
    return variation / 2
