"""The default clustering: the best of the graph's and the features' clusters, refined by IRLS.

It also serves a graph without points, when the clusters are very many or their number is open.
"""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from l1dist.models.clustering import (
    candidates,
    clouds,
    counting,
    following,
    merging,
    multilevel,
    nesting,
    pieces,
    refining,
    tallies,
)
from l1dist.models.clustering.candidates import Choice, Top
from l1dist.models.clustering.clouds import Basis
from l1dist.models.problem import Arrays, Known, Nodes, Pause, Problem, Solution, State, by_vote
from l1dist.models.voting import Neighbourhood

Array = np.ndarray

# The previous clusters are taken without a search until this share of the nodes has come since
# the last one, or their cut has grown by this factor, besides what those nodes may add.
MOST_TURNOVER, MOST_CUT_GROWTH = 0.05, 1.1
# After a search they stay if they explain this share of the variance that fresh ones do. Chance
# alone leaves them about 0.97 or more, and a topic of a thirtieth of the rows less than this.
NEARLY_AS_GOOD = 0.96
# IRLS sees only the graph. It moves a row from its previous cluster, or from the one that the
# features gave it, only if another leads by this much, where 1 is certainty.
LOYALTY = 0.6


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Clusters of nodes that all have edges: `problem.columns`, or as many as the data shows."""
    graph, notes = nodes.graph, state.history.notes
    least = 0 if problem.columns else counting.smallest(problem, nodes.total_rows())
    basis = None if nodes.points is None else Basis.fit(nodes, nodes.points, problem.seed)
    if not state.arrays:
        start, anchored = yield from _start(nodes, basis, problem, known, least, state)
        notes["clusters"] = k = _count(nodes, start)
        state.arrays["anchor"] = np.where(anchored, start, -1)
        yield refining.begin(nodes, state, start, k, refining.columns_for(k))
    k, anchor = notes["clusters"], state.arrays["anchor"]
    solution = yield from refining.refine(
        nodes, problem, state, k, anchor, loyalty=LOYALTY, fewest=least
    )
    labels, members = solution.labels, {}
    cut = notes["cut"] if "cut" in notes else tallies.cut_share(graph, labels, k)
    model = {"cut": np.array([cut]), "turnover": np.array([notes.get("turnover", 0.0)])}
    basis = basis if notes["features"] else None
    if basis is not None:
        model |= _clouds(nodes, basis, labels, k)
    if not problem.columns:
        members["levels"] = yield from nesting.levels(nodes, basis, labels, k, least, problem.seed)
    return replace(solution, members=members, model=model)


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """A vote of the neighbours, or the nearest of their clusters if the features drew those.

    A new row is averaged as the run's own were, with its neighbours' cluster means for them.
    """
    answer = by_vote(problem, model, around)
    W, labels = around.W, around.known["labels"]
    row, label = np.repeat(np.arange(W.shape[0]), np.diff(W.indptr)), labels[W.indices]
    met = (label >= 0) & (W.data > 0)
    row, label, column, weight = row[met], label[met], W.indices[met], W.data[met]
    if "means" in model and around.points is not None:
        answer["labels"][:] = _nearest_cloud(model, around.points, row, label, weight)
        backing = weight * around.known["confidence"][column] * (label == answer["labels"][row])
        support = np.bincount(row, backing, W.shape[0]) / np.maximum(W.sum(axis=1), 1e-30)
        answer["confidence"][:] = (support * around.familiar).clip(0, 1)
    if "levels" in around.known:  # those of the nearest node of the same cluster
        same = np.flatnonzero(label == answer["labels"][row])[::-1]
        answer["levels"] = np.full((W.shape[0], around.known["levels"].shape[1]), -1, np.int32)
        answer["levels"][row[same]] = around.known["levels"][column[same]]
    return answer


def _nearest_cloud(model: Arrays, X: Array, row: Array, label: Array, weight: Array) -> Array:
    """The best label of each row of X, among the `label` of its entries; −1 if it has none."""
    means, pull = model["means"][label], float(model["pull"][0])
    shares = (pull * weight / np.bincount(row, weight)[row]).astype(np.float32)
    Z = (1 - pull) * (X - model["origin"]) @ model["axes"]
    np.add.at(Z, row, shares[:, None] * means)
    order = np.argsort(np.einsum("ij,ij->i", Z[row], clouds.unit(means)), kind="stable")
    best = np.full(len(X), -1, np.int32)
    best[row[order]] = label[order]  # the last write stays
    return best


def _start(
    nodes: Nodes, basis: Basis | None, problem: Problem, known: Known, least: int, state: State
) -> Generator[Pause, None, tuple[Array, Array]]:
    """The clusters that IRLS starts from, and the mask of the nodes that lean to theirs."""
    graph, history, before = nodes.graph, state.history, known.previous_model
    kept = following.inherit(nodes, problem, known, least)
    if kept is not None and (turnover := _unsearched(nodes, kept, before)) is not None:
        history.notes |= {"cut": float(before["cut"][0]), "turnover": turnover}
        history.notes["features"] = "means" in before
        why = f"only {turnover:.1%} of the rows have come since the last search"
        return _continued(nodes, kept, kept.labels, least, why, state)

    yield Pause("contracting")
    most = problem.columns or counting.scanned(nodes.total_rows(), least) // candidates.PARTS
    levels = pieces.contracted(graph, max(most, kept.k if kept else 0), problem.seed)
    top = Top.of(nodes, basis, levels, pieces.top_nodes(graph, levels)[0])
    k = problem.columns or (kept.k if kept is not None and kept.k > 1 else 0)
    if k:
        fresh = yield from candidates.best(nodes, top, k, problem)
    if k and kept is not None:
        labels = multilevel.completed(nodes, k, kept.labels, fresh.labels)
        if _nearly_as_good(nodes, k, labels, fresh):
            history.notes["features"] = fresh.Z is not None
            return _continued(nodes, kept, labels, least, "fresh ones are no clear gain", state)
    if not problem.columns:
        fresh = yield from counting.best(nodes, top, least, problem, history.warnings)
    history.notes["features"] = fresh.Z is not None
    history.choices.append(f"clustering chose {fresh.reason}")
    return _large_enough(nodes, fresh.labels, least), np.full(graph.n, fresh.Z is not None)


def _unsearched(nodes: Nodes, kept: following.Inherited, before: Arrays) -> float | None:
    """The share of nodes that have come since the last search; None if another is due."""
    if "cut" not in before or nodes.graph.comm.allreduce((kept.labels < 0).sum()):
        return None
    turnover = float(before["turnover"][0]) + kept.new_share
    most_cut = MOST_CUT_GROWTH * float(before["cut"][0]) + candidates.CLEAN + turnover / 2
    fits = tallies.cut_share(nodes.graph, kept.labels, kept.k) <= most_cut
    return turnover if fits and turnover <= MOST_TURNOVER else None


def _nearly_as_good(nodes: Nodes, k: int, labels: Array, fresh: Choice) -> bool:
    if fresh.Z is None:
        loss = multilevel.score(nodes, k, labels) - multilevel.score(nodes, k, fresh.labels)
        return loss < multilevel.CLEARLY_BETTER
    old, new = (clouds.explained(nodes.graph.comm, fresh.Z, x, k) for x in (labels, fresh.labels))
    return old >= NEARLY_AS_GOOD * new


def _continued(
    nodes: Nodes, kept: following.Inherited, labels: Array, least: int, why: str, state: State
) -> tuple[Array, Array]:
    state.history.figures["continued"] = True
    added = f" and {kept.topics:,} of new rows" if kept.topics else ""
    state.history.choices.append(f"clustering chose the previous clusters{added}, as {why}")
    return _large_enough(nodes, labels, least), kept.placed


def _large_enough(nodes: Nodes, labels: Array, least: int) -> Array:
    if not least:
        return labels
    clusters = pieces.gather(nodes, labels, _count(nodes, labels))
    return nodes.graph.comm.from_root(lambda: merging.absorb(clusters, least))[labels]


def _count(nodes: Nodes, labels: Array) -> int:
    return int(nodes.graph.comm.allreduce(labels.max(initial=0), np.maximum)) + 1


def _clouds(nodes: Nodes, basis: Basis, labels: Array, k: int) -> dict[str, Array]:
    """What `predict` needs of the feature model."""
    assert nodes.points is not None
    comm = nodes.graph.comm
    means = basis.means(comm, nodes.points, labels, k)
    A = basis.whitening(basis.sampled(comm, labels), means)
    # What is left of a node's own point in its mean over the steps.
    own = np.mean((1 - clouds.pace(nodes.graph.n_global, k)) ** np.arange(clouds.STEPS + 1))
    return {
        "origin": basis.origin,
        "axes": basis.axes @ A,
        "means": means @ A,
        "pull": np.array([1 - own]),
    }
