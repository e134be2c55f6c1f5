"""Blocks that keep only each node's likeliest classes, so that cost does not follow their number.

A block has a row for each node and a column for each slot. A `Shortlist` says which class a slot
stands for, and a class that a node does not list is 0 there. With few classes every node lists
them all, and a block is the ordinary dense one.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numba import njit
from scipy import sparse

from l1dist.linalg.aggregation import kernel_arrays
from l1dist.linalg.blocks import scale_rows
from l1dist.linalg.cg import Convergence, cg
from l1dist.linalg.lanes import prefetch
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray

# Kernels prefetch the rows of the entry this far ahead.
_AHEAD = 24


@dataclass(frozen=True)
class Shortlist:
    """The classes that the slots of a block stand for. Only `on` communicates."""

    c: int  # the number of classes
    ids: Array | None = None  # (nodes, slots): each node's distinct classes; None for all, in order

    def __getitem__(self, nodes: Any) -> "Shortlist":
        return self if self.ids is None else Shortlist(self.c, self.ids[nodes])

    @property
    def width(self) -> int:
        """The number of slots in a row."""
        return self.c if self.ids is None else self.ids.shape[1]

    def classes(self, n: int) -> Array:
        """Return the class of every slot of n nodes."""
        everything = np.broadcast_to(np.arange(self.c, dtype=np.int32), (n, self.c))
        return everything if self.ids is None else self.ids

    def best(self, Z: Array) -> Array:
        """Return the class of each row's highest value."""
        slots = Z.argmax(axis=1)
        if self.ids is None:
            return slots.astype(np.int32)
        return self.ids[np.arange(len(Z)), slots].astype(np.int32)

    def by_slot(self, values: Array) -> Array:
        """Return `values`, which has one for each class, in a shape that adds to a block."""
        return values if self.ids is None else values[self.ids]

    def holds(self, codes: Array) -> Array:
        """Return the mask of the slots that stand for each node's class in `codes`."""
        return self.classes(len(codes)) == codes[:, None]

    def at(self, Z: Array, codes: Array) -> Array:
        """Return each row's value for its class in `codes`."""
        return Z.sum(axis=1, where=self.holds(codes))

    def taken(self, other: "Shortlist", Z: Array) -> Array:
        """Return the block Z of the shortlist `other`, moved into this one's slots."""
        if self.ids is None:
            return other.dense(Z)
        out = np.empty(self.ids.shape, Z.dtype)
        _take(np.ascontiguousarray(other.classes(len(Z))), Z, self.ids, self.c, out)
        return out

    def dense(self, Z: Array) -> Array:
        """Return the block Z with a column for every class."""
        if self.ids is None:
            return Z
        out = np.zeros((len(Z), self.c), Z.dtype)
        np.put_along_axis(out, self.ids, Z, axis=1)
        return out

    def products(self, X: Array, A: Array) -> Array:
        """Return the block of xᵢ · aₖ for the listed classes, where A has a row for each class."""
        if self.ids is None:
            return X @ A.T
        out = np.empty(self.ids.shape, np.float32)
        _products(np.ascontiguousarray(X), np.ascontiguousarray(A), self.ids, out)
        return out

    def second(self, P: Array, best: Array) -> Array:
        """Return the likeliest class of each row besides its `best`, or −1 if there is none."""
        other = self.best(np.where(self.holds(best), -1, P))
        return np.where((other == best) | (best < 0), np.int32(-1), other)

    def matrix(self, P: Array) -> sparse.csr_array:
        """Return a block of probabilities as nodes × classes, without the negligible ones."""
        rows, slots = np.nonzero(P > 1e-6)
        at = rows, self.classes(len(P))[rows, slots]
        return sparse.csr_array((P[rows, slots], at), shape=(len(P), self.c))

    def on(self, graph: ShardGraph) -> ShardGraph:
        """Return the graph whose products take blocks of this shortlist. Communicates."""
        if self.ids is None:
            return graph
        return _ListedGraph(
            indptr=graph.indptr,
            indices=graph.indices,
            weights=graph.weights,
            halo=graph.halo,
            bounds=graph.bounds,
            cells=graph.cells,
            ids=graph.halo.extend(self.ids),
            c=self.c,
        )


@dataclass(frozen=True)
class _ListedGraph(ShardGraph):
    """A graph whose product is the dense one on the listed slots, so still definite."""

    ids: Array  # of the owned rows, then the halo's
    c: int

    def product(self, X: Array, shift: Array, out: Array | None = None) -> Array:
        out = np.empty_like(X) if out is None else out
        block = X.reshape(self.n, self.ids.shape[1])
        result = out.reshape(block.shape)
        edges = (self.indptr, self.indices, self.weights)
        diagonal = self.degree + shift
        _product(*edges, diagonal, self.ids, block, self.halo.fetch(block), self.c, result)
        return out

    def reweight(self, Q: Array, epsilon: float, out: Array) -> float:
        edges = self.indptr, self.indices, self.weights
        return _reweight(*edges, self.ids, Q, self.halo.fetch(Q), self.c, epsilon**2, out)


