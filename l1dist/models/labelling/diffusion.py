"""Spreading the given labels over the graph. Everything here communicates."""

import itertools

import numpy as np

from l1dist.linalg.blocks import normalise, row_max
from l1dist.linalg.cg import cg
from l1dist.linalg.hierarchy import Level, multigrid
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.problem import RowLabels

Array = np.ndarray

# τ is twice the labelled share within these bounds, so that a label's mass fades at about the
# distance to the next label.
TAU = (0.003, 0.05)
# A node with less than this share of the mean mass is below the solver's accuracy.
FAR = 0.01
MOST_ITERATIONS = 500
# Labelling uses w^POWER (dᵢ dⱼ)^BOOST in place of a kNN graph's weight w.
POWER, BOOST = 1.25, 0.3


def sharpened(graph: ShardGraph) -> ShardGraph:
    """A kNN graph's weights as labelling wants them. They are changed in place, to save memory.

    Labels then leak less across thin borders, and travel faster through dense cores.
    """
    W = graph.weights
    np.power(W, np.float32(POWER), out=W)
    boost = graph.halo.extend(graph.with_weights(W).degree ** BOOST)
    for start, stop in itertools.pairwise(graph.cells):
        ends = graph.indptr[start : stop + 1]
        entries = slice(ends[0], ends[-1])
        W[entries] *= np.repeat(boost[start:stop], np.diff(ends)) * boost[graph.indices[entries]]
    return graph.with_weights(W)


def spread(
    graph: ShardGraph, levels: list[Level], given: RowLabels, c: int, tol: float
) -> tuple[Array, Array]:
    """Each node's shares P of the classes' mass, and the mask of nodes too far to get any.

    Solves (L + τD) S = B, where each class has mass 1 however many labels it has. Far nodes take
    the harmonic extension of the others' shares; where no label is connected, P is 0.
    """
    D, comm = graph.degree, graph.comm
    B = given.votes(graph.n, c, np.float32).astype(D.dtype, copy=False)
    counts = np.maximum(comm.allreduce(np.bincount(given.codes, minlength=c)), 1)
    # The harmonic mean of the counts, so that a class with few labels still reaches its region.
    tau = float(np.clip(2 * c * c / (1 / counts).sum() / graph.n_global, *TAU))
    mean_degree = float(comm.allreduce(D.sum(dtype=float))) / graph.n_global
    # Scaled so that every column's degree-weighted mean is 1.
    B *= (tau * mean_degree * graph.n_global / counts).astype(D.dtype)
    P = np.zeros_like(B)
    precondition = multigrid(graph, tau * D, levels)
    cg(graph, tau * D, B, P, tol=tol, max_iter=MOST_ITERATIONS, precondition=precondition)
    del B, precondition
    far = row_max(np.maximum(P, 0, out=P)) < FAR
    far[given.nodes] = False
    P[far] = 0
    normalise(P)
    if comm.allreduce(far.sum()):
        P[far] = _extension(graph, P, far)
    return P, far


def _extension(graph: ShardGraph, P: Array, far: Array) -> Array:
    """Values on the far nodes such that each is the weighted mean of its neighbours'."""
    inner = graph.restrict(far)
    B = graph.adjacent_sum(P)[far]
    # The weight to near nodes, and a trace more for components that have none.
    shift = np.maximum(B.sum(axis=1), 1e-12 * graph.degree[far])
    X = np.zeros_like(B)
    cg(inner, shift, B, X, tol=1e-4, max_iter=MOST_ITERATIONS, precondition=multigrid(inner, shift))
    return normalise(np.maximum(X, 0, out=X))
