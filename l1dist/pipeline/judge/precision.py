"""From rows whose answers were checked: thresholds of confidence, and a calibration curve."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import bdtr, expit, log_expit, logit

Array = np.ndarray
Thresholds = dict[str, dict[str, float] | None]

PRECISIONS = (0.9, 0.95, 0.99)
# An audit's threshold fails with at most this chance, split between two shares of the surest rows
# from which the search may start.
RISKS = {0.0: 0.01, 1 / 3: 0.04}
# Labels are only taken for a sample, so their thresholds keep this many standard errors in hand.
ERRORS = 1.645
DIGITS = 4
CURVE_PULL = 0.1


def no_thresholds() -> Thresholds:
    return dict.fromkeys(map(str, PRECISIONS))


@dataclass(frozen=True)
class Cuts:
    """Thresholds to try, from the highest down, and the `share` of the rows that reach each."""

    levels: Array
    share: Array
    mean: Array  # of those rows' confidence

    @classmethod
    def of(cls, confidence: Array) -> "Cuts":
        ordered = np.sort(confidence)
        known = ordered[ordered > 0]
        quantiles = np.quantile(known, np.linspace(0, 1, 301)) if len(known) else known
        levels = (
            np.unique(np.floor(quantiles.astype(float) * 10**DIGITS).clip(1))[::-1] / 10**DIGITS
        )
        count = len(ordered) - np.searchsorted(ordered, levels.astype(ordered.dtype))
        mean = np.append(0, np.cumsum(ordered[::-1], dtype=float))[count] / count.clip(1)
        return cls(levels, count / max(len(ordered), 1), mean)

    def totals(self, confidence: Array, values: Array) -> Array:
        """The sum of `values` over the rows that reach each level."""
        order = np.argsort(-confidence)
        levels = self.levels.astype(confidence.dtype)
        reached = np.searchsorted(-confidence[order], -levels, "right")
        return np.append(0, np.cumsum(values[order]))[reached]

    def lowest(self, passed: Array) -> dict[str, float] | None:
        if not passed.any():
            return None
        at = np.flatnonzero(passed)[-1]
        return {"confidence": float(self.levels[at]), "share": round(float(self.share[at]), DIGITS)}


def from_audit(cuts: Cuts, confidence: Array, right: Array) -> Thresholds:
    """Learn then Test: exact binomial tests in a fixed sequence, up to the first failure."""
    tried, wrong = (cuts.totals(confidence, v) for v in (np.ones(len(right), int), ~right))
    found = no_thresholds()
    for precision in PRECISIONS:
        p = np.where(tried > 0, bdtr(wrong, tried, 1 - precision), 1)
        risks = np.zeros(len(p))
        for share, risk in RISKS.items():
            # Fewer rows could not pass even if all were right. The start never depends on `right`.
            able = np.flatnonzero((precision**tried <= risk) & (cuts.share >= share - 0.002))
            risks[able[:1] if len(able) else slice(-1, None)] += risk
        passed, risk = np.zeros(len(p), bool), 0.0
        for at in range(len(p)):
            passed[at] = p[at] <= (risk := max(risk, risks[at])) and risk > 0
            risk *= passed[at]
        found[str(precision)] = cuts.lowest(passed)
    return found


def from_labels(cuts: Cuts, confidence: Array, right: Array, weights: Array) -> Thresholds:
    """Where Wilson's bound on the held-out answers, and the rows' own confidence, both suffice."""
    total, hits, squares = (
        cuts.totals(confidence, v) for v in (weights, weights * right, weights**2)
    )
    seen, count = hits / total.clip(1e-12), total**2 / squares.clip(1e-24)
    found = no_thresholds()
    for precision in PRECISIONS:
        sure = (seen - precision) * np.sqrt(count) >= ERRORS * np.sqrt(precision * (1 - precision))
        found[str(precision)] = cuts.lowest(sure & (cuts.mean >= precision))
    return found


def fit_curve(rows: Array, confidence: Array, right: Array) -> dict[str, Array]:
    """A rising curve from `raw` to `calibrated` confidence. `rows` is the confidence of all rows.

    Logistic regression on the log odds and on the rank, which still tells where a model that is
    too sure of itself has put every row near 1.
    """
    ordered = np.sort(rows[rows > 0])
    raw = np.unique(np.append(np.quantile(ordered, np.linspace(0, 1, 101)), [0, 1]).astype("f4"))
    rank = (np.searchsorted(ordered, raw) + np.searchsorted(ordered, raw, "right")) / 2
    rank = (rank / len(ordered)).clip(0.005, 0.995)
    odds = logit(raw.astype(float).clip(1e-3, 1 - 1e-3))
    knots = np.array([odds, logit(rank), 4 * rank - 2, np.ones(len(raw))])
    known = confidence > 0
    X = np.array([np.interp(confidence[known], raw, values) for values in knots])
    sign, unchanged = np.where(right[known], 1, -1), np.array([1.0, 0, 0, 0])

    def loss(w: Array) -> tuple[float, Array]:
        z, pull = sign * (w @ X), CURVE_PULL * (w - unchanged)
        return pull @ (w - unchanged) / 2 - log_expit(z).sum(), pull - X @ (sign * expit(-z))

    # Some slope on the rank keeps the rows in their order.
    bounds = [(0, None), (0, None), (0.05, None), (None, None)]
    w = minimize(loss, unchanged, jac=True, bounds=bounds).x
    return {"raw": raw, "calibrated": (expit(w @ knots) * (raw > 0)).astype("f4")}


def calibrated(curve: dict[str, Array] | None, confidence: Array) -> Array:
    if curve is None:
        return confidence
    return np.interp(confidence, curve["raw"], curve["calibrated"]).astype(np.float32)
