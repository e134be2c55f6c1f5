"""Spreading the given labels over the graph. Everything here communicates."""

import itertools
from collections.abc import Generator

import numpy as np
from scipy import sparse

from l1dist.linalg.blocks import normalise, row_max, scale_rows
from l1dist.linalg.cg import cg
from l1dist.linalg.hierarchy import Level, multigrid
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling.shortlists import Shortlist, swept
from l1dist.models.problem import Pause, RowLabels

Array = np.ndarray

# τ is twice the labelled share within these bounds, so that a label's mass fades at about the
# distance to the next label.
TAU = (0.003, 0.05)
# A node with less than this share of the mean mass is below the solver's accuracy.
FAR = 0.01
MOST_ITERATIONS = 500
# Labelling uses w^POWER (dᵢ dⱼ)^BOOST in place of a kNN graph's weight w.
POWER, BOOST = 1.25, 0.3
# With many classes a node keeps this many of each fold's, through this many sweeps a level.
LISTED, SWEEPS = 8, 8
# A node's largest mass is kept above this, well within float32.
FAINTEST = 1e-20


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


def fading(graph: ShardGraph, counts: Array) -> float:
    """τ, from each class's count of labels."""
    # Their harmonic mean, so that a class with few labels still reaches its region.
    return float(np.clip(2 * len(counts) ** 2 / (1 / counts).sum() / graph.n_global, *TAU))


def spread(
    graph: ShardGraph, levels: list[Level], given: RowLabels, c: int, tol: float
) -> tuple[Array, Array]:
    """Each node's shares P of the classes' mass, and the mask of nodes too far to get any.

    Each class has mass 1 however many labels it has.
    """
    counts = np.maximum(graph.comm.allreduce(np.bincount(given.codes, minlength=c)), 1)
    B = given.votes(graph.n, c, np.float32).astype(graph.degree.dtype, copy=False)
    P = mass(graph, levels, B, counts, fading(graph, counts), tol)
    del B
    return P, to_shares(graph, P, given.nodes)


def mass(
    graph: ShardGraph, levels: list[Level], B: Array, counts: Array, tau: float, tol: float
) -> Array:
    """S ≥ 0 with (L + τD) S = B, in units of the mean mass of `counts` sources. Overwrites B."""
    D = graph.degree
    B *= (_unit(graph, tau) / counts).astype(D.dtype)
    S, precondition = np.zeros_like(B), multigrid(graph, tau * D, levels)
    cg(graph, tau * D, B, S, tol=tol, max_iter=MOST_ITERATIONS, precondition=precondition)
    return np.maximum(S, 0, out=S)


def to_shares(graph: ShardGraph, S: Array, labelled: Array) -> Array:
    """Turn a dense mass into shares by row, in place, and return the mask of far nodes.

    Those take the harmonic extension of the others' shares; where no label is connected, 0.
    """
    far = row_max(S) < FAR
    far[labelled] = False
    S[far] = 0
    normalise(S)
    if graph.comm.allreduce(far.sum()):
        S[far] = _extension(graph, S, far)
    return far


def listed_mass(
    graph: ShardGraph, levels: list[Level], given: RowLabels, c: int, tau: float
) -> Generator[Pause, None, tuple[Shortlist, Array]]:
    """`mass` with counts of 1, roughly, and only each node's largest classes.

    Jacobi sweeps run on each level from the coarsest, which carries the mass far, to the finest.
    """
    graphs, shifts, sources = [graph], [tau * graph.degree], [given.nodes]
    for level in levels:
        graphs.append(level.graph)
        shifts.append(level.total(shifts[-1]).astype(np.float32))
        sources.append(level.group[sources[-1]])
    unit, width = np.full(len(given.codes), _unit(graph, tau), np.float32), min(LISTED, c)
    ids = np.tile(np.arange(width, dtype=np.int32), (graphs[-1].n, 1))
    S = np.zeros(ids.shape, np.float32)
    for depth in reversed(range(len(graphs))):
        if depth < len(levels):
            ids, S = ids[levels[depth].group], S[levels[depth].group]
        at = graphs[depth]
        B = sparse.csr_array((unit, (sources[depth], given.codes)), shape=(at.n, c))
        sweeps, reached, before = 0, 0, -1
        while sweeps < SWEEPS or reached > before:
            shortlist, S = swept(at, Shortlist(c, ids), S, width, B)
            # Far from any label the mass would underflow, and only its shares matter there.
            top = np.maximum(S[:, 0], FAINTEST**1.5)
            scale_rows(np.maximum(1 / (at.degree + shifts[depth]), FAINTEST / top), S, S)
            ids, sweeps = shortlist.classes(at.n), sweeps + 1
            reached, before = int(graph.comm.allreduce((S[:, 0] > 0).sum())), reached
            yield Pause("spread")
    return Shortlist(c, ids), S


def _unit(graph: ShardGraph, tau: float) -> float:
    """The source whose mass has a degree-weighted mean of 1."""
    mean_degree = float(graph.comm.allreduce(graph.degree.sum(dtype=float))) / graph.n_global
    return tau * mean_degree * graph.n_global


def _extension(graph: ShardGraph, P: Array, far: Array) -> Array:
    """Values on the far nodes such that each is the weighted mean of its neighbours'."""
    inner = graph.restrict(far)
    B = graph.adjacent_sum(P)[far]
    # The weight to near nodes, and a trace more for components that have none.
    shift = np.maximum(B.sum(axis=1), 1e-12 * graph.degree[far])
    X = np.zeros_like(B)
    cg(inner, shift, B, X, tol=1e-4, max_iter=MOST_ITERATIONS, precondition=multigrid(inner, shift))
    return normalise(np.maximum(X, 0, out=X))
