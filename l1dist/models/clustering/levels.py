"""The coarser and finer clusterings around the chosen one."""

import numpy as np

from l1dist.models.clustering import number, spherical, tree
from l1dist.models.clustering.coarse import by_group
from l1dist.models.clustering.coordinates import PrincipalCoordinates
from l1dist.models.clustering.space import SearchSpace
from l1dist.models.problem import Nodes

Array = np.ndarray


def around(
    nodes: Nodes,
    coordinates: PrincipalCoordinates | None,
    labels: Array,
    k: int,
    least: int,
    seed: int,
) -> Array:
    """Return nested clusterings with ¼ to 8 times k clusters, as local node × level.

    The coarsest level comes first, and one of the levels is `labels`. Communicates.
    """
    comm = nodes.graph.comm
    most = min(8 * k, number.finest(nodes.total_rows(), least))
    space = SearchSpace.of(nodes, coordinates, most, seed, within=labels)
    cluster = np.zeros(len(space.graph), np.int32)
    cluster[space.of_node] = labels
    cluster = comm.allreduce(cluster, np.maximum)
    nested = comm.from_root(lambda: _nested(space, cluster, k, max(k, most), least))
    return nested[space.of_node]


def _nested(space: SearchSpace, cluster: Array, k: int, most: int, least: int) -> Array:
    """Return coarse node × level: the cuts of a tree, one of which is the k clusters `cluster`."""
    graph = space.directions(space.smoothed(most), whitened_by=cluster)
    finest = tree.grow(graph, most, within=cluster).cut()
    finest = spherical.on_coarse_graph(graph.within(cluster), finest)
    finest = tree.absorb_small(graph, finest, least, within=cluster)

    below = tree.grow(graph.merged(finest), k, within=by_group(cluster, finest))
    above = tree.grow(graph.merged(cluster), 2)
    finer = [below.cut(factor * k)[finest] for factor in (4, 2)]
    coarser = [above.cut(round(k / factor))[cluster] for factor in (2, 4)]

    by_count = {int(level.max()) + 1: level for level in (finest, *finer, *coarser)}
    by_count[k] = cluster
    return np.stack([by_count[count] for count in sorted(by_count)], axis=1)
