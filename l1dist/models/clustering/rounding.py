"""From a clustering Q to labels, and from labels to cluster ids. Everything here communicates."""

import numpy as np

from l1dist.linalg.lobpcg import gram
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


def ids_as_before(nodes: Nodes, labels: Array, count: int, previous: RowLabels) -> Array:
    """The ids below `count` that leave the most rows with the id that they had."""
    from scipy.optimize import linear_sum_assignment

    now = labels[previous.nodes]
    both = (now >= 0) & (previous.codes >= 0) & (previous.codes < count)
    pairs = np.bincount(now[both] * count + previous.codes[both], minlength=count**2)
    shared = nodes.graph.comm.allreduce(pairs).reshape(count, count)
    return linear_sum_assignment(shared, maximize=True)[1]
