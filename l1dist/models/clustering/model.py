"""The clustering model: search a contracted graph, or follow the last result, then run IRLS."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from l1dist.models.clustering import (
    clouds,
    number,
    pieces,
    previous,
    refinement,
    search,
    tallies,
    tree,
)
from l1dist.models.clustering.clouds import Features
from l1dist.models.clustering.search import Gathered
from l1dist.models.problem import Arrays, Known, Nodes, Pause, Problem, Solution, State, by_vote
from l1dist.models.voting import Neighbourhood

Array = np.ndarray

# The previous clusters are taken without a search until this share of the nodes has come since
# the last one. After it they stay, unless their merit has fallen behind by as much.
TOLERANCE = 0.05
# Clusters that another version found may start this far behind, so that an upgrade changes little.
MOST_INHERITED_LAG = 0.25


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Clusters of nodes that all have edges: `problem.columns`, or as many as the data shows."""
    history, notes = state.history, state.history.notes
    least = 0 if problem.columns else problem.min_cluster_size or 0
    features = Features.of(nodes, problem.seed)
    if not state.arrays:
        start, anchored, why = yield from _start(nodes, features, problem, known, least, state)
        if least:
            clusters = pieces.gather(nodes, start)
            start = tree.absorbed(clusters, np.arange(len(clusters)), least)[start]
        pause = refinement.begin(nodes, state, start.astype(np.int32), anchored)
        history.choices.append(f"clustering chose {why} ({notes['clusters']:,} in all)")
        yield pause
    solution = yield from refinement.refine(nodes, problem, state, least)
    labels, k, members = solution.labels, notes["clusters"], {}
    kept = {"cut": _cut_share(nodes, labels)} | notes["kept"]
    model = {name: np.array([value]) for name, value in kept.items()}
    if features is not None and notes["features"]:
        model |= _clouds(nodes, features, labels, k)
    if not problem.columns:
        yield Pause("levels")
        members["levels"] = number.levels(nodes, features, labels, k, least, problem.seed)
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
        voted, nearest = answer["labels"], _nearest_cloud(model, around.points, row, label, weight)
        answer["runner_up"] = np.where(nearest == voted, answer["runner_up"], voted)
        answer["labels"] = nearest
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
    nodes: Nodes,
    features: Features | None,
    problem: Problem,
    known: Known,
    least: int,
    state: State,
) -> Generator[Pause, None, tuple[Array, Array, str]]:
    """The clusters that IRLS starts from, the mask of the nodes that lean to theirs, and why."""
    comm, notes, before = nodes.graph.comm, state.history.notes, known.previous_model
    last = {name: float(before[name][0]) for name in ("cut", "turnover", "lag") if name in before}
    old = previous.inherit(nodes, problem, known, least)

    def continued(labels: Array, why: str) -> tuple[Array, Array, str]:
        assert old is not None
        state.history.figures["continued"] = True
        added = f" and {old.topics:,} of new rows" if old.topics else ""
        return labels, old.placed, f"the previous clusters{added}, as {why}"

    if old is not None and "cut" in last and not comm.allreduce((old.labels < 0).sum()):
        turnover = last["turnover"] + old.new_share
        most_cut = (1 + 2 * TOLERANCE) * last["cut"] + turnover / 2 + problem.stopping.tol
        if turnover <= TOLERANCE and _cut_share(nodes, old.labels) <= most_cut:
            notes |= {"kept": last | {"turnover": turnover}, "features": "means" in before}
            why = f"only {turnover:.1%} of the rows have come since the last search"
            return continued(old.labels, why)

    yield Pause("contracting")
    most = problem.columns or number.scanned(nodes.total_rows(), least) // 4
    top = Gathered.of(nodes, features, max(most, old.k if old else 0), problem.seed)
    yield Pause("merging")
    if old is not None and old.k > 1:
        shares = tallies.table(comm, top.of_node, old.labels, nodes.rows, (len(top.pieces), old.k))
        rival = tallies.largest_in_rows(shares)
        choice = search.best(nodes, top, old.k, rival)
        if choice.lag <= TOLERANCE + last.get("lag", MOST_INHERITED_LAG):
            kept = {"turnover": 0.0, "lag": last.get("lag", max(choice.lag, 0))}
            notes |= {"kept": kept, "features": choice.by_features}
            labels = search.completed(old.labels, rival, choice.labels, top.of_node)
            return continued(labels, "fresh ones are no clear gain")
    if not problem.columns:
        choice = number.best(nodes, top, least)
    elif old is None or old.k == 1:
        choice = search.best(nodes, top, problem.columns)
    notes |= {"kept": {"turnover": 0.0, "lag": 0.0}, "features": choice.by_features}
    yield Pause("averaging")
    return (
        search.lifted(nodes, top, choice),
        np.full(nodes.graph.n, choice.by_features),
        choice.reason,
    )


def _cut_share(nodes: Nodes, labels: Array) -> float:
    graph = nodes.graph
    return graph.cut(labels) / float(graph.comm.allreduce(graph.degree.sum(dtype=float)))


def _clouds(nodes: Nodes, features: Features, labels: Array, k: int) -> dict[str, Array]:
    """What `predict` needs of the feature model."""
    means = features.means(labels)
    A = features.whitening(means[features.sampled(labels)])
    # What is left of a node's own point in its mean over the steps.
    own = np.mean((1 - clouds.pace(nodes.graph.n_global, k)) ** np.arange(clouds.STEPS + 1))
    return {
        "origin": features.basis.origin,
        "axes": features.basis.axes @ A,
        "means": means @ A,
        "pull": np.array([1 - own]),
    }
