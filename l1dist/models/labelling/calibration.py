"""From a method's own probabilities to the chance of being right. Nothing here communicates."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit, logit

from l1dist.linalg.blocks import normalise

Array = np.ndarray

# Moving the log of the slope, or the offset, by 1 must gain half this much log likelihood.
CURVE_PULL = np.array([8.0, 4.0])
# Even of the surest answers, up to this share may be wrong, since some rows are ambiguous.
AMBIGUOUS = 0.05


@dataclass(frozen=True)
class Curve:
    """From a method's own probability for its answer to the chance that the answer is right."""

    slope: float = 1.0
    offset: float = 0.0
    ceiling: float = 1.0

    @classmethod
    def fit(cls, raw: Array, agrees: Array, weight: Array, c: int, noise: Array | float) -> "Curve":
        """Return the curve that fits the held-out answers.

        `raw` is the method's probability for each answer, and `agrees` whether the label is that.
        A label names a class at random with the chance `noise`, which may differ by label.
        """
        weight = weight * weight.sum() / (weight @ weight)  # they sum to their effective number
        terms = np.column_stack([_log_odds(raw), np.ones(len(raw))])
        sign = np.where(agrees, 1, -1)

        def loss_and_gradient(values: Array) -> tuple[float, Array]:
            slope, offset, ceiling = values
            p = expit(terms @ (slope, offset))
            agreeing = (1 - noise) * ceiling * p + noise / c
            likelihood = np.where(agrees, agreeing, 1 - agreeing).clip(1e-12)
            shift = np.array([np.log(slope), offset])
            loss = CURVE_PULL @ shift**2 / 2 - weight @ np.log(likelihood)

            rate = -sign * weight * (1 - noise) / likelihood
            by_line = (rate * ceiling * p * (1 - p)) @ terms + CURVE_PULL * shift / (slope, 1)
            return loss, np.append(by_line, rate @ p)

        bounds = [(0.1, 10), (-10, 10), (1 - AMBIGUOUS, 0.999)]
        return cls(*minimize(loss_and_gradient, [1, 0, 0.98], jac=True, bounds=bounds).x)

    def __call__(self, raw: Array) -> Array:
        return (self.ceiling * expit(self.slope * _log_odds(raw) + self.offset)).astype(np.float32)


def _log_odds(raw: Array) -> Array:
    return logit(np.clip(raw.astype(float), 1e-6, 1 - 1e-6))


def probabilities(P: Array, labels: Array, confidence: Array) -> Array:
    """Return rows that give each label its confidence, and share the rest as the dense P does.

    The rest is evened out as far as it takes to leave the label on top. −1 gets equal shares.
    """
    c = P.shape[1]
    known = np.flatnonzero(labels >= 0)
    confidence = np.maximum(confidence, 1.001 / c)
    rest = P + 1e-12
    rest[known, labels[known]] = 0
    rest = normalise(rest) * (1 - confidence)[:, None]

    even = (1 - confidence) / max(c - 1, 1)
    excess = np.maximum(rest.max(axis=1) - even, 1e-12)
    kept = np.clip(0.999 * (confidence - even) / excess, 0, 1)
    P = kept[:, None] * rest + ((1 - kept) * even)[:, None]
    P[known, labels[known]] = confidence[known]
    P[labels < 0] = 1 / c
    return normalise(P)
