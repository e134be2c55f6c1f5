"""The labelling model: experts whose weights are fitted on held-out labels.

Folds run on the core, one to a rank. The graph itself is then solved once, on its shards.
"""

from collections.abc import Generator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from l1dist.linalg.blocks import normalise
from l1dist.linalg.hierarchy import Level
from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import batches, blend, experts, kernel, likelihood, shares, spread
from l1dist.models.labelling.blend import Opinions, softmax
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.experts import EXPERTS, Lesson
from l1dist.models.labelling.folds import Answer, Labels, Trials
from l1dist.models.labelling.likelihood import Comparison
from l1dist.models.problem import Nodes, Pause, Problem, State
from l1dist.models.rows import uniform

Array = np.ndarray

# The default weights of `EXPERTS` where clouds suit the data, and where they do not. The
# kernel's grows with the root of the labels a class.
WITH_FEATURES, GRAPH_ONLY = np.array([[0.4, 0.6, 1, 1, 0.25, 1], [0.4, 2.6, 0, 0, 0, 1]])
# They suit it if their borders cut at most the first multiple of what the spread's borders cut,
# and not at all from the second on: curved classes make straight borders dear.
CUT_RATIOS = (1.3, 1.8)
# A node's previous class gets these log odds more, so that near ties do not flip every night.
LOYALTY = 0.7
# Beyond the core, an expert with less than this share of the weight is not worth a second round of
# IRLS, and its plain evidence stands in.
SLIGHT = 0.03


@dataclass(frozen=True)
class Trial:
    """The experts without one fold: on its labels, and on a sample of the unlabelled nodes."""

    places: Array  # of those labels among all
    held: Opinions
    compared: Comparison
    others: Opinions
    rows: Array  # of each of the others
    cuts: Array  # of the spread's borders and of the clouds'
    classes: Array  # of the core's nodes, by the clouds


@dataclass(frozen=True)
class Blend:
    """Log odds are the experts' evidence times `weights`, plus `offsets` by class."""

    weights: Array
    offsets: Array
    wrong: float  # the share of wrong labels
    evident_noise: float
    bar: float
    trust: Array  # by label


def label(
    nodes: Nodes,
    levels: list[Level],
    core: Core,
    labels: Labels,
    before: Array | None,
    problem: Problem,
    state: State,
) -> Generator[Pause, None, Answer]:
    """`before` has each node's class in the previous result, or −1. Communicates."""
    graph, comm, c, points = nodes.graph, nodes.graph.comm, labels.c, nodes.points
    tau = spread.fading(labels.counts, graph.n_global)
    landmarks = kernel.most_landmarks(graph.n_global, points.dimensions if points else 0, c)
    teach = partial(Lesson.of, core, tau=tau, landmarks=landmarks)
    yield Pause("folds")
    tried = comm.each([partial(_trial, core, teach, fold, problem) for fold in labels.folds or [3]])
    apart = batches.separation(nodes, labels, tried[0].classes[core.place]) if points else 0
    (fitted,) = comm.each([partial(_fit, tried, core, apart, problem)])
    labels, weights = (
        replace(labels, trust=fitted.trust),
        dict(zip(EXPERTS, fitted.weights, strict=True)),
    )

    yield Pause("experts")
    lesson = proposals = None
    if points:
        taught = replace(core.labels, trust=fitted.trust)
        (lesson,) = comm.each([lambda: replace(teach(taught), evidence={})])
        if lesson.proposals:
            proposals = lesson.proposals[0][core.place], lesson.proposals[1][core.place]
    shortlist, S = experts.by_graph(nodes, levels, labels, tau, proposals)
    evidence, model = {"graph": S}, {}
    if points and lesson and lesson.features:
        evidence |= {name: np.empty_like(S) for name in ("clouds", "kernel")}
        for run, X in points.blocks():
            for name, Z in lesson.features(X, shortlist[run]).items():
                evidence[name][run] = Z
        model = lesson.features.arrays()
    wanted = ["graph", "clouds"][: 1 + (weights["clouds ℓ1"] > 0)]
    if graph.n_global > core.nodes.graph.n and len(wanted) > 1:
        lesser = min(wanted, key=lambda name: weights[f"{name} ℓ1"])
        if weights[f"{lesser} ℓ1"] < SLIGHT * fitted.weights[:-1].sum():
            wanted.remove(lesser)
            weights[lesser] += weights[f"{lesser} ℓ1"]
    yield from experts.with_l1(nodes, shortlist, evidence, labels, problem, state, wanted)
    state.arrays.clear()

    Z = np.zeros_like(S)
    for name in evidence:
        Z += weights[name] * evidence[name]
    if points:  # where no label reaches, the features decide
        lost = ~np.isin(
            nodes.component, comm.concatenate(nodes.component[labels.local(graph).nodes])
        )
        Z[lost] = 2 * evidence["clouds"][lost] + evidence["kernel"][lost] / 2
    del evidence, S
    offsets, loyal = fitted.offsets, None if before is None else shortlist.holds(before)
    if problem.shares is not None:
        offsets = shares.fitted_offsets(nodes, shortlist, Z, np.array(problem.shares))
    P = softmax(Z + shortlist.by_slot(offsets))
    _heed(P, shortlist, nodes, labels, fitted, problem)
    best = shortlist.best(P if loyal is None else np.where(loyal, np.exp(LOYALTY) * P, P))

    trials = Trials.none(len(labels.rows))
    for trial in tried:
        held = trial.held.probabilities(fitted.weights, offsets)
        trials.note(trial.places, labels.codes[trial.places], trial.held.shortlist, held)
    trials.weight[:] = np.exp(fitted.offsets[labels.codes])
    state.history.choices.append(_choice(fitted, trials, apart))
    offsets = offsets + weights["counts"] * experts.rarity(labels.trusted_counts)
    model |= {"weights": fitted.weights[:-1], "prior": offsets}
    return Answer(best, shortlist, P, P, trials, model, fitted.evident_noise, apart > 0)


