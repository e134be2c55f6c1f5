"""Neighbour lists that hold the nodes' duplicates, by their vectors alone.

The stored lists serve, unless words have shaped them. The index is then searched again. Duplicates
are nearer than ordinary neighbours and lie in fewer leaves, so that search can be a narrow one.
"""

import math

import numpy as np

from l1dist.tables.index import Index

Array = np.ndarray

FEWEST_PROBES = 8


def of_cell(index: Index, cell: int, limit: float) -> tuple[Array, Array]:
    """Return a list for each node of a cell, and the squared distances to its entries.

    Entries farther than the squared distance `limit` need not be the nearest nodes.
    """
    graph = index.graph
    nodes = np.arange(graph.starts[cell], graph.starts[cell + 1])
    if not graph.word_weight or graph.meta["exact"] or not len(nodes):
        return index.neighbours(nodes)

    lookup = index.lookup.by_vectors
    queries = lookup.space.point_set(index.vector_points(nodes))
    nprobe = _probes(index, cell, limit)
    lists, squares = lookup.neighbours(queries, own_nodes=nodes, nprobe=nprobe)

    # A node's words may have put it in a leaf far from its vector, where no narrow search looks.
    # Two such nodes would miss each other, so they get the full search.
    leaf_sizes = np.diff(index.part("leaves", "starts", cell))
    own_leaf = lookup.quantizer.first_leaf[cell] + np.arange(len(leaf_sizes)).repeat(leaf_sizes)
    near_leaves = lookup.quantizer.nearest(queries, math.ceil(nprobe / 2))
    strays = np.flatnonzero((near_leaves != own_leaf[:, None]).all(axis=1))
    if len(strays):
        found = lookup.neighbours(queries.take(strays), own_nodes=nodes[strays])
        lists[strays], squares[strays] = found
    return lists, squares


def _probes(index: Index, cell: int, limit: float) -> int:
    """Return how many leaves to probe: those of a full search, in proportion to `limit`.

    A full search is made to reach the last of a typical node's neighbours.
    """
    lookup = index.lookup.by_vectors
    full = lookup.nprobe(index.graph.meta["neighbors"])
    to_last_neighbour = np.median(index.part("lists", "distances", cell)[:, -1])
    reach = float(to_last_neighbour * lookup.space.vector_share)
    if not limit < reach < math.inf:
        return full
    return min(max(math.ceil(full * limit / reach), FEWEST_PROBES), full)
