"""Made-up data for clustering, and running a method on it in shards."""

from dataclasses import dataclass, replace

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from l1dist.models.clustering import cuts
from l1dist.models.methods import choose
from l1dist.models.points import Points
from l1dist.models.problem import History, Known, Problem, State
from l1dist.neighbors.weights import edge_weights
from tests.shards import finish, labels_of, nodes_of, sharded


@pytest.fixture(autouse=True, scope="module")
def few_trials():
    """All the trials of the graph's search would be most of these tests' time."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(cuts, "TRIALS", 3)
        yield


def weights(X, k=10):
    """The graph that l1dist would build."""
    distance, neighbours = NearestNeighbors(n_neighbors=k).fit(X).kneighbors()
    squares = distance**2
    values = edge_weights(squares, squares[:, -1:], squares[neighbours, -1])
    A = sparse.csr_array(
        (values.ravel(), neighbours.ravel(), np.arange(len(X) + 1) * k), (len(X),) * 2
    )
    return sparse.csr_array(A + A.T)


def topics(rows, count, *, noise=1.0, features=48, seed=0):
    """Shuffled unit rows around `count` directions, and each row's topic."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.arange(rows) % count)
    X = random.normal(size=(count, features))[y] + noise * random.normal(size=(rows, features))
    return X / np.linalg.norm(X, axis=1, keepdims=True), y


@dataclass(frozen=True)
class Outcome:
    labels: np.ndarray
    confidence: np.ndarray
    runner_up: np.ndarray
    levels: np.ndarray | None
    Q: np.ndarray | None
    model: dict
    classes: dict
    history: History


def steps(X, W, k, graph, rows, state, *, method="auto", before=None, **options):
    """One shard's solve. `before` is an outcome whose labels are those of the first rows."""
    chosen, nodes = choose("cluster", method), nodes_of(W, graph, rows)
    if chosen.uses_points:
        nodes = replace(nodes, points=Points(X[rows].astype(np.float32), graph.cells))
    size = -np.sort(-np.bincount(connected_components(W)[1]))
    known = Known(size, np.full(len(size), -1))
    if before is not None:
        old = np.append(before.labels, np.full(W.shape[0] - len(before.labels), -1))
        known = replace(known, previous=labels_of(old, rows), previous_model=before.model)
        options["previous_width"] = len(before.classes["confused"])
    problem = Problem("cluster", method, k, **{"stopping": chosen.stopping} | options)
    return chosen.solve(nodes, problem, known, state)


def solve(X, k, *, W=None, shards=1, **options):
    """k = 0 leaves the number of clusters open."""
    W = weights(X) if W is None else W

    def program(graph, rows):
        state = State()
        return finish(steps(X, W, k, graph, rows, state, **options)), state.history

    parts, histories = zip(*sharded(W, shards, program, np.float32), strict=True)

    def joined(arrays):
        return None if arrays[0] is None else np.concatenate(arrays)

    return Outcome(
        joined([part.labels for part in parts]),
        joined([part.confidence for part in parts]),
        joined([part.members["runner_up"] for part in parts]),
        joined([part.members.get("levels") for part in parts]),
        joined([part.Q for part in parts]),
        parts[0].model,
        parts[0].tables["classes"],
        histories[0],
    )
