"""The search for k clusters of the coarse graph: make several candidates, and take the best."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce

import numpy as np
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.comm import Comm
from l1dist.models.clustering import counting, cuts, kmeans, mixture, spherical, tree
from l1dist.models.clustering.coarse import CoarseGraph, by_group, intersection
from l1dist.models.clustering.coordinates import effective_dimensions
from l1dist.models.clustering.gaussians import GaussianMixture
from l1dist.models.clustering.merit import Merit
from l1dist.models.clustering.space import SearchSpace
from l1dist.models.problem import Nodes, one_hot

Array = np.ndarray

# Data of more effective dimensions is wide, as embeddings are. The graph's clusters seldom win
# there, and get fewer trials in proportion. No Gaussian mixture is tried, but k-means is.
WIDE = 22
# With no more dimensions than this, the features' directions from their mean say nothing of the
# clusters: in the plane they would cut any shape into slices.
FEWEST_DIMENSIONS = 4
# k-means has this many starts. With more clusters than the second value it is slow, and far behind.
K_MEANS_STARTS = 3
MOST_K_MEANS_CLUSTERS = 32


@dataclass(frozen=True)
class Candidate:
    """A clustering of the coarse graph."""

    labels: Array
    by_features: bool  # whether spherical k-means drew the boundaries
    reason: str  # how it was found, in words for the log
    merit: float = 0.0
    lead: float = np.inf  # how far its merit is above that of the previous result's clusters
    mixture: GaussianMixture | None = None  # whose components the clusters are, if any


def best(nodes: Nodes, space: SearchSpace, k: int, previous: Array | None = None) -> Candidate:
    """Return the best k clusters that the search finds. Communicates.

    `previous` has each coarse node's cluster in the previous result, or −1, to compare with.
    """
    comm = nodes.graph.comm
    dimensions = 0.0
    if space.coordinates is not None and k > 1:
        dimensions = effective_dimensions(space.coordinates.sample)

    if dimensions > FEWEST_DIMENSIONS:
        merit, of_graph, others = _candidates(comm, space, k, dimensions)
        winner = _of_highest_merit([*others, of_graph])
    else:
        labels = comm.once(partial(_graph_clusters, space, k, 1.0))
        merit = Merit(space.graph)
        of_graph = Candidate(labels, False, "the graph's clusters")
        winner = of_graph

    if 0 < dimensions <= WIDE:
        found = comm.once(partial(mixture.borne_out, space, k, of_graph.labels, dimensions))
        if found is not None:
            reason = "a mixture of Gaussians, which describes the data"
            winner = Candidate(found.labels(space.graph.Z), False, reason, mixture=found)

    lead = comm.from_root(lambda: _lead(merit, winner.labels, previous))
    if dimensions:
        winner = comm.once(partial(_regroup_components, space.graph, winner, k))
    return replace(winner, lead=float(lead))


def on_full_graph(nodes: Nodes, space: SearchSpace, chosen: Candidate) -> Array:
    """Return the cluster of each local node. Communicates.

    Where a mixture or the features drew the boundaries, they redraw them node by node.
    """
    if chosen.mixture is not None:
        return mixture.on_full_graph(nodes, space, chosen.mixture)
    labels = chosen.labels[space.of_node]
    contracted = len(space.graph) < nodes.graph.n_global
    if space.coordinates is None or not chosen.by_features or not contracted:
        return labels
    A = space.whitening(chosen.labels)
    centres = space.graph.means(chosen.labels) @ A
    return spherical.on_full_graph(nodes.graph, space.coordinates, A, centres, labels)


def completed(previous: Array, fresh: Array) -> Array:
    """Return the `previous` labels of the coarse nodes, with a label in place of each −1.

    Such a node takes the previous label that is most common in its `fresh` cluster.
    """
    shape = (int(fresh.max()) + 1, int(previous.max()) + 1)
    overlap = counting.contingency(Comm(), fresh, previous, np.ones(len(fresh)), shape)
    most_common = counting.largest_in_rows(overlap).clip(0)
    return np.where(previous < 0, most_common[fresh], previous)


def _candidates(
    comm: Comm, space: SearchSpace, k: int, dimensions: float
) -> tuple[Merit, Candidate, list[Candidate]]:
    """Return the merit, the graph's candidate, and the features'. The ranks share the work."""
    smoothed = space.smoothed(k)
    effort = WIDE / max(dimensions, WIDE)
    jobs = [
        partial(_graph_clusters, space, k, effort),
        partial(_feature_clusters, space, smoothed, k),
    ]
    if dimensions > WIDE and k <= MOST_K_MEANS_CLUSTERS:
        for start in range(K_MEANS_STARTS):
            jobs.append(partial(_k_means_clusters, space, smoothed, k, start))
    of_graph, (small_clusters, of_features), *of_k_means = comm.each(jobs)
    merit = Merit(space.directions(smoothed, whitened_by=small_clusters), dimensions)

    def judged(labels: Array, reason: str) -> Candidate:
        return Candidate(labels, True, reason, merit(labels))

    def by_graph() -> Candidate:
        value = merit(of_graph, fitted_to_graph=True)
        return Candidate(of_graph, False, "the graph's clusters", value)

    def by_both() -> Candidate:
        labels = _whitened_k_means(space, smoothed, of_graph)
        return judged(labels, "the graph's clusters with the features' boundaries")

    def by_consensus() -> Candidate:
        labels = _consensus(space.graph, [of_features, *of_k_means], k)
        labels = _whitened_k_means(space, smoothed, labels)
        return judged(labels, "the features' clusters in consensus with k-means")

    makers: list[Callable[[], Candidate]] = [
        by_graph,
        partial(judged, of_features, "the features' clusters"),
        by_both,
    ]
    if of_k_means:
        makers.append(by_consensus)
    for labels in of_k_means:
        if labels.max() + 1 == k:
            makers.append(partial(judged, labels, "the clusters of k-means"))
    graph_candidate, *others = comm.each(makers)
    return merit, graph_candidate, others


def _graph_clusters(space: SearchSpace, k: int, effort: float) -> Array:
    """Return k clusters by the edges alone."""
    # The leading coordinates are enough to tell which components are near each other.
    graph = space.graph.with_features(space.graph.Z[:, :8])
    return cuts.search(graph, k, space.seed, effort)


def _feature_clusters(space: SearchSpace, smoothed: CoarseGraph, k: int) -> Array:
    """Return two rows of labels: small clusters by the features, and k clusters made from them."""
    count = max(k, min(cuts.PARTS * k, len(smoothed) // cuts.PARTS))
    small_clusters = space.small_clusters(smoothed, count)
    directions = space.directions(smoothed)
    labels = tree.merge_clusters(directions, small_clusters, k)
    labels = spherical.on_coarse_graph(directions, labels)
    return np.stack([small_clusters, _whitened_k_means(space, smoothed, labels)])


def _k_means_clusters(space: SearchSpace, smoothed: CoarseGraph, k: int, start: int) -> Array:
    """Return at most k clusters by plain k-means, with boundaries drawn as the features' are."""
    assert space.coordinates is not None
    random = np.random.default_rng([space.seed, start])
    centres = kmeans.fit(space.coordinates.sample, k, random)
    labels = np.unique(kmeans.nearest(space.graph.Z, centres), return_inverse=True)[1]
    return _whitened_k_means(space, smoothed, labels)


