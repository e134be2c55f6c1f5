"""Spreading labels over the graph, and the ℓ1 problem. Everything here communicates."""

import itertools
from collections.abc import Generator
from dataclasses import replace

import numpy as np
from scipy import sparse

from l1dist.linalg import shortlists
from l1dist.linalg.blocks import row_max, scale_rows
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import slices
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.irls import Model, irls, next_step, schedule
from l1dist.models.problem import Nodes, Pause, State, Stopping

Array = np.ndarray

STOPPING = Stopping(max_iter=12, tol=3e-2)
EPSILONS, INNER_ITERATIONS = (0.3, 0.1, 0.05), 4
# Blocks are dense up to this many classes. Beyond, each node lists so many.
DENSE_CLASSES, LISTED = 32, 10
# Labelling uses w^POWER (dᵢ dⱼ)^BOOST in place of a kNN graph's weight w.
POWER, BOOST = 1.25, 0.3
# τ is twice the labelled share within these bounds, so that a label's mass fades at about the
# distance to the next label.
TAU = (0.003, 0.05)
# A level has as many Jacobi sweeps as pass over this many entries, or over as many as the finest
# level has, within these bounds.
ENTRIES, SWEEPS = 1_200_000, (3, 200)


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


def fading(counts: Array, nodes: int) -> float:
    """τ, from the harmonic mean of the classes' labels, so that a class with few still reaches."""
    return float(np.clip(2 * len(counts) ** 2 / (1 / counts).sum() / nodes, *TAU))


def mass(
    graph: ShardGraph, levels: list[Level], B: sparse.coo_array, tau: float, listed: int = LISTED
) -> tuple[Shortlist, Array]:
    """S ≥ 0 with (L + τD) S ≈ B, in units of the mean mass that a source of 1 leaves.

    Jacobi sweeps run on each level from the coarsest, which carries the mass far, to the finest.
    Unlike CG they keep the digits of a faint mass, and can keep only a node's largest columns.
    """
    c, dtype, comm = B.shape[1], graph.weights.dtype, graph.comm
    levels = list(itertools.takewhile(lambda level: level.connected, levels))
    graphs, volumes, sources = [graph], [graph.degree], [B.row]
    for level in levels:
        graphs.append(level.graph)
        volumes.append(level.total(volumes[-1]).astype(dtype))
        sources.append(level.group[sources[-1]])
    strength = (B.data * tau * comm.allreduce(graph.degree.sum(dtype=float))).astype(dtype)
    entries, shortlist = comm.allreduce([len(at.indices) for at in graphs]), Shortlist(c)
    if c > DENSE_CLASSES:
        shortlist = Shortlist(
            c, np.tile(np.arange(min(listed, c), dtype=np.int32), (len(volumes[-1]), 1))
        )
    S = np.zeros((graphs[-1].n, shortlist.width), dtype)
    for depth, at in reversed(list(enumerate(graphs))):
        if depth < len(levels):
            shortlist, S = shortlist[levels[depth].group], S[levels[depth].group]
        B_at = sparse.csr_array((strength, (sources[depth], B.col)), shape=(at.n, c))
        inverse, sweeps, reached, before = 1 / (at.degree + tau * volumes[depth]), 0, 0, -1
        least = np.clip(min(max(ENTRIES, entries[0]) / max(entries[depth], 1), 1 / tau), *SWEEPS)
        while sweeps < least or reached > before:
            shortlist, S = shortlists.swept(at, shortlist, S, shortlist.width, B_at)
            scale_rows(inverse, S, S)
            sweeps, before = sweeps + 1, reached
            if depth == len(levels):  # it goes on until the mass has arrived everywhere
                # Far from any label it would underflow, and only its shares matter there.
                top = row_max(S)
                scale_rows(np.maximum(1, 1e-20 / top.clip(1e-30)), S, S)
                reached = int(comm.allreduce((top > 0).sum()))
    return shortlist, S


def l1(
    nodes: Nodes, shortlist: Shortlist, U: Array, Y: Array, stopping: Stopping, state: State
) -> Generator[Pause, None, Array]:
    """The Q that minimises TV(Q) + Tr (Q − Y)ᵀ U (Q − Y), for any Y, as a new round of `state`.

    A state that has a Q already goes on from it.
    """
    if "Q" not in state.arrays:
        state.arrays |= {"Q": Y.copy(), "labels": shortlist.best(Y)}
        state.history.rounds.append(0)
        state.history.converged = False
        yield Pause(next_step(state))
    Q, graph = state.arrays["Q"], shortlist.on(nodes.graph)
    model = Model(
        schedule(*EPSILONS),
        improve=lambda weighted: shortlists.solve(weighted, U, Y, Q, INNER_ITERATIONS),
        decide=lambda: shortlist.best(Q),
        penalty=lambda: sum(
            (U[r] @ np.square(Q[r] - Y[r])).sum(dtype=float) for r in slices(graph, Q.shape[1])
        ),
        least_steps=len(EPSILONS),
    )
    yield from irls(replace(nodes, graph=graph), state, model, stopping)
    return state.arrays.pop("Q")
