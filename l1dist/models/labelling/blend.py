"""How much to believe each expert and each label, from the folds. Nothing here communicates."""

from dataclasses import dataclass

import numpy as np

from l1dist.models.labelling import ensemble, experts, likelihood, shares
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.cross_validation import Fold, Terms
from l1dist.models.labelling.experts.expert import Conditions
from l1dist.models.labelling.likelihood import Comparison
from l1dist.models.problem import Problem

Array = np.ndarray

# The classes' borders count as straight if the clouds cut at most the first multiple of what the
# graph's own borders cut, and as curved from the second on.
CUT_RATIOS = (1.3, 1.8)
# The graph's ℓ1 term has at least this weight, so that it breaks ties.
LEAST_GRAPH_WEIGHT = 0.05


@dataclass(frozen=True)
class Blend:
    """A class's log odds are the sum of the terms times their `weights`, plus its offset."""

    weights: dict[str, float]  # by the names of `ensemble.terms`
    offsets: Array  # by class
    noise: float  # the chance that a label names a class at random
    evident_noise: float  # one standard error less, for figures that must not flatter
    bar: float  # how many times as likely as a given label another class must be to overrule it
    trust: Array  # by label: the chance that it is right


def fit(folds: list[Fold], core: Core, apart: float, problem: Problem) -> Blend:
    """Return the blend that best explains the held-out labels.

    `apart` says how far the labelled rows lie apart from the others, as one batch of cells does.
    """
    labels = core.labels
    conditions = Conditions(_straightness(folds, core, apart), labels.counts.mean())
    compared = Comparison.joined([fold.compared for fold in folds])
    found = likelihood.fit(compared, labels.c, _default_weights(conditions))

    weights = dict(zip(ensemble.terms(), found.weights, strict=True))
    # Held-out labels of one region have labelled neighbours, which other rows lack.
    graph_l1 = ensemble.l1_term("graph")
    weights["graph"] *= 1 - apart
    weights[graph_l1] = max(weights[graph_l1] * (1 - apart), LEAST_GRAPH_WEIGHT)
    weights = {name: np.float32(np.round(weight, 2)) for name, weight in weights.items()}

    places = np.concatenate([fold.places for fold in folds])
    trust = labels.trust.copy()
    trust[places] = likelihood.trust(found.support, found.noise, labels.c, likelihood.STANDING)
    trust = np.maximum(trust, labels.fidelity(problem.fidelity).clip(0.01, 1))

    offsets = np.zeros(labels.c, np.float32)
    if problem.shares is not None:
        offsets[:] = np.log(problem.shares / labels.counts * len(labels.rows) + 1e-6)
    elif not apart:  # a shift of batch would pass for one of shares
        offsets[:] = _share_offsets(folds, core, weights)
    return Blend(weights, offsets, found.noise, found.evident_noise, found.bar, trust)


def _straightness(folds: list[Fold], core: Core, apart: float) -> float:
    """Return 1 if straight borders suit the classes, 0 if they do not, or a value between."""
    if core.nodes.points is None:
        return 0
    if apart:  # the graph says nothing between batches
        return 1
    degree = core.nodes.graph.degree
    stray = min(np.median(degree), 1e-3 * degree.sum())  # a few stray edges say nothing
    graph_cut = np.mean([fold.graph_cut for fold in folds]) + stray
    cloud_cut = np.mean([fold.cloud_cut for fold in folds]) + stray
    return np.interp(cloud_cut / graph_cut, CUT_RATIOS, (1, 0))


def _default_weights(conditions: Conditions) -> Array:
    """Return the default weight of each term, in the order of `ensemble.terms`."""
    weights = {ensemble.COUNTS: conditions.between(straight=1, curved=1)}
    for expert in experts.kinds():
        weights[expert.name] = expert.default_weight(conditions)
        weights[ensemble.l1_term(expert.name)] = expert.default_l1_weight(conditions)
    return np.array([weights[name] for name in ensemble.terms()], float)


def _share_offsets(folds: list[Fold], core: Core, weights: dict[str, float]) -> Array:
    """Return the log of each class's share of the rows over its share of the labels."""
    labels = core.labels
    places = np.concatenate([fold.places for fold in folds])
    rows = np.concatenate([fold.unlabelled_rows for fold in folds])
    none = np.zeros(labels.c, np.float32)
    if not len(places) or not len(rows):
        return none
    held = Terms.joined([fold.held for fold in folds])
    unlabelled = Terms.joined([fold.unlabelled for fold in folds])
    of_held = held.shortlist.matrix(held.probabilities(weights, none))
    of_unlabelled = unlabelled.shortlist.matrix(unlabelled.probabilities(weights, none))
    return shares.shift(of_held, labels.codes[places], of_unlabelled, rows, labels.counts)
