"""How much to believe each expert. Nothing here communicates.

An expert's evidence is log odds against a node's best class, in units of the median margin between
the two best, so that one set of default weights suits any data.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize

from l1dist.linalg.blocks import normalise, row_max
from l1dist.linalg.shortlists import Shortlist

Array = np.ndarray

# No class is more than this many margins behind, so that one expert cannot veto the others.
DEPTH = 6.0
# Evidence becomes probabilities at this many nats a margin, and they become evidence above a floor.
SHARPNESS, FLOOR = 3.0, 0.01
# Moving log(weight + ½) by 1 from its default must gain half this much log likelihood.
PULL = 6.0
# Weights are fitted to log(probability + this), which follows accuracy, not the worst misses.
LENIENCE = 0.2
# A weak model looks like wrong labels, so their share has a prior, which peaks at the first.
USUAL_WRONG, MOST_WRONG = 0.1, 0.6


def softmax(Z: Array) -> Array:
    """By row, in place."""
    Z -= row_max(Z)[:, None]
    # Lower values would be denormal numbers, which are slow.
    return normalise(np.exp(np.maximum(Z, -30, out=Z), out=Z))


def margin(Z: Array) -> np.float32:
    top = np.sort(Z[:: len(Z) // 4096 + 1], axis=1)[:, -2:]
    return np.float32(max(np.median(top[:, -1] - top[:, 0]), 1e-3))


def in_margins(Z: Array, unit: float | np.floating | Array | None = None) -> Array:
    """Scores as evidence, in place."""
    Z /= margin(Z) if unit is None else unit
    Z -= row_max(Z)[:, None]
    return np.maximum(Z, -DEPTH, out=Z)


def of_probabilities(Q: Array) -> Array:
    return np.log(Q.clip(0) + FLOOR) / SHARPNESS


@dataclass(frozen=True)
class Opinions:
    """The experts' evidence on some nodes: node × slot × expert."""

    shortlist: Shortlist
    evidence: Array

    @classmethod
    def joined(cls, parts: list["Opinions"]) -> "Opinions":
        first, evidence = parts[0].shortlist, np.concatenate([part.evidence for part in parts])
        ids = [part.shortlist.classes(len(part.evidence)) for part in parts]
        return cls(first if first.ids is None else Shortlist(first.c, np.vstack(ids)), evidence)

    def probabilities(self, weights: Array, offsets: Array) -> Array:
        return softmax(self.evidence @ weights + self.shortlist.by_slot(offsets))


def slots(shortlist: Shortlist, Z: Array, codes: Array) -> Array:
    """The mask of each label's slot. An unlisted class is as likely as the last listed one."""
    right = shortlist.holds(codes)
    missed = np.flatnonzero(~right.any(axis=1))
    right[missed, Z[missed].argmin(axis=1)] = True
    return right


def fit(held: Opinions, codes: Array, default: Array) -> tuple[Array, float]:
    """Weights ≥ 0 whose blend gives calibrated probabilities, and the share of wrong labels."""
    right, c = slots(held.shortlist, held.evidence @ default, codes), held.shortlist.c
    weights = _likeliest(held.evidence, right, c, default, LENIENCE)[0].astype(np.float32)
    scale, wrong = _likeliest((held.evidence @ weights)[..., None], right, c, np.array([0.7]), 0)
    return scale * weights, wrong


def _likeliest(
    evidence: Array, right: Array, c: int, default: Array, lenience: float
) -> tuple[Array, float]:
    """A wrong label names a class at random."""
    E = evidence.reshape(-1, len(default)).astype(float)

    def loss(values: Array) -> tuple[float, Array]:
        w, wrong = values[:-1], values[-1]
        P = softmax((E @ w).reshape(right.shape))
        p, away = P.sum(axis=1, where=right), np.log((w + 0.5) / (default + 0.5))
        likelihood = (1 - wrong) * p + wrong / c + lenience
        slope = (((1 - wrong) * p / likelihood)[:, None] * (P - right)).ravel() @ E
        gradient = np.append(slope + PULL * away / (w + 0.5), ((p - 1 / c) / likelihood).sum())
        gradient[-1] += 1 / USUAL_WRONG - 1 / wrong
        prior = PULL * away @ away / 2 + wrong / USUAL_WRONG - np.log(wrong)
        return prior - np.log(likelihood).sum(), gradient

    bounds = [(0, None)] * len(default) + [(1e-3, MOST_WRONG)]
    found = minimize(loss, np.append(default, USUAL_WRONG), jac=True, bounds=bounds, tol=1e-7).x
    return found[:-1], float(found[-1])


def trust(support: Array, wrong: float, c: int) -> Array:
    """The chance that a label is right, from the probability that the model gave it unseen."""
    chance = (1 - wrong + wrong / c) * support / ((1 - wrong) * support + wrong / c)
    return chance.astype(np.float32)
