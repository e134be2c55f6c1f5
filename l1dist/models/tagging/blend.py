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

# The weights of `TagExperts.terms` where labels are too few to hold out.
DEFAULT = np.array([-1.0, 0, 0, 4, 0, 0.3, 0.5])
# Moving a weight by 1 from there must gain half this much log likelihood.
PULL = 1.0
# A tag's threshold, in log odds, is a level plus a tilt times the log of how common the tag is.
LEVELS = np.arange(-2.4, 0.5, 0.2)
TILTS = np.arange(0, 0.45, 0.1)
# Thresholds are compared on decisions blurred by this much, so that no single row decides.
BLUR = 0.15
# They maximise micro and macro F1 in these parts. Micro F1 alone would give up the rare tags.
AIM = np.array([1, 2])
# The least and the most often that a labelled row lacks a true tag. The same goes for false tags.
LEAST_ERROR = 0.01
MOST_ERROR = 0.3


@dataclass(frozen=True)
class TagBlend:
    """A tag's log odds are a weighted sum of terms, and it is given above its threshold."""

    weights: Array  # by term
    thresholds: Array  # by tag, in log odds
    curve: Array  # an offset and a slope for the log odds that a whole set is right

    @classmethod
    def fit(cls, listed: Shortlist, terms: Array, truth: Array, prior: Array) -> "TagBlend":
        """Fit on held-out rows, whose sets are `truth`. `terms` is row × slot × term."""
        right = sets.marks(listed, truth)
        counts = sets.counts(truth, listed.c)
        weights = _logistic(terms.reshape(-1, len(DEFAULT)), right.ravel(), DEFAULT)
        Z = terms @ weights

        def merit(thresholds: Array) -> float:
            found = expit((Z - listed.by_slot(thresholds)) / BLUR)
            return AIM @ f1(listed, found, right, counts)

        commonness = np.log(prior * prior.sum() / (prior @ prior))
        pairs = itertools.product(LEVELS[::-1], TILTS)
        thresholds = max((level + tilt * commonness for level, tilt in pairs), key=merit)

        mask = listed.by_slot(thresholds) < Z
        exact = ~sets.differ(sets.chosen(listed, mask, expit(Z), listed.width), truth)
        set_odds = np.column_stack([np.ones(len(Z)), _odds(Z, mask)])
        curve = _logistic(set_odds, exact, np.array([0.0, 1.0]))
        return cls(weights, thresholds.astype(np.float32), curve)

    @classmethod
    def default(cls, c: int) -> "TagBlend":
        """Return the blend of c tags for labels that are too few to hold out."""
        return cls(DEFAULT.astype(np.float32), np.zeros(c, np.float32), np.array([0.0, 1.0]))

    def imitated(self, terms: Array, Z: Array) -> "TagBlend":
        """Return the blend by which other `terms` give about Z, most closely where Z is unsure."""
        E = terms.reshape(-1, len(DEFAULT)).astype(float)
        z = Z.ravel()
        weighted, normal = _normal(E, z)
        step = np.linalg.solve(normal, weighted @ (z - E @ self.weights))
        return replace(self, weights=self.weights + np.float32(step))

    def odds(self, terms: Iterable[Array]) -> Array:
        """Return the log odds of each listed tag."""
        return np.asarray(sum(w * term for w, term in zip(self.weights, terms, strict=True)))

    def confidence(self, Z: Array, mask: Array) -> Array:
        """Return the chance that just the tags of `mask` are right. It is never 0."""
        offset, slope = self.curve
        chance = expit(offset + max(slope, 0.05) * _odds(Z, mask))
        return chance.clip(1e-6).astype(np.float32)


@dataclass(frozen=True)
class ErrorRates:
    """How the given tags err."""

    slope: float  # a tag's true log odds are slope × its held-out log odds + offset
    offset: float
    false: float  # the chance that a tag is given to a row that does not have it
    missing: float  # the chance that a row's true tag is not given


def error_rates(Z: Array, given: Array, c: int) -> ErrorRates:
    """Return the likeliest rates, from held-out log odds Z and the mask of the `given` tags."""
    z = Z.ravel().astype(float)
    y = given.ravel()

    def loss_and_gradient(values: Array) -> tuple[float, Array]:
        slope, offset = values[:2]
        false, missing = np.exp(values[2:])
        shift = values[:2] - (1, 0)
        p = expit(slope * z + offset)
        seen = false + (1 - false - missing) * p
        loss = PULL * shift @ shift / 2 - np.log(np.where(y, seen, 1 - seen)).sum()

        rate = np.where(y, -1 / seen, 1 / (1 - seen))
        by_odds = rate * (1 - false - missing) * p * (1 - p)
        gradient = by_odds @ z, by_odds.sum(), false * rate @ (1 - p), -missing * rate @ p
        return loss, np.add(gradient, [*PULL * shift, 0, 0])

    log_rates = np.log([(LEAST_ERROR / c, MOST_ERROR / 2), (LEAST_ERROR, MOST_ERROR)])
    bounds = [(1, 10), (-10, 10), *log_rates]
    found = minimize(loss_and_gradient, [1, 0, *log_rates[:, 0]], jac=True, bounds=bounds).x
    return ErrorRates(*found[:2], *np.exp(found[2:]))


def f1(listed: Shortlist, found: Array, right: Array, counts: Array) -> tuple[float, float]:
    """Return the micro F1, and the macro F1 over the tags that occur.

    `found` and `right` are masks of slots. `counts` are of the true tags, listed or not.
    """
    ids = listed.classes(len(found)).ravel()
    hits = np.bincount(ids, (found * right).ravel(), listed.c)
    said = np.bincount(ids, found.ravel(), listed.c)
    micro = 2 * hits.sum() / max(said.sum() + counts.sum(), 1)
    each = (2 * hits / (said + counts).clip(1))[counts > 0]
    return micro, each.sum() / max(len(each), 1)


def jointly(Z: Array, mask: Array) -> Array:
    """Return the chance of each row's set, if its tags were independent."""
    return np.exp(log_expit(np.where(mask, Z, -Z)).sum(axis=1, dtype=float))


def _odds(Z: Array, mask: Array) -> Array:
    return logit(jointly(Z, mask).clip(1e-9, 1 - 1e-6))


def _logistic(E: Array, y: Array, default: Array) -> Array:
    """Return the weights of a logistic regression of y on E, drawn toward `default`."""
    E = E.astype(float)

    def loss(w: Array) -> tuple[float, Array]:
        z = E @ w
        away = w - default
        value = PULL * away @ away / 2 - log_expit(np.where(y, z, -z)).sum()
        return value, (expit(z) - y) @ E + PULL * away

    found = minimize(loss, default, jac=True, hess=lambda w: _normal(E, E @ w)[1], method="dogleg")
    return found.x.astype(np.float32)


def _normal(E: Array, z: Array) -> tuple[Array, Array]:
    """Return Eᵀ, with each entry weighted by how unsure its log odds z are, and the Hessian."""
    weighted = E.T * (expit(z) * expit(-z) + 1e-4)
    return weighted, weighted @ E + PULL * np.eye(E.shape[1])
