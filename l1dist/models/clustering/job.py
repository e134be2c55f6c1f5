"""A clustering job on one shard: set crumbs aside, run the method, and give the clusters ids."""

from collections.abc import Callable, Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.models.clustering import identities, number, pieces, tallies
from l1dist.models.clustering.cuts import CRUMB_SHARE
from l1dist.models.problem import Known, Nodes, Pause, Problem, Solution, State

Array = np.ndarray
Inside = Callable[[Nodes, Problem, Known, State], Generator[Pause, None, Solution]]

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
    """Run `inside` on the nodes that take part. With `crumbs`, tiny components do not."""
    k, size, bridge, previous = problem.columns, known.size, known.bridge, known.previous
    if k:
        count = solved_components(size, k, crumbs=crumbs)
    else:
        least = problem.min_cluster_size or number.smallest(nodes.total_rows())
        problem, count = replace(problem, min_cluster_size=least), _large_components(size, least)
    kept = nodes.component < count
    inner = nodes.restrict(kept)
    state.cells = inner.graph.cells
    inner_known = replace(known, previous=previous and previous.restrict(kept))
    solution = yield from inside(inner, problem, inner_known, state)
    found = tallies.count(inner.graph.comm, solution.labels)
    solution = _with_rivals(inner, solution, found).expand(kept)

    warnings = state.history.warnings
    if count > k > 1 and nodes.points is None:
        apart = (
            f"the graph has {count:,} separate components, more than the {k:,} clusters, so some "
            "would share a cluster for no reason in the data; ask for more clusters, or cluster "
            "the rows' features with the default method"
        )
        if problem.knn:
            warnings.append(apart)
        else:
            state.history.figures["failures"] = {"components": apart}
    if not k and found == 1:
        warnings.append(
            f"no groups of at least {problem.min_cluster_size:,} rows stand apart, so all rows are "
            "one cluster; give a number of clusters to split them all the same"
        )
    if count < len(size):
        bridged = bool(bridge[-1] >= 0)
        fate = "joined the cluster of their nearest rows" if bridged else "were left unknown (-1)"
        rows = nodes.total_rows() - inner.total_rows()
        warnings.append(
            f"{rows:,} rows in {len(size) - count:,} components too small to be clusters {fate}"
        )
        if bridged:
            for labels in (solution.labels, *solution.members.get("levels", np.zeros((0, 0))).T):
                _follow_bridges(nodes, labels, bridge, count)
            solution.confidence[~kept] = CRUMB_CONFIDENCE
    return _named(nodes, solution, found, problem, known, state.history.figures)


def _large_components(size: Array, least: int) -> int:
    """As `solved_components`, when the number of clusters is open."""
    connected, real = int((size > 1).sum()), int((size >= max(least, 2)).sum())
    if not connected:
        raise InputError("no node of the graph has an edge, so it has no clusters; check the input")
    return real if size[:real].sum() >= size.sum() / 2 else connected


def _follow_bridges(nodes: Nodes, labels: Array, bridge: Array, count: int) -> None:
    """Give each crumb, in place, the label at the other end of its bridge."""
    graph, crumb = nodes.graph, nodes.component >= count
    local = bridge[count:] - graph.start
    mine = (local >= 0) & (local < graph.n)
    ends = np.full((2, len(local)), -1)
    ends[:, mine] = labels[local[mine]], nodes.component[local[mine]]
    found, components = graph.comm.allreduce(ends, np.maximum)
    for index in np.flatnonzero(found < 0):  # it leads to a larger crumb, which is settled by now
        found[index] = found[components[index] - count]
    labels[crumb] = found[nodes.component[crumb] - count]


def _with_rivals(nodes: Nodes, solution: Solution, k: int) -> Solution:
    """With the cluster that each cluster, and each node, shares most edge weight with.

    A node that has no edge to another cluster takes its own cluster's rival.
    """
    labels = solution.labels
    confused = tallies.largest_in_rows(pieces.gather(nodes, labels).W)
    other = tallies.voted(nodes.graph, labels, k, -np.inf)
    members = {**solution.members, "runner_up": np.where(other == labels, confused[labels], other)}
    return replace(solution, members=members, tables={"classes": {"confused": confused}})


def _named(
    nodes: Nodes, solution: Solution, k: int, problem: Problem, known: Known, figures: dict
) -> Solution:
    """The solution with ids for its k clusters, which follow the previous result's."""
    before, unused = known.previous_model, problem.previous_width or 0
    unused = max(unused, int(before["next_id"][0])) if "next_id" in before else unused
    if known.previous is None:
        ids = identities.ids_by_first_row(nodes, solution.labels, k)
    else:
        open_ended = None if problem.columns else unused
        ids = identities.ids_as_before(nodes, solution.labels, k, known.previous, unused=open_ended)
        had = before.get("ids", np.arange(problem.previous_width or 0))
        figures["new_clusters"] = np.setdiff1d(ids, had).tolist()
        figures["retired_clusters"] = np.setdiff1d(had, ids).tolist()
    figures["clusters"] = k

    def renamed(labels: Array, ids: Array = ids) -> Array:
        return np.append(ids, -1).astype(np.int32)[labels]

    def by_id(values: Array, fill: int) -> Array:
        out = np.full((ids.max() + 1, *values.shape[1:]), fill, values.dtype)
        out[ids] = values
        return out

    def named_level(level: Array) -> Array:
        count = tallies.count(nodes.graph.comm, level)
        return renamed(
            level, ids if count == k else identities.ids_by_first_row(nodes, level, count)
        )

    model, members = dict(solution.model), {"runner_up": renamed(solution.members["runner_up"])}
    if "means" in model:
        model["means"] = by_id(model["means"], 0)
    if not problem.columns:
        model |= {"ids": np.sort(ids), "next_id": np.array([max(unused, ids.max() + 1)])}
        members["levels"] = np.stack(list(map(named_level, solution.members["levels"].T)), axis=1)
    return replace(
        solution,
        labels=renamed(solution.labels),
        members=members,
        tables={
            "classes": {"confused": by_id(renamed(solution.tables["classes"]["confused"]), -1)}
        },
        model=model,
    )