def _consensus(graph: CoarseGraph, clusterings: list[Array], k: int) -> Array:
    """Return k clusters that keep together what most of the `clusterings` do."""
    regions = reduce(intersection, clusterings)
    memberships = np.hstack([one_hot(labels, k) for labels in clusterings])
    return tree.merge_clusters(graph.with_features(memberships), regions, k)


def _whitened_k_means(space: SearchSpace, smoothed: CoarseGraph, labels: Array) -> Array:
    """Return `labels` after spherical k-means, in coordinates that make those clusters round."""
    return spherical.on_coarse_graph(space.directions(smoothed, whitened_by=labels), labels)


def _of_highest_merit(candidates: list[Candidate]) -> Candidate:
    """Return the best candidate, with its margin in its reason. The earlier one wins a tie."""
    first, second, *_ = sorted(candidates, key=lambda candidate: -candidate.merit)
    reason = f"{first.reason}, whose merit leads by {first.merit - second.merit:.3f}"
    return replace(first, reason=reason)


def _regroup_components(graph: CoarseGraph, chosen: Candidate, k: int) -> Candidate:
    """Return `chosen`, unless it only groups whole components. Then group those by their means.

    No edge says which components belong together, so the search had nothing to go by.
    """
    count, component = connected_components(graph.W, directed=False)
    splits_a_component = (by_group(chosen.labels, component)[component] != chosen.labels).any()
    if count <= k or splits_a_component:
        return chosen
    labels = tree.merge_clusters(graph, component, k)
    return Candidate(labels, False, f"{count:,} components, merged by their features")


def _lead(merit: Merit, fresh: Array, previous: Array | None) -> float:
    """Return how far the merit of the `fresh` labels is above that of the `previous` ones."""
    if previous is None:
        return np.inf
    remaining, labels = np.unique(completed(previous, fresh), return_inverse=True)
    if len(remaining) <= 0.9 * (fresh.max() + 1):
        return np.inf  # merits compare only between about as many clusters
    return merit(fresh) - merit(labels)