def solve(graph: ShardGraph, U: Array, Y: Array, Q: Array, iterations: int) -> Convergence:
    """Improve Q toward (L + U) Q = UY by CG, on a graph from `Shortlist.on`. Communicates."""
    B = np.empty_like(Y)
    scale_rows(U, Y, B)
    if not isinstance(graph, _ListedGraph):
        return cg(graph, U, B, Q, tol=1e-3, max_iter=iterations)
    inverse = 1 / (graph.degree + U)

    def jacobi(R: Array, Z: Array) -> None:
        scale_rows(inverse, R.reshape(Y.shape), Z.reshape(Y.shape))

    # A slot is another class in every row, so the whole block is one column to CG.
    B = B.reshape(-1, 1)
    Q = Q.reshape(-1, 1)
    return cg(graph, U, B, Q, tol=1e-3, max_iter=iterations, precondition=jacobi)


def swept(
    graph: ShardGraph,
    shortlist: Shortlist,
    Z: Array,
    width: int,
    B: sparse.csr_array | None = None,
) -> tuple[Shortlist, Array]:
    """Return the `width` largest classes of W Z + B with their values, largest first. Communicates.

    Z must not be negative. A dense block stays dense, with all its classes in order.
    """
    if shortlist.ids is None:
        out = graph.adjacent_sum(Z)
        if B is not None:
            rows = np.repeat(np.arange(graph.n), np.diff(B.indptr))
            out[rows, B.indices] += B.data
        return shortlist, np.maximum(out, 0, out=out)
    ids = graph.halo.extend(shortlist.classes(graph.n))
    Z = graph.halo.extend(Z)
    B = sparse.csr_array((graph.n, shortlist.c), dtype=np.float32) if B is None else B
    return _kept(graph.indptr, graph.indices, graph.weights, ids, Z, B, width)


def largest(Z: Array, width: int) -> tuple[Array, Array]:
    """Return the columns of each row's `width` largest values, and those values."""
    ids = np.argpartition(Z, -min(width, Z.shape[1]), axis=1)[:, -width:]
    return ids.astype(np.int32), np.take_along_axis(Z, ids, axis=1)


def _kept(
    indptr: Array, indices: Array, W: Array, ids: Array, Z: Array, B: sparse.csr_array, width: int
) -> tuple[Shortlist, Array]:
    """Return the `width` largest classes of W Z + B. Short rows are filled with zeros."""
    n, c = B.shape
    kept = np.empty((n, min(width, c)), np.int32)
    values = np.empty(kept.shape, np.float32)
    ids = np.ascontiguousarray(ids, np.int32)
    Z = np.ascontiguousarray(Z, np.float32)
    edges = kernel_arrays(indptr, indices, W)
    sources = kernel_arrays(B.indptr, B.indices, B.data)
    _largest(*edges, ids, Z, sources, c, kept, values)
    return Shortlist(c, kept), values


def merged(blocks: Sequence[tuple[Shortlist, Array]], width: int) -> tuple[Shortlist, Array]:
    """Return the `width` largest classes of a sum of non-negative blocks, with their values.

    Dense blocks are just added.
    """
    shortlist, first = blocks[0]
    if shortlist.ids is None:
        return shortlist, sum((Z for _, Z in blocks[1:]), first)
    n = len(first)
    ids = np.hstack([listed.classes(n) for listed, _ in blocks])
    Z = np.hstack([Z for _, Z in blocks])
    # With W = I and B = 0, `_kept` adds up the slots of a row that have the same class.
    identity = np.arange(n + 1), np.arange(n, dtype=np.int32), np.ones(n, np.float32)
    zero = sparse.csr_array((n, shortlist.c), dtype=np.float32)
    return _kept(*identity, ids, Z, zero, width)


