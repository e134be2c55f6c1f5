"""All the experts together: fitting them, and gathering their evidence.

The blend is a weighted sum of terms. Each expert gives one, and those with an `l1_fidelity` give a
second, which the ℓ1 problem has smoothed. A last term is the log of each class's count of labels.
The same code runs on the core and on shards.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace

import numpy as np

from l1dist.linalg import shortlists
from l1dist.linalg.blocks import normalise
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.basis import Basis
from l1dist.models.labelling import evidence, experts, spread, warm_start
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.evidence import SHARPNESS, in_margins, softmax
from l1dist.models.labelling.experts.expert import Expert, Query, Training
from l1dist.models.labelling.folds import Labels
from l1dist.models.labelling.spread import ListedBlock
from l1dist.models.labelling.warm_start import Shifts
from l1dist.models.problem import Arrays, Nodes, Pause, Problem, State

Array = np.ndarray

COUNTS = "counts"
# In the ℓ1 problem's Y, a class with fewer labels is taken to be rarer by this power of the ratio.
RARITY = 0.6


def l1_term(name: str) -> str:
    """Return the name of the term that is an expert's smoothed evidence."""
    return f"{name} ℓ1"


def terms_of(expert: type[Expert]) -> list[str]:
    """Return the names of the terms that an expert gives."""
    if expert.l1_fidelity is None:
        return [expert.name]
    return [expert.name, l1_term(expert.name)]


def expert_terms() -> list[str]:
    """Return the names of all the experts' terms, in the order in which weights are stored."""
    return [term for expert in experts.kinds() for term in terms_of(expert)]


def terms() -> list[str]:
    """Return the names of all the terms of the blend."""
    return [*expert_terms(), COUNTS]


@dataclass(frozen=True)
class Ensemble:
    """Fitted experts. Every rank holds the same."""

    experts: list[Expert]
    basis: Basis | None  # None if the job has no features
    margins: dict[str, np.float32]  # the unit of each expert that reads points

    def evidence(self, shortlist: Shortlist, X: Array | None, nearby: Array) -> dict[str, Array]:
        """Return each expert's evidence on rows with the points X and the graph's `nearby`."""
        if self.basis is not None and X is not None:
            X = self.basis.centred(X)
        query = Query(shortlist, X, nearby)
        found = {expert.name: expert.scores(query) for expert in self.experts}
        for name, margin in self.margins.items():
            found[name] = in_margins(found[name], margin)
        return found

    def evidence_on(self, nodes: Nodes, shortlist: Shortlist, nearby: Array) -> dict[str, Array]:
        """Return each expert's evidence on all the nodes of a shard, read block by block."""
        assert nodes.points is not None
        found = {}
        for expert in self.experts:
            if expert.uses_points:
                found[expert.name] = np.empty_like(nearby)
            else:
                found[expert.name] = expert.scores(Query(shortlist, None, nearby))
        for run, X in nodes.points.blocks():
            block = self.evidence(shortlist[run], X, nearby[run])
            for name in self.margins:
                found[name][run] = block[name]
        return found

    def arrays(self) -> dict[str, Array]:
        """Return what a result stores. Without features that is nothing."""
        if self.basis is None:
            return {}
        stored = self.basis.arrays()
        for expert in self.experts:
            stored |= expert.arrays()
        return stored | {"margins": np.array(list(self.margins.values()))}

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> "Ensemble":
        """Return the ensemble of a stored result, which lacks any expert that was added later."""
        weighted = expert_terms()[: len(arrays["weights"])]
        fitted = [kind.from_arrays(arrays) for kind in experts.kinds() if kind.name in weighted]
        names = [expert.name for expert in fitted if expert.uses_points]
        margins = dict(zip(names, arrays["margins"], strict=True))
        return cls(fitted, Basis.from_arrays(arrays), margins)


@dataclass(frozen=True)
class CoreFit:
    """An ensemble, and what it says of the core's nodes before any smoothing."""

    ensemble: Ensemble
    proposals: list[ListedBlock]  # each proposing expert's likeliest classes, among many classes
    shortlist: Shortlist
    evidence: dict[str, Array]


