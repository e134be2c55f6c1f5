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

# Kernels prefetch the row of the entry this far ahead, since half of a product's time is waiting.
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
        """Return the shard with these CSR rows. Communicates.

        `columns` holds global nodes, and is renumbered in place to local ones.
        """
        bounds = offsets(comm.concatenate(np.array([len(indptr) - 1])))
        start = int(bounds[comm.rank])
        stop = int(bounds[comm.rank + 1])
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
        """The number of nodes that this rank owns."""
        return len(self.indptr) - 1

    @property
    def start(self) -> int:
        """The global number of this rank's first node."""
        return int(self.bounds[self.comm.rank])

    @property
    def n_global(self) -> int:
        return int(self.bounds[-1])

    @cached_property
    def degree(self) -> Array:
        """The sum of the weights in each of this shard's rows."""
        out = np.empty(self.n, self.weights.dtype)
        _row_sums(self.indptr, self.weights, out)
        return out

    def with_weights(self, weights: Array) -> "ShardGraph":
        return replace(self, weights=weights)

    def restrict(self, keep: Array) -> "ShardGraph":
        """Return the subgraph on the nodes in each shard's mask `keep`. Communicates."""
        counts = self.comm.concatenate(np.array([keep.sum()]))
        if counts.sum() == self.n_global:
            return self
        kept_before = offsets(keep)
        new_start = counts[: self.comm.rank].sum()
        new_nodes = np.where(keep, new_start + kept_before[:-1], -1).astype(np.int32)
        new_nodes = self.halo.extend(new_nodes)
        most_entries = int(np.diff(self.indptr)[keep].sum())
        indptr = np.zeros(kept_before[-1] + 1, np.int64)
        columns = np.empty(most_entries, np.int32)
        weights = np.empty(most_entries, self.weights.dtype)
        _restrict(self.indptr, self.indices, self.weights, new_nodes, indptr, columns, weights)
        entries = indptr[-1]
        cells = kept_before[self.cells]
        return ShardGraph.build(self.comm, indptr, columns[:entries], weights[:entries], cells)

    def adjacent_sum(self, X: Array) -> Array:
        """Return this shard's rows of W X. Communicates."""
        out = self.product(X, -self.degree)
        return np.negative(out, out=out)

    def walk(self, X: Array, steps: int) -> Array:
        """Return (D⁻¹W)^steps X as a new block. Isolated nodes keep their rows. Communicates."""
        X = X.copy()
        LX = np.empty_like(X)
        zero = np.zeros_like(self.degree)
        inverse = np.divide(1, self.degree, out=zero.copy(), where=self.degree > 0)
        for _ in range(steps):
            self.product(X, zero, out=LX)
            scale_rows(inverse, LX, LX)
            X -= LX
        return X

    def product(self, X: Array, shift: Array, out: Array | None = None) -> Array:
        """Return this shard's rows of (L + diag(shift)) X, in `out` if given. Communicates."""
        out = np.empty_like(X) if out is None else out
        _product(self.indptr, self.indices, self.weights, shift, X, self.halo.fetch(X), out)
        return out

    def reweight(self, Q: Array, epsilon: float, out: Array) -> float:
        """Fill `out` with W / (2 √(‖qᵢ − qⱼ‖² + ε²)). Communicates.

        Returns this shard's part of the smoothed total variation, each edge counted once overall.
        """
        _squared_differences(self.indptr, self.indices, Q, self.halo.fetch(Q), out)
        return _reweight(self.weights, out.dtype.type(epsilon**2), out)

    def cut(self, labels: Array) -> float:
        """Return the global weight of edges between labels, from both ends. Communicates."""
        extended = self.halo.extend(labels.astype(np.int32, copy=False))
        local_cut = _cut(self.indptr, self.indices, self.weights, extended)
        return float(self.comm.allreduce(local_cut))

    def gather(self) -> sparse.csr_array:
        """Return the whole of W on every rank, which suits only small levels. Communicates."""
        nodes = np.concatenate([self.start + np.arange(self.n), self.halo.nodes]).astype(np.int32)
        weights = self.comm.concatenate(self.weights)
        columns = self.comm.concatenate(nodes[self.indices])
        row_lengths = self.comm.concatenate(np.diff(self.indptr))
        shape = (self.n_global, self.n_global)
        return sparse.csr_array((weights, columns, offsets(row_lengths)), shape=shape)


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
    indptr: Array,
    indices: Array,
    W: Array,
    new_nodes: Array,
    ends: Array,
    columns: Array,
    out: Array,
) -> None:
    row = 0
    end = 0
    for i in range(len(indptr) - 1):
        if new_nodes[i] >= 0:
            for e in range(indptr[i], indptr[i + 1]):
                if new_nodes[indices[e]] >= 0:
                    columns[end] = new_nodes[indices[e]]
                    out[end] = W[e]
                    end += 1
            row += 1
            ends[row] = end


@njit(cache=True, nogil=True)
def _product(
    indptr: Array, indices: Array, weights: Array, shift: Array, X: Array, H: Array, out: Array
) -> None:
    """Set `out` to (L + diag(shift)) X, where H has the halo's rows of X."""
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
def _squared_differences(indptr: Array, indices: Array, Q: Array, H: Array, out: Array) -> None:
    """Set `out` to ‖qᵢ − qⱼ‖² for each entry of W, where H has the halo's rows of Q."""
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
    """Turn the squared differences in `out` into weights, and return the total variation."""
    variation = 0.0
    for e in range(len(weights)):
        length = np.sqrt(out[e] + epsilon_squared)
        variation += weights[e] * length
        out[e] = weights[e] / (length + length)
    return variation / 2
