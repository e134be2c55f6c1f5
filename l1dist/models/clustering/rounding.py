"""From a clustering Q to labels, and from labels to cluster ids. Everything here communicates."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from l1dist.linalg.lobpcg import gram
from l1dist.models.clustering import tallies
from l1dist.models.problem import Nodes, RowLabels, one_hot

Array = np.ndarray


def farthest_rows(nodes: Nodes, Q: Array) -> Array:
    """c rows of Q that span it best (pivoted QR): one from each cluster, whatever Q's rotation."""
    comm, c = nodes.graph.comm, Q.shape[1]
    left, picked = Q.copy(), []
    for _ in range(c):
        # Rounding makes ties of rows that differ only by noise; the earliest row wins those.
        norms = np.einsum("ij,ij->i", left, left)
        best = comm.allreduce(norms.max(initial=0), np.maximum)
        rows = np.where(norms >= best * (1 - 1e-3), nodes.first, np.inf)
        mine = nodes.first == comm.allreduce(rows.min(initial=np.inf), np.minimum)
        row, rest = comm.allreduce(np.stack([Q[mine].sum(axis=0), left[mine].sum(axis=0)]))
        picked.append(row)
        left -= np.outer(left @ rest, rest / max(rest @ rest, 1e-300))
    return np.array(picked)


def nearest_centre(Q: Array, centres: Array) -> Array:
    return (Q @ centres.T - np.square(centres).sum(axis=1) / 2).argmax(axis=1).astype(np.int32)


def centres_of(nodes: Nodes, Q: Array, labels: Array) -> Array:
    graph, c = nodes.graph, Q.shape[1]
    volume = graph.comm.allreduce(np.bincount(labels, graph.degree, c))
    sums = gram(graph, one_hot(labels, c, Q.dtype), graph.degree, Q)
    return sums / np.maximum(volume, 1e-300)[:, None]


def k_means(nodes: Nodes, Q: Array, labels: Array, iterations: int) -> Array:
    """Lloyd's iterations on the rows of Q, weighted by degree. No cluster is emptied."""
    for _ in range(iterations):
        moved = nearest_centre(Q, centres_of(nodes, Q, labels))
        if not nodes.sizes(moved, Q.shape[1]).all():
            break
        changed, labels = nodes.graph.comm.allreduce((moved != labels).sum()), moved
        if not changed:
            break
    return labels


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
