"""A clustering job on one shard: set tiny components aside, run the method, and give ids.

A component of the graph is tiny if it is too small to be a cluster. Its bridge is the nearest node
of a larger component, and it joins that node's cluster at the end.
"""

from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.models.clustering import coarse, counting, identities, number
from l1dist.models.clustering.moves import TINY_SHARE
from l1dist.models.problem import History, Known, Nodes, Pause, Problem, Solution, State

Array = np.ndarray
ClusterMethod = Callable[[Nodes, Problem, Known, State], Generator[Pause, None, Solution]]

# A clump of so few nodes is apart only because it fills its own neighbour lists. It is tiny
# too, unless clusters are small anyway and it has this share of an average one.
CLUMP_NODES = 25
CLUMP_SHARE = 0.1
# No edge supports the cluster of a tiny component, only nearness.
BRIDGED_CONFIDENCE = 0.25


def cluster(
    nodes: Nodes,
    problem: Problem,
    known: Known,
    state: State,
    *,
    method: ClusterMethod,
    skip_tiny: bool,
) -> Generator[Pause, None, Solution]:
    """Return the clusters that `method` finds. With `skip_tiny`, tiny components take no part."""
    k = problem.columns
    history = state.history
    if k:
        components = solved_components(known.size, k, skip_tiny=skip_tiny)
    else:
        least = problem.min_cluster_size or number.smallest(nodes.total_rows())
        problem = replace(problem, min_cluster_size=least)
        components = _large_components(known.size, least)

    kept = nodes.component < components
    inner = nodes.restrict(kept)
    state.cells = inner.graph.cells
    inner_known = known
    if known.previous is not None:
        inner_known = replace(known, previous=known.previous.restrict(kept))
    solution = yield from method(inner, problem, inner_known, state)
    found = counting.cluster_count(inner.graph.comm, solution.labels)
    solution = _with_runners_up(inner, solution, found).expand(kept)

    if components > k > 1 and nodes.points is None:
        history.failures["components"] = (
            f"the graph has {components:,} separate components, more than the {k:,} clusters, so "
            "some would share a cluster for no reason in the data; ask for more clusters, or "
            "cluster the rows' features with the default method"
        )
    if not k and found == 1:
        history.warnings.append(
            f"no groups of at least {problem.min_cluster_size:,} rows stand apart, so all rows are "
            "one cluster; give a number of clusters to split them all the same"
        )
    if components < len(known.size):
        fate = _place_tiny_components(nodes, solution, known.bridge, components)
        rows = nodes.total_rows() - inner.total_rows()
        left_out = len(known.size) - components
        history.warnings.append(
            f"{rows:,} rows in {left_out:,} components too small to be clusters {fate}"
        )
    return _with_ids(nodes, solution, found, problem, known, history)


def solved_components(size: Array, k: int, *, skip_tiny: bool) -> int:
    """Return how many components, largest first, take part. The rest are single nodes or tiny."""
    connected = int((size > 1).sum())
    if size[:connected].sum() < k:
        raise InputError(
            f"only {size[:connected].sum():,} nodes of the graph have edges, and {k:,} clusters "
            "need more; ask for fewer clusters"
        )
    if not skip_tiny:
        return connected
    average = size.sum() / k
    clump = min(CLUMP_NODES, CLUMP_SHARE * average)
    large = int((size >= max(TINY_SHARE * average, clump)).sum())
    if size[:large].sum() < max(k, size.sum() / 2):
        return connected  # most of the graph is tiny components, so they are all there is
    return min(large, connected)


def _large_components(size: Array, least: int) -> int:
    """Return what `solved_components` does, when the number of clusters is open."""
    connected = int((size > 1).sum())
    if not connected:
        raise InputError("no node of the graph has an edge, so it has no clusters; check the input")
    large = int((size >= max(least, 2)).sum())
    if size[:large].sum() < size.sum() / 2:
        return connected
    return large


