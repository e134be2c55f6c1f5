"""Running a labelling method on points cut into shards."""

from dataclasses import replace

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import NearestNeighbors

from l1dist.models.methods import choose
from l1dist.models.points import Points
from l1dist.models.problem import Known, Problem, State
from l1dist.models.voting import Neighbourhood
from l1dist.neighbors import weights
from tests.shards import finish, labels_of, nodes_of, sharded

NEIGHBOURS = 10


def clouds(classes=4, each=250, features=40, gap=4.5, seed=0):
    """Gaussian classes in many dimensions, as in an embedding, shuffled; means `gap` apart."""
    random = np.random.default_rng(seed)
    y = random.permutation(np.repeat(np.arange(classes), each))
    means = random.standard_normal((classes, features))
    means *= gap / np.sqrt(2) / np.linalg.norm(means, axis=1, keepdims=True)
    return means[y] + random.standard_normal((len(y), features)), y


class Data:
    """Points with l1dist's graph."""

    def __init__(self, X):
        self.centre = np.median(X, axis=0)
        self.X = (X - self.centre).astype(np.float32)
        self.search = NearestNeighbors(n_neighbors=NEIGHBOURS).fit(self.X)
        distance, index = self.search.kneighbors()
        radius = distance[:, -1] ** 2
        A = self._matrix(weights.edge_weights(distance**2, radius[:, None], radius[index]), index)
        self.W = sparse.csr_array(A + A.T)

    def _matrix(self, values, index):
        ends = np.arange(len(index) + 1) * NEIGHBOURS
        return sparse.csr_array((values.ravel(), index.ravel(), ends), (len(index), len(self.X)))

    def problem(self, given, method="auto", max_iter=None, **settings):
        stopping = choose("label", method).stopping
        stopping = stopping if max_iter is None else replace(stopping, max_iter=max_iter)
        c = int(given.max()) + 1
        names = [f"class {k}" for k in range(c)]
        return Problem("label", method, c, stopping, knn=True, names=names, **settings)

    def steps(
        self, graph, rows, state, given, verified=None, previous=None, chosen=None, **settings
    ):
        problem = self.problem(given, **settings)
        method, nodes = choose("label", problem.method), nodes_of(self.W, graph, rows)
        if method.uses_points:
            nodes = replace(nodes, points=Points(self.X[rows], graph.cells))
        sizes = np.bincount(connected_components(self.W)[1])
        known = Known(
            sizes,
            np.full(len(sizes), -1),
            labels_of(given, rows),
            verified=None if verified is None else labels_of(np.where(verified, given, -1), rows),
            chosen=None if chosen is None else labels_of(np.where(chosen, given, -1), rows),
            previous=None if previous is None else labels_of(previous, rows),
        )
        return method.solve(nodes, problem, known, state)

    def solve(self, given, shards=1, **settings):
        """The solution on all rows, and the history."""

        def program(graph, rows):
            state = State()
            return finish(self.steps(graph, rows, state, given, **settings)), state.history

        dtype = choose("label", settings.get("method", "auto")).dtype
        parts, histories = zip(*sharded(self.W, shards, program, dtype), strict=True)
        whole = {
            name: np.concatenate([getattr(part, name) for part in parts])
            for name in ("labels", "confidence", "Q", "probabilities")
            if getattr(parts[0], name) is not None
        }
        members = {"novelty": np.concatenate([part.members["novelty"] for part in parts])}
        return replace(parts[0], **whole, members=members), histories[0]

    def predict(self, solution, given, X, **settings):
        X = (X - self.centre).astype(np.float32)
        distance, index = self.search.kneighbors(X)
        W = self._matrix(np.exp(-4 * (distance / distance[:, -1:]) ** 2), index)
        known = {"labels": solution.labels, "confidence": solution.confidence, **solution.members}
        problem = self.problem(given, **settings)
        around = Neighbourhood(W, known, points=X)
        return choose("label", problem.method).predict(problem, solution.model, around)


def spoilt(given, share, seed=0):
    """The labels with a share of them changed to another class."""
    random, c = np.random.default_rng(seed), given.max() + 1
    rows = random.permutation(np.flatnonzero(given >= 0))[: round(share * (given >= 0).sum())]
    given = given.copy()
    given[rows] = (given[rows] + random.integers(1, c, len(rows))) % c
    return given
