"""Coarser and finer levels around the chosen clusters, each nested in the one before."""

from collections.abc import Generator

import numpy as np

from l1dist.models.clustering import candidates, counting, merging, pieces, tallies
from l1dist.models.clustering.candidates import Top
from l1dist.models.clustering.clouds import Basis
from l1dist.models.problem import Nodes, Pause

Array = np.ndarray

# The other levels have about these multiples of the chosen number of clusters.
FINER, COARSER = (8, 4, 2), (1 / 2, 1 / 4)


def levels(
    nodes: Nodes, basis: Basis | None, labels: Array, k: int, least: int, seed: int
) -> Generator[Pause, None, Array]:
    """Local node × level, coarsest first; one column is `labels`. Communicates."""
    graph, comm = nodes.graph, nodes.graph.comm
    yield Pause("levels")
    most = min(FINER[0] * k, counting.finest(nodes.total_rows(), least))
    around = tallies.extended(graph, labels)[graph.indices]
    inside = graph.with_weights(
        graph.weights * (np.repeat(labels, np.diff(graph.indptr)) == around)
    )
    contracted = pieces.contracted(inside, most, seed)
    # A contraction that stalls groups nodes regardless of edges, so pieces are split by cluster.
    keys = pieces.top_nodes(graph, contracted)[0].astype(np.int64) * k + labels
    keys, of_node = np.unique(keys, return_inverse=True)
    of_node += comm.concatenate(np.array([len(keys)]))[: comm.rank].sum()
    cluster = comm.concatenate((keys % k).astype(np.int32))
    top = Top.of(nodes, basis, contracted, of_node)
    yield Pause("levels")
    return comm.from_root(lambda: _nested(top, cluster, k, most, least))[of_node]


def _nested(top: Top, cluster: Array, k: int, most: int, least: int) -> Array:
    whole = top.pieces if top.basis is None else top.directed(max(k, most), cluster)
    fenced, found = whole.fenced(cluster), []
    if most > k:
        level = candidates.polished(fenced, merging.merge(fenced, most))
        found.append(merging.absorb(fenced.merged(level), least)[level])
        for factor in FINER[1:]:
            found.append(merging.merge(fenced.merged(found[-1]), factor * k)[found[-1]])
    found.append(cluster)
    for share in COARSER:
        found.append(merging.merge(whole.merged(found[-1]), max(2, round(share * k)))[found[-1]])
    by_size = {int(level.max()) + 1: level for level in found} | {k: cluster}
    return np.stack([by_size[size] for size in sorted(by_size)], axis=1)
