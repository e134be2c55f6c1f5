"""From a method's own probabilities to the chance of being right. Nothing here communicates."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from l1dist.linalg.blocks import normalise
from l1dist.models.labelling.blend import MOST_WRONG

Array = np.ndarray

# Moving the log of the slope, or the offset, by 1 must gain half this much log likelihood.
CURVE_PULL = np.array([8.0, 4.0])
# Up to this share of sure answers is taken to be wrong itself, when labels disagree with it.
# A higher share is blamed on the labels, if that gains this much log likelihood.
AMBIGUOUS, NOISE_EVIDENCE = 0.05, 3.0


@dataclass(frozen=True)
class Curve:
    """From a method's own probability for its answer to the chance that the answer is right."""

    slope: float = 1.0
    offset: float = 0.0
    ceiling: float = 1.0

    @classmethod
    def fit(cls, raw: Array, agrees: Array, weight: Array, c: int) -> "Curve":
        """On held-out labels, some of which may name a class at random."""
        weight = weight * weight.sum() / (weight @ weight)  # they sum to their effective number
        odds = np.column_stack([_odds(raw), np.ones(len(raw))])
        lucky, sign = 1 / max(c - 1, 2), np.where(agrees, 1, -1)

        def loss(values: Array) -> tuple[float, Array]:
            p, wrong = expit(odds @ values[:2]), values[2]
            away = np.array([np.log(values[0]), values[1]])
            agreeing = (1 - wrong) * p + wrong * lucky * (1 - p)
            likelihood = np.where(agrees, agreeing, 1 - agreeing)
            rate = -sign * weight / likelihood
            slope = (rate * (1 - wrong - wrong * lucky) * p * (1 - p)) @ odds
            slope += CURVE_PULL * away / (values[0], 1)
            value = CURVE_PULL @ away**2 / 2 - weight @ np.log(likelihood)
            return value, np.append(slope, rate @ (lucky * (1 - p) - p))

        clean, noisy = (
            minimize(loss, [1, 0, 0.02], jac=True, bounds=[(0.1, 10), (-10, 10), (1e-3, most)])
            for most in (AMBIGUOUS, MOST_WRONG)
        )
        if clean.fun - noisy.fun < NOISE_EVIDENCE:
            return cls(clean.x[0], clean.x[1], 1 - clean.x[2])
        return cls(noisy.x[0], noisy.x[1], 1 - AMBIGUOUS / 2)

    def __call__(self, raw: Array) -> Array:
        return (self.ceiling * expit(self.slope * _odds(raw) + self.offset)).astype(np.float32)


def _odds(raw: Array) -> Array:
    return logit(np.clip(raw.astype(float), 1e-6, 1 - 1e-6))


def probabilities(P: Array, labels: Array, confidence: Array) -> Array:
    """Rows that give each label its confidence, and share the rest as the dense block P does.

    The rest is evened out as far as it takes to leave the label on top. −1 gets equal shares.
    """
    c, known = P.shape[1], np.flatnonzero(labels >= 0)
    own, sure = (known, labels[known]), np.maximum(confidence, 1.001 / c)
    P = P + 1e-12
    P[own] = 0
    P = normalise(P) * (1 - sure)[:, None]
    even, top = (1 - sure) / max(c - 1, 1), P.max(axis=1)
    kept = np.clip(0.999 * (sure - even) / np.maximum(top - even, 1e-12), 0, 1)
    P = kept[:, None] * P + ((1 - kept) * even)[:, None]
    P[own], P[labels < 0] = sure[known], 1 / c
    return normalise(P)