def _trial(core: Core, teach: "partial[Lesson]", fold: int, problem: Problem) -> Trial:
    nodes, graph, labels = core.nodes, core.nodes.graph, core.labels
    training, places = labels.without(fold), np.flatnonzero(labels.fold == fold)
    lesson = teach(training)
    shortlist, evidence, cuts = lesson.shortlist, lesson.evidence, np.zeros(2)
    if lesson.features:
        around = shortlist.on(graph).walk(softmax(blend.SHARPNESS * evidence["clouds"]), 1)
        cuts = np.array([graph.cut(shortlist.best(Z)) for Z in (evidence["graph"], around)])
    else:
        reached = np.isin(nodes.component, nodes.component[training.nodes])
        places = places[reached[labels.nodes[places]]]
    wanted = [name for name in experts.PULLS if name in evidence and len(places)]
    for _ in experts.with_l1(nodes, shortlist, evidence, training, problem, State(), wanted):
        pass

    def on(at: Array) -> Opinions:
        none = np.zeros((len(at), shortlist.width), np.float32)
        blocks = [evidence[name][at] if name in evidence else none for name in EXPERTS]
        return Opinions(shortlist[at], np.stack(blocks, axis=2))

    classes = shortlist.best(evidence.get("clouds", evidence["graph"]))
    free = np.setdiff1d(np.arange(graph.n), labels.nodes)
    free = free[uniform(nodes.first[free], fold) * len(free) < max(4096, 4 * labels.c)]
    held = on(labels.nodes[places])
    compared = _compared(core, lesson, training, labels.where(places), held)
    return Trial(places, held, compared, on(free), nodes.rows[free], cuts, classes)


def _compared(
    core: Core, lesson: Lesson, training: Labels, held: Labels, opinions: Opinions
) -> Comparison:
    """The held-out labels beside their nodes' listed classes, and a sample of the others."""
    listed = opinions.shortlist
    if listed.ids is None:
        return Comparison.of(listed, listed.width, opinions.evidence, held.codes)

    # What came through the graph knows only the listed classes, so the others count as the last.
    unlisted = likelihood.unlisted_sample(listed, held.codes)
    evidence = np.repeat(opinions.evidence.min(axis=1, keepdims=True), unlisted.width, axis=1)
    evidence[..., EXPERTS.index("counts")] = unlisted.by_slot(experts.rarity(training.counts))
    slots = Shortlist(listed.c, np.hstack([listed.ids, unlisted.classes(len(held.codes))]))
    if lesson.features and core.nodes.points:
        for name, Z in lesson.features(core.nodes.points.take(held.nodes), slots).items():
            evidence[..., EXPERTS.index(name)] = Z[:, listed.width :]
    evidence = np.concatenate([opinions.evidence, evidence], axis=1)
    return Comparison.of(slots, listed.width, evidence, held.codes)


