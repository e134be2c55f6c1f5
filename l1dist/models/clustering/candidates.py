"""Clusters from the graph and from the features, and the choice between them."""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from l1dist.linalg.hierarchy import Level
from l1dist.models.clustering import clouds, coarse, merging, multilevel, pieces, refining, tallies
from l1dist.models.clustering.clouds import Basis
from l1dist.models.clustering.pieces import Pieces
from l1dist.models.problem import Nodes, Pause, Problem

Array = np.ndarray

# The scatter inside clusters is first measured in this many parts of each, which seldom straddle
# two. A part has at least `PART_PIECES` pieces, unless the clusters themselves have fewer.
PARTS, PART_PIECES = 4, 4
# Moving the boundaries of the graph's clusters to where the features want them may raise the cut
# by this factor. Beyond it, the boundaries are not flat.
FLAT = 1.2
# Embeddings are wide clouds of points whose lengths vary by less than this share, or do not count.
EVEN = 0.06
# Their graph falls into clumps that are cheap to cut off. So the features' clusters need only be
# better separated (variance between clusters over that inside) by this power of the factor by
# which they cut more, and cuts below `CLEAN`, as a share of all edge weight, count alike.
PRICE, CLEAN = 0.3, 1e-3
# Their graph's clusters seldom win, so a graph large enough to be contracted gets few starts.
RIVAL_STARTS = 2
# Other data may hold shapes that no centre describes. There the power is 1, up to this factor,
# and the graph's clusters stay if their centres explain under this share of what the others' do.
MOST_COST, SHAPELY = 1.5, 0.75


@dataclass(frozen=True)
class Top:
    """The gathered level. Its pieces have their mean coordinates if there is a basis."""

    levels: list[Level]
    pieces: Pieces
    of_node: Array  # the piece of each local node
    basis: Basis | None
    of_sample: Array  # the piece of each node of the basis's sample

    @classmethod
    def of(cls, nodes: Nodes, basis: Basis | None, levels: list[Level], of_node: Array) -> "Top":
        """Communicates."""
        comm = nodes.graph.comm
        n = int(comm.allreduce(of_node.max(initial=0), np.maximum)) + 1
        top = pieces.gather(nodes, of_node, n)
        if basis is None or nodes.points is None:
            return cls(levels, top, of_node, None, of_node[:0])
        top = replace(top, Z=basis.means(comm, nodes.points, of_node, n))
        return cls(levels, top, of_node, basis, basis.sampled(comm, of_node))

    def whitening(self, labels: Array) -> Array:
        assert self.basis is not None
        return self.basis.whitening(labels[self.of_sample], self.pieces.means(labels))

    def directed(self, k: int, labels: Array | None) -> Pieces:
        """The pieces with their directions as features, whitened inside `labels` if given."""
        top = self.pieces
        V = top.Z @ self.whitening(labels) if labels is not None else top.Z
        V = V * (127 / (np.abs(V).max() or 1))
        rate = clouds.pace(top.count.sum(), k) / top.volume
        blocks = [(slice(None), V)]
        Z = clouds.directions(top.as_shard(), rate, blocks, V.shape[1], first=clouds.STEPS)
        return replace(top, Z=Z.astype(np.float32))


@dataclass(frozen=True)
class Choice:
    labels: Array
    reason: str
    Z: Array | None = None  # the local nodes' directions, if the features had a part in it


def polished(top: Pieces, labels: Array) -> Array:
    """`labels` after Lloyd's steps, if the pieces have directions."""
    if not top.Z.shape[1]:
        return labels
    return clouds.lloyd(top.as_shard(), top.Z.astype(np.int8), top.count, labels, labels.max() + 1)


def parts(nodes: Nodes, top: Top, k: int, count: int) -> Array:
    """`count` small clusters of the pieces, on the way to k. Communicates."""

    def work() -> Array:
        directed = top.directed(k, None)
        return polished(directed, merging.merge(directed, count))

    return nodes.graph.comm.from_root(work)


def best(nodes: Nodes, top: Top, k: int, problem: Problem) -> Generator[Pause, None, Choice]:
    """Exactly k clusters of the local nodes. Communicates."""
    graph, comm, basis, points = nodes.graph, nodes.graph.comm, top.basis, nodes.points
    embedding = basis is not None and _is_embedding(basis, problem)
    starts = RIVAL_STARTS if embedding and top.levels else coarse.STARTS
    by_graph = yield from _by_graph(nodes, top, k, problem, starts)
    if basis is None or points is None or k == 1:
        return Choice(by_graph, "the graph's clusters")

    yield Pause("merging")
    small = parts(nodes, top, k, max(k, min(PARTS * k, len(top.pieces) // PART_PIECES)))
    yield Pause("merging")
    merged = comm.from_root(lambda: _merged(top.directed(k, small), small, k))
    yield Pause("averaging")
    basis = basis.mapped(comm.from_root(lambda: top.whitening(merged)))
    rate = clouds.pace(graph.n_global, k) / graph.degree
    Z = clouds.directions(graph, rate, basis.blocks(points), basis.axes.shape[1], first=0)
    yield Pause("comparing")
    ones = np.ones(graph.n)
    by_features = clouds.lloyd(graph, Z, ones, merged[top.of_node], k)

    def cut(labels: Array) -> float:
        return tallies.cut_share(graph, labels, k) + (CLEAN if embedding else 1 / graph.n_global)

    ours, theirs = (clouds.explained(comm, Z, labels, k) for labels in (by_features, by_graph))
    least = cut(by_graph)
    cost, gain = cut(by_features) / least, ours / (1 - ours) * (1 - theirs) / theirs
    price = max(cost, FLAT) ** (PRICE if embedding else 1)
    figures = f"have {gain:.2f} times the separation of the graph's for {cost:.2f} times the cut"
    if gain > price and (embedding or (cost <= MOST_COST and theirs >= SHAPELY * ours)):
        return Choice(by_features, f"the features' clusters, which {figures}", Z)
    yield Pause("comparing")
    moved = clouds.lloyd(graph, Z, ones, by_graph, k)
    rival = f"as the features' own {figures}"
    if cut(moved) <= FLAT * least:
        return Choice(moved, f"the graph's clusters with the features' boundaries, {rival}", Z)
    return Choice(by_graph, f"the graph's clusters, {rival}")


def _is_embedding(basis: Basis, problem: Problem) -> bool:
    even = problem.cosine or basis.unevenness < EVEN
    return even and clouds.is_wide((basis.sample.T @ basis.sample).astype(float))


def _merged(directed: Pieces, small: Array, k: int) -> Array:
    return polished(directed, merging.merge(directed.merged(small), k)[small])


def _by_graph(
    nodes: Nodes, top: Top, k: int, problem: Problem, starts: int
) -> Generator[Pause, None, Array]:
    if 1 < k <= refining.FEW:
        return (yield from multilevel.search(nodes, top.levels, k, problem, starts))
    yield Pause("coarse-search")
    return nodes.graph.comm.from_root(lambda: merging.low_score(top.pieces.plain(), k))[top.of_node]
