"""Two coordinates for some rows, from the stored edges alone, which every solved result has."""

import numpy as np
from scipy import sparse

from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# Edges kept for each drawn node, the most hops from it to a node that it stands for, and about
# how many of a large graph's edges are counted.
NEIGHBOURS, HOPS, COUNTED = 10, 8, 4_000_000
SMOOTHINGS, STEPS, REPELLED, GRAVITY = 100, 600, 5, 3e-4


def between(graph: StoredGraph, rows: Array) -> tuple[Array, sparse.csr_array]:
    """Each row's place in a smaller graph, or −1 for a row that means nothing, and that graph.

    Every other node is merged into the one of `rows` that reaches it first.
    """
    nodes = np.setdiff1d(graph.node_of[rows], -1)
    owner = np.full(graph.nodes + 1, -1, np.int32)
    owner[nodes] = np.arange(len(nodes))
    for _ in range(HOPS):
        before = owner.copy()
        by_cell = np.split(owner[:-1], graph.starts[1:-1])
        for cell in [cell for cell, owners in enumerate(by_cell) if (owners < 0).any()]:
            source, target, weight = _edges(graph, cell)
            offers = np.flatnonzero((before[source] < 0) & (before[target] >= 0))
            offers = offers[np.argsort(weight[offers])]  # the last write stays
            owner[source[offers]] = before[target[offers]]
        if (owner != before).sum() < len(nodes):
            break
    stride, parts = 1 + sum(graph.meta["entries"]) // COUNTED, []
    for cell in range(graph.cells):
        source, target, weight = (values[::stride] for values in _edges(graph, cell))
        source, target = owner[source], owner[target]
        kept = (source != target) & (source >= 0) & (target >= 0)
        parts.append((source[kept], target[kept], weight[kept]))
    source, target, weight = map(np.concatenate, zip(*parts, strict=True))
    W = sparse.csr_array((weight, (source, target)), shape=(len(nodes), len(nodes)), dtype=float)
    W = _normalised(strongest(W + W.T, NEIGHBOURS).sqrt())
    return owner[graph.node_of[rows]], W + W.T


def _edges(graph: StoredGraph, cell: int) -> tuple[Array, Array, Array]:
    edges, own = graph.edges(cell), np.arange(*graph.starts[cell : cell + 2], dtype=np.int32)
    return np.repeat(own, np.diff(edges["indptr"])), edges["columns"], edges["weights"]


def _normalised(W: sparse.csr_array) -> sparse.csr_array:
    return sparse.diags_array(1 / W.sum(axis=1).clip(1e-300)) @ W


def strongest(W: sparse.csr_array, count: int) -> sparse.csr_array:
    """The largest entries of each row, largest first."""
    lengths = np.diff(W.indptr)
    line = np.repeat(np.arange(W.shape[0]), lengths)
    order = np.lexsort((-W.data, line))[np.arange(W.nnz) - W.indptr[line] < count]
    ends = np.append(0, lengths.clip(max=count).cumsum())
    return sparse.csr_array((W.data[order], W.indices[order], ends), shape=W.shape)


def positions(places: Array, W: sparse.csr_array) -> Array:
    """x + iy for each of `places` in `W`, or NaN. Edges attract and random pairs repel, as in UMAP.

    umap-learn would compile, and scikit-learn's t-SNE run, for longer than a whole report takes.
    """
    random, count = np.random.default_rng(0), W.shape[0]
    walk, z = _normalised(W + sparse.eye_array(count)), random.normal(size=(count, 2))
    for _ in range(SMOOTHINGS):  # a start in which neighbours are near, and components apart
        z = walk @ z
    z = 5 * np.arcsinh((z - z.mean(axis=0)) / z.std(axis=0).clip(1e-9))
    z = (z + 0.1 * random.normal(size=z.shape)).astype(np.float32).view(np.complex64)[:, 0]
    edges = sparse.triu(W).tocoo()
    ends = np.append(edges.row, edges.col), np.tile(np.arange(edges.nnz), 2)
    pull = sparse.csr_array((np.append(-edges.data, edges.data), ends), (count, edges.nnz), "c8")
    speed, step = np.zeros_like(z), (1.2 / W.sum(axis=1).clip(2)).astype(np.float32)
    # At first edges are springs and little repels, so that groups form before they spread.
    for done in np.linspace(0, 1, STEPS, endpoint=False).tolist():
        apart = z.take(edges.row) - z.take(edges.col)
        force = pull @ (apart * (1 / (1 + done * _squares(apart)))) - GRAVITY * z
        others = z[random.permutation(count)]
        for shift in range(REPELLED):
            apart = z - np.roll(others, shift)
            force += apart * ((0.25 + 8 * done**2) / (1 + _squares(apart)) ** 2)
        speed = 0.8 * speed + (1 - done) * step * force
        z += speed
    # Copies share a node, and would hide each other.
    spread = 0.03 * random.normal(size=(len(places), 2)) @ [1, 1j]
    return np.append(z, complex(np.nan, np.nan))[places] + spread


def _squares(z: Array) -> Array:
    return z.real**2 + z.imag**2


def reached_from(places: Array, W: sparse.csr_array, sources: Array, count: int) -> Array:
    """For each of `places`, those at `sources` whose walks reach it most, padded with −1."""
    from scipy.sparse.csgraph import dijkstra

    sources, size = sources[places[sources] >= 0], W.shape[0]
    found, source_at = np.full((size + 1, count), -1), np.full(size, -1)
    source_at[places[sources]] = sources
    far, _, nearest = dijkstra(
        W.power(-0.5), indices=places[sources], min_only=True, return_predecessors=True
    )
    met = np.flatnonzero(nearest >= 0)
    votes = sparse.csr_array(((1 + far[met]) ** -2, (met, nearest[met])), W.shape)
    votes = strongest(votes + W @ (votes + W @ votes), count)
    line = np.repeat(np.arange(size), np.diff(votes.indptr))
    found[line, np.arange(votes.nnz) - votes.indptr[line]] = source_at[votes.indices]
    return np.where(found[places] == np.arange(len(places))[:, None], -1, found[places])
