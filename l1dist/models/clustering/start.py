"""The clusters that IRLS starts from: the previous result's, or those of a fresh search.

Everything here communicates.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.models.clustering import counting, identities, number, previous, search
from l1dist.models.clustering.coordinates import PrincipalCoordinates
from l1dist.models.clustering.previous import InheritedClusters
from l1dist.models.clustering.search import Candidate
from l1dist.models.clustering.space import SearchSpace
from l1dist.models.problem import Arrays, Known, Nodes, Pause, Problem

Array = np.ndarray

# The previous clusters are taken without a search until this share of the nodes has come since
# the last one. After a search they stay, unless their merit is behind by as much.
TOLERANCE = 0.05


@dataclass(frozen=True)
class StartingClusters:
    """A shard's starting clusters, and what the next night needs to know of them."""

    labels: Array
    anchored: Array  # the mask of the nodes that IRLS moves only by a wide margin
    reason: str  # why these were chosen, in words for the log
    by_features: bool  # whether the features drew the boundaries
    continued: bool = False  # whether these are the previous result's clusters
    turnover: float = 0.0  # the share of the nodes that have come since the last search
    cut: float | None = None  # their `cut_share` after the last search, unless that was tonight


def choose(
    nodes: Nodes,
    coordinates: PrincipalCoordinates | None,
    problem: Problem,
    known: Known,
    least: int,
) -> Generator[Pause, None, StartingClusters]:
    """Return the previous clusters if they still fit the data, and otherwise fresh ones."""
    old = previous.inherit(nodes, problem, known, least)
    if old is not None:
        unsearched = _without_a_search(nodes, problem, old, known.previous_model)
        if unsearched is not None:
            return unsearched

    yield Pause("contracting")
    most = problem.columns or number.tree_leaves(nodes.total_rows(), least) // 4
    if old is not None:
        most = max(most, old.k)
    space = SearchSpace.of(nodes, coordinates, most, problem.seed)

    yield Pause("merging")
    if old is not None and problem.columns != 1:
        outcome = _after_a_search(nodes, space, problem, old, least)
        if isinstance(outcome, StartingClusters):
            return outcome
        chosen = outcome
    elif problem.columns:
        chosen = search.best(nodes, space, problem.columns)
    else:
        chosen = number.clusters(nodes, space, number.estimate(nodes, space, least))

    yield Pause("averaging")
    labels = search.on_full_graph(nodes, space, chosen)
    drawn_by_points = chosen.by_features or chosen.mixture is not None
    anchored = np.full(nodes.graph.n, drawn_by_points)
    return StartingClusters(labels, anchored, chosen.reason, chosen.by_features)


def cut_share(nodes: Nodes, labels: Array) -> float:
    """Return the share of all edge weight that lies between clusters."""
    graph = nodes.graph
    return graph.cut(labels) / float(graph.comm.allreduce(graph.degree.sum(dtype=float)))


def _without_a_search(
    nodes: Nodes, problem: Problem, old: InheritedClusters, stored: Arrays
) -> StartingClusters | None:
    """Return the previous clusters, or None if so much has changed that a search is due."""
    if "cut" not in stored or nodes.graph.comm.allreduce((old.labels < 0).sum()):
        return None
    turnover = float(stored["turnover"][0]) + old.new_share
    cut = float(stored["cut"][0])
    most_cut = (1 + 2 * TOLERANCE) * cut + turnover / 2 + problem.stopping.tol
    if turnover > TOLERANCE or cut_share(nodes, old.labels) > most_cut:
        return None
    why = f"only {turnover:.1%} of the rows have come since the last search"
    kept = _continued(old, why, by_features="means" in stored)
    return replace(kept, turnover=turnover, cut=cut)


def _after_a_search(
    nodes: Nodes, space: SearchSpace, problem: Problem, old: InheritedClusters, least: int
) -> StartingClusters | Candidate:
    """Return the previous clusters, or the fresh ones that replace them."""
    shape = (len(space.graph), old.k)
    overlap = counting.contingency(nodes.graph.comm, space.of_node, old.labels, nodes.rows, shape)
    old_coarse = counting.largest_in_rows(overlap)
    fresh = search.best(nodes, space, old.k, old_coarse)

    if not problem.columns:
        replacement = _open_replacement(nodes, space, least, old_coarse, old.k, fresh)
        if replacement is not None:
            return replacement
    elif fresh.lead > TOLERANCE:
        return fresh

    kept = _continued(old, "fresh ones are no clear gain", by_features=fresh.by_features)
    of_coarse_node = search.completed(old_coarse, fresh.labels)[space.of_node]
    return replace(kept, labels=np.where(old.labels < 0, of_coarse_node, old.labels))


def _open_replacement(
    nodes: Nodes, space: SearchSpace, least: int, old: Array, k: int, fresh: Candidate
) -> Candidate | None:
    """Return what replaces the k clusters `old` when the number is open, or None if they stay.

    `fresh` has k clusters too. A search's luck alone can give it a small lead in merit, so the
    lead must also pay for the rows that would move.
    """
    lead = fresh.lead
    found = number.estimate(nodes, space, least)
    too_few = k < found.fewest
    if lead <= TOLERANCE and not too_few:
        return None
    if found.labels is not None or not found.allows(k):
        fresh = number.clusters(nodes, space, found)
    moved = _moved_share(space.graph.rows, old, fresh.labels)

    clearly_worse = lead > TOLERANCE + moved
    clearly_too_few = 2 * k <= found.fewest
    cheaply_extended = too_few and moved <= TOLERANCE
    if clearly_worse or clearly_too_few or cheaply_extended:
        return fresh
    return None


def _moved_share(rows: Array, old: Array, fresh: Array) -> float:
    """Return the share of the coarse nodes' `rows` that change cluster, if ids are best paired."""
    shape = (int(old.max()) + 1, int(fresh.max()) + 1)
    partner = identities.best_partners(counting.contingency(Comm(), old, fresh, rows, shape))
    had_cluster = old >= 0
    moves = had_cluster & (partner[old] != fresh)
    return float(rows[moves].sum() / rows[had_cluster].sum())


def _continued(old: InheritedClusters, why: str, *, by_features: bool) -> StartingClusters:
    reason = "the previous clusters"
    if old.new_clusters:
        reason += f" and {old.new_clusters:,} that new rows form"
    reason += f", as {why}"
    return StartingClusters(old.labels, old.placed, reason, by_features, continued=True)