def fit(core: Core, labels: Labels, tau: float, graph_size: int) -> CoreFit:
    """Fit every expert that the job can use on `labels`, which lie on the core."""
    X = None
    if core.basis is not None and core.nodes.points is not None:
        X = core.basis.centred(core.nodes.points.codes)
    kinds = [kind for kind in experts.kinds() if X is not None or not kind.uses_points]
    training = Training(core, labels, Query(Shortlist(labels.c), X), graph_size)

    # The experts that propose classes come first, since the nodes' shortlists depend on them.
    fitted = {kind.name: kind.fit(training) for kind in kinds if kind.proposes_classes}
    proposals = []
    if X is not None and labels.c > spread.DENSE_CLASSES:
        proposals = [_proposals(expert, X, labels.c) for expert in fitted.values()]
    shortlist, nearby = spread.evidence(core.nodes, core.levels, labels, tau, proposals)
    training = replace(training, nodes=Query(shortlist, X, nearby))
    fitted |= {kind.name: kind.fit(training) for kind in kinds if not kind.proposes_classes}

    members = [fitted[kind.name] for kind in kinds]
    found = {expert.name: expert.scores(training.nodes) for expert in members}
    margins = {kind.name: evidence.margin(found[kind.name]) for kind in kinds if kind.uses_points}
    for name, margin in margins.items():
        found[name] = in_margins(found[name], margin)
    return CoreFit(Ensemble(members, core.basis, margins), proposals, shortlist, found)


def _proposals(expert: Expert, X: Array, c: int) -> ListedBlock:
    """Return the classes that an expert scores highest at each point, with their probabilities."""
    rows_at_once = max(128, 2**20 // c)
    ids = []
    scores = []
    for part in np.array_split(X, len(X) // rows_at_once + 1):
        best, highest = shortlists.largest(expert.scores(Query(Shortlist(c), part)), spread.LISTED)
        ids.append(best)
        scores.append(highest)
    return Shortlist(c, np.vstack(ids)), softmax(in_margins(np.vstack(scores)))


def add_terms(
    found: dict[str, Array],
    smoothed: list[Expert],
    nodes: Nodes,
    shortlist: Shortlist,
    labels: Labels,
    problem: Problem,
    state: State,
    earlier: Shifts | None = None,
) -> Generator[Pause, None, Shifts]:
    """Add the term of the counts to `found`, and the ℓ1 terms of `smoothed`. Communicates.

    The ℓ1 problems start from the `earlier` shifts, and their own are returned.
    """
    graph = nodes.graph
    mine = labels.local(graph)
    rarity = shortlist.by_slot(evidence.of_counts(labels.trusted_counts))
    found[COUNTS] = np.broadcast_to(rarity, found["graph"].shape)
    if nodes.points is None:
        # No other expert could restore a class that ℓ1 has worn away, so it is made rarer only
        # as far as its region says so too.
        sizes = nodes.sizes(shortlist.best(found["graph"]), labels.c) + 1
        rarity = np.maximum(rarity, shortlist.by_slot(evidence.of_counts(sizes)))

    shifts = {}
    for expert in smoothed:
        shift_name = f"{expert.name} shift"
        if expert.name not in state.arrays:  # a resumed solve may have it already
            Y = softmax(SHARPNESS * found[expert.name] + RARITY * rarity)
            Y[mine.nodes] *= 1 - mine.trust[:, None]
            given = mine.trust[:, None] * shortlist[mine.nodes].holds(mine.codes)
            np.add.at(Y, mine.nodes, given)
            U = np.float32(expert.l1_fidelity) * graph.degree
            U[mine.nodes] = mine.fidelity(problem.fidelity) * graph.degree[mine.nodes]
            normalise(Y)
            shift = earlier.of(expert.name, shortlist) if earlier else None
            Q = yield from spread.l1(nodes, shortlist, U, Y, problem.stopping, state, shift)
            state.arrays[expert.name] = evidence.of_probabilities(Q)
            state.arrays[shift_name] = warm_start.rounded(np.subtract(Q, Y, out=Q))
            del Q, Y, shift
        found[l1_term(expert.name)] = state.arrays[expert.name]
        shifts[expert.name] = state.arrays[shift_name]
    return Shifts(shortlist, shifts)
