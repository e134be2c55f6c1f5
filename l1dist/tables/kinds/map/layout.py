"""A force-directed layout of a graph, in which edges attract and random pairs repel, as in UMAP.

umap-learn would compile, and scikit-learn's t-SNE would run, for longer than a whole report takes.
Each vertex also has a home, to which it is drawn. Homes hardly depend on which other rows there
are, so two nights' maps look alike. A position in the plane is the complex number x + iy.
"""

import numpy as np
from scipy import sparse

from l1dist.tables.kinds.map.coarse_graph import MapGraph, row_normalised

Array = np.ndarray

# A vertex's home is its anchor, averaged so many times over its neighbours.
SMOOTHINGS = 20
# No home is further than this from the origin along either axis.
SPREAD = 21
STEPS = 600
# In each step, so many random vertices repel each vertex.
NEGATIVE_SAMPLES = 5
# The strength of the pull home. A weaker one lets whole groups swap places from night to night.
HOMING = 0.01
MOMENTUM = 0.8


def positions(graph: MapGraph, anchors: Array) -> Array:
    """Return the position of each of the graph's rows, or NaN for a blank row.

    `anchors` has two coordinates for each row. They decide where its group comes to lie.
    """
    random = np.random.default_rng(0)
    is_drawn = graph.vertex_of >= 0
    of_vertices = np.zeros((graph.W.shape[0], 2))
    of_vertices[graph.vertex_of[is_drawn]] = anchors[is_drawn]
    homes = _homes(graph.W, of_vertices)
    z = (homes + 0.1 * random.normal(size=(len(homes), 2)) @ [1, 1j]).astype(np.complex64)
    _settle(z, homes, graph.W, random)
    z = np.append(z, complex(np.nan, np.nan))  # for the vertex −1
    # Copies share a vertex, and would hide each other.
    jitter = 0.03 * random.normal(size=(len(graph.vertex_of), 2)) @ [1, 1j]
    return z[graph.vertex_of] + jitter


def _homes(W: sparse.csr_array, xy: Array) -> Array:
    """Return the anchors `xy` of the vertices, smoothed until neighbours are near each other."""
    walk = row_normalised(W + sparse.eye_array(W.shape[0]))
    for _ in range(SMOOTHINGS):
        xy = walk @ xy
    usual = xy.clip(*np.quantile(xy, [0.01, 0.99], axis=0))  # a few wild rows set no scale
    standardised = (xy - usual.mean(axis=0)) / usual.std(axis=0).clip(1e-100)
    xy = SPREAD * np.tanh(standardised / 1.5)  # this draws outliers in
    return xy.astype(np.float32).view(np.complex64)[:, 0]


def _settle(z: Array, homes: Array, W: sparse.csr_array, random: np.random.Generator) -> None:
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
        force = incidence @ (gap * attraction) - HOMING * (z - homes)

        shuffled = z[random.permutation(vertices)]
        repulsion = 0.25 + 8 * progress**2
        for shift in range(NEGATIVE_SAMPLES):
            gap = z - np.roll(shuffled, shift)
            force += gap * (repulsion / (1 + _squared_lengths(gap)) ** 2)

        velocity = MOMENTUM * velocity + (1 - progress) * step_size * force
        z += velocity


def _squared_lengths(z: Array) -> Array:
    return z.real**2 + z.imag**2