@njit(cache=True, nogil=True)
def _largest(
    indptr: Array,
    indices: Array,
    W: Array,
    ids: Array,
    Z: Array,
    B: tuple,
    c: int,
    kept: Array,
    out: Array,
) -> None:
    total = np.zeros(c, np.float32)
    touched = np.empty(c + 1, np.uint32)
    width = out.shape[1]
    last = len(indices) - 1
    for i in range(len(out)):
        # Sum row i of W Z + B by class in `total`, and list those classes in `touched`.
        count = np.uint64(0)
        for e in range(indptr[i], indptr[i + 1]):
            ahead = indices[min(e + _AHEAD, last)]
            prefetch(Z, Z, ahead, 0)
            prefetch(ids, ids, ahead, 0)
            j = np.uint64(indices[e])
            w = W[e]
            for s in range(Z.shape[1]):
                k = np.uint32(ids[j, s])
                value = w * Z[j, s]
                touched[count] = k
                count += np.uint64((total[k] == 0) & (value > 0))
                total[k] += value
        for e in range(B[0][i], B[0][i + 1]):
            touched[count] = B[1][e]
            count += np.uint64(total[B[1][e]] == 0)
            total[B[1][e]] += B[2][e]
        # Keep the largest, by insertion sort.
        filled = 0
        for k in touched[:count]:
            value = total[k]
            if filled < width or value > out[i, width - 1]:
                place = min(filled, width - 1)
                filled = place + 1
                while place and out[i, place - 1] < value:
                    kept[i, place] = kept[i, place - 1]
                    out[i, place] = out[i, place - 1]
                    place -= 1
                kept[i, place] = k
                out[i, place] = value
        # Fill any slots that are left with classes whose sum is 0.
        spare = 0
        while filled < width:
            if total[spare] == 0:
                kept[i, filled] = spare
                out[i, filled] = 0
                filled += 1
            spare += 1
        for k in touched[:count]:
            total[k] = 0


@njit(cache=True, nogil=True)
def _product(
    indptr: Array,
    indices: Array,
    W: Array,
    diagonal: Array,
    ids: Array,
    X: Array,
    H: Array,
    c: int,
    out: Array,
) -> None:
    # Classes that row i does not list gather rubbish, and are cleared before they are next read.
    total = np.zeros(c, X.dtype)
    n = len(X)
    last = len(indices) - 1
    for i in range(n):
        for s in range(X.shape[1]):
            total[np.uint32(ids[i, s])] = 0
        for e in range(indptr[i], indptr[i + 1]):
            ahead = indices[min(e + _AHEAD, last)]
            prefetch(X, H, ahead, 0)
            prefetch(ids, ids, ahead, 0)
            j = np.uint64(indices[e])
            w = W[e]
            if indices[e] < n:
                for s in range(X.shape[1]):
                    total[np.uint32(ids[j, s])] += w * X[j, s]
            else:
                for s in range(X.shape[1]):
                    total[np.uint32(ids[j, s])] += w * H[indices[e] - n, s]
        for s in range(X.shape[1]):
            out[i, s] = diagonal[i] * X[i, s] - total[np.uint32(ids[i, s])]


@njit(cache=True, nogil=True, error_model="numpy")
def _reweight(
    indptr: Array,
    indices: Array,
    W: Array,
    ids: Array,
    Q: Array,
    H: Array,
    c: int,
    epsilon_squared: float,
    out: Array,
) -> float:
    own = np.zeros(c)
    n = len(Q)
    last = len(indices) - 1
    variation = 0.0
    for i in range(n):
        norm = 0.0
        for s in range(Q.shape[1]):
            own[ids[i, s]] = Q[i, s]
            norm += own[ids[i, s]] ** 2
        for e in range(indptr[i], indptr[i + 1]):
            ahead = indices[min(e + _AHEAD, last)]
            prefetch(Q, H, ahead, 0)
            prefetch(ids, ids, ahead, 0)
            j = indices[e]
            gap = norm
            for s in range(Q.shape[1]):
                q = np.float64(Q[j, s] if j < n else H[j - n, s])
                gap += q * (q - 2 * own[np.uint32(ids[np.uint64(j), s])])
            length = np.sqrt(max(gap, 0.0) + epsilon_squared)
            variation += W[e] * length
            out[e] = W[e] / (2 * length)
        for s in range(Q.shape[1]):
            own[ids[i, s]] = 0
    return variation / 2


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _products(X: Array, A: Array, ids: Array, out: Array) -> None:
    for i in range(len(X)):
        for s in range(ids.shape[1]):
            k = np.uint64(ids[i, s])
            value = np.float32(0)
            for f in range(X.shape[1]):
                value += X[i, f] * A[k, f]
            out[i, s] = value


@njit(cache=True, nogil=True)
def _take(ids: Array, Z: Array, wanted: Array, c: int, out: Array) -> None:
    """Fill `out` with each row's values for the classes `wanted`, and 0 for those not in `ids`."""
    row = np.zeros(c, Z.dtype)
    for i in range(len(Z)):
        for s in range(ids.shape[1]):
            row[ids[i, s]] = Z[i, s]
        for s in range(wanted.shape[1]):
            out[i, s] = row[wanted[i, s]]
        for s in range(ids.shape[1]):
            row[ids[i, s]] = 0
