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
# The graph's own clusters were fitted to its chance gaps, which flatters their score by this much.
OPTIMISM = 0.1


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
        if labels is None or self.features is None:
            return averaged.having(clouds.unit(averaged.Z))
        return averaged.having(clouds.unit(averaged.Z @ self.whitening(labels)))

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
    lag: float = np.inf  # how far the previous clusters' merit is below


def best(nodes: Nodes, top: Gathered, k: int, previous: Array | None = None) -> Choice:
    """k clusters of the pieces, beside which their `previous` labels are judged. Communicates."""
    comm, whole = nodes.graph.comm, top.pieces

    def by_graph(effort: float = 1.0) -> Array:
        # The widest coordinates are enough to tell which components are near each other.
        return cuts.search(whole.having(whole.Z[:, :8]), k, top.seed, effort)

    if top.features is None or k == 1:
        (labels,) = comm.each([by_graph])
        lag = comm.from_root(lambda: _lag(lambda x: -_score(whole, x), labels, previous))
        return Choice(labels, False, "the graph's clusters", float(lag))
    averaged, wide = top.averaged(k), clouds.dimensions(top.features.sample)

    def settled(labels: Array) -> Array:
        return clouds.polished(top.directed(averaged, labels), labels)

    def by_features() -> Array:
        parts = top.parts(averaged, max(k, min(cuts.PARTS * k, len(whole) // cuts.PARTS)))
        directed = top.directed(averaged)
        merged = tree.grow(directed.merged(parts), k).cut()[parts]
        return np.stack([parts, settled(clouds.polished(directed, merged))])

    effort = 2 * GRAPH_DIMENSIONS / max(wide, 2 * GRAPH_DIMENSIONS)  # less where it seldom wins
    of_graph, both = comm.each([lambda: by_graph(effort), by_features])
    directed, of_features = top.directed(averaged, both[0]), both[1]

    def merit(labels: Array) -> float:
        gain = wide * np.log(clouds.separation(directed, labels))
        return (gain - GRAPH_DIMENSIONS * _score(whole, labels)) / (wide + GRAPH_DIMENSIONS)

    def judged(name: str, labels: Array) -> tuple[float, str, Array]:
        return merit(labels), name, labels

    found = comm.each(
        [
            lambda: judged("the features' clusters", of_features),
            lambda: judged("the graph's clusters with the features' boundaries", settled(of_graph)),
            lambda: judged("the graph's clusters", of_graph),
        ]
    )
    merits = np.array([value for value, _, _ in found])
    merits[-1] -= OPTIMISM * GRAPH_DIMENSIONS / (wide + GRAPH_DIMENSIONS)
    first, second = np.argsort(-merits, kind="stable")[:2].tolist()
    _, name, labels = found[first]
    reason = f"{name}, whose merit leads by {merits[first] - merits[second]:.3f}"
    choice = Choice(
        labels, first < 2, reason, float(comm.from_root(lambda: _lag(merit, labels, previous)))
    )
    return comm.each([lambda: _by_components(whole, choice, k)])[0]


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


def completed(labels: Array, previous: Array, fresh: Array, of_node: Array) -> Array:
    """`labels`, where a node without one takes its piece's, or that of its fresh cluster."""
    return np.where(labels < 0, _filled(previous, fresh)[of_node], labels)


def _filled(previous: Array, fresh: Array) -> Array:
    """Pieces without a label are new territory. They go where most of their fresh cluster went."""
    shape = int(fresh.max()) + 1, int(previous.max()) + 1
    shared = tallies.table(Comm(), fresh, previous, np.ones(len(fresh)), shape)
    return np.where(previous < 0, tallies.largest_in_rows(shared).clip(0)[fresh], previous)


def _lag(merit: Callable[[Array], float], fresh: Array, previous: Array | None) -> float:
    if previous is None:
        return np.inf
    left, labels = np.unique(_filled(previous, fresh), return_inverse=True)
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
