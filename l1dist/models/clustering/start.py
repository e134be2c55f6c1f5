"""The clusters that IRLS starts from: the previous result's, or those of a fresh search.

Everything here communicates.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import min_weight_full_bipartite_matching

from l1dist.linalg.comm import Comm
from l1dist.models.clustering import number, previous, search, tallies
from l1dist.models.clustering.clouds import Features
from l1dist.models.clustering.previous import Inherited
from l1dist.models.clustering.search import Choice, Gathered
from l1dist.models.problem import Arrays, Known, Nodes, Pause, Problem

Array = np.ndarray

# The previous clusters are taken without a search until this share of the nodes has come since
# the last one. After it they stay, unless their merit has fallen behind by as much.
TOLERANCE = 0.05
# Clusters that another version found may start this far behind, so that an upgrade changes little.
MOST_INHERITED_LAG = 0.25


@dataclass(frozen=True)
class Start:
    """A shard's starting clusters, and what the next night needs to know of them."""

    labels: Array
    anchored: Array  # the mask of the nodes that lean to their cluster
    reason: str
    by_features: bool  # whether the features drew the boundaries
    continued: bool = False  # whether these are the previous result's clusters
    turnover: float = 0.0  # the share of the nodes that have come since the last search
    # How far their merit was behind a search's when they were taken over; None until that search.
    lag: float | None = 0.0
    cut: float | None = None  # their `cut_share` after the last search, unless that was tonight


def choose(
    nodes: Nodes, features: Features | None, problem: Problem, known: Known, least: int
) -> Generator[Pause, None, Start]:
    """Return the previous clusters if they still fit the data, and otherwise fresh ones."""
    stored = known.previous_model
    old = previous.inherit(nodes, problem, known, least)
    if old is not None:
        unsearched = _without_a_search(nodes, problem, old, stored)
        if unsearched is not None:
            return unsearched

    yield Pause("contracting")
    most = problem.columns or number.scanned(nodes.total_rows(), least) // 4
    if old is not None:
        most = max(most, old.k)
    top = Gathered.of(nodes, features, most, problem.seed)

    yield Pause("merging")
    if old is not None and problem.columns != 1:
        outcome = _after_a_search(nodes, top, problem, old, stored, least)
        if isinstance(outcome, Start):
            return outcome
        choice = outcome
    elif problem.columns:
        choice = search.best(nodes, top, problem.columns)
    else:
        choice = number.clusters(nodes, top, number.estimate(nodes, top, least))

    yield Pause("averaging")
    anchored = np.full(nodes.graph.n, choice.by_features)
    return Start(search.lifted(nodes, top, choice), anchored, choice.reason, choice.by_features)


def cut_share(nodes: Nodes, labels: Array) -> float:
    """Return the share of all edge weight that lies between clusters."""
    graph = nodes.graph
    return graph.cut(labels) / float(graph.comm.allreduce(graph.degree.sum(dtype=float)))


def _without_a_search(
    nodes: Nodes, problem: Problem, old: Inherited, stored: Arrays
) -> Start | None:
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
    lag = float(stored["lag"][0]) if "lag" in stored else None
    return replace(kept, turnover=turnover, lag=lag, cut=cut)


def _after_a_search(
    nodes: Nodes, top: Gathered, problem: Problem, old: Inherited, stored: Arrays, least: int
) -> Start | Choice:
    """Return the previous clusters, or the fresh clusters of the pieces that replace them."""
    shape = (len(top.pieces), old.k)
    rows_in_pieces = tallies.table(nodes.graph.comm, top.of_node, old.labels, nodes.rows, shape)
    old_of_piece = tallies.largest_in_rows(rows_in_pieces)
    fresh = search.best(nodes, top, old.k, old_of_piece)
    if "lag" in stored:
        lag = float(stored["lag"][0])
        behind = fresh.lag - lag
    else:
        lag = max(fresh.lag, 0)
        behind = fresh.lag - MOST_INHERITED_LAG

    if not problem.columns:
        replacement = _open_replacement(nodes, top, least, old_of_piece, old.k, fresh, behind)
        if replacement is not None:
            return replacement
    elif behind > TOLERANCE:
        return fresh

    kept = _continued(old, "fresh ones are no clear gain", by_features=fresh.by_features)
    labels = search.completed(old.labels, old_of_piece, fresh.labels, top.of_node)
    return replace(kept, labels=labels, lag=lag)


def _open_replacement(
    nodes: Nodes, top: Gathered, least: int, old: Array, k: int, fresh: Choice, behind: float
) -> Choice | None:
    """Return what replaces the k clusters `old` of the pieces when the number is open, if any.

    `fresh` has k clusters too, and the merit of the old ones is `behind` its merit. A search's
    luck alone can put them a little behind, so a gain must also pay for the rows that it moves.
    """
    found = number.estimate(nodes, top, least)
    too_few = k < found.fewest
    if behind <= TOLERANCE and not too_few:
        return None
    if found.labels is not None or not found.allows(k):
        fresh = number.clusters(nodes, top, found)
    moved = _moved_share(top.pieces.rows, old, fresh.labels)

    clearly_worse = behind > TOLERANCE + moved
    clearly_too_few = 2 * k <= found.fewest
    cheaply_extended = too_few and moved <= TOLERANCE
    if clearly_worse or clearly_too_few or cheaply_extended:
        return fresh
    return None


def _moved_share(rows: Array, old: Array, fresh: Array) -> float:
    """Return the share of the pieces' `rows` that change cluster, under the best pairing of ids."""
    count = int(old.max()) + 1
    shared = tallies.table(Comm(), old, fresh, rows, (count, int(fresh.max()) + 1))
    # Each old cluster also has a column of its own, which stands for no partner. Every entry is
    # one more than the rows that stay.
    shared.data += 1
    choices = sparse.hstack([shared, sparse.eye_array(count)], format="csr")
    pairs = min_weight_full_bipartite_matching(choices, maximize=True)
    staying = choices[pairs].sum() - count
    return float(1 - staying / rows[old >= 0].sum())


def _continued(old: Inherited, why: str, *, by_features: bool) -> Start:
    reason = "the previous clusters"
    if old.topics:
        reason += f" and {old.topics:,} of new rows"
    return Start(old.labels, old.placed, f"{reason}, as {why}", by_features, continued=True)
