"""Evidence for each tag from the kernel, the graph and ℓ1, on the core and on shards alike.

`Labels.codes` holds a set for each labelled row here.
"""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.special import logit

from l1dist.linalg import shortlists
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.basis import Basis
from l1dist.models.labelling import spread
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.experts.expert import Query
from l1dist.models.labelling.experts.kernel import KernelExpert, mean_square, most_landmarks
from l1dist.models.labelling.folds import Labels
from l1dist.models.problem import Arrays, Nodes, Pause, Problem, State
from l1dist.models.rows import uniform
from l1dist.models.tagging import sets

Array = np.ndarray

# U over the degree. Tags overlap in the graph, and a low U would wear the rare ones away.
L1_FIDELITY = 0.7
# Where the labels' mass is under this share of its mean, the kernel speaks for the graph.
FAINT = 1e-3
_BLOCK_VALUES = 1 << 19


def listed_tags(problem: Problem) -> int:
    """Return how many tags a node keeps."""
    c = problem.columns
    return c if c <= spread.DENSE_CLASSES else min(c, spread.LISTED + problem.most_tags)


@dataclass(frozen=True)
class TagEvidence:
    """Three estimates of the chance of each listed tag, with a row for each node."""

    listed: Shortlist
    kernel: Array
    graph: Array
    l1: Array  # a mean of those two, smoothed by the ℓ1 problem

    def at(self, nodes: Array) -> "TagEvidence":
        return TagEvidence(
            self.listed[nodes], self.kernel[nodes], self.graph[nodes], self.l1[nodes]
        )


