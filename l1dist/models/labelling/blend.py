"""How much to believe each expert and each label, from the folds. Nothing here communicates."""

from dataclasses import dataclass

import numpy as np

from l1dist.models.labelling import conditions, ensemble, experts, likelihood, shares
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.cross_validation import Fold, Terms
from l1dist.models.labelling.experts.expert import Conditions
from l1dist.models.labelling.likelihood import Comparison
from l1dist.models.problem import Problem

Array = np.ndarray

# The graph's ℓ1 term has at least this weight, so that it breaks ties.
LEAST_GRAPH_WEIGHT = 0.05
# Labels that crowd this much toward the borders were chosen there, and say nothing of shares.
CROWDED = 0.05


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
    defaults = _default_weights(conditions.of(folds, core, apart))
    compared = Comparison.joined([fold.compared for fold in folds])
    places = np.concatenate([fold.places for fold in folds])
    found = likelihood.fit(compared, labels.c, defaults, labels.unchosen[places])

    weights = dict(zip(ensemble.terms(), found.weights, strict=True))
    # Held-out labels of one region have labelled neighbours, which other rows lack.
    graph_l1 = ensemble.l1_term("graph")
    weights["graph"] *= 1 - apart
    weights[graph_l1] = max(weights[graph_l1] * (1 - apart), LEAST_GRAPH_WEIGHT)
    weights = {name: np.float32(np.round(weight, 2)) for name, weight in weights.items()}

    trust = labels.trust.copy()
    trust[places] = likelihood.trust(found.support, found.noise, labels.c, likelihood.STANDING)
    trust = np.maximum(trust, labels.fidelity(problem.fidelity).clip(0.01, 1))

    offsets = np.zeros(labels.c, np.float32)
    if problem.shares is not None:
        offsets[:] = np.log(problem.shares / labels.counts * len(labels.rows) + 1e-6)
    elif not apart:  # a shift of batch would pass for one of shares
        offsets[:] = _share_offsets(folds, core, weights)
    return Blend(weights, offsets, found.noise, found.evident_noise, found.bar, trust)


def _default_weights(found: Conditions) -> Array:
    """Return the default weight of each term, in the order of `ensemble.terms`."""
    weights = {ensemble.COUNTS: 1.0}
    for expert in experts.kinds():
        weights[expert.name] = expert.default_weight(found)
        weights[ensemble.l1_term(expert.name)] = expert.default_l1_weight(found)
    return np.array([weights[name] for name in ensemble.terms()], float)


def _share_offsets(folds: list[Fold], core: Core, weights: dict[str, float]) -> Array:
    """Return the log odds that make up for the classes' having other shares than their labels.

    A label that was chosen for its row's place says as much about that place as any other, so it
    calls for no offset. Only the other labels show the shares, and the offsets count for their
    part of all the labels.
    """
    labels = core.labels
    places = np.concatenate([fold.places for fold in folds])
    rows = np.concatenate([fold.unlabelled_rows for fold in folds])
    none = np.zeros(labels.c, np.float32)
    if not len(places) or not len(rows):
        return none
    sample = labels.where(labels.unchosen)
    in_sample = labels.unchosen[places]
    held = Terms.joined([fold.held for fold in folds]).where(in_sample)
    unlabelled = Terms.joined([fold.unlabelled for fold in folds])
    P_held = held.probabilities(weights, none)
    P_unlabelled = unlabelled.probabilities(weights, none)
    offsets = shares.shift(
        held.shortlist.matrix(P_held),
        labels.codes[places[in_sample]],
        unlabelled.shortlist.matrix(P_unlabelled),
        rows,
        sample.counts,
    )
    # Answers often come back with no mark of their origin, but their small margins give them away.
    crowding = shares.border_crowding(held.shortlist, P_held, unlabelled.shortlist, P_unlabelled)
    return offsets * np.mean(~labels.chosen) * np.interp(crowding, (0, CROWDED), (1, 0))
