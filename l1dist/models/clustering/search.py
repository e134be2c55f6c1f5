"""The search for k clusters on the gathered level: the candidates, and the merit that picks one."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import coarsen, lift
from l1dist.models.clustering import clouds, cuts, pieces, tallies, tree
from l1dist.models.clustering.clouds import Features
from l1dist.models.clustering.pieces import Pieces, by_group
from l1dist.models.problem import Nodes

Array = np.ndarray

# In the merit, the graph's score counts as much as the separation of this many dimensions. So the
# features decide on wide embeddings, whose graph has many clumps that are cheap to cut off, and
# the graph decides on pixels and thin shapes, which no centre describes.
GRAPH_DIMENSIONS = 11


@dataclass(frozen=True)
class Gathered:
    """The gathered level, with the pieces' mean coordinates if there are features.

    Only `of` communicates.
    """

    pieces: Pieces
    of_node: Array  # the piece of each local node
    features: Features | None
    of_sample: Array  # the piece of each sampled node
    seed: int

    @classmethod
    def of(
        cls, nodes: Nodes, features: Features | None, k: int, seed: int, fence: Array | None = None
    ) -> "Gathered":
        of_node = pieces.contracted(nodes.graph, k, seed, fence)
        top = pieces.gather(nodes, of_node)
        if features is None:
            return cls(top, of_node, None, of_node[:0], seed)
        top = top.having(features.means(of_node))
        return cls(top, of_node, features, features.sampled(of_node), seed)

    def averaged(self, k: int) -> Pieces:
        top = self.pieces
        rate = clouds.pace(top.count.sum(), k) / top.volume
        return top.having(clouds.average(top.as_shard(), rate, top.Z.copy()))

    def whitening(self, labels: Array) -> Array:
        assert self.features is not None
        return self.features.whitening(self.pieces.means(labels)[labels[self.of_sample]])

    def directed(self, averaged: Pieces, labels: Array | None = None) -> Pieces:
        """With their directions as features, whitened inside `labels` if given."""
        plain = labels is None or self.features is None
        return averaged.having(
            clouds.unit(averaged.Z if plain else averaged.Z @ self.whitening(labels))
        )

    def parts(self, averaged: Pieces, count: int) -> Array:
        """Small clusters, which seldom straddle two real ones, to measure the scatter inside."""
        directed, top = self.directed(averaged), self.pieces
        levels = coarsen(top.as_shard(), top.volume, 16 * count, self.seed)
        group = lift(levels, np.arange(levels[-1].graph.n if levels else len(top)))
        return clouds.polished(directed, tree.grow(directed.merged(group), count).cut()[group])


@dataclass(frozen=True)
class Choice:
    labels: Array  # of the pieces
    by_features: bool
    reason: str
    lag: float = np.inf  # how far the rival's merit is below


def best(nodes: Nodes, top: Gathered, k: int, rival: Array | None = None) -> Choice:
    """k clusters of the pieces, beside which the labels `rival` are judged. Communicates."""
    comm, whole = nodes.graph.comm, top.pieces
    # The widest coordinates are enough to tell which components are near each other.
    searches = [lambda: cuts.search(whole.having(whole.Z[:, :8]), k, top.seed)]
    if top.features is None or k == 1:
        (labels,) = comm.each(searches)
        lag = _lag(lambda labels: -_score(whole, labels), labels, rival)
        return Choice(labels, False, "the graph's clusters", float(comm.from_root(lambda: lag)))
    averaged, wide = top.averaged(k), clouds.dimensions(top.features.sample)

    def settled(labels: Array) -> Array:
        return clouds.polished(top.directed(averaged, labels), labels)

    def by_features() -> tuple[Array, Array]:
        parts = top.parts(averaged, max(k, min(cuts.PARTS * k, len(whole) // cuts.PARTS)))
        directed = top.directed(averaged, parts)
        merged = tree.grow(directed.merged(parts), k).cut()[parts]
        return parts, settled(clouds.polished(directed, merged))

    def chosen() -> Choice:
        directed = top.directed(averaged, parts)

        def merit(labels: Array) -> float:
            gain = wide * np.log(clouds.separation(directed, labels))
            return (gain - GRAPH_DIMENSIONS * _score(whole, labels)) / (wide + GRAPH_DIMENSIONS)

        candidates = {
            "the graph's clusters": of_graph,
            "the graph's clusters with the features' boundaries": settled(of_graph),
            "the features' clusters": of_features,
        }
        merits = {name: merit(labels) for name, labels in candidates.items()}
        name, second = sorted(merits, key=lambda name: -merits[name])[:2]
        lag = _lag(merit, candidates[name], rival)
        reason = (
            f"{name}, whose merit is {merits[name] - merits[second]:.3f} above that of {second}"
        )
        return Choice(candidates[name], candidates[name] is not of_graph, reason, lag)

    of_graph, (parts, of_features) = comm.each([*searches, by_features])
    return comm.each([lambda: _by_components(whole, chosen(), k)])[0]


def _by_components(top: Pieces, choice: Choice, k: int) -> Choice:
    """If the choice only shares out whole components, no edge can say how: their means must."""
    count, component = connected_components(top.W, directed=False)
    if count <= k or (by_group(choice.labels, component)[component] != choice.labels).any():
        return choice
    labels = tree.grow(top.merged(component), k).cut()[component]
    return Choice(labels, False, f"{count:,} components, merged by their features", choice.lag)


def lifted(nodes: Nodes, top: Gathered, choice: Choice) -> Array:
    """The clusters of the local nodes. Communicates."""
    labels = choice.labels[top.of_node]
    if not choice.by_features or top.features is None or len(top.pieces) == nodes.graph.n_global:
        return labels
    A = top.whitening(choice.labels)
    return top.features.assigned(nodes.graph, A, top.pieces.means(choice.labels) @ A, labels)


def completed(labels: Array, rival: Array, fresh: Array, of_node: Array) -> Array:
    """`labels`, where a node without one takes its piece's, or that of its fresh cluster."""
    return np.where(labels < 0, _filled(rival, fresh)[of_node], labels)


def _filled(rival: Array, fresh: Array) -> Array:
    """Pieces without a label are new territory. They go where most of their fresh cluster went."""
    shape = int(fresh.max()) + 1, int(rival.max()) + 1
    shared = tallies.table(Comm(), fresh, rival, np.ones(len(fresh)), shape)
    return np.where(rival < 0, tallies.largest_in_rows(shared).clip(0)[fresh], rival)


def _lag(merit: Callable[[Array], float], fresh: Array, rival: Array | None) -> float:
    if rival is None:
        return np.inf
    left, labels = np.unique(_filled(rival, fresh), return_inverse=True)
    # Merits compare only between about as many clusters.
    return merit(fresh) - merit(labels) if len(left) > 0.9 * (fresh.max() + 1) else np.inf


def _score(top: Pieces, labels: Array) -> float:
    """The graph's score after a few votes, so that a ragged boundary is not at a loss.

    A piece votes with its inner edges, and a little more, which stops pairs from swapping for ever.
    """
    graph, k = top.as_shard(), int(labels.max()) + 1
    for _ in range(3):
        voted = tallies.voted(graph, labels, k, 1.1 * top.volume - graph.degree)
        labels = tallies.at_least(graph.comm, top.count, labels, voted, np.ones(k))
    clusters = top.having(top.Z[:, :0]).merged(labels)
    return cuts.score(clusters.W @ np.ones(k), clusters.volume)
