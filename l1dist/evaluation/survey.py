"""A few thousand labelled and unlabelled rows, gathered on the driver to be compared."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from l1dist.labels.given import GivenLabels
from l1dist.runtime.run import Run
from l1dist.store.graphs import Parts, StoredGraph
from l1dist.store.packs import Section

Array = np.ndarray

MOST_ROWS = 2_000  # of either kind
FEWEST_UNLABELLED = 1_000
# A row is compared with this many of its nearest labels.
NEIGHBOURS = 4
# Neighbours come in mutual pairs, which widens a count's spread by this factor.
MUTUAL = 1.4
MOST_VALUES = 1 << 24  # in the points of either kind
# Without points, a node stands for where a walk of so many steps ends, but for slight chances.
STEPS, SLIGHT = 4, 0.002


@dataclass(frozen=True)
class Survey:
    """`points` has the sampled labelled rows, then unlabelled rows that were drawn at random."""

    rows: Array
    tags: sparse.csr_array  # labelled row × class
    points: Array | sparse.csr_array
    joins: Array  # the share of each row's neighbours in the graph that have a label

    @cached_property
    def labelled(self) -> Array:
        return np.arange(self.tags.shape[0])

    @cached_property
    def unlabelled(self) -> Array:
        return np.arange(len(self.labelled), len(self.rows))

    @cached_property
    def codes(self) -> Array:
        """Each labelled row's first class."""
        return self.tags.argmax(axis=1)

    @cached_property
    def to_labelled(self) -> Array:
        return self.distances(np.arange(len(self.rows)), self.labelled)

    def distances(self, some: Array, others: Array) -> Array:
        """Squared. Infinite from a row to itself, and between walks that never meet."""
        A, B = self.points[some], self.points[others]
        if sparse.issparse(A):
            D = (A @ B.T).toarray()
            D = np.where(D > 0, 1 - D, np.inf)
        else:
            D = A @ (-2 * B.T)
            D += (A * A).sum(axis=1)[:, None]
            D += (B * B).sum(axis=1)
        D[np.intersect1d(some, others, return_indices=True)[1:]] = np.inf
        return D


def nearest(D: Array, k: int) -> Array:
    """The columns of each row's k least values, in order; −1 for an infinite one."""
    D, rows = D.copy(), np.arange(len(D))
    found = np.full((len(D), k), -1)
    for rank in range(min(k, D.shape[1])):
        least = D.argmin(axis=1)
        found[:, rank] = np.where(np.isfinite(D[rows, least]), least, -1)
        D[rows, least] = np.inf
    return found


def other_rows(count: int, taken: Array, most: int, random: np.random.Generator) -> Array:
    """Up to `most` of `count` rows in random order, and none of the ascending, distinct `taken`."""
    places = random.choice(count - len(taken), min(most, count - len(taken)), replace=False)
    return places + np.searchsorted(taken - np.arange(len(taken)), places, "right")


def draw(given: GivenLabels, most: int, random: np.random.Generator) -> Array:
    """Labelled rows in random order. A class's part grows with the root of its count."""
    order = random.permutation(len(given.rows))
    order = order[np.argsort(given.codes[order], kind="stable")]
    codes = given.codes[order] + 1
    rank = np.arange(len(order)) - np.searchsorted(codes, codes)
    turn = np.maximum(rank - 1, 0) / np.sqrt(np.bincount(codes))[codes]
    return random.permutation(np.unique(given.rows[order[np.argsort(turn, kind="stable")[:most]]]))


def tags_of(given: GivenLabels, rows: Array) -> sparse.csr_array:
    lines = np.flatnonzero(np.isin(given.rows, rows) & (given.codes >= 0))
    order = np.argsort(rows)
    places = order[np.searchsorted(rows, given.rows[lines], sorter=order)]
    shape = len(rows), len(given.classes)
    return sparse.csr_array((np.ones(len(lines), np.float32), (places, given.codes[lines])), shape)


def take(run: Run, graph: StoredGraph, given: GivenLabels, seed: int) -> Survey:
    random, node_of = np.random.default_rng([seed, 1]), graph.node_of
    width = graph.geometry()["centres"].shape[1] if graph.has_points else 1
    most, taken = min(MOST_ROWS, MOST_VALUES // width), np.unique(given.rows)
    labelled = draw(given, most, random)
    count = min(max(2 * len(labelled), FEWEST_UNLABELLED), most)
    rows = np.append(labelled, other_rows(graph.rows, taken, count, random))
    rows, labelled = rows[node_of[rows] >= 0], labelled[node_of[labelled] >= 0]

    nodes, place = np.unique(node_of[rows], return_inverse=True)
    parts = np.split(nodes, np.searchsorted(nodes, graph.starts[1:-1]))
    work = [
        (graph.parts, cell, part - graph.starts[cell], graph.nodes, graph.has_points)
        for cell, part in enumerate(parts)
        if len(part)
    ]
    edges, points = zip(*run.runtime.map("survey", _pick, work), strict=True)
    W = sparse.vstack(edges, "csr")
    total = np.maximum(W.sum(axis=1), 1e-30)
    W.data *= np.isin(W.indices, node_of[taken])
    joins = W.sum(axis=1) / total
    found = np.vstack(points).astype(np.float32) if graph.has_points else _walks(graph, nodes)
    return Survey(rows, tags_of(given, labelled), found[place], joins[place])


def adjacency(edges: Section, nodes: int) -> sparse.csr_array:
    """A cell's rows of the weight matrix."""
    arrays = edges["weights"], edges["columns"], edges["indptr"]
    return sparse.csr_array(arrays, (len(edges["indptr"]) - 1, nodes))


def _pick(parts: Parts, cell: int, own: Array, nodes: int, points: bool) -> tuple[Any, Any]:
    edges = adjacency(parts.read("edges", cell), nodes)[own]
    return edges, parts.read("points", cell)["points"][own] if points else None


def _walks(graph: StoredGraph, nodes: Array) -> sparse.csr_array:
    """The roots of the chances, so that a product of two rows is the overlap of their walks."""
    ones, shape = np.ones(len(nodes), np.float32), (len(nodes), graph.nodes)
    P = sparse.csr_array((ones, (np.arange(len(nodes)), nodes)), shape)
    for _ in range(STEPS):
        before = P.tocsc()
        for cell in range(graph.cells):
            steps = _likely(adjacency(graph.edges(cell), graph.nodes))
            P = P + before[:, graph.starts[cell] : graph.starts[cell + 1]] @ steps
        P = _likely(P)
    return P.sqrt()


def _likely(W: sparse.csr_array) -> sparse.csr_array:
    """Rows as chances, without the slight ones."""
    P = sparse.csr_array(sparse.diags_array(1 / np.maximum(W.sum(axis=1), 1e-30)) @ W)
    P.data[P.data < SLIGHT] = 0
    P.eliminate_zeros()
    return P
