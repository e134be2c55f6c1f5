"""The ids under which clusters are published."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from l1dist.models.clustering import counting
from l1dist.models.problem import Nodes, RowLabels

Array = np.ndarray


def ids_by_first_row(nodes: Nodes, labels: Array, count: int) -> Array:
    """Return each cluster's rank by its earliest row, which seldom changes. Communicates."""
    # The last entry is for the label −1.
    first_row = np.full(count + 1, np.iinfo(np.int32).max, nodes.first.dtype)
    np.minimum.at(first_row, labels, nodes.first)
    first_row = nodes.graph.comm.allreduce(first_row[:count], np.minimum)
    return np.argsort(np.argsort(first_row, kind="stable"))


def ids_as_before(
    nodes: Nodes, labels: Array, count: int, previous: RowLabels, *, unused: int | None = None
) -> Array:
    """Return the clusters' ids that leave the most rows with the id they had. Communicates.

    The ids are below `count`, unless `unused` is given, which is the first id that no result has
    had. Then a cluster keeps an id only if they share half of the rows of either, and the other
    clusters get unused ids.
    """
    width = count if unused is None else unused
    old_ids = np.where(previous.codes < width, previous.codes, -1)
    overlap = counting.contingency(
        nodes.graph.comm, labels[previous.nodes], old_ids, np.ones(len(old_ids)), (count, width)
    ).tocoo()
    if unused is not None:
        cluster_rows = nodes.sizes(labels, count)[overlap.row]
        id_rows = overlap.sum(axis=0)[overlap.col]
        overlap.data[2 * overlap.data < np.minimum(cluster_rows, id_rows)] = 0
        overlap.eliminate_zeros()
    ids = best_partners(overlap)

    free = np.setdiff1d(np.arange(count), ids)
    if unused is not None:
        free = unused + np.arange(count)
    by_first_row = np.argsort(ids_by_first_row(nodes, labels, count))
    unmatched = by_first_row[ids[by_first_row] < 0]
    ids[unmatched] = free[: len(unmatched)]
    return ids


def best_partners(overlap: sparse.coo_array | sparse.csr_array) -> Array:
    """Return each row's column in the matching of greatest total overlap, or −1 for none."""
    rows, columns = overlap.shape
    # The solver matches every row, so each also gets a column of its own, which stands for no
    # partner. That has the weight 1, and so every real weight is raised by 1 too.
    weights = overlap.copy()
    weights.data += 1
    choices = sparse.hstack([weights, sparse.eye_array(rows)], format="csr")
    partners = min_weight_full_bipartite_matching(choices, maximize=True)[1].astype(np.int64)
    return np.where(partners < columns, partners, -1)
