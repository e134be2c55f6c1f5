"""From evidence to sets of tags, as fitted on held-out rows. Nothing here communicates."""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, log_expit, logit

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.tagging import sets

Array = np.ndarray

# The weights of `Lesson.terms` where labels are too few to hold out.
DEFAULT = np.array([-1.0, 0, 0, 4, 0, 0.3, 0.5])
# Moving a weight by 1 from there must gain half this much log likelihood.
PULL = 1.0
# A tag's threshold, in log odds, is a level plus a tilt times the log of how common the tag is.
LEVELS, TILTS = np.arange(-2.4, 0.5, 0.2), np.arange(0, 0.45, 0.1)
# Thresholds are compared on decisions blurred by this much, so that no single row decides.
BLUR = 0.15
# They maximise micro and macro F1 in these parts. Micro F1 alone would give up the rare tags.
AIM = np.array([1, 2])
# The least and the most often that a labelled row lacks a true tag. The same goes for false tags.
SLIPS = (0.01, 0.3)


@dataclass(frozen=True)
class Blend:
    weights: Array
    thresholds: Array  # by tag, in log odds
    curve: Array  # an offset and a slope for the log odds that a whole set is right

    @classmethod
    def fit(cls, listed: Shortlist, E: Array, truth: Array, prior: Array) -> "Blend":
        """E is row × slot × term."""
        right, counts = sets.marks(listed, truth), sets.counts(truth, listed.c)
        weights = _logistic(E.reshape(-1, len(DEFAULT)), right.ravel(), DEFAULT)
        Z, common = E @ weights, np.log(prior * prior.sum() / (prior @ prior))
        thresholds = max(
            (level + tilt * common for level, tilt in itertools.product(LEVELS[::-1], TILTS)),
            key=lambda t: AIM @ f1(listed, expit((Z - listed.by_slot(t)) / BLUR), right, counts),
        )
        mask = listed.by_slot(thresholds) < Z
        exact = ~sets.differ(sets.chosen(listed, mask, expit(Z), listed.width), truth)
        odds = np.column_stack([np.ones(len(Z)), _odds(Z, mask)])
        return cls(
            weights, thresholds.astype(np.float32), _logistic(odds, exact, np.array([0.0, 1.0]))
        )

    @classmethod
    def default(cls, c: int) -> "Blend":
        return cls(DEFAULT.astype(np.float32), np.zeros(c, np.float32), np.array([0.0, 1.0]))

    def imitated(self, E: Array, Z: Array) -> "Blend":
        """With the weights by which other terms E give about Z, most closely where it is unsure."""
        E, Z = E.reshape(-1, len(DEFAULT)).astype(float), Z.ravel()
        weighted, normal = _normal(E, Z)
        step = np.linalg.solve(normal, weighted @ (Z - E @ self.weights))
        return replace(self, weights=self.weights + np.float32(step))

    def odds(self, terms: Iterable[Array]) -> Array:
        """The log odds of each listed tag."""
        return np.asarray(sum(w * term for w, term in zip(self.weights, terms, strict=True)))

    def confidence(self, Z: Array, mask: Array) -> Array:
        """The chance that just the tags of `mask` are right. Only an unknown row has 0."""
        sure = expit(self.curve[0] + max(self.curve[1], 0.05) * _odds(Z, mask))
        return sure.clip(1e-6).astype(np.float32)


def slips(Z: Array, given: Array, c: int) -> Array:
    """How given tags err, from held-out log odds Z.

    The true tags' log odds are slope × Z + offset. A false one is given at one rate, and a true
    one is missing at another. Returns these four.
    """
    z, y = Z.ravel().astype(float), given.ravel()

    def loss(values: Array) -> tuple[float, Array]:
        (slope, offset), (false, missing) = values[:2], np.exp(values[2:])
        p, away = expit(slope * z + offset), values[:2] - (1, 0)
        seen = false + (1 - false - missing) * p
        rate = np.where(y, -1 / seen, 1 / (1 - seen))
        by_odds = rate * (1 - false - missing) * p * (1 - p)
        slopes = by_odds @ z, by_odds.sum(), false * rate @ (1 - p), -missing * rate @ p
        value = PULL * away @ away / 2 - np.log(np.where(y, seen, 1 - seen)).sum()
        return value, np.add(slopes, [*PULL * away, 0, 0])

    rates = np.log([(SLIPS[0] / c, SLIPS[1] / 2), SLIPS])
    bounds = [(1, 10), (-10, 10), *rates]
    found = minimize(loss, [1, 0, *rates[:, 0]], jac=True, bounds=bounds).x
    return np.append(found[:2], np.exp(found[2:]))


def f1(listed: Shortlist, found: Array, right: Array, counts: Array) -> tuple[float, float]:
    """Micro, and macro over the tags that occur. `counts` are of the true tags, listed or not."""
    ids = listed.classes(len(found)).ravel()
    hits, said = (np.bincount(ids, v.ravel(), listed.c) for v in (found * right, found))
    each = (2 * hits / (said + counts).clip(1))[counts > 0]
    return 2 * hits.sum() / max(said.sum() + counts.sum(), 1), each.sum() / max(len(each), 1)


def jointly(Z: Array, mask: Array) -> Array:
    """The chance of each row's set, if its tags were independent."""
    return np.exp(log_expit(np.where(mask, Z, -Z)).sum(axis=1, dtype=float))


def _odds(Z: Array, mask: Array) -> Array:
    return logit(jointly(Z, mask).clip(1e-9, 1 - 1e-6))


def _logistic(E: Array, y: Array, default: Array) -> Array:
    """Weights that are drawn toward `default`."""
    E = E.astype(float)

    def loss(w: Array) -> tuple[float, Array]:
        z, away = E @ w, w - default
        value = PULL * away @ away / 2 - log_expit(np.where(y, z, -z)).sum()
        return value, (expit(z) - y) @ E + PULL * away

    found = minimize(loss, default, jac=True, hess=lambda w: _normal(E, E @ w)[1], method="dogleg")
    return found.x.astype(np.float32)


def _normal(E: Array, z: Array) -> tuple[Array, Array]:
    """Eᵀ with each entry weighted by how unsure its log odds z are, and the normal matrix."""
    weighted = E.T * (expit(z) * expit(-z) + 1e-4)
    return weighted, weighted @ E + PULL * np.eye(E.shape[1])
