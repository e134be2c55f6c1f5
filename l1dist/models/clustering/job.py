"""A clustering job on one shard: set crumbs aside, run the method, and give the clusters ids."""

from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.models.clustering import rounding
from l1dist.models.clustering.partition_moves import CRUMB_SHARE
from l1dist.models.problem import Known, Nodes, Pause, Problem, RowLabels, Solution, State, Stopping

Array = np.ndarray
Inside = Callable[
    [Nodes, int, Stopping, int, RowLabels | None, State], Generator[Pause, None, Solution]
]

# A clump of so few nodes is apart only because it fills its own neighbour lists. It is a crumb
# too, unless clusters are small anyway and it has this share of an average one.
CLUMP_NODES, CLUMP_SHARE = 25, 0.1
# No edge supports a crumb's cluster, only nearness.
CRUMB_CONFIDENCE = 0.25


def solved_components(size: Array, k: int, *, crumbs: bool) -> int:
    """How many components, largest first, take part. The rest are isolated nodes and crumbs."""
    connected = int((size > 1).sum())
    if size[:connected].sum() < k:
        raise InputError(
            f"only {size[:connected].sum():,} nodes of the graph have edges, and {k:,} clusters "
            "need more; ask for fewer clusters"
        )
    if not crumbs:
        return connected
    average = size.sum() / k
    real = int((size >= max(CRUMB_SHARE * average, min(CLUMP_NODES, CLUMP_SHARE * average))).sum())
    # A graph that is mostly crumbs has no other structure to go by.
    return min(real, connected) if size[:real].sum() >= max(k, size.sum() / 2) else connected


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State, *, inside: Inside, crumbs: bool
) -> Generator[Pause, None, Solution]:
    """Run `inside` on the nodes that take part. With `crumbs`, tiny components do not.

    Ids follow the previous result, and `inside` may start from it too if it has as many clusters.
    """
    k, size, bridge, previous = problem.columns, known.size, known.bridge, known.previous
    count = solved_components(size, k, crumbs=crumbs)
    kept = nodes.component < count
    inner = nodes.restrict(kept)
    state.cells = inner.graph.cells
    start = previous.restrict(kept) if previous and problem.previous_width == k else None
    solution = yield from inside(inner, k, problem.stopping, problem.seed, start, state)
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
