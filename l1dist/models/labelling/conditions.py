"""What kind of classes the folds show, which sets the experts' default weights.

A few dozen held-out labels cannot fit six weights, but they can answer two questions. Do the
classes follow the data's clusters at all? And if so, are their borders straight or curved?
"""

import numpy as np

from l1dist.models.labelling import ensemble
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.cross_validation import Fold, Terms
from l1dist.models.labelling.experts.expert import Conditions

# The borders count as straight if the clouds cut at most the first multiple of what the graph's
# own borders cut, and as curved from the second on.
CUT_RATIOS = (1.3, 1.8)
# An expert is unproven if it beats chance on the held-out labels by at most the first number of
# standard errors, and proven from the second on.
PROOF = (1.5, 3.0)
# Unproven clouds count for nothing if they miss this share of their own labels, beyond chance.
MOST_MISSES = 0.3


def of(folds: list[Fold], core: Core, apart: float) -> Conditions:
    """Return the conditions. `apart` says how far the labelled rows lie from the others."""
    c = core.labels.c
    labels_a_class = core.labels.counts.mean()
    if core.nodes.points is None:
        return Conditions(0, labels_a_class)
    if apart:  # the graph says nothing between batches
        return Conditions(1, labels_a_class)

    # Where a few labels spread, their borders are always cheap. That shows curved classes only if
    # the graph also gets the held-out labels right.
    graph_proof = _proof("graph", folds, core)
    straightness = 1 - graph_proof * _curvedness(folds, core)
    doubt = 1 - max(graph_proof, _proof("clouds", folds, core))
    misses = np.mean([fold.cloud_misses for fold in folds]) * c / max(c - 1, 1)
    contradiction = np.interp(misses, (0, MOST_MISSES), (0, 1))
    return Conditions(straightness, labels_a_class, doubt, 1 - doubt * contradiction)


def _curvedness(folds: list[Fold], core: Core) -> float:
    """Return 1 if the clouds' straight borders cut far more edges than the graph's, down to 0."""
    degree = core.nodes.graph.degree
    stray = min(np.median(degree), 1e-3 * degree.sum())  # a few stray edges say nothing
    graph_cut = np.mean([fold.graph_cut for fold in folds]) + stray
    cloud_cut = np.mean([fold.cloud_cut for fold in folds]) + stray
    return np.interp(cloud_cut / graph_cut, CUT_RATIOS, (0, 1))


def _proof(term: str, folds: list[Fold], core: Core) -> float:
    """Return 1 if a term surely beats chance on the held-out labels, down to 0 if it does not.

    With no held-out labels nothing speaks against it, and the result is 1.
    """
    c = core.labels.c
    codes = core.labels.codes[np.concatenate([fold.places for fold in folds])]
    n = len(codes)
    if not n:
        return 1
    held = Terms.joined([fold.held for fold in folds])
    guesses = held.shortlist.best(held.evidence[..., ensemble.terms().index(term)])
    by_chance = np.bincount(guesses, minlength=c) @ np.bincount(codes, minlength=c) / n**2
    kappa = (np.mean(guesses == codes) - by_chance) / max(1 - by_chance, 1e-9)
    return np.interp(kappa * np.sqrt(n * (c - 1)), PROOF, (0, 1))
