"""Storing a graph that the user gives, in the same form as one that l1dist builds."""

import hashlib

import numpy as np
from scipy import sparse

from l1dist.io.features import GivenGraph
from l1dist.neighbors import given
from l1dist.neighbors.components import connect, rank_by_size
from l1dist.runtime.run import key_of
from l1dist.store import graphs
from l1dist.store.graphs import StoredGraph

# Part of a given graph's key, and so of its results' keys. Changing it makes them all out of date.
RECIPE = 2


def import_graph(source: GivenGraph, folder: str) -> tuple[StoredGraph, bool]:
    """Store the given weights in cells, as one task.

    Returns the stored graph, and whether its weights look like distances.
    """
    W, warnings, like_distances = given.clean(source.read(), source.path)
    W.sort_indices()
    key = key_of(RECIPE, _content_hash(W))
    row_count = W.shape[0]
    component = rank_by_size(connect(row_count, *W.nonzero()), np.ones(row_count))
    cell_rows = given.cut(W)
    node_of_row = np.argsort(np.concatenate(cell_rows)).astype(np.int32)
    entries = []
    for cell, rows in enumerate(cell_rows):
        cell_weights = W[rows]
        cell_weights.indices = node_of_row[cell_weights.indices]
        order = np.argsort(rows)
        graphs.write_cell(folder, cell, cell_weights, rows[order], order, component[rows])
        entries.append(cell_weights.nnz)
    meta = {
        "key": key,
        "rows": row_count,
        "recall": None,
        "warnings": warnings,
        "nodes": [len(rows) for rows in cell_rows],
        "entries": entries,
    }
    # Without points, no component can have a bridge.
    size = np.bincount(component)
    components = {"of_piece": np.arange(len(size)), "size": size, "bridge": np.full(len(size), -1)}
    return StoredGraph.commit(folder, meta, components, {}), like_distances


def _content_hash(W: sparse.csr_array) -> str:
    content = hashlib.sha256()
    for part in (W.indptr.astype("<i8"), W.indices.astype("<i4"), W.data.astype("<f4")):
        content.update(part.data)
    return content.hexdigest()
