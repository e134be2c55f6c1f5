"""The ids that clusters are published under. Everything here communicates."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from l1dist.models.clustering import tallies
from l1dist.models.problem import Nodes, RowLabels

Array = np.ndarray


def ids_by_first_row(nodes: Nodes, labels: Array, count: int) -> Array:
    """The id of each cluster: its rank by earliest row, which hardly any perturbation changes."""
    first = np.full(count + 1, np.iinfo(np.int32).max, nodes.first.dtype)
    np.minimum.at(first, labels, nodes.first)
    return np.argsort(
        np.argsort(nodes.graph.comm.allreduce(first[:count], np.minimum), kind="stable")
    )


def ids_as_before(
    nodes: Nodes, labels: Array, count: int, previous: RowLabels, *, unused: int | None = None
) -> Array:
    """The ids that leave the most rows with the id that they had.

    They are below `count`, unless `unused` is the first id that no result has had. Then a cluster
    keeps an id only by half of its rows or of that id's, and the others get unused ones.
    """
    width = count if unused is None else unused
    codes = np.where(previous.codes < width, previous.codes, -1)
    ones, comm = np.ones(len(codes)), nodes.graph.comm
    shared = tallies.table(comm, labels[previous.nodes], codes, ones, (count, width)).tocoo()
    if unused is not None:
        smaller = np.minimum(nodes.sizes(labels, count)[shared.row], shared.sum(axis=0)[shared.col])
        shared.data *= 2 * shared.data >= smaller
        shared.eliminate_zeros()
    # Each cluster also has a column of its own, which stands for no match.
    shared.data += 1
    choices = sparse.hstack([shared, sparse.eye_array(count)], format="csr")
    ids = min_weight_full_bipartite_matching(choices, maximize=True)[1].astype(np.int64)
    free = np.setdiff1d(np.arange(count), ids) if unused is None else unused + np.arange(count)
    by_first_row = np.argsort(ids_by_first_row(nodes, labels, count))
    unmatched = by_first_row[ids[by_first_row] >= width]
    ids[unmatched] = free[: len(unmatched)]
    return ids
