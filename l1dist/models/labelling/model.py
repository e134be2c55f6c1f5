"""The labelling model: a blend of experts, whose weights are fitted on held-out labels.

Folds run on the core, one to a rank. The graph itself is then solved once, on its shards.
"""

from collections.abc import Generator
from dataclasses import replace
from functools import partial

import numpy as np

from l1dist.linalg.blocks import normalise
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import batches, blend, ensemble, experts, likelihood, shares, spread
from l1dist.models.labelling.blend import Blend
from l1dist.models.labelling.cross_validation import Fold, hold_out
from l1dist.models.labelling.ensemble import Ensemble, l1_term
from l1dist.models.labelling.evidence import lead, of_counts, softmax
from l1dist.models.labelling.experts.expert import Expert
from l1dist.models.labelling.experts.graph import GraphExpert
from l1dist.models.labelling.folds import EMPTY_FOLD, Guesses, Labels
from l1dist.models.labelling.task import PREVIOUS_BONUS, ClassEstimate, LabelTask
from l1dist.models.problem import Pause

Array = np.ndarray

# Beyond the core, an expert with less than this share of the weight is not worth a second round of
# IRLS, and its plain evidence stands in.
SLIGHT = 0.03


def estimate(task: LabelTask) -> Generator[Pause, None, ClassEstimate]:
    """Return the class of each node of this shard. Communicates."""
    nodes = task.nodes
    core = task.core
    problem = task.problem
    comm = nodes.graph.comm
    size = nodes.graph.n_global
    tau = spread.fading(task.labels.counts, size)

    # Cross-validation gives the experts' weights, the classes' shares and each label's trust.
    yield Pause("folds")
    numbers = task.labels.folds or [EMPTY_FOLD]
    folds = comm.each([partial(hold_out, fold, core, tau, size, problem) for fold in numbers])
    separation = 0.0
    if nodes.points is not None:
        separation = batches.separation(nodes, task.labels, folds[0].classes[core.place])
    fitted = comm.once(partial(blend.fit, folds, core, separation, problem))
    labels = replace(task.labels, trust=fitted.trust)

    # The experts are fitted again on all the labels, and score every node.
    yield Pause("experts")
    trained, shortlist, terms = _ask_experts(task, labels, tau)
    is_large = size > core.nodes.graph.n
    smoothed, weights = _worth_smoothing(trained, fitted.weights, is_large)
    # On a small graph the folds take most of the time, and a warm start would save little.
    earlier = task.shifts if is_large else None
    shifts = yield from ensemble.add_terms(
        terms, smoothed, nodes, shortlist, labels, problem, task.state, earlier
    )
    task.state.arrays.clear()

    # Their blend decides, together with the nodes' own labels and their previous classes.
    Z = _blended(task, trained, terms, weights)
    margin = _margin(Z, terms, weights)
    del terms
    offsets = fitted.offsets
    if problem.shares is not None:
        offsets = shares.fitted_offsets(nodes, shortlist, Z, np.array(problem.shares))
    P = softmax(Z + shortlist.by_slot(offsets))
    _weigh_own_labels(P, shortlist, labels.local(nodes.graph), fitted, problem.fidelity)
    best = _best_classes(task, shortlist, P)

    guesses = _held_out_guesses(folds, labels, fitted, offsets)
    task.state.history.choices.append(_describe(fitted, guesses, separation))
    stored = trained.arrays()
    stored["weights"] = np.array([fitted.weights[name] for name in ensemble.expert_terms()])
    stored["prior"] = offsets + weights[ensemble.COUNTS] * of_counts(labels.trusted_counts)
    carried = {}
    if is_large and nodes.points is not None:
        stored |= shifts.model(problem)
        carried = shifts.carried()
    return ClassEstimate(
        labels=best,
        shortlist=shortlist,
        Q=P,
        P=P,
        margin=margin,
        guesses=guesses,
        model=stored,
        carried=carried,
        noise=fitted.evident_noise,
        apart=separation > 0,
    )


def _ask_experts(
    task: LabelTask, labels: Labels, tau: float
) -> tuple[Ensemble, Shortlist, dict[str, Array]]:
    """Return the fitted experts, the nodes' shortlist and each expert's evidence. Communicates."""
    nodes = task.nodes
    core = task.core
    if nodes.points is None:  # the graph's expert is alone, and has nothing to fit
        shortlist, nearby = spread.evidence(nodes, task.levels, labels, tau, [])
        return Ensemble([GraphExpert()], None, {}), shortlist, {GraphExpert.name: nearby}

    def fit() -> tuple[Ensemble, list[spread.ListedBlock]]:
        trusted = replace(core.labels, trust=labels.trust)
        fitted = ensemble.fit(core, trusted, tau, nodes.graph.n_global)
        return fitted.ensemble, fitted.proposals

    trained, on_core = nodes.graph.comm.once(fit)
    proposals = [(listed[core.place], P[core.place]) for listed, P in on_core]
    shortlist, nearby = spread.evidence(nodes, task.levels, labels, tau, proposals)
    return trained, shortlist, trained.evidence_on(nodes, shortlist, nearby)