def _place_tiny_components(nodes: Nodes, solution: Solution, bridge: Array, solved: int) -> str:
    """Give them clusters in place, if they have bridges. Return what became of them, in words."""
    if bridge[-1] < 0:
        return "were left unknown (-1)"
    _follow_bridges(nodes, solution.labels, bridge, solved)
    if "levels" in solution.members:
        for level in solution.members["levels"].T:
            _follow_bridges(nodes, level, bridge, solved)
    solution.confidence[nodes.component >= solved] = BRIDGED_CONFIDENCE
    return "joined the cluster of their nearest rows"


def _follow_bridges(nodes: Nodes, labels: Array, bridge: Array, solved: int) -> None:
    """Give each tiny component, in place, the label at the other end of its bridge."""
    graph = nodes.graph
    local = bridge[solved:] - graph.start
    mine = (local >= 0) & (local < graph.n)
    ends = np.full((2, len(local)), -1)
    ends[0, mine] = labels[local[mine]]
    ends[1, mine] = nodes.component[local[mine]]
    found, components = graph.comm.allreduce(ends, np.maximum)
    for index in np.flatnonzero(found < 0):  # it leads to a larger tiny one, settled by now
        found[index] = found[components[index] - solved]
    tiny = nodes.component >= solved
    labels[tiny] = found[nodes.component[tiny] - solved]


def _with_runners_up(nodes: Nodes, solution: Solution, k: int) -> Solution:
    """Return the solution with the cluster that each cluster, and each node, is most linked to.

    A node that has no edge to another cluster takes the one that its own cluster is most linked to.
    """
    labels = solution.labels
    confused = counting.largest_in_rows(coarse.gather(nodes, labels).W)
    other = counting.neighbour_vote(nodes.graph, labels, k, -np.inf)
    runner_up = np.where(other == labels, confused[labels], other)
    members = {**solution.members, "runner_up": runner_up}
    return replace(solution, members=members, tables={"classes": {"confused": confused}})


def _with_ids(
    nodes: Nodes, solution: Solution, k: int, problem: Problem, known: Known, history: History
) -> Solution:
    """Return the solution with ids for its k clusters, which follow the previous result's."""
    before = known.previous_model
    previous_width = problem.previous_width or 0
    unused = previous_width
    if "next_id" in before:
        unused = max(unused, int(before["next_id"][0]))

    if known.previous is None:
        ids = identities.ids_by_first_row(nodes, solution.labels, k)
    else:
        open_ended = None if problem.columns else unused
        ids = identities.ids_as_before(nodes, solution.labels, k, known.previous, unused=open_ended)
        had = before.get("ids", np.arange(previous_width))
        history.figures["new_clusters"] = np.setdiff1d(ids, had).tolist()
        history.figures["retired_clusters"] = np.setdiff1d(had, ids).tolist()
    history.figures["clusters"] = k

    model = dict(solution.model)
    members = {"runner_up": _renamed(solution.members["runner_up"], ids)}
    if "means" in model:
        model["means"] = _by_id(model["means"], ids, 0)
    if not problem.columns:
        model["ids"] = np.sort(ids)
        model["next_id"] = np.array([max(unused, ids.max() + 1)])
        levels = [_level_with_ids(nodes, level, ids) for level in solution.members["levels"].T]
        members["levels"] = np.stack(levels, axis=1)
    confused = _renamed(solution.tables["classes"]["confused"], ids)
    return replace(
        solution,
        labels=_renamed(solution.labels, ids),
        members=members,
        tables={"classes": {"confused": _by_id(confused, ids, -1)}},
        model=model,
    )


def _level_with_ids(nodes: Nodes, level: Array, ids: Array) -> Array:
    """Return the level under `ids` if it is the chosen one, and else under ids by first row."""
    count = counting.cluster_count(nodes.graph.comm, level)
    if count != len(ids):
        ids = identities.ids_by_first_row(nodes, level, count)
    return _renamed(level, ids)


def _renamed(labels: Array, ids: Array) -> Array:
    """Return the id of each label. The label −1 stays."""
    return np.append(ids, -1).astype(np.int32)[labels]


def _by_id(values: Array, ids: Array, fill: int) -> Array:
    """Return each cluster's values at the place of its id, and `fill` at the other places."""
    out = np.full((ids.max() + 1, *values.shape[1:]), fill, values.dtype)
    out[ids] = values
    return out
