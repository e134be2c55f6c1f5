"""A force-directed layout of a graph, in which edges attract and random pairs repel, as in UMAP.

umap-learn would compile, and scikit-learn's t-SNE would run, for longer than a whole report takes.
A position in the plane is the complex number x + iy.
"""

import numpy as np
from scipy import sparse

from l1dist.tables.kinds.map.coarse_graph import MapGraph, row_normalised

Array = np.ndarray

# The first positions are random ones, averaged so many times over each vertex's neighbours.
SMOOTHINGS = 100
STEPS = 600
# In each step, so many random vertices repel each vertex.
NEGATIVE_SAMPLES = 5
# This pull to the origin keeps components from drifting away.
GRAVITY = 3e-4
MOMENTUM = 0.8


def positions(graph: MapGraph) -> Array:
    """Return the position of each of the graph's rows, or NaN for a blank row."""
    random = np.random.default_rng(0)
    z = _first_positions(graph.W, random)
    _settle(z, graph.W, random)
    z = np.append(z, complex(np.nan, np.nan))  # for the vertex −1
    # Copies share a vertex, and would hide each other.
    jitter = 0.03 * random.normal(size=(len(graph.vertex_of), 2)) @ [1, 1j]
    return z[graph.vertex_of] + jitter


def _first_positions(W: sparse.csr_array, random: np.random.Generator) -> Array:
    """Return positions in which neighbours are near each other, and components lie apart."""
    vertices = W.shape[0]
    walk = row_normalised(W + sparse.eye_array(vertices))
    xy = random.normal(size=(vertices, 2))
    for _ in range(SMOOTHINGS):
        xy = walk @ xy
    standardised = (xy - xy.mean(axis=0)) / xy.std(axis=0).clip(1e-9)
    xy = 5 * np.arcsinh(standardised)  # this draws outliers in
    xy += 0.1 * random.normal(size=xy.shape)
    return xy.astype(np.float32).view(np.complex64)[:, 0]


def _settle(z: Array, W: sparse.csr_array, random: np.random.Generator) -> None:
    """Move the positions `z` in place, by gradient descent with momentum.

    At first the edges are springs and little repels, so that groups form before they spread.
    """
    vertices = W.shape[0]
    edges = sparse.triu(W).tocoo()
    # The weighted incidence matrix turns a pull along each edge into a force on both of its ends.
    ends = np.append(edges.row, edges.col)
    edge_numbers = np.tile(np.arange(edges.nnz), 2)
    signed_weights = np.append(-edges.data, edges.data)
    incidence = sparse.csr_array(
        (signed_weights, (ends, edge_numbers)), shape=(vertices, edges.nnz), dtype=np.complex64
    )
    step_size = (1.2 / W.sum(axis=1).clip(2)).astype(np.float32)
    velocity = np.zeros_like(z)
    for progress in np.linspace(0, 1, STEPS, endpoint=False).tolist():
        gap = z.take(edges.row) - z.take(edges.col)
        attraction = 1 / (1 + progress * _squared_lengths(gap))
        force = incidence @ (gap * attraction) - GRAVITY * z

        shuffled = z[random.permutation(vertices)]
        repulsion = 0.25 + 8 * progress**2
        for shift in range(NEGATIVE_SAMPLES):
            gap = z - np.roll(shuffled, shift)
            force += gap * (repulsion / (1 + _squared_lengths(gap)) ** 2)

        velocity = MOMENTUM * velocity + (1 - progress) * step_size * force
        z += velocity


def _squared_lengths(z: Array) -> Array:
    return z.real**2 + z.imag**2
