"""What a search for clusters works on: the coarse graph, and several views of its features."""

from dataclasses import dataclass

import numpy as np

from l1dist.linalg.hierarchy import coarsen, lift
from l1dist.models.clustering import coarse, smoothing, spherical, tree
from l1dist.models.clustering.coarse import CoarseGraph
from l1dist.models.clustering.coordinates import PrincipalCoordinates, unit
from l1dist.models.problem import Nodes

Array = np.ndarray


@dataclass(frozen=True)
class SearchSpace:
    """The coarse graph, and how it stands for the full one. Only `of` communicates."""

    graph: CoarseGraph  # its features are the mean principal coordinates, if there are points
    of_node: Array  # the coarse node of each local node
    coordinates: PrincipalCoordinates | None
    of_sample: Array  # the coarse node of each node in the coordinates' sample
    seed: int

    @classmethod
    def of(
        cls,
        nodes: Nodes,
        coordinates: PrincipalCoordinates | None,
        k: int,
        seed: int,
        within: Array | None = None,
    ) -> "SearchSpace":
        """Return a space for k clusters, in which no coarse node spans two labels of `within`."""
        of_node = coarse.contracted(nodes.graph, k, seed, within)
        graph = coarse.gather(nodes, of_node)
        if coordinates is None:
            return cls(graph, of_node, None, of_node[:0], seed)
        graph = graph.with_features(coordinates.means(of_node))
        return cls(graph, of_node, coordinates, coordinates.sampled(of_node), seed)

    def smoothed(self, k: int) -> CoarseGraph:
        """Return the graph with its features averaged over neighbours, as suits k clusters."""
        graph = self.graph
        rate = smoothing.step_size(graph.count.sum(), k) / graph.volume
        Z = graph.Z.copy()
        smoothing.smooth(graph.as_shard(), rate, Z)
        return graph.with_features(Z)

    def whitening(self, labels: Array) -> Array:
        """Return a linear map after which the clusters `labels` are about round."""
        assert self.coordinates is not None
        centres = self.graph.means(labels)
        return self.coordinates.whitening(centres[labels[self.of_sample]])

    def directions(self, smoothed: CoarseGraph, whitened_by: Array | None = None) -> CoarseGraph:
        """Return `smoothed` with features of unit length, first whitened if clusters are given."""
        Z = smoothed.Z
        if whitened_by is not None and self.coordinates is not None:
            Z = Z @ self.whitening(whitened_by)
        return smoothed.with_features(unit(Z))

    def small_clusters(self, smoothed: CoarseGraph, count: int) -> Array:
        """Return `count` clusters. With more than the data has, few of them span two real ones."""
        graph = self.graph
        directions = self.directions(smoothed)
        # Contracting first, to 16 nodes a cluster, saves most of the tree's rounds.
        levels = coarsen(graph.as_shard(), graph.volume, 16 * count, self.seed)
        groups = levels[-1].graph.n if levels else len(graph)
        labels = tree.merge_clusters(directions, lift(levels, np.arange(groups)), count)
        return spherical.on_coarse_graph(directions, labels)
