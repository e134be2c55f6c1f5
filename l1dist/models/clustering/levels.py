"""The coarser and finer clusterings around the chosen one."""

import numpy as np

from l1dist.models.clustering import clouds, number, tree
from l1dist.models.clustering.clouds import Features
from l1dist.models.clustering.pieces import by_group
from l1dist.models.clustering.search import Gathered
from l1dist.models.problem import Nodes

Array = np.ndarray


def around(
    nodes: Nodes, features: Features | None, labels: Array, k: int, least: int, seed: int
) -> Array:
    """Return nested clusterings with ¼ to 8 times k clusters, as local node × level.

    The coarsest level comes first, and one of the levels is `labels`. Communicates.
    """
    comm = nodes.graph.comm
    most = min(8 * k, number.finest(nodes.total_rows(), least))
    top = Gathered.of(nodes, features, most, seed, labels)
    cluster = np.zeros(len(top.pieces), np.int32)
    cluster[top.of_node] = labels
    cluster = comm.allreduce(cluster, np.maximum)
    of_piece = comm.from_root(lambda: _nested(top, cluster, k, max(k, most), least))
    return of_piece[top.of_node]


def _nested(top: Gathered, cluster: Array, k: int, most: int, least: int) -> Array:
    """Return piece × level: the cuts of a tree in which the k clusters `cluster` are one cut."""
    whole = top.directed(top.averaged(most), cluster)
    finest = tree.grow(whole, most, fence=cluster).cut()
    finest = clouds.polished(whole.fenced(cluster), finest)
    finest = tree.absorbed(whole, finest, least, cluster)

    below = tree.grow(whole.merged(finest), k, fence=by_group(cluster, finest))
    above = tree.grow(whole.merged(cluster), 2)
    finer = [below.cut(factor * k)[finest] for factor in (4, 2)]
    coarser = [above.cut(round(k / factor))[cluster] for factor in (2, 4)]

    by_count = {int(level.max()) + 1: level for level in (finest, *finer, *coarser)}
    by_count[k] = cluster
    return np.stack([by_count[count] for count in sorted(by_count)], axis=1)
