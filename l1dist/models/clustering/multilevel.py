"""The default clustering: search a contracted graph, then run IRLS on the full one."""

from collections.abc import Callable, Generator

import numpy as np
from scipy import sparse

from l1dist.linalg.aggregation import kernel_arrays
from l1dist.linalg.blocks import normalise
from l1dist.linalg.hierarchy import coarsen, lift
from l1dist.linalg.lobpcg import gram, lobpcg
from l1dist.models.clustering import coarse, partition_moves
from l1dist.models.irls import Model, irls, next_step, schedule
from l1dist.models.problem import Nodes, Pause, RowLabels, Solution, State, Stopping, one_hot

Array = np.ndarray

STOPPING = Stopping(max_iter=8, tol=2e-3)
# Every rank gets a copy of the first level with at most this many nodes.
GATHERED_NODES = 30_000
# In units of 1/√ΣD, the size of a row of Q.
EPSILONS = (10.0, 3.0, 1.0, 0.3)
# Few on purpose: run to convergence, the eigenvectors drift to small, barely attached pockets.
INNER_ITERATIONS = 2
# A step's labels are refused if they leave a cluster with less than this share of its rows.
LEAST_KEPT = 0.5
# The previous clusters are kept unless fresh ones score this much lower; scores are logarithms.
CLEARLY_BETTER = 0.1
# A row leaves its previous cluster only if another leads by this much, where 1 is certainty.
LOYALTY = 0.3
# New rows take their neighbours' cluster, up to this many edges from an old row.
INHERITING_HOPS = 8


def cluster(
    nodes: Nodes, k: int, stopping: Stopping, seed: int, previous: RowLabels | None, state: State
) -> Generator[Pause, None, Solution]:
    """Exactly k clusters of nodes that all have edges. `previous` has k clusters to start from."""
    graph, D, figures = nodes.graph, nodes.graph.degree, state.history.figures
    old = np.full(graph.n, -1, np.int32)
    if previous is not None:
        old[previous.nodes] = previous.codes
    if not state.arrays:
        start = yield from _search(nodes, k, seed, l1=stopping.max_iter > 0)
        kept = None if previous is None else _inherited(nodes, k, old, start)
        if kept is not None and _score(nodes, k, kept) < _score(nodes, k, start) + CLEARLY_BETTER:
            start, figures["continued"] = kept, True
        volume = graph.comm.allreduce(np.bincount(start, D, k))
        Q = one_hot(start, k) * volume.astype(np.float32) ** -0.5
        state.arrays, state.history.rounds = {"Q": Q, "labels": start, "start": start}, [0]
        yield Pause(next_step(state))

    Q, start = state.arrays["Q"], state.arrays["start"]
    volume = graph.comm.allreduce(np.bincount(start, D, k))
    least = LEAST_KEPT * nodes.sizes(start, k)
    loyal = np.flatnonzero((old >= 0) & figures.get("continued", False))

    def memberships() -> Array:
        """Q rotated onto the starting indicators, and scaled so that those would be 0 or 1."""
        overlap = gram(graph, Q, D, one_hot(start, k)) / np.sqrt(volume)
        U, _, Vt = np.linalg.svd(overlap)
        M = Q @ (U @ Vt * np.sqrt(volume)).astype(np.float32)
        M[loyal, old[loyal]] += LOYALTY
        return M

    def decide() -> Array:
        labels = memberships().argmax(axis=1).astype(np.int32)
        return labels if (nodes.sizes(labels, k) >= least).all() else state.arrays["labels"]

    epsilon = schedule(*(value * volume.sum() ** -0.5 for value in EPSILONS))
    model = Model(
        epsilon=epsilon,
        improve=lambda weighted: lobpcg(weighted, D, Q, tol=0, max_iter=INNER_ITERATIONS)[1],
        decide=decide,
        least_steps=len(EPSILONS),
    )
    yield from irls(nodes, state, model, stopping)
    labels = state.arrays["labels"]
    return Solution(labels, _confidence(nodes, labels, memberships()), Q)