def _worth_smoothing(
    trained: Ensemble, weights: dict[str, float], is_large: bool
) -> tuple[list[Expert], dict[str, float]]:
    """Return the experts that get a round of IRLS, and the weights to use after that."""
    smoothed = [expert for expert in trained.experts if weights.get(l1_term(expert.name), 0) > 0]
    if not is_large or len(smoothed) < 2:
        return smoothed, weights
    least = min(smoothed, key=lambda expert: weights[l1_term(expert.name)])
    its_weight = weights[l1_term(least.name)]
    if its_weight >= SLIGHT * sum(weights[name] for name in ensemble.expert_terms()):
        return smoothed, weights
    others = [expert for expert in smoothed if expert is not least]
    return others, weights | {least.name: weights[least.name] + its_weight}


def _blended(
    task: LabelTask, trained: Ensemble, terms: dict[str, Array], weights: dict[str, float]
) -> Array:
    """Return the weighted sum of the terms. Communicates."""
    nodes = task.nodes
    Z = np.zeros_like(terms["graph"])
    for name, term in terms.items():
        Z += weights[name] * term
    if nodes.points is not None:  # where no label reaches, the features decide
        labelled = nodes.component[task.labels.local(nodes.graph).nodes]
        unreached = ~np.isin(nodes.component, nodes.graph.comm.concatenate(labelled))
        Z[unreached] = 0
        for expert in trained.experts:
            Z[unreached] += expert.unreached_weight * terms[expert.name][unreached]
    return Z


def _margin(Z: Array, terms: dict[str, Array], weights: dict[str, float]) -> Array:
    """Return how far each node is from a border, by the blend Z and the kernel in equal parts.

    The kernel has a say of its own because it is the expert that a new label teaches most.
    """
    evidence = Z / sum(weights[name] for name in ensemble.expert_terms())
    if "kernel" in terms and weights["kernel"] > 0:
        evidence += terms["kernel"]
        evidence /= 2
    return lead(evidence)


def _weigh_own_labels(
    P: Array, shortlist: Shortlist, mine: Labels, fitted: Blend, fidelity: float | None
) -> None:
    """Give each labelled node's own label its chance of being right, in P."""
    is_label = shortlist[mine.nodes].holds(mine.codes)
    blended = P[mine.nodes]
    support = blended.sum(axis=1, where=is_label)
    never_held = likelihood.trust(support, fitted.noise, mine.c, likelihood.STANDING)
    trust = np.where(mine.fold < 0, never_held, mine.trust)

    # So far a label's odds count STANDING times, which suits fitting the experts. Count them `bar`
    # times instead, so that only a class that is `bar` times as likely overrules the label.
    factor = fitted.bar / likelihood.STANDING
    trust = factor * trust / (factor * trust + (1 - trust))
    own = np.maximum(trust, mine.fidelity(fidelity).clip(max=1))[:, None]

    # Copies share a node, where each of their labels has a say.
    P[mine.nodes] = 0
    np.add.at(P, mine.nodes, own * is_label + (1 - own) * normalise(blended * ~is_label))
    P[mine.nodes] = normalise(P[mine.nodes])


def _best_classes(task: LabelTask, shortlist: Shortlist, P: Array) -> Array:
    """Return each node's likeliest class. In a near tie it is the one that the node had before."""
    if task.previous is None:
        return shortlist.best(P)
    before = np.full(len(P), -1, np.int32)
    before[task.previous.nodes] = task.previous.codes
    return shortlist.best(np.where(shortlist.holds(before), np.exp(PREVIOUS_BONUS) * P, P))


def _held_out_guesses(folds: list[Fold], labels: Labels, fitted: Blend, offsets: Array) -> Guesses:
    """Return what the blend says of each label from the fold that held it out."""
    guesses = Guesses.none(len(labels.rows))
    for fold in folds:
        P = fold.held.probabilities(fitted.weights, offsets)
        guesses.record(fold.places, labels.codes[fold.places], fold.held.shortlist, P)
    guesses.weight[:] = np.exp(fitted.offsets[labels.codes])
    return guesses


def _describe(fitted: Blend, guesses: Guesses, separation: float) -> str:
    """Return the log's line about the experts' weights."""
    total = sum(fitted.weights[name] for name in ensemble.expert_terms())
    parts = []
    for expert in experts.kinds():
        weight = sum(fitted.weights[name] for name in ensemble.terms_of(expert))
        if weight > 0:
            parts.append(f"{weight / total:.0%} on {expert.description}")
    line = f"a row's class rests {', '.join(parts)}"
    if guesses.tried.any():
        line += f", which did best on {guesses.tried.sum():,} held-out labels"
    if separation > 0:
        line += "; the labelled rows lie apart from the others, as one batch does"
    return line
