"""What held-out labels tell: how to weigh the experts, and how often an answer is right.

Some labels may be wrong, so both fits allow for a share of them that name a class at random.
Nothing here communicates: the arrays are global, with a row for each held-out label.
"""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from l1dist.models.labelling.evidence import softmax

Array = np.ndarray

# Moving a weight by 1 from its default must gain this much log likelihood, halved.
WEIGHT_PULL = 4.0
# The same for the log of the slope and the offset of the confidence.
CURVE_PULL = np.array([8.0, 4.0])
# Up to this share of sure answers is taken to be wrong itself, when labels disagree with it.
# A higher share is blamed on the labels, if that gains this much log likelihood.
AMBIGUOUS, NOISE_EVIDENCE = 0.05, 3.0
MOST_WRONG = 0.6
PRECISIONS = (0.9, 0.95, 0.99)
CONFIDENCES = np.linspace(0, 1, 1001)


def fit_weights(experts: Array, offset: Array, right: Array, default: Array, c: int) -> Array:
    """Weights w ≥ 0 that make softmax(experts w + offset) foretell the labels.

    `experts` is label × slot × expert, and `right` marks each label's slot, if it has one.
    """
    experts = experts.astype(float)

    def loss(values: Array) -> tuple[float, Array]:
        w, wrong = values[:-1], values[-1]
        P = softmax(experts @ w + offset)
        p = P.sum(axis=1, where=right)
        likelihood = (1 - wrong) * p + wrong / c
        slope = np.tensordot(((1 - wrong) * p / likelihood)[:, None] * (P - right), experts, 2)
        pull = WEIGHT_PULL * (w - default)
        gradient = np.append(slope + pull, ((p - 1 / c) / likelihood).sum())
        return pull @ (w - default) / 2 - np.log(likelihood).sum(), gradient

    bounds = [(0, None)] * len(default) + [(0.01, MOST_WRONG)]
    return minimize(loss, np.append(default, 0.1), jac=True, bounds=bounds).x[:-1]


@dataclass(frozen=True)
class Curve:
    """From a method's own probability for its answer to the chance that the answer is right."""

    slope: float = 1.0
    offset: float = 0.0
    ceiling: float = 1.0
    wrong: float = 0.0  # the share of wrong labels, where that is plain

    @classmethod
    def fit(cls, raw: Array, agrees: Array, c: int) -> "Curve":
        odds = np.column_stack([_odds(raw), np.ones(len(raw))])
        lucky, sign = 1 / max(c - 1, 2), np.where(agrees, 1, -1)

        def loss(values: Array) -> tuple[float, Array]:
            p, wrong = expit(odds @ values[:2]), values[2]
            away = np.array([np.log(values[0]), values[1]])
            agreeing = (1 - wrong) * p + wrong * lucky * (1 - p)
            likelihood = np.where(agrees, agreeing, 1 - agreeing)
            rate = -sign / likelihood
            slope = (rate * (1 - wrong - wrong * lucky) * p * (1 - p)) @ odds
            slope += CURVE_PULL * away / (values[0], 1)
            value = CURVE_PULL @ away**2 / 2 - np.log(likelihood).sum()
            return value, np.append(slope, rate @ (lucky * (1 - p) - p))

        clean, noisy = (
            minimize(loss, [1, 0, 0.02], jac=True, bounds=[(0.1, 10), (-10, 10), (1e-3, most)])
            for most in (AMBIGUOUS, MOST_WRONG)
        )
        if clean.fun - noisy.fun < NOISE_EVIDENCE:
            return cls(clean.x[0], clean.x[1], 1 - clean.x[2])
        return cls(noisy.x[0], noisy.x[1], 1 - AMBIGUOUS / 2, noisy.x[2] - AMBIGUOUS / 2)

    def __call__(self, raw: Array) -> Array:
        return (self.ceiling * expit(self.slope * _odds(raw) + self.offset)).astype(np.float32)


def _odds(raw: Array) -> Array:
    return logit(np.clip(raw.astype(float), 1e-6, 1 - 1e-6))


def histogram(confidence: Array, weights: Array | None = None) -> Array:
    """The weight at or above each of `CONFIDENCES`."""
    bins = np.searchsorted(CONFIDENCES, confidence, side="right") - 1
    return np.cumsum(np.bincount(bins, weights, len(CONFIDENCES))[::-1])[::-1].astype(float)


def thresholds(
    rows: Array, expected: Array, held: Array, agrees: Array, wrong: float
) -> dict[str, dict[str, float] | None]:
    """The lowest confidence that gives each precision, and the share of the rows that reach it.

    `rows` and `expected` are histograms of the rows and of their confidence. `held` is the
    confidence of the held-out answers: enough of them must reach a threshold, and bear it out.
    """
    tried, found = histogram(held), {}
    seen = histogram(held, agrees) / np.maximum(tried, 1) / (1 - wrong)
    for precision in PRECISIONS:
        agreeing = precision * (1 - wrong)
        error = np.sqrt(agreeing * (1 - agreeing) / np.maximum(tried, 1)) / (1 - wrong)
        able = (tried * (1 - precision) >= 1) & (seen >= precision - error)
        able = np.flatnonzero(
            able & (CONFIDENCES > 0) & (rows > 0) & (expected >= precision * rows)
        )
        found[str(precision)] = (
            {
                "confidence": round(float(CONFIDENCES[able[0]]), 3),
                "share": round(float(rows[able[0]] / rows[0]), 4),
            }
            if len(able)
            else None
        )
    return found
