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
# In a graph without points, a node is described by where a random walk of so many steps ends.
STEPS = 4
SLIGHT = 0.002  # a smaller chance of ending at a node counts as none


@dataclass(frozen=True)
class Survey:
    """Some labelled rows, followed by unlabelled rows that were drawn at random.

    The methods take and return places in `rows`.
    """

    rows: Array
    tags: sparse.csr_array  # labelled row × class
    points: Array | sparse.csr_array  # of each row; sparse if they describe random walks
    joins: Array  # the share of each row's neighbours in the graph that have a label

    @cached_property
    def labelled(self) -> Array:
        """The places of the labelled rows."""
        return np.arange(self.tags.shape[0])

    @cached_property
    def unlabelled(self) -> Array:
        """The places of the other rows."""
        return np.arange(len(self.labelled), len(self.rows))

    @cached_property
    def codes(self) -> Array:
        """Each labelled row's first class."""
        return self.tags.argmax(axis=1)

    @cached_property
    def to_labelled(self) -> Array:
        """The squared distance from every row to each labelled one."""
        return self.distances(np.arange(len(self.rows)), self.labelled)

    def distances(self, some: Array, others: Array) -> Array:
        """Return the squared distance from each of `some` rows to each of the `others`.

        It is infinite from a row to itself, and between random walks that never meet.
        """
        A = self.points[some]
        B = self.points[others]
        if sparse.issparse(A):
            overlap = (A @ B.T).toarray()
            D = np.where(overlap > 0, 1 - overlap, np.inf)
        else:
            D = A @ (-2 * B.T)
            D += (A * A).sum(axis=1)[:, None]
            D += (B * B).sum(axis=1)
        _, in_some, in_others = np.intersect1d(some, others, return_indices=True)
        D[in_some, in_others] = np.inf
        return D


def nearest(D: Array, k: int) -> Array:
    """Return the columns of each row's k least values, in order, with −1 for an infinite one."""
    D = D.copy()
    rows = np.arange(len(D))
    found = np.full((len(D), k), -1)
    for rank in range(min(k, D.shape[1])):
        least = D.argmin(axis=1)
        found[:, rank] = np.where(np.isfinite(D[rows, least]), least, -1)
        D[rows, least] = np.inf
    return found


def other_rows(count: int, taken: Array, most: int, random: np.random.Generator) -> Array:
    """Return up to `most` of `count` rows in random order, none of which is `taken`.

    `taken` is ascending, and has no row twice.
    """
    free = count - len(taken)
    places = random.choice(free, min(most, free), replace=False)
    free_before_taken = taken - np.arange(len(taken))
    return places + np.searchsorted(free_before_taken, places, "right")


def draw(given: GivenLabels, most: int, random: np.random.Generator) -> Array:
    """Return up to `most` labelled rows in random order.

    A class's part of them grows with the square root of its count, so rare classes are seen too.
    """
    order = random.permutation(len(given.rows))
    order = order[np.argsort(given.codes[order], kind="stable")]
    codes = given.codes[order] + 1
    rank_in_class = np.arange(len(order)) - np.searchsorted(codes, codes)
    turn = np.maximum(rank_in_class - 1, 0) / np.sqrt(np.bincount(codes))[codes]
    chosen = order[np.argsort(turn, kind="stable")[:most]]
    return random.permutation(np.unique(given.rows[chosen]))


def tags_of(given: GivenLabels, rows: Array) -> sparse.csr_array:
    """Return a matrix with a line for each of `rows`, and a 1 for each of its given classes."""
    lines = np.flatnonzero(np.isin(given.rows, rows) & (given.codes >= 0))
    order = np.argsort(rows)
    places = order[np.searchsorted(rows, given.rows[lines], sorter=order)]
    ones = np.ones(len(lines), np.float32)
    return sparse.csr_array((ones, (places, given.codes[lines])), (len(rows), len(given.classes)))


def take(run: Run, graph: StoredGraph, given: GivenLabels, seed: int) -> Survey:
    """Draw the rows of a survey, and return it with their points from the graph's cells."""
    random = np.random.default_rng([seed, 1])
    node_of = graph.node_of
    width = graph.geometry()["centres"].shape[1] if graph.has_points else 1
    most = min(MOST_ROWS, MOST_VALUES // width)
    all_labelled = np.unique(given.rows)
    labelled = draw(given, most, random)
    count = min(max(2 * len(labelled), FEWEST_UNLABELLED), most)
    rows = np.append(labelled, other_rows(graph.rows, all_labelled, count, random))
    # A blank row has no node.
    rows = rows[node_of[rows] >= 0]
    labelled = labelled[node_of[labelled] >= 0]

    nodes, place = np.unique(node_of[rows], return_inverse=True)
    by_cell = np.split(nodes, np.searchsorted(nodes, graph.starts[1:-1]))
    calls = [
        (graph.parts, cell, own - graph.starts[cell], graph.nodes, graph.has_points)
        for cell, own in enumerate(by_cell)
        if len(own)
    ]
    edges, cell_points = zip(*run.map_short("survey", _pick, calls), strict=True)
    W = sparse.vstack(edges, "csr")
    degrees = np.maximum(W.sum(axis=1), 1e-30)
    W.data *= np.isin(W.indices, node_of[all_labelled])
    joins = W.sum(axis=1) / degrees
    points = np.vstack(cell_points).astype(np.float32) if graph.has_points else _walks(graph, nodes)
    return Survey(rows, tags_of(given, labelled), points[place], joins[place])


def adjacency(edges: Section, nodes: int) -> sparse.csr_array:
    """Return a cell's rows of the weight matrix."""
    arrays = edges["weights"], edges["columns"], edges["indptr"]
    return sparse.csr_array(arrays, (len(edges["indptr"]) - 1, nodes))


def _pick(parts: Parts, cell: int, own: Array, nodes: int, has_points: bool) -> tuple[Any, Any]:
    """The task that returns the edges of a cell's nodes `own`, and their points or None."""
    edges = adjacency(parts.read("edges", cell), nodes)[own]
    points = parts.read("points", cell)["points"][own] if has_points else None
    return edges, points


def _walks(graph: StoredGraph, nodes: Array) -> sparse.csr_array:
    """Return, for each of `nodes`, the square root of the chance that its walk ends at each node.

    The product of two such rows is then the overlap of their walks.
    """
    ones = np.ones(len(nodes), np.float32)
    P = sparse.csr_array((ones, (np.arange(len(nodes)), nodes)), (len(nodes), graph.nodes))
    for _ in range(STEPS):
        before = P.tocsc()
        for cell in range(graph.cells):
            steps = _likely(adjacency(graph.edges(cell), graph.nodes))
            P = P + before[:, graph.starts[cell] : graph.starts[cell + 1]] @ steps
        P = _likely(P)
    return P.sqrt()


def _likely(W: sparse.csr_array) -> sparse.csr_array:
    """Return the matrix with each row scaled to sum to 1, and without its slight entries."""
    P = sparse.csr_array(sparse.diags_array(1 / np.maximum(W.sum(axis=1), 1e-30)) @ W)
    P.data[P.data < SLIGHT] = 0
    P.eliminate_zeros()
    return P
