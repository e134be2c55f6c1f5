"""Spreading labels over the graph, and the ℓ1 problem. Everything here communicates."""

import itertools
from collections.abc import Generator
from dataclasses import replace

import numpy as np
from scipy import sparse

from l1dist.linalg import shortlists
from l1dist.linalg.blocks import normalise, row_max, scale_rows
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.laplacian import ShardGraph
from l1dist.linalg.lobpcg import slices
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.irls import Model, irls, next_step, schedule
from l1dist.models.labelling.evidence import SHARPNESS, in_margins, margin
from l1dist.models.labelling.folds import Labels
from l1dist.models.problem import Nodes, Pause, State, Stopping
from l1dist.models.rows import uniform

Array = np.ndarray
# A block, after the shortlist that says which class each of its slots stands for.
ListedBlock = tuple[Shortlist, Array]

STOPPING = Stopping(max_iter=12, tol=3e-2)
EPSILONS = (0.3, 0.1, 0.05)
INNER_ITERATIONS = 4
# Blocks are dense up to this many classes. Beyond, each node lists the likeliest few.
DENSE_CLASSES = 32
LISTED = 10
# Labelling uses w^POWER (dᵢ dⱼ)^BOOST in place of a kNN graph's weight w.
POWER = 1.25
BOOST = 0.3
# τ is twice the labelled share within these bounds, so that a label's mass fades at about the
# distance to the next label.
TAU = (0.003, 0.05)
# A level has as many Jacobi sweeps as pass over this many entries, or over as many as the finest
# level has, within these bounds.
ENTRIES = 1_200_000
SWEEPS = (3, 200)


def slots(c: int) -> int:
    """Return how many slots a node has in a block, among c classes."""
    return c if c <= DENSE_CLASSES else LISTED


