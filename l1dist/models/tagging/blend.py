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
# Moving a weight by 1 must gain half the first much log likelihood, and a tag's offset the second.
PULLS = (1.0, 8.0)
# A tag's threshold, in log odds, is a level plus a tilt times the log of how common the tag is.
LEVELS, TILTS = np.arange(-2.4, 0.5, 0.2), np.arange(0, 0.45, 0.1)
# Thresholds are compared on decisions blurred by this much, so that no single row decides.
BLUR = 0.15


@dataclass(frozen=True)
class Blend:
    weights: Array
    offsets: Array  # by tag
    thresholds: Array  # by tag, in log odds
    curve: Array  # an offset and a slope for the log odds that a whole set is right

    @classmethod
    def fit(cls, listed: Shortlist, E: Array, truth: Array, prior: Array) -> "Blend":
        """E is row × slot × term. The thresholds give the highest sum of micro and macro F1."""
        c, ids, right = listed.c, listed.classes(len(E)), sets.marks(listed, truth)
        flat = E.reshape(-1, len(DEFAULT))
        weights, offsets = _logistic(flat, right.ravel(), DEFAULT, ids.ravel(), c)
        Z, counts = E @ weights + listed.by_slot(offsets), sets.counts(truth, c)
        common = np.log(prior * prior.sum() / (prior @ prior))
        thresholds = max(
            (level + tilt * common for level, tilt in itertools.product(LEVELS[::-1], TILTS)),
            key=lambda t: sum(f1(listed, expit((Z - listed.by_slot(t)) / BLUR), right, counts)),
        )
        mask = Z > listed.by_slot(thresholds)
        exact = ~sets.differ(sets.chosen(listed, mask, expit(Z), listed.width), truth)
        odds = np.column_stack([np.ones(len(Z)), _odds(Z, mask)])
        curve = _logistic(odds, exact, np.array([0.0, 1.0]), np.zeros(len(Z), int), 1)
        return cls(weights, offsets, thresholds, curve[0] + [curve[1][0], 0])

    @classmethod
    def default(cls, c: int) -> "Blend":
        none = np.zeros(c, np.float32)
        return cls(DEFAULT.astype(np.float32), none, none, np.array([0.0, 1.0]))

    def imitated(self, E: Array, Z: Array) -> "Blend":
        """With the weights by which other terms E give about Z, most closely where it is unsure."""
        E, Z = E.reshape(-1, len(DEFAULT)).astype(float), Z.ravel()
        weighted = E.T * (expit(Z) * expit(-Z) + 1e-3)
        normal = weighted @ E + PULLS[0] * np.eye(len(DEFAULT))
        step = np.linalg.solve(normal, weighted @ (Z - E @ self.weights))
        return replace(self, weights=self.weights + np.float32(step))

    def odds(self, listed: Shortlist, terms: Iterable[Array]) -> Array:
        """The log odds of each listed tag."""
        weighted = (weight * term for weight, term in zip(self.weights, terms, strict=True))
        return sum(weighted, listed.by_slot(self.offsets))

    def confidence(self, Z: Array, mask: Array) -> Array:
        """The chance that just the tags of `mask` are right. Only an unknown row has 0."""
        sure = expit(self.curve[0] + max(self.curve[1], 0.05) * _odds(Z, mask))
        return sure.clip(1e-6).astype(np.float32)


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


def _logistic(E: Array, y: Array, default: Array, group: Array, count: int) -> tuple[Array, Array]:
    """Weights drawn toward `default`, and an offset for each group drawn toward 0."""
    E, start = E.astype(float), np.append(default, np.zeros(count))
    pull = np.repeat(PULLS, [len(default), count])
    # The search runs in units in which the loss is about round.
    d, groups = len(default), np.bincount(group, minlength=count)
    T = np.linalg.inv(np.linalg.cholesky(E.T @ E / 20 + PULLS[0] * np.eye(d))).T
    unit = (groups / 20 + PULLS[1]) ** -0.5

    def moved(values: Array) -> Array:
        return np.append(T @ values[:d], unit * values[d:])

    def loss(values: Array) -> tuple[float, Array]:
        away = moved(values)
        z = E @ (default + away[:d]) + away[d:][group]
        miss = expit(z) - y
        slope = np.append(miss @ E, np.bincount(group, miss, count)) + pull * away
        value = pull @ away**2 / 2 - log_expit(np.where(y, z, -z)).sum()
        return value, np.append(slope[:d] @ T, unit * slope[d:])

    found = start + moved(minimize(loss, 0 * start, jac=True, method="L-BFGS-B", tol=1e-6).x)
    return found[:d].astype(np.float32), found[d:].astype(np.float32)
