"""The clustering model: search a contracted graph, or follow the last result, then run IRLS."""

from collections.abc import Generator
from dataclasses import replace

import numpy as np

from l1dist.errors import InputError
from l1dist.models.clustering import coarse, levels, refinement, smoothing, start, tree
from l1dist.models.clustering.coordinates import PrincipalCoordinates, unit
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
    coordinates = PrincipalCoordinates.of(nodes, problem.seed)
    if not state.arrays:
        chosen = yield from start.choose(nodes, coordinates, problem, known, least)
        yield _begin(nodes, state, chosen, least)
    k = notes["clusters"]
    _check_room_for_scores(k, known.most_clusters)

    solution = yield from refinement.refine(nodes, problem, state, least)
    labels = solution.labels
    for_next_night = {"cut": start.cut_share(nodes, labels)} | notes["kept"]
    model = {name: np.array([value]) for name, value in for_next_night.items()}
    if coordinates is not None and notes["features"]:
        model |= _cluster_means(nodes, coordinates, labels, k)
    members = {}
    if not problem.columns:
        yield Pause("levels")
        members["levels"] = levels.around(nodes, coordinates, labels, k, least, problem.seed)
    return replace(solution, members=members, model=model)


def predict(problem: Problem, model: Arrays, around: Neighbourhood) -> dict[str, Array]:
    """Return the neighbours' vote, or the nearest of their clusters if the features drew those.

    A new row is smoothed as the run's own were. Each neighbour counts as its cluster's mean.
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
        nearest = _nearest_mean(model, around.points, row, label, weight)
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


def _begin(nodes: Nodes, state: State, chosen: start.StartingClusters, least: int) -> Pause:
    """Put the starting clusters into the state, and return the pause before the first step."""
    history = state.history
    labels = chosen.labels
    if least:
        clusters = coarse.gather(nodes, labels)
        labels = tree.absorb_small(clusters, np.arange(len(clusters)), least)[labels]
    pause = refinement.begin(nodes, state, labels.astype(np.int32), chosen.anchored)
    history.notes["kept"] = {"turnover": chosen.turnover}
    if chosen.cut is not None:
        history.notes["kept"]["cut"] = chosen.cut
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


def _nearest_mean(model: Arrays, X: Array, row: Array, label: Array, weight: Array) -> Array:
    """Return the best label of each row of X among the `label` of its entries, or −1 for none."""
    means = model["means"][label]
    pull = float(model["pull"][0])
    shares = (pull * weight / np.bincount(row, weight)[row]).astype(np.float32)
    Z = (1 - pull) * (X - model["origin"]) @ model["axes"]
    np.add.at(Z, row, shares[:, None] * means)
    closeness = np.einsum("ij,ij->i", Z[row], unit(means))
    order = np.argsort(closeness, kind="stable")
    best = np.full(len(X), -1, np.int32)
    best[row[order]] = label[order]  # the last write stays
    return best


def _cluster_means(
    nodes: Nodes, coordinates: PrincipalCoordinates, labels: Array, k: int
) -> dict[str, Array]:
    """Return what `predict` needs to find a new row's nearest cluster.

    `origin` and `axes` map a point to whitened coordinates, in which `means` are the clusters'.
    Smoothing moves a point the share `pull` of the way to its neighbours.
    """
    means = coordinates.means(labels)
    A = coordinates.whitening(means[coordinates.sampled(labels)])
    own = smoothing.own_share(nodes.graph.n_global, k)
    return {
        "origin": coordinates.basis.origin,
        "axes": coordinates.basis.axes @ A,
        "means": means @ A,
        "pull": np.array([1 - own]),
    }
