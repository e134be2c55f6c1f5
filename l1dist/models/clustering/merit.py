"""The merit, by which clusterings with the same number of clusters are compared.

It is a weighted mean of how well the features separate the clusters and how cleanly the graph cuts
them. Nothing here communicates.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.models.clustering import counting, moves
from l1dist.models.clustering.coarse import CoarseGraph

Array = np.ndarray

# The cut score counts as much as the separation of this many dimensions. So the features decide on
# wide embeddings, whose graph has many clumps that are cheap to cut off, and the graph decides on
# pixels and thin shapes, which no centre describes.
GRAPH_DIMENSIONS = 11
# The graph's own clusters were fitted to its chance gaps, which flatters their score by this much.
OPTIMISM = 0.1
# Lower ratios of variance count alike. Clusters around one centre, such as rings, have a ratio of
# 0, whose logarithm no clean cut could make up for.
LEAST_RATIO = 0.1


@dataclass(frozen=True)
class Merit:
    """A function from the labels of a coarse graph to a number. Higher is better."""

    graph: CoarseGraph  # with the features whose separation counts
    dimensions: float = 0.0  # the data's effective dimensions; at 0 only the cut score counts

    @property
    def graph_weight(self) -> float:
        return GRAPH_DIMENSIONS / (self.dimensions + GRAPH_DIMENSIONS)

    def __call__(self, labels: Array, *, fitted_to_graph: bool = False) -> float:
        score = cut_score_after_votes(self.graph, labels)
        if fitted_to_graph:
            score += OPTIMISM
        if not self.dimensions:
            return -score
        separation = np.log(max(_variance_ratio(self.graph, labels), LEAST_RATIO))
        return (1 - self.graph_weight) * separation - self.graph_weight * score


def _variance_ratio(graph: CoarseGraph, labels: Array) -> float:
    """Return the variance of the features between clusters, over that inside them."""
    centres = graph.means(labels)[labels]
    mean = graph.count @ graph.Z / graph.count.sum()
    between = graph.count @ np.square(centres - mean).sum(axis=1)
    inside = graph.count @ np.square(centres - graph.Z).sum(axis=1)
    return float((between + 1e-9) / (inside + 1e-9))


def cut_score_after_votes(graph: CoarseGraph, labels: Array) -> float:
    """Return the cut score after a few votes of neighbours, which smooth a ragged boundary."""
    shard = graph.as_shard()
    k = int(labels.max()) + 1
    # A coarse node votes for its own label with the edges inside it. A tenth of its volume more
    # stops two neighbours from swapping labels for ever.
    own_vote = 1.1 * graph.volume - shard.degree
    for _ in range(3):
        voted = counting.neighbour_vote(shard, labels, k, own_vote)
        labels = counting.keeping_sizes(shard.comm, graph.count, labels, voted, np.ones(k))
    return moves.cut_score(graph, labels)
