"""A clustering job on one shard: set crumbs aside, run the method, and give the clusters ids.

A crumb is a component of the graph that is too small to be a cluster.
"""

from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.models.clustering import identities, number, pieces, tallies
from l1dist.models.clustering.cuts import CRUMB_SHARE
from l1dist.models.problem import History, Known, Nodes, Pause, Problem, Solution, State

Array = np.ndarray
Inside = Callable[[Nodes, Problem, Known, State], Generator[Pause, None, Solution]]

# A clump of so few nodes is apart only because it fills its own neighbour lists. It is a crumb
# too, unless clusters are small anyway and it has this share of an average one.
CLUMP_NODES = 25
CLUMP_SHARE = 0.1
# No edge supports a crumb's cluster, only nearness.
CRUMB_CONFIDENCE = 0.25


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State, *, inside: Inside, crumbs: bool
) -> Generator[Pause, None, Solution]:
    """Return the clusters that `inside` finds. With `crumbs`, tiny components take no part."""
    k = problem.columns
    history = state.history
    if k:
        components = solved_components(known.size, k, crumbs=crumbs)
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
    solution = yield from inside(inner, problem, inner_known, state)
    found = tallies.count(inner.graph.comm, solution.labels)
    solution = _with_rivals(inner, solution, found).expand(kept)

    if components > k > 1 and nodes.points is None:
        history.figures.setdefault("failures", {})["components"] = (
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
        fate = _place_crumbs(nodes, solution, known.bridge, components)
        rows = nodes.total_rows() - inner.total_rows()
        left_out = len(known.size) - components
        history.warnings.append(
            f"{rows:,} rows in {left_out:,} components too small to be clusters {fate}"
        )
    return _with_ids(nodes, solution, found, problem, known, history)


def solved_components(size: Array, k: int, *, crumbs: bool) -> int:
    """Return how many components, largest first, take part. The rest are lone nodes and crumbs."""
    connected = int((size > 1).sum())
    if size[:connected].sum() < k:
        raise InputError(
            f"only {size[:connected].sum():,} nodes of the graph have edges, and {k:,} clusters "
            "need more; ask for fewer clusters"
        )
    if not crumbs:
        return connected
    average = size.sum() / k
    clump = min(CLUMP_NODES, CLUMP_SHARE * average)
    large = int((size >= max(CRUMB_SHARE * average, clump)).sum())
    if size[:large].sum() < max(k, size.sum() / 2):
        return connected  # a graph that is mostly crumbs has no other structure to go by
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


def _place_crumbs(nodes: Nodes, solution: Solution, bridge: Array, solved: int) -> str:
    """Give the crumbs clusters in place, if they have bridges. Return their fate in words."""
    if bridge[-1] < 0:
        return "were left unknown (-1)"
    _follow_bridges(nodes, solution.labels, bridge, solved)
    if "levels" in solution.members:
        for level in solution.members["levels"].T:
            _follow_bridges(nodes, level, bridge, solved)
    solution.confidence[nodes.component >= solved] = CRUMB_CONFIDENCE
    return "joined the cluster of their nearest rows"


def _follow_bridges(nodes: Nodes, labels: Array, bridge: Array, solved: int) -> None:
    """Give each crumb, in place, the label at the other end of its bridge."""
    graph = nodes.graph
    local = bridge[solved:] - graph.start
    mine = (local >= 0) & (local < graph.n)
    ends = np.full((2, len(local)), -1)
    ends[0, mine] = labels[local[mine]]
    ends[1, mine] = nodes.component[local[mine]]
    found, components = graph.comm.allreduce(ends, np.maximum)
    for index in np.flatnonzero(found < 0):  # it leads to a larger crumb, which is settled by now
        found[index] = found[components[index] - solved]
    crumb = nodes.component >= solved
    labels[crumb] = found[nodes.component[crumb] - solved]


def _with_rivals(nodes: Nodes, solution: Solution, k: int) -> Solution:
    """Return the solution with the cluster that each cluster, and each node, is most linked to.

    A node that has no edge to another cluster takes its own cluster's rival.
    """
    labels = solution.labels
    confused = tallies.largest_in_rows(pieces.gather(nodes, labels).W)
    other = tallies.voted(nodes.graph, labels, k, -np.inf)
    members = {**solution.members, "runner_up": np.where(other == labels, confused[labels], other)}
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
    count = tallies.count(nodes.graph.comm, level)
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
