"""Evidence for each tag from the kernel, the graph and ℓ1, on the core and on shards alike.

`Labels.codes` holds a set for each labelled row here.
"""

import itertools
from collections.abc import Generator, Iterator
from dataclasses import dataclass, fields

import numpy as np
from scipy import sparse
from scipy.special import logit

from l1dist.linalg import shortlists
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.basis import Basis
from l1dist.models.labelling import spread
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.experts import firmness
from l1dist.models.labelling.folds import Labels
from l1dist.models.labelling.kernel import Kernel
from l1dist.models.problem import Arrays, Nodes, Pause, Problem, State
from l1dist.models.rows import uniform
from l1dist.models.tagging import sets

Array = np.ndarray

# U over the degree. Tags overlap in the graph, and a low U would wear the rare ones away.
PULL = 0.7
# Where the labels' mass is under this share of its mean, the kernel speaks for the graph.
FAINT = 1e-3
_BLOCK_VALUES = 1 << 19


def listed_tags(problem: Problem) -> int:
    """How many tags a node keeps."""
    c = problem.columns
    return c if c <= spread.DENSE_CLASSES else min(c, spread.LISTED + problem.most_tags)


@dataclass(frozen=True)
class Lesson:
    """Global. By tag: its share of the labelled rows, and how far its scores vary."""

    prior: Array
    scale: Array
    basis: Basis | None = None
    kernel: Kernel | None = None

    @classmethod
    def of(cls, core: Core, labels: Labels, landmarks: int) -> "Lesson":
        nodes, basis, c = core.nodes, core.basis, labels.c
        prior = (sets.counts(labels.codes, c) + 0.5).astype(np.float32) / (len(labels.rows) + 1)
        if nodes.points is None or basis is None:
            return cls(prior, np.sqrt(prior) / 2)
        X, taught = basis.centred(nodes.points.codes), labels.where(labels.sampled)
        at, rows = np.unique(taught.nodes, return_counts=True)
        order = np.argsort(uniform(nodes.first[at], 0))
        Y = sets.indicators(taught.codes, c, taught.nodes, len(X))[at[order]]
        Y = sparse.diags_array(1 / np.float32(rows[order])) @ Y
        variance, weights = np.einsum("ij,ij->", X, X) / len(X), np.ones(len(at), np.float32)
        kernel = Kernel.fit(X[at[order]], Y, weights, variance, landmarks)
        scale = kernel(X[:: len(X) // 2048 + 1], Shortlist(c)).std(axis=0) + 0.01
        return cls(prior, scale, basis, kernel)

    def scores(self, X: Array) -> Array:
        """The kernel's, for every tag."""
        assert self.basis
        assert self.kernel
        return self.kernel(self.basis.centred(X), Shortlist(len(self.prior)))

    def terms(self, listed: Shortlist, K: Array, G: Array, Q: Array) -> Iterator[Array]:
        """What log odds are a weighted sum of, from the kernel's, the graph's and ℓ1's blocks."""
        prior, scale = (listed.by_slot(values) for values in (self.prior, self.scale))
        yield from (np.broadcast_to(v, K.shape) for v in (np.float32(1), *np.log([prior, scale])))
        yield K
        yield (K - prior) / scale
        yield from (logit(block.clip(0.01, 0.99)) for block in (G, Q))

    def of_new(self, listed: Shortlist, K: Array, vote: Array) -> Iterator[Array]:
        """The terms of rows outside the graph."""
        return self.terms(listed, K, vote, _targets(K, vote))

    def arrays(self) -> dict[str, Array]:
        parts = vars(self.basis) | vars(self.kernel) if self.kernel else {}
        return {n: np.asarray(v) for n, v in parts.items()} | {
            "prior": self.prior,
            "scale": self.scale,
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Lesson":
        basis, kernel = ({f.name: arrays[f.name] for f in fields(part)} for part in (Basis, Kernel))
        return cls(arrays["prior"], arrays["scale"], Basis(**basis), Kernel(**kernel))  # type: ignore[arg-type]


def _targets(K: Array, G: Array) -> Array:
    """Y on the nodes without a label."""
    return (2 * K.clip(0, 1) + G) / 3


def evidence(
    nodes: Nodes,
    levels: list[Level],
    labels: Labels,
    lesson: Lesson,
    tau: float,
    problem: Problem,
    state: State,
) -> Generator[Pause, None, tuple[Shortlist, Array, Array, Array]]:
    """Each node's likeliest tags, and the blocks that `Lesson.terms` takes. Communicates."""
    graph, c, mine, width = nodes.graph, labels.c, labels.local(nodes.graph), listed_tags(problem)
    # A last column has every labelled row, so that a tag's share of the mass estimates its chance.
    B = sets.indicators(np.insert(mine.codes, 0, c, axis=1), c + 1, mine.nodes, graph.n)
    near, S = spread.mass(graph, levels, (B / len(labels.rows)).tocoo(), tau, width + 1)
    near, S = shortlists.swept(graph, near, S, near.width)  # takes the peak off each label
    S /= graph.degree[:, None]
    listed = Shortlist(c, None if width == c else np.empty((graph.n, width), np.int32))
    K, G, Y = (np.empty((graph.n, width), np.float32) for _ in range(3))
    step = max(_BLOCK_VALUES // max(c, nodes.points.dimensions if nodes.points else 0), 1)
    for start, stop in itertools.pairwise(graph.cells.tolist()):
        for run in (slice(first, min(first + step, stop)) for first in range(start, stop, step)):
            (mass, total), (own, rows) = (
                np.hsplit(block, [c]) for block in (near[run].dense(S[run]), B[run].toarray())
            )
            if nodes.points:
                k = lesson.scores(nodes.points.take(run))
                g = (mass + FAINT * k.clip(0, 1)) / (total + FAINT)
            else:
                k = g = mass / total.clip(1e-35)
            y, slots = np.where(rows > 0, own / rows.clip(1), _targets(k, g)), np.arange(c)[None]
            if listed.ids is not None:
                listed.ids[run] = slots = shortlists.largest(k + g + 9 * own, width)[0]
            K[run], G[run], Y[run] = (np.take_along_axis(v, slots, axis=1) for v in (k, g, y))
    del near, S
    U = np.float32(PULL) * graph.degree
    U[mine.nodes] = firmness(mine, problem).clip(PULL) * graph.degree[mine.nodes]
    Q = yield from spread.l1(nodes, listed, U, Y, problem.stopping, state)
    state.arrays.clear()
    return listed, K, G, Q
