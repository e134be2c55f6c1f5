"""A clustering job on one shard: set crumbs aside, run the method, and give the clusters ids."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.models import paper
from l1dist.models.clustering import multilevel, rounding
from l1dist.models.clustering.partition_moves import CRUMB_SHARE
from l1dist.models.problem import Nodes, Pause, RowLabels, Solution, State, Stopping

Array = np.ndarray

# A clump of so few nodes is apart only because it fills its own neighbour lists. It is a crumb
# too, unless clusters are small anyway and it has this share of an average one.
CLUMP_NODES, CLUMP_SHARE = 25, 0.1
# No edge supports a crumb's cluster, only nearness.
CRUMB_CONFIDENCE = 0.25


def solved_components(size: Array, k: int, method: str) -> int:
    """How many components, largest first, take part. The rest are isolated nodes and crumbs."""
    connected = int((size > 1).sum())
    if size[:connected].sum() < k:
        raise InputError(
            f"only {size[:connected].sum():,} nodes of the graph have edges, and {k:,} clusters "
            "need more; ask for fewer clusters"
        )
    if method == "paper":
        return connected
    average = size.sum() / k
    real = int((size >= max(CRUMB_SHARE * average, min(CLUMP_NODES, CLUMP_SHARE * average))).sum())
    # A graph that is mostly crumbs has no other structure to go by.
    return min(real, connected) if size[:real].sum() >= max(k, size.sum() / 2) else connected


def cluster(
    nodes: Nodes,
    size: Array,
    bridge: Array,
    *,
    k: int,
    method: str,
    stopping: Stopping,
    seed: int,
    previous: RowLabels | None,
    resumable: bool,
    state: State,
) -> Generator[Pause, None, Solution]:
    """`size` and `bridge` describe every component of the graph.

    Ids follow `previous`, and the solve starts from it too if it is `resumable`: it has k clusters.
    """
    count = solved_components(size, k, method)
    kept = nodes.component < count
    inner = nodes.restrict(kept)
    state.cells = inner.graph.cells
    if method == "paper":
        solution = yield from paper.cluster(inner, k, stopping, seed, state)
    else:
        start = previous.restrict(kept) if previous is not None and resumable else None
        solution = yield from multilevel.cluster(inner, k, stopping, seed, start, state)
    solution = solution.expand(kept)

    warnings = state.history.warnings
    if count > k:
        warnings.append(
            f"the graph has {count:,} separate components, more than the {k:,} clusters, so some "
            "share a cluster for no reason in the data; ask for more clusters or more --neighbors"
        )
    if count < len(size):
        bridged = bool(bridge[-1] >= 0)
        fate = "joined the cluster of their nearest rows" if bridged else "were left unknown (-1)"
        rows = nodes.total_rows() - inner.total_rows()
        warnings.append(
            f"{rows:,} rows in {len(size) - count:,} components too small to be clusters {fate}"
        )
        if bridged:
            solution = _follow_bridges(nodes, solution, bridge, count)
    if previous is None:
        ids = rounding.ids_by_first_row(nodes, solution.labels, k)
    else:
        ids = rounding.ids_as_before(nodes, solution.labels, k, previous)
    return replace(solution, labels=np.append(ids, -1).astype(np.int32)[solution.labels])


def _follow_bridges(nodes: Nodes, solution: Solution, bridge: Array, count: int) -> Solution:
    """Give each crumb the cluster at the other end of its bridge."""
    graph, crumb = nodes.graph, nodes.component >= count
    local = bridge[count:] - graph.start
    mine = (local >= 0) & (local < graph.n)
    ends = np.full((2, len(local)), -1)
    ends[:, mine] = solution.labels[local[mine]], nodes.component[local[mine]]
    labels, components = graph.comm.allreduce(ends, np.maximum)
    for index in np.flatnonzero(labels < 0):  # it leads to a larger crumb, which is settled by now
        labels[index] = labels[components[index] - count]
    solution.labels[crumb] = labels[nodes.component[crumb] - count]
    solution.confidence[crumb] = CRUMB_CONFIDENCE
    return solution
