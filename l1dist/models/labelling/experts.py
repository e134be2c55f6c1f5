"""The experts: the graph, the clouds and the kernel. The same code runs on the core and on shards.

The first two each give their evidence twice: as it is, and as the ℓ1 problem has made it.
"""

from collections.abc import Generator, Mapping
from dataclasses import dataclass, fields, replace

import numpy as np
from scipy import sparse

from l1dist.linalg import shortlists
from l1dist.linalg.blocks import normalise
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.basis import Basis
from l1dist.models.labelling import blend, gaussians, spread
from l1dist.models.labelling.blend import SHARPNESS, in_margins, softmax
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.folds import Labels
from l1dist.models.labelling.kernel import Kernel
from l1dist.models.problem import Nodes, Pause, Problem, State
from l1dist.models.rows import uniform

Array = np.ndarray
Block = tuple[Shortlist, Array]

EXPERTS = ("graph", "graph ℓ1", "clouds", "clouds ℓ1", "kernel", "counts")
# U over the degree. Clouds overlap in the graph, and a low U would wear the small ones away.
PULLS = {"graph": 0.1, "clouds": 0.7}
# And at a given label, by default and if it is verified.
FIDELITY, VERIFIED = 0.1, 100.0
# In Y, a class with fewer labels is taken to be rarer by this power of the ratio.
RARITY = 0.6


@dataclass(frozen=True)
class Features:
    """The experts that read points. Global."""

    basis: Basis
    kernel: Kernel
    A: Array  # the clouds' log densities are A x + b, for a centred point x
    b: Array
    margins: Array

    def __call__(self, X: Array, shortlist: Shortlist) -> dict[str, Array]:
        X = self.basis.centred(X)
        clouds = shortlist.products(X, self.A) + shortlist.by_slot(self.b)
        scores = {"clouds": clouds, "kernel": self.kernel(X, shortlist)}
        return {n: in_margins(Z, m) for (n, Z), m in zip(scores.items(), self.margins, strict=True)}

    def arrays(self) -> dict[str, Array]:
        values = vars(self.basis) | vars(self.kernel) | {"A": self.A, "b": self.b}
        return {name: np.asarray(v) for name, v in values.items()} | {"margins": self.margins}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Features":
        basis, kernel = ({f.name: arrays[f.name] for f in fields(part)} for part in (Basis, Kernel))
        return cls(Basis(**basis), Kernel(**kernel), arrays["A"], arrays["b"], arrays["margins"])  # type: ignore[arg-type]