def sharpened(graph: ShardGraph) -> ShardGraph:
    """Return a kNN graph with the weights that labelling wants. They are changed in place.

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
    """Return τ, the rate at which a label's mass fades as it spreads along edges.

    It uses the harmonic mean of the classes' `counts`, so that a rare class reaches far enough.
    """
    return float(np.clip(2 * len(counts) ** 2 / (1 / counts).sum() / nodes, *TAU))


def evidence(
    nodes: Nodes, levels: list[Level], labels: Labels, tau: float, proposals: list[ListedBlock]
) -> ListedBlock:
    """Return the evidence of the spread labels, where each class has the same mass in all.

    Among many classes, a node lists its own label and the likeliest classes of the graph and of
    the `proposals`.
    """
    graph = nodes.graph
    mine = labels.local(graph)
    strength = mine.trust / np.bincount(labels.codes, labels.trust, labels.c)[mine.codes]
    B = sparse.coo_array((strength, (mine.nodes, mine.codes)), shape=(graph.n, labels.c))
    shortlist, S = mass(graph, levels, B, tau)
    # A last step without the sources takes the peak off each label, which may be wrong.
    shortlist, S = shortlists.swept(graph, shortlist, S, shortlist.width)
    normalise(S)

    if shortlist.ids is not None:
        own_class = np.zeros((graph.n, 1), np.int32)
        own_class[mine.nodes, 0] = mine.codes
        own_claim = np.zeros((graph.n, 1), np.float32)
        own_claim[mine.nodes, 0] = 2  # more than any other class can have
        blocks = [(shortlist, S), (Shortlist(labels.c, own_class), own_claim), *proposals]
        listed, _ = shortlists.merged(blocks, shortlist.width)
        S = listed.taken(shortlist, S)
        shortlist = listed

    np.log(S.clip(1e-6, out=S), out=S)
    sample = graph.comm.concatenate(S[uniform(nodes.first, 0) * graph.n_global < 4096])
    return shortlist, in_margins(S, min(float(margin(sample)), SHARPNESS))


def mass(
    graph: ShardGraph, levels: list[Level], B: sparse.coo_array, tau: float, listed: int = LISTED
) -> ListedBlock:
    """Return S ≥ 0 with (L + τD) S ≈ B, in units of the mean mass that a source of 1 leaves.

    Jacobi sweeps run on each level from the coarsest, which carries the mass far, to the finest.
    Unlike CG they keep the digits of a faint mass, and can keep only a node's largest columns.
    """
    c = B.shape[1]
    dtype = graph.weights.dtype
    comm = graph.comm
    levels = list(itertools.takewhile(lambda level: level.connected, levels))
    graphs = [graph]
    volumes = [graph.degree]
    sources = [B.row]
    for level in levels:
        graphs.append(level.graph)
        volumes.append(level.total(volumes[-1]).astype(dtype))
        sources.append(level.group[sources[-1]])
    strength = (B.data * tau * comm.allreduce(graph.degree.sum(dtype=float))).astype(dtype)
    entries = comm.allreduce([len(at.indices) for at in graphs])

    shortlist = Shortlist(c)
    if c > DENSE_CLASSES:
        first_classes = np.arange(min(listed, c), dtype=np.int32)
        shortlist = Shortlist(c, np.tile(first_classes, (graphs[-1].n, 1)))
    S = np.zeros((graphs[-1].n, shortlist.width), dtype)
    for depth, at in reversed(list(enumerate(graphs))):
        is_coarsest = depth == len(levels)
        if not is_coarsest:
            shortlist = shortlist[levels[depth].group]
            S = S[levels[depth].group]
        B_here = sparse.csr_array((strength, (sources[depth], B.col)), shape=(at.n, c))
        inverse = 1 / (at.degree + tau * volumes[depth])
        affordable = max(ENTRIES, entries[0]) / max(entries[depth], 1)
        least_sweeps = np.clip(min(affordable, 1 / tau), *SWEEPS)

        # On the coarsest level the sweeps go on until the mass has arrived everywhere.
        sweeps = 0
        reached = 0
        reached_before = -1
        while sweeps < least_sweeps or reached > reached_before:
            shortlist, S = shortlists.swept(at, shortlist, S, shortlist.width, B_here)
            scale_rows(inverse, S, S)
            sweeps += 1
            reached_before = reached
            if is_coarsest:
                # Far from any label it would underflow, and only its shares matter there.
                top = row_max(S)
                scale_rows(np.maximum(1, 1e-20 / top.clip(1e-30)), S, S)
                reached = int(comm.allreduce((top > 0).sum()))
    return shortlist, S


def l1(
    nodes: Nodes,
    shortlist: Shortlist,
    U: Array,
    Y: Array,
    stopping: Stopping,
    state: State,
    shift: Array | None = None,
) -> Generator[Pause, None, Array]:
    """Return the Q that minimises TV(Q) + Tr (Q − Y)ᵀ U (Q − Y), as a new round of `state`.

    A state that has a Q already goes on from it. `shift` is Q − Y of a like problem, and is
    overwritten. With it the round starts near its answer, and so at the last ε.
    """
    epsilons = EPSILONS if shift is None else EPSILONS[-1:]
    if "Q" not in state.arrays:
        start = Y.copy() if shift is None else np.add(Y, shift, out=shift)
        state.arrays |= {"Q": start, "labels": shortlist.best(start)}
        state.history.rounds.append(0)
        state.history.converged = False
        yield Pause(next_step(state))
    Q = state.arrays["Q"]
    graph = shortlist.on(nodes.graph)

    def penalty() -> float:
        runs = slices(graph, Q.shape[1])
        return sum((U[run] @ np.square(Q[run] - Y[run])).sum(dtype=float) for run in runs)

    model = Model(
        epsilon=schedule(*epsilons),
        improve=lambda weighted: shortlists.solve(weighted, U, Y, Q, INNER_ITERATIONS),
        decide=lambda: shortlist.best(Q),
        penalty=penalty,
        least_steps=len(epsilons),
    )
    yield from irls(replace(nodes, graph=graph), state, model, stopping)
    return state.arrays.pop("Q")
