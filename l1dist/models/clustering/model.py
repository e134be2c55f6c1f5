"""The clustering model: search a contracted graph, or follow the last result, then run IRLS."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.models.clustering import clouds, levels, pieces, refinement, start, tree
from l1dist.models.clustering.clouds import Features
from l1dist.models.problem import Arrays, Known, Nodes, Pause, Problem, Solution, State, by_vote
from l1dist.models.voting import Neighbourhood

Array = np.ndarray


def cluster(
    nodes: Nodes, problem: Problem, known: Known, state: State
) -> Generator[Pause, None, Solution]:
    """Return `problem.columns` clusters, or as many as the data shows. Every node has an edge."""
    notes = state.history.notes
    least = 0
    if not problem.columns:
        least = problem.min_cluster_size or 0
    features = Features.of(nodes, problem.seed)
    if not state.arrays:
        chosen = yield from start.choose(nodes, features, problem, known, least)
        yield _begin(nodes, state, chosen, least)
    k = notes["clusters"]
    _check_room_for_scores(k, known.most_clusters)

    solution = yield from refinement.refine(nodes, problem, state, least)
    labels = solution.labels
    for_next_night = {"cut": start.cut_share(nodes, labels)} | notes["kept"]
    model = {name: np.array([value]) for name, value in for_next_night.items()}
    if features is not None and notes["features"]:
        model |= _clouds(nodes, features, labels, k)
    members = {}
    if not problem.columns:
        yield Pause("levels")
        members["levels"] = levels.around(nodes, features, labels, k, least, problem.seed)
    return replace(solution, members=members, model=model)


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """Return the neighbours' vote, or the nearest of their clusters if the features drew those.

    A new row is averaged as the run's own were, with its neighbours' cluster means for them.
    """
    answer = by_vote(problem, model, around)
    W = around.W
    count = W.shape[0]

    # One entry for each edge from a new row to a node that has a cluster.
    label = around.known["labels"][W.indices]
    met = (label >= 0) & (W.data > 0)
    label = label[met]
    row = np.repeat(np.arange(count), np.diff(W.indptr))[met]
    node = W.indices[met]
    weight = W.data[met]

    if "means" in model and around.points is not None:
        voted = answer["labels"]
        nearest = _nearest_cloud(model, around.points, row, label, weight)
        answer["runner_up"] = np.where(nearest == voted, answer["runner_up"], voted)
        answer["labels"] = nearest
        backing = weight * around.known["confidence"][node] * (label == nearest[row])
        support = np.bincount(row, backing, count) / np.maximum(W.sum(axis=1), 1e-30)
        answer["confidence"][:] = (support * around.familiar).clip(0, 1)
    if "levels" in around.known:  # those of the nearest node of the same cluster
        same = np.flatnonzero(label == answer["labels"][row])[::-1]
        answer["levels"] = np.full((count, around.known["levels"].shape[1]), -1, np.int32)
        answer["levels"][row[same]] = around.known["levels"][node[same]]
    return answer


def _begin(nodes: Nodes, state: State, chosen: start.Start, least: int) -> Pause:
    """Put the starting clusters into the state, and return the pause before the first step."""
    history = state.history
    labels = chosen.labels
    if least:
        clusters = pieces.gather(nodes, labels)
        labels = tree.absorbed(clusters, np.arange(len(clusters)), least)[labels]
    pause = refinement.begin(nodes, state, labels.astype(np.int32), chosen.anchored)
    kept = {"turnover": chosen.turnover, "lag": chosen.lag, "cut": chosen.cut}
    history.notes["kept"] = {name: value for name, value in kept.items() if value is not None}
    history.notes["features"] = chosen.by_features
    if chosen.continued:
        history.figures["continued"] = True
    k = history.notes["clusters"]
    history.choices.append(f"clustering chose {chosen.reason} ({k:,} in all)")
    return pause


def _check_room_for_scores(k: int, most: int | None) -> None:
    if most is not None and k > most:
        raise InputError(
            f"the data has {k:,} clusters, but the workers' memory holds the scores of only "
            f"{most:,}; raise --memory-limit, add workers or machines, leave out --scores, or "
            "raise --min-cluster-size"
        )


def _nearest_cloud(model: Arrays, X: Array, row: Array, label: Array, weight: Array) -> Array:
    """Return the best label of each row of X among the `label` of its entries, or −1 for none."""
    means = model["means"][label]
    pull = float(model["pull"][0])
    shares = (pull * weight / np.bincount(row, weight)[row]).astype(np.float32)
    Z = (1 - pull) * (X - model["origin"]) @ model["axes"]
    np.add.at(Z, row, shares[:, None] * means)
    closeness = np.einsum("ij,ij->i", Z[row], clouds.unit(means))
    order = np.argsort(closeness, kind="stable")
    best = np.full(len(X), -1, np.int32)
    best[row[order]] = label[order]  # the last write stays
    return best


def _clouds(nodes: Nodes, features: Features, labels: Array, k: int) -> dict[str, Array]:
    """Return what `predict` needs of the feature model."""
    means = features.means(labels)
    A = features.whitening(means[features.sampled(labels)])
    # What is left of a node's own point in its mean over the steps.
    pace = clouds.pace(nodes.graph.n_global, k)
    own = np.mean((1 - pace) ** np.arange(clouds.STEPS + 1))
    return {
        "origin": features.basis.origin,
        "axes": features.basis.axes @ A,
        "means": means @ A,
        "pull": np.array([1 - own]),
    }
