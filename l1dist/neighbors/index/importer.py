"""Storing a graph that the user gives."""

import hashlib

import numpy as np

from l1dist.io.features import GivenGraph
from l1dist.neighbors import given
from l1dist.neighbors.components import connect, rank_by_size
from l1dist.runtime.run import key_of
from l1dist.store import graphs
from l1dist.store.graphs import StoredGraph

# Part of a given graph's key, and so of its results'. Changing it makes them all out of date.
RECIPE = 2


def import_graph(source: GivenGraph, folder: str) -> tuple[StoredGraph, bool]:
    """The task that stores given weights in cells. It also tells if they look like distances."""
    W, notes, distances = given.clean(source.read(), source.path)
    W.sort_indices()
    content = hashlib.sha256()
    for part in (W.indptr.astype("<i8"), W.indices.astype("<i4"), W.data.astype("<f4")):
        content.update(part.data)
    n = W.shape[0]
    component = rank_by_size(connect(n, *W.nonzero()), np.ones(n))
    groups = given.cut(W)
    node_of = np.argsort(np.concatenate(groups)).astype(np.int32)
    entries = []
    for cell, rows in enumerate(groups):
        part = W[rows]
        part.indices = node_of[part.indices]
        order = np.argsort(rows)
        graphs.write_cell(folder, cell, part, rows[order], order, component[rows])
        entries.append(part.nnz)
    size = np.bincount(component)
    meta = {
        "key": key_of(RECIPE, content.hexdigest()),
        "rows": n,
        "recall": None,
        "warnings": notes,
    }
    meta |= {"nodes": [len(rows) for rows in groups], "entries": entries}
    components = {"of_piece": np.arange(len(size)), "size": size, "bridge": np.full(len(size), -1)}
    return StoredGraph.commit(folder, meta, components, {}), distances