@dataclass(frozen=True)
class TagExperts:
    """What is fitted on the labelled rows. Every rank holds the same."""

    prior: Array  # by tag: its share of the labelled rows
    scale: Array  # by tag: how far its scores vary
    basis: Basis | None = None  # None, as the kernel is, if the job has no features
    kernel: KernelExpert | None = None

    @classmethod
    def fit(cls, core: Core, labels: Labels, graph_size: int) -> "TagExperts":
        """Fit on `labels`, which lie on the core, for a graph of so many nodes."""
        nodes = core.nodes
        c = labels.c
        prior = (sets.counts(labels.codes, c) + 0.5).astype(np.float32) / (len(labels.rows) + 1)
        if nodes.points is None or core.basis is None:
            return cls(prior, np.sqrt(prior) / 2)

        X = core.basis.centred(nodes.points.codes)
        sampled = labels.where(labels.sampled)
        at, copies = np.unique(sampled.nodes, return_counts=True)
        order = np.argsort(uniform(nodes.first[at], 0))
        at = at[order]
        votes = sets.indicators(sampled.codes, c, sampled.nodes, len(X))[at]
        Y = sparse.diags_array(1 / np.float32(copies[order])) @ votes
        weights = np.ones(len(at), np.float32)
        most = most_landmarks(graph_size, X.shape[1], c)
        kernel = KernelExpert.regression(X[at], Y, weights, mean_square(X), most)
        some_scores = kernel.scores(Query(Shortlist(c), X[:: len(X) // 2048 + 1]))
        return cls(prior, some_scores.std(axis=0) + 0.01, core.basis, kernel)

    def scores(self, X: Array) -> Array:
        """Return the kernel's score for every tag at the points X."""
        assert self.basis is not None
        assert self.kernel is not None
        return self.kernel.scores(Query(Shortlist(len(self.prior)), self.basis.centred(X)))

    def terms(self, found: TagEvidence) -> Iterator[Array]:
        """Yield the blocks that the log odds are a weighted sum of, one at a time."""
        shape = found.kernel.shape
        prior = found.listed.by_slot(self.prior)
        scale = found.listed.by_slot(self.scale)
        yield np.broadcast_to(np.float32(1), shape)
        yield np.broadcast_to(np.log(prior), shape)
        yield np.broadcast_to(np.log(scale), shape)
        yield found.kernel
        yield (found.kernel - prior) / scale
        yield logit(found.graph.clip(0.01, 0.99))
        yield logit(found.l1.clip(0.01, 0.99))

    def terms_of_new(self, listed: Shortlist, kernel: Array, vote: Array) -> Iterator[Array]:
        """Yield the terms of rows outside the graph, from the kernel and their neighbours' vote."""
        return self.terms(TagEvidence(listed, kernel, vote, _targets(kernel, vote)))

    def arrays(self) -> dict[str, Array]:
        """Return what a result stores."""
        stored = {"prior": self.prior, "scale": self.scale}
        if self.basis is not None and self.kernel is not None:
            stored |= self.basis.arrays() | self.kernel.arrays()
        return stored

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "TagExperts":
        basis = Basis.from_arrays(arrays)
        return cls(arrays["prior"], arrays["scale"], basis, KernelExpert.from_arrays(arrays))


def _targets(kernel: Array, graph: Array) -> Array:
    """Return the ℓ1 problem's Y for nodes without a label."""
    return (2 * kernel.clip(0, 1) + graph) / 3


def evidence(
    nodes: Nodes,
    levels: list[Level],
    labels: Labels,
    trained: TagExperts,
    tau: float,
    problem: Problem,
    state: State,
) -> Generator[Pause, None, TagEvidence]:
    """Return the evidence for the likeliest tags of each node. Communicates."""
    graph = nodes.graph
    c = labels.c
    mine = labels.local(graph)
    width = listed_tags(problem)

    # A last column has every labelled row, so that a tag's share of the mass estimates its chance.
    B = sets.indicators(np.insert(mine.codes, 0, c, axis=1), c + 1, mine.nodes, graph.n)
    near, S = spread.mass(graph, levels, (B / len(labels.rows)).tocoo(), tau, width + 1)
    near, S = shortlists.swept(graph, near, S, near.width)  # takes the peak off each label
    S /= graph.degree[:, None]

    listed = Shortlist(c, None if width == c else np.empty((graph.n, width), np.int32))
    K = np.empty((graph.n, width), np.float32)
    G = np.empty_like(K)
    Y = np.empty_like(K)
    for run in _runs(nodes, c):
        mass, total_mass = np.hsplit(near[run].dense(S[run]), [c])
        given, given_rows = np.hsplit(B[run].toarray(), [c])
        if nodes.points is None:
            by_graph = mass / total_mass.clip(1e-35)
            by_kernel = by_graph
        else:
            by_kernel = trained.scores(nodes.points.take(run))
            by_graph = (mass + FAINT * by_kernel.clip(0, 1)) / (total_mass + FAINT)
        target = np.where(given_rows > 0, given / given_rows.clip(1), _targets(by_kernel, by_graph))

        slots = np.arange(c)[None]
        if listed.ids is not None:  # a node's given tags are always listed
            slots, _ = shortlists.largest(by_kernel + by_graph + 9 * given, width)
            listed.ids[run] = slots
        K[run] = np.take_along_axis(by_kernel, slots, axis=1)
        G[run] = np.take_along_axis(by_graph, slots, axis=1)
        Y[run] = np.take_along_axis(target, slots, axis=1)
    del near, S

    U = np.float32(L1_FIDELITY) * graph.degree
    U[mine.nodes] = mine.fidelity(problem.fidelity).clip(L1_FIDELITY) * graph.degree[mine.nodes]
    Q = yield from spread.l1(nodes, listed, U, Y, problem.stopping, state)
    state.arrays.clear()
    return TagEvidence(listed, K, G, Q)


def _runs(nodes: Nodes, c: int) -> Iterator[slice]:
    """Yield runs of nodes, each within a cell and so short that a dense block of it is small."""
    dimensions = nodes.points.dimensions if nodes.points else 0
    length = max(_BLOCK_VALUES // max(c, dimensions), 1)
    for start, stop in itertools.pairwise(nodes.graph.cells.tolist()):
        for first in range(start, stop, length):
            yield slice(first, min(first + length, stop))
