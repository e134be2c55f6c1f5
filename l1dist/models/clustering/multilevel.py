"""Clustering by the graph alone: search a contracted graph, then run IRLS on the full one."""

from collections.abc import Callable, Generator

import numpy as np

from l1dist.linalg.hierarchy import Level, coarsen, lift
from l1dist.models.clustering import coarse, partition_moves, refining, tallies
from l1dist.models.clustering.pieces import GATHERED_NODES
from l1dist.models.problem import Known, Nodes, Pause, Problem, Solution, State

Array = np.ndarray

STOPPING = refining.STOPPING
# The search and Q are dense in the clusters. More than this many are left to `auto`'s forms.
MOST_CLUSTERS = 1000
# The previous clusters are kept unless fresh ones score this much lower; scores are logarithms.
CLEARLY_BETTER = 0.1
# A row leaves its previous cluster only if another leads by this much, where 1 is certainty.
LOYALTY = 0.3
# New rows take their neighbours' cluster, up to this many edges from an old row.
INHERITING_HOPS = 8


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Exactly k clusters of nodes that all have edges, from the previous ones if they are k."""
    graph, k, figures = nodes.graph, problem.columns, state.history.figures
    old = np.full(graph.n, -1, np.int32)
    if known.previous is not None and problem.previous_width == k:
        old[known.previous.nodes] = known.previous.codes
    if not state.arrays:
        levels = coarsen(graph, graph.degree.astype(np.float64), GATHERED_NODES, problem.seed)
        start = yield from search(nodes, levels, k, problem, coarse.STARTS)
        kept = _inherited(nodes, k, old, start)
        if kept is not None and score(nodes, k, kept) < score(nodes, k, start) + CLEARLY_BETTER:
            start, figures["continued"] = kept, True
        yield refining.begin(nodes, state, start, k, k)
    anchor = old if figures.get("continued") else np.full_like(old, -1)
    return (
        yield from refining.refine(nodes, problem, state, k, anchor, loyalty=LOYALTY, fewest=None)
    )


def search(
    nodes: Nodes, levels: list[Level], k: int, problem: Problem, starts: int
) -> Generator[Pause, None, Array]:
    """Cluster the last level from several starts, which the ranks share out."""
    graph, comm, seed = nodes.graph, nodes.graph.comm, problem.seed
    volume = graph.degree.astype(np.float64)
    for level in levels:
        volume = level.total(volume)
    top = levels[-1].graph if levels else graph
    W, volume = top.gather(), comm.concatenate(volume)

    def shared_out(
        count: int, work: Callable[[int], coarse.Partition]
    ) -> Generator[Pause, None, list[coarse.Partition]]:
        done: list[coarse.Partition] = []
        for first in range(0, count, comm.size):
            yield Pause("coarse-search")
            mine = [work(first + comm.rank)] if first + comm.rank < count else []
            labels = np.array([found.labels for found in mine], np.int32).reshape(-1, len(volume))
            scores = comm.concatenate(np.array([found.score for found in mine]))
            done += map(coarse.Partition, comm.concatenate(labels), scores)
        return done

    def start(i: int) -> coarse.Partition:
        l1 = problem.stopping.max_iter > 0
        return coarse.search(W, volume, k, seed=seed * coarse.STARTS + i, l1=l1)

    def match(i: int) -> coarse.Partition:
        return coarse.combine(W, volume, k, found[2 * i : 2 * i + 2], seed=seed + len(found) + i)

    found = yield from shared_out(starts, start)
    while len(found) > 1:  # a knock-out, so that combining is shared out too
        found = yield from shared_out((len(found) + 1) // 2, match)
    return lift(levels, found[0].labels[top.start : top.start + top.n])


def score(nodes: Nodes, k: int, labels: Array) -> float:
    """The coarse search's score, on the full graph. Communicates."""
    cut, volume = tallies.cuts(nodes.graph, labels, k)
    return partition_moves.score_of_totals(cut, np.maximum(volume, 1e-30))


def completed(nodes: Nodes, k: int, labels: Array, fresh: Array) -> Array:
    """Nodes without a label are new territory. They go where most of their fresh cluster went."""
    shared = tallies.table(nodes.graph.comm, fresh, labels, np.ones(len(fresh)), (k, k))
    return np.where(labels < 0, tallies.largest_in_rows(shared).clip(0)[fresh], labels)


def _inherited(nodes: Nodes, k: int, old: Array, fresh: Array) -> Array | None:
    """The old clusters extended to the new rows; None if one of them has no row left."""
    if not nodes.sizes(old, k).all():
        return None
    for _ in range(INHERITING_HOPS):
        old = np.where(old < 0, tallies.voted(nodes.graph, old, k), old)
    return completed(nodes, k, old, fresh)
