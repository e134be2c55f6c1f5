"""Block LOBPCG for the lowest eigenvectors of L x = λ D x, on a sharded block."""

import itertools
from collections.abc import Iterator

import numpy as np

from l1dist.linalg.blocks import add_gram, scale_rows
from l1dist.linalg.cg import Convergence, Preconditioner, column_dots, jacobi
from l1dist.linalg.laplacian import ShardGraph

Array = np.ndarray

# Dense products go through slices of about this many values, which stay in cache. Slices never
# cross a cell, so their sums do not depend on how cells are dealt to ranks.
SLICE_VALUES = 1 << 15
# LX and LP are updated along with X and P. Near convergence the rounding in that is amplified,
# so they are multiplied out again this often.
REFRESH_EVERY = 4


def slices(graph: ShardGraph, columns: int) -> Iterator[slice]:
    """Yield slices of this shard's rows that fit the cache, for a block of so many `columns`."""
    step = max(512, SLICE_VALUES // columns)
    for start, stop in zip(graph.cells[:-1], graph.cells[1:], strict=True):
        for first in range(start, stop, step):
            yield slice(first, min(first + step, stop))


def gram(graph: ShardGraph, X: Array, D: Array, Y: Array) -> Array:
    """Return Xᵀ diag(D) Y, summed over all shards in float64. Communicates."""
    out = np.zeros((X.shape[1], Y.shape[1]))
    for rows in slices(graph, X.shape[1]):
        add_gram(X[rows], D[rows], Y[rows], out)
    return graph.comm.allreduce(out)


def rotate(graph: ShardGraph, X: Array, C: Array) -> None:
    """Replace this shard's rows of X by those of X C."""
    C = C.astype(X.dtype)
    for rows in slices(graph, X.shape[1]):
        X[rows] = X[rows] @ C


def noise(graph: ShardGraph, columns: int, seed: int) -> Array:
    """Return this shard's rows of uniform noise in ±½, which does not depend on the sharding."""
    stream = np.random.PCG64(seed)
    stream.advance(graph.start * columns)
    values = np.random.Generator(stream).random((graph.n, columns)) - 0.5
    return values.astype(graph.weights.dtype)


def orthonormalise(graph: ShardGraph, D: Array, X: Array) -> None:
    """Make XᵀDX = I in place. Directions that X lacks are filled with noise. Communicates."""
    c = X.shape[1]
    for attempt in range(4):
        G = gram(graph, X, D, X)
        if np.abs(G - np.eye(c)).max() < 100 * np.finfo(X.dtype).eps:
            return
        C = graph.comm.from_root(lambda G=G: _whiten(G, X.dtype))  # type: ignore[misc]
        rank = C.shape[1]
        rotate(graph, X, np.pad(C, ((0, 0), (0, c - rank))))
        if rank < c:
            X[:, rank:] = noise(graph, c - rank, attempt)


def lobpcg(
    graph: ShardGraph,
    D: Array,
    X: Array,
    *,
    tol: float,
    max_iter: int,
    precondition: Preconditioner | None = None,
) -> tuple[Array, Convergence]:
    """Improve X in place toward the lowest eigenvectors; return their values. Communicates.

    X and D are this shard's rows, and D is positive.
    It stops when every column's residual r = Lx − λDx has rᵀM⁻¹r ≤ tol² λ_max: for a good
    preconditioner M that is about the error left in the eigenvalue. XᵀDX = I on return, and no
    iteration raises Tr XᵀLX, so a warm start may stop anywhere.
    """
    c = X.shape[1]
    zero = np.zeros(graph.n, X.dtype)
    precondition = precondition or jacobi(graph, zero)
    orthonormalise(graph, D, X)
    basis = [X]  # it grows to [X, W, P]
    images = [graph.product(X, zero)]  # L times each block of the basis
    values = _rayleigh_ritz(graph, D, basis, images)
    W = np.empty_like(X)
    AW = np.empty_like(X)
    iterations = 0
    residual = np.inf
    while iterations < max_iter:
        if iterations and iterations % REFRESH_EVERY == 0:
            for block, image in zip(basis[::2], images[::2], strict=True):
                graph.product(block, zero, out=image)
        R = AW
        scale_rows(D, X, R)
        R *= -values.astype(X.dtype)
        R += images[0]
        precondition(R, W)
        error = graph.comm.allreduce(column_dots(R, W)).max()
        residual = np.sqrt(abs(error) / max(values[-1], np.finfo(X.dtype).eps))
        if residual <= tol:
            break
        # A strong preconditioner returns mostly X itself; without it the small problem is sound.
        overlap = gram(graph, X, D, W).astype(X.dtype)
        for rows in slices(graph, c):
            W[rows] -= X[rows] @ overlap
        graph.product(W, zero, out=AW)
        basis[1:2] = [W]  # appended in the first iteration, and replaced in the later ones
        images[1:2] = [AW]
        values = _rayleigh_ritz(graph, D, basis, images)
        iterations += 1
        if len(basis) == 2 and iterations < max_iter:  # W now holds the first direction P
            basis.append(W)
            images.append(AW)
            W = np.empty_like(X)
            AW = np.empty_like(X)
    return values, Convergence(iterations, float(residual))


def _rayleigh_ritz(graph: ShardGraph, D: Array, basis: list[Array], images: list[Array]) -> Array:
    """Replace X = basis[0] by the best block in the span, and return its Ritz values.

    The last block of the basis becomes the step that was taken, and `images` follow. Communicates.
    """
    c = basis[0].shape[1]
    dtype = basis[0].dtype
    count = len(basis)
    ones = np.ones_like(D)
    grams = np.zeros((2, count, count, c, c))
    for rows in slices(graph, c):
        for i, j in itertools.combinations_with_replacement(range(count), 2):
            add_gram(basis[i][rows], ones[rows], images[j][rows], grams[0, i, j])
            add_gram(basis[i][rows], D[rows], basis[j][rows], grams[1, i, j])
    for i, j in itertools.combinations(range(count), 2):
        grams[:, j, i] = grams[:, i, j].swapaxes(1, 2)
    grams = graph.comm.allreduce(grams)
    A, B = grams.swapaxes(2, 3).reshape(2, count * c, count * c)  # SᵀLS and SᵀDS for the basis S
    solved = graph.comm.from_root(lambda: _lowest(A, B, c, dtype))
    C = np.split(solved[1:].astype(dtype), len(basis))
    for blocks in (basis, images):
        for rows in slices(graph, c):
            best = blocks[0][rows] @ C[0]
            if len(blocks) > 1:
                step = sum(
                    block[rows] @ part for block, part in zip(blocks[1:], C[1:], strict=True)
                )
                blocks[-1][rows] = step
                best += step
            blocks[0][rows] = best
    return solved[0]


def _whiten(G: Array, dtype: np.dtype, scale: Array | None = None) -> Array:
    """Return C with CᵀGC = I, without the directions that rounding has swamped."""
    scale = np.diag(G) if scale is None else scale
    unit = np.divide(1, np.sqrt(np.abs(scale)), out=np.zeros(len(G)), where=scale > 0)
    values, vectors = np.linalg.eigh(unit[:, None] * G * unit)
    keep = values > np.finfo(dtype).eps ** 0.5
    return unit[:, None] * vectors[:, keep] / np.sqrt(values[keep])


def _lowest(A: Array, B: Array, c: int, dtype: np.dtype) -> Array:
    """Return the c lowest Ritz values as a first row, with their vectors' coefficients below.

    They are one array so that rank 0 can send them in one message.

    The first c directions are always kept, which is what makes each iteration a descent; only the
    others are dropped when the basis loses rank.
    """
    first = np.eye(len(B), c) @ _whiten(B[:c, :c], dtype)
    rest = np.eye(len(B))[:, c:] - first @ (first.T @ B[:, c:])
    T = np.hstack([first, rest @ _whiten(rest.T @ B @ rest, dtype, np.diag(B)[c:])])
    values, vectors = np.linalg.eigh(T.T @ ((A + A.T) / 2) @ T)
    return np.vstack([values[:c], T @ vectors[:, :c]])