def _fit(tried: list[Trial], core: Core, apart: float, problem: Problem) -> Blend:
    labels, default = core.labels, GRAPH_ONLY
    if core.nodes.points:
        # A few stray edges say nothing, and no more does the graph between batches.
        stray = min(np.median(core.nodes.graph.degree), 1e-3 * core.nodes.graph.degree.sum())
        cuts = np.mean([trial.cuts for trial in tried], axis=0) + stray
        suit = 1 if apart else np.interp(cuts[1] / cuts[0], CUT_RATIOS, (1, 0))
        default = suit * WITH_FEATURES + (1 - suit) * GRAPH_ONLY
        default[4] *= np.sqrt(min(labels.counts.mean(), 256))
    places = np.concatenate([trial.places for trial in tried])
    held, codes = Opinions.joined([trial.held for trial in tried]), labels.codes[places]
    fit = likelihood.fit(Comparison.joined([trial.compared for trial in tried]), labels.c, default)
    weights, wrong = fit.weights, fit.noise
    # Held-out labels of one region have labelled neighbours, which other rows lack.
    weights[:2] *= 1 - apart
    weights[1] = max(weights[1], 0.05)  # the graph breaks ties
    weights, offsets = weights.round(2).astype(np.float32), np.zeros(labels.c, np.float32)
    P, trust = held.probabilities(weights, offsets), labels.trust.copy()
    trust[places] = likelihood.trust(fit.support, wrong, labels.c, likelihood.STANDING)
    trust = np.maximum(trust, experts.firmness(labels, problem).clip(0.01, 1))
    others, rows = Opinions.joined([t.others for t in tried]), np.hstack([t.rows for t in tried])
    if problem.shares is not None:
        offsets[:] = np.log(problem.shares / labels.counts * len(labels.rows) + 1e-6)
    elif len(places) and len(rows) and not apart:  # a shift of batch would pass for one of shares
        unlabelled = others.shortlist.matrix(others.probabilities(weights, offsets))
        offsets[:] = shares.shift(held.shortlist.matrix(P), codes, unlabelled, rows, labels.counts)
    return Blend(weights, offsets, wrong, fit.evident_noise, fit.bar, trust)


def _heed(
    P: Array, shortlist: Shortlist, nodes: Nodes, labels: Labels, fitted: Blend, problem: Problem
) -> None:
    """Give each labelled node's own label its chance of being right, and its fidelity besides."""
    mine = labels.local(nodes.graph)
    right, others = shortlist[mine.nodes].holds(mine.codes), P[mine.nodes]
    unheld = likelihood.trust(
        others.sum(axis=1, where=right), fitted.wrong, labels.c, likelihood.STANDING
    )
    trust = np.where(mine.fold < 0, unheld, mine.trust)
    k = fitted.bar / likelihood.STANDING
    trust = k * trust / (k * trust + (1 - trust))
    own = np.maximum(trust, experts.firmness(mine, problem).clip(max=1))[:, None]
    P[mine.nodes] = 0
    np.add.at(P, mine.nodes, own * right + (1 - own) * normalise(others * ~right))
    P[mine.nodes] = normalise(P[mine.nodes])


def _choice(fitted: Blend, trials: Trials, apart: float) -> str:
    parts = np.add.reduceat(fitted.weights[:5], [0, 2, 4]) / fitted.weights[:5].sum()
    return (
        "the graph, the clouds and the kernel get {:.0%}, {:.0%} and {:.0%} of the weight".format(
            *parts
        )
        + f", by {(trials.guess >= 0).sum():,} held-out labels"
        + ("; the labelled rows lie apart from the others, as one batch does" if apart else "")
    )