def _search(nodes: Nodes, k: int, seed: int, *, l1: bool) -> Generator[Pause, None, Array]:
    """Cluster a contracted level from several starts, which the ranks share out."""
    graph, comm = nodes.graph, nodes.graph.comm
    volume = graph.degree.astype(np.float64)
    levels = coarsen(graph, volume, GATHERED_NODES, seed)
    for level in levels:
        volume = level.total(volume)
    top = levels[-1].graph if levels else graph
    W, volume = top.gather(), comm.concatenate(volume)
    yield Pause("coarse-search")

    def shared_out(count: int, work: Callable[[int], coarse.Partition]) -> list[coarse.Partition]:
        mine = [work(i) for i in np.array_split(np.arange(count), comm.size)[comm.rank].tolist()]
        labels = np.array([found.labels for found in mine], np.int32).reshape(-1, len(volume))
        scores = comm.concatenate(np.array([found.score for found in mine]))
        return list(map(coarse.Partition, comm.concatenate(labels), scores))

    def start(i: int) -> coarse.Partition:
        return coarse.search(W, volume, k, seed=seed * coarse.STARTS + i, l1=l1)

    def match(i: int) -> coarse.Partition:
        return coarse.combine(W, volume, k, found[2 * i : 2 * i + 2], seed=seed + len(found) + i)

    found = shared_out(coarse.STARTS, start)
    while len(found) > 1:  # a knock-out, so that combining is shared out too
        found = shared_out((len(found) + 1) // 2, match)
    return lift(levels, found[0].labels[top.start : top.start + top.n])


def _votes(nodes: Nodes, k: int, labels: Array) -> Array:
    """Each node's summed edge weight into each cluster."""
    return nodes.graph.adjacent_sum(one_hot(labels, k))


def _inherited(nodes: Nodes, k: int, old: Array, fresh: Array) -> Array | None:
    """The old clusters extended to the new rows; None if one of them has no row left."""
    comm, labels = nodes.graph.comm, old.copy()
    if not nodes.sizes(old, k).all():
        return None
    for _ in range(INHERITING_HOPS):
        if not comm.allreduce((labels < 0).sum()):
            return labels
        votes = _votes(nodes, k, labels)
        reached = (labels < 0) & (votes.max(axis=1) > 0)
        labels[reached] = votes[reached].argmax(axis=1)
    # What is left is new territory. It goes where most of its fresh cluster went.
    shared = comm.allreduce(np.bincount((fresh * k + labels)[labels >= 0], minlength=k * k))
    return np.where(labels < 0, shared.reshape(k, k).argmax(axis=1)[fresh], labels).astype(np.int32)


def _score(nodes: Nodes, k: int, labels: Array) -> float:
    """The coarse search's score, after smoothing, so that a lifted boundary is not at a loss."""
    graph = nodes.graph
    for _ in range(3):
        votes = _votes(nodes, k, labels)
        votes[np.arange(graph.n), labels] += graph.degree / 10
        labels = votes.argmax(axis=1)
    links = gram(graph, one_hot(labels, k), np.ones_like(graph.degree), _votes(nodes, k, labels))
    W, volume = sparse.csr_array(links), np.maximum(links.sum(axis=1), 1e-30)
    clusters = partition_moves.Graph(*kernel_arrays(W.indptr, W.indices, W.data), volume)
    each, pricing = np.arange(k, dtype=np.int32), partition_moves.Pricing.of(clusters, k)
    return float(graph.comm.from_root(lambda: partition_moves.score_of(clusters, each, k, pricing)))


def _confidence(nodes: Nodes, labels: Array, M: Array) -> Array:
    """The share of a node's cluster in the memberships M two edges away.

    The node's own row would say little, since ℓ1 drives it to 0 or 1.
    """
    M = nodes.graph.walk(M, 2)
    return normalise(M.clip(1e-6, out=M))[np.arange(len(M)), labels]