@dataclass(frozen=True)
class Lesson:
    """What some labels teach on the core. Nothing in it has been through ℓ1."""

    features: Features | None
    proposals: Block | None  # the kernel's likeliest classes, if blocks are not dense
    shortlist: Shortlist
    evidence: dict[str, Array]

    @classmethod
    def of(cls, core: Core, labels: Labels, tau: float, landmarks: int) -> "Lesson":
        nodes, basis, c = core.nodes, core.basis, labels.c
        if nodes.points is None or basis is None or core.coordinates is None:
            shortlist, graph = by_graph(nodes, core.levels, labels, tau, None)
            return cls(None, None, shortlist, {"graph": graph})
        X, taught = basis.centred(nodes.points.codes), labels.where(labels.sampled)
        votes = sparse.csr_array((taught.trust, (taught.nodes, taught.codes)), shape=(len(X), c))
        at = np.unique(taught.nodes)
        at = at[np.argsort(uniform(nodes.first[at], 0))]
        total = votes[at].sum(axis=1)
        Y, variance = sparse.diags_array(1 / total) @ votes[at], np.einsum("ij,ij->", X, X) / len(X)
        kernel, proposals = Kernel.fit(X[at], Y, total.clip(max=1), variance, landmarks), None
        if c > spread.DENSE_CLASSES:
            parts = np.array_split(X, len(X) // max(128, 2**20 // c) + 1)
            ids, scores = zip(
                *(shortlists.largest(kernel(part, Shortlist(c)), spread.LISTED) for part in parts),
                strict=True,
            )
            proposals = Shortlist(c, np.vstack(ids)), softmax(in_margins(np.vstack(scores)))
        shortlist, graph = by_graph(nodes, core.levels, labels, tau, proposals)
        A, b = gaussians.fit(core.coordinates, shortlist, graph, taught)
        features = Features(basis, kernel, A @ basis.axes.T, b, np.ones(2, np.float32))
        scores = shortlist.products(X, features.A) + shortlist.by_slot(b), kernel(X, shortlist)
        margins = np.array([blend.margin(Z) for Z in scores])
        clouds, by_kernel = map(in_margins, scores, margins)
        evidence = {"graph": graph, "clouds": clouds, "kernel": by_kernel}
        return cls(replace(features, margins=margins), proposals, shortlist, evidence)


def by_graph(
    nodes: Nodes, levels: list[Level], labels: Labels, tau: float, proposals: Block | None
) -> Block:
    """The evidence of the spread labels, each class having the same mass. Communicates."""
    graph, mine, c = nodes.graph, labels.local(nodes.graph), labels.c
    strength = mine.trust / np.bincount(labels.codes, labels.trust, c)[mine.codes]
    B = sparse.coo_array((strength, (mine.nodes, mine.codes)), shape=(graph.n, c))
    # A last step without the sources takes the peak off each label, which may be wrong.
    shortlist, S = spread.mass(graph, levels, B, tau)
    shortlist, S = shortlists.swept(graph, shortlist, S, shortlist.width)
    normalise(S)
    if shortlist.ids is not None:
        # A node lists its own label, and the likeliest classes of the graph and of the kernel.
        own = np.zeros((graph.n, 1), np.int32), np.zeros((graph.n, 1), np.float32)
        own[0][mine.nodes, 0], own[1][mine.nodes, 0] = mine.codes, 2
        blocks = [(shortlist, S), (Shortlist(c, own[0]), own[1]), *filter(None, [proposals])]
        listed = shortlists.merged(blocks, shortlist.width)[0]
        shortlist, S = listed, listed.taken(shortlist, S)
    np.log(S.clip(1e-6, out=S), out=S)
    sample = graph.comm.concatenate(S[uniform(nodes.first, 0) * graph.n_global < 4096])
    return shortlist, in_margins(S, min(float(blend.margin(sample)), SHARPNESS))


def with_l1(
    nodes: Nodes,
    shortlist: Shortlist,
    evidence: dict[str, Array],
    labels: Labels,
    problem: Problem,
    state: State,
    wanted: list[str],
) -> Generator[Pause, None, None]:
    """Add the evidence of the labels' counts, and of ℓ1 for the `wanted` experts. Communicates."""
    graph, mine = nodes.graph, labels.local(nodes.graph)
    counts = shortlist.by_slot(rarity(labels.trusted_counts))
    evidence["counts"] = np.broadcast_to(counts, evidence["graph"].shape)
    if nodes.points is None:
        # No other expert could restore a class that ℓ1 has worn away, so it is made rarer only
        # as far as its region says so too.
        sizes = nodes.sizes(shortlist.best(evidence["graph"]), labels.c) + 1
        counts = np.maximum(counts, shortlist.by_slot(rarity(sizes)))
    for name in wanted:
        if name not in state.arrays:
            Y = softmax(SHARPNESS * evidence[name] + RARITY * counts)
            Y[mine.nodes] *= 1 - mine.trust[:, None]
            np.add.at(Y, mine.nodes, mine.trust[:, None] * shortlist[mine.nodes].holds(mine.codes))
            U = np.float32(PULLS[name]) * graph.degree
            U[mine.nodes] = firmness(mine, problem) * graph.degree[mine.nodes]
            Q = yield from spread.l1(nodes, shortlist, U, normalise(Y), problem.stopping, state)
            state.arrays[name] = blend.of_probabilities(Q)
            del Q, Y
        evidence[f"{name} ℓ1"] = state.arrays[name]


def rarity(counts: Array) -> Array:
    return np.log(counts / counts.max(), dtype=np.float32)


def firmness(labels: Labels, problem: Problem) -> Array:
    fidelity = problem.fidelity or FIDELITY
    return np.where(labels.verified, max(VERIFIED, fidelity), fidelity).astype(np.float32)
