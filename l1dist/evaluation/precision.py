"""From rows whose answers were checked: thresholds of confidence, and a calibration curve."""

from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import minimize
from scipy.special import betainc, betaincinv, expit, log_expit, logit

Array = np.ndarray
Thresholds = dict[str, dict[str, float] | None]

PRECISIONS = (0.9, 0.95, 0.99)
# An audit's threshold fails with at most this chance, split between two shares of the surest rows
# from which the search may start.
RISKS = {0.0: 0.01, 1 / 3: 0.04}
# Labels are only taken for a sample, so their thresholds keep this many standard errors in hand.
ERRORS = 1.645
DIGITS = 4
# How strongly the calibration curve is held to the one that changes nothing.
CURVE_PULL = 0.1


def no_thresholds() -> Thresholds:
    """Return the summary's `thresholds` for a job that can promise none."""
    return dict.fromkeys(map(str, PRECISIONS))


@dataclass(frozen=True)
class Cuts:
    """The thresholds of confidence to try, from the highest down."""

    levels: Array
    share: Array  # of the rows that reach each level
    mean: Array  # of those rows' confidence

    @classmethod
    def of(cls, confidence: Array) -> "Cuts":
        """Return about 300 cuts, at quantiles of the confidence of some random rows."""
        ordered = np.sort(confidence)
        known = ordered[ordered > 0]
        quantiles = np.quantile(known, np.linspace(0, 1, 301)) if len(known) else known
        scale = 10**DIGITS
        rounded_down = np.floor(quantiles.astype(float) * scale).clip(1)
        levels = np.unique(rounded_down)[::-1] / scale
        count = len(ordered) - np.searchsorted(ordered, levels.astype(ordered.dtype))
        sum_of_surest = np.append(0, np.cumsum(ordered[::-1], dtype=float))
        return cls(levels, count / max(len(ordered), 1), sum_of_surest[count] / count.clip(1))

    def totals(self, confidence: Array, values: Array) -> Array:
        """Return the sum of `values` over the rows that reach each level."""
        order = np.argsort(-confidence)
        levels = self.levels.astype(confidence.dtype)
        reached = np.searchsorted(-confidence[order], -levels, "right")
        return np.append(0, np.cumsum(values[order]))[reached]

    def lowest(self, passed: Array) -> dict[str, float] | None:
        """Return the lowest of the cuts in the mask `passed` as the summary has it, or None."""
        if not passed.any():
            return None
        at = np.flatnonzero(passed)[-1]
        return {"confidence": float(self.levels[at]), "share": round(float(self.share[at]), DIGITS)}


@dataclass(frozen=True)
class Tally:
    """The weights of the right and of the wrong lines of a sample, or of several at once."""

    right: Array
    right_squares: Array
    wrong: Array
    wrong_squares: Array
    heaviest: float  # the most that a line which was not drawn could have weighed

    @classmethod
    def by_cut(
        cls, cuts: Cuts, confidence: Array, right: Array, weights: Array, heaviest: float
    ) -> "Tally":
        """Returns the tally of the lines that reach each of the cuts."""
        return cls(
            right=cuts.totals(confidence, weights * right),
            right_squares=cuts.totals(confidence, weights**2 * right),
            wrong=cuts.totals(confidence, weights * ~right),
            wrong_squares=cuts.totals(confidence, weights**2 * ~right),
            heaviest=heaviest,
        )

    @classmethod
    def of(cls, right: Array, weights: Array, heaviest: float) -> "Tally":
        """Returns the tally of all lines."""
        hits = weights[right]
        misses = weights[~right]
        return cls(hits.sum(), (hits**2).sum(), misses.sum(), (misses**2).sum(), heaviest)

    def enlarged(self, times: float) -> "Tally":
        """Returns what a sample of so many times the lines would be expected to show."""
        return replace(
            self,
            right_squares=self.right_squares / times,
            wrong_squares=self.wrong_squares / times,
            heaviest=self.heaviest / times,
        )

    def flawless(self) -> "Tally":
        """Returns the tally of the same lines, had they all been right."""
        none = np.zeros_like(self.wrong)
        squares = self.right_squares + self.wrong_squares
        return Tally(self.right + self.wrong, squares, none, none, self.heaviest)

    def p_value(self, precision: Array) -> Array:
        """Returns the chance of so good a sample, if the true precision were only `precision`."""
        right_lines, wrong_lines, ratio = self._as_gammas()
        odds = precision * ratio
        chance = betainc(right_lines, wrong_lines, odds / (odds + 1 - precision))
        return np.where(self.right > 0, chance, 1)

    def lower_bound(self, risk: float) -> float:
        """Returns the precision whose `p_value` is `risk`."""
        if not self.right:
            return 0.0
        right_lines, wrong_lines, ratio = self._as_gammas()
        bound = betaincinv(right_lines, wrong_lines, risk)
        return float(bound / (bound + (1 - bound) * ratio))

    def _as_gammas(self) -> tuple[Array, Array, Array]:
        """Returns the effective numbers of right and wrong lines, and the ratio of their weights.

        As in Fay and Feuer's interval, each sum is taken for a gamma variable, and the wrong lines
        gain one of the greatest weight. With equal weights this is the exact binomial test.
        """
        wrong = self.wrong + self.heaviest
        wrong_weight = (self.wrong_squares + self.heaviest**2) / wrong
        right_weight = np.maximum(self.right_squares, 1e-30) / np.maximum(self.right, 1e-30)
        return self.right / right_weight, wrong / wrong_weight, wrong_weight / right_weight


def from_audit(
    cuts: Cuts, tally: Tally, precision: float, unidentified: float
) -> dict[str, float] | None:
    """Returns the lowest threshold that gives `precision`, or None if none is shown to.

    This is Learn then Test: tests in a fixed sequence, up to the first failure. A share
    `unidentified` of the rows may all be wrong and all be sure, so the others must make up for it.
    """
    known_share = np.maximum(cuts.share - unidentified, 1e-12)
    needed = np.minimum(precision * cuts.share / known_share, 1)
    p = tally.p_value(needed)
    best_p = tally.flawless().p_value(needed)
    risks = np.zeros(len(p))
    for share, risk in RISKS.items():
        # Fewer lines could not pass even if all were right. The start never depends on the answers.
        able = np.flatnonzero((best_p <= risk) & (cuts.share >= share - 0.002))
        start = able[:1] if len(able) else slice(-1, None)
        risks[start] += risk
    passed = np.zeros(len(p), bool)
    risk = 0.0
    for at in range(len(p)):
        risk = max(risk, risks[at])
        passed[at] = risk > 0 and p[at] <= risk
        if not passed[at]:
            risk = 0.0
    return cuts.lowest(passed)


def from_labels(cuts: Cuts, confidence: Array, right: Array, weights: Array) -> Thresholds:
    """Return the thresholds that held-out answers support.

    At a threshold, both Wilson's lower bound on the share of right answers and the mean confidence
    of the rows must reach the precision.
    """
    total = cuts.totals(confidence, weights)
    seen = cuts.totals(confidence, weights * right) / total.clip(1e-12)
    effective_count = total**2 / cuts.totals(confidence, weights**2).clip(1e-24)
    found = no_thresholds()
    for precision in PRECISIONS:
        lead = (seen - precision) * np.sqrt(effective_count)
        is_shown = lead >= ERRORS * np.sqrt(precision * (1 - precision))
        found[str(precision)] = cuts.lowest(is_shown & (cuts.mean >= precision))
    return found


def fit_curve(rows: Array, confidence: Array, right: Array, weights: Array) -> dict[str, Array]:
    """Return a rising curve from `raw` to `calibrated` confidence, as the result stores it.

    `rows` is the confidence of random rows, and the other arrays describe an audit's lines. The fit
    is logistic regression on the log odds and on the rank. The rank still separates the rows when
    an overconfident model has put them all near 1.
    """
    ordered = np.sort(rows[rows > 0])
    raw = np.unique(np.append(np.quantile(ordered, np.linspace(0, 1, 101)), [0, 1]).astype("f4"))
    rank = (np.searchsorted(ordered, raw) + np.searchsorted(ordered, raw, "right")) / 2
    rank = (rank / len(ordered)).clip(0.005, 0.995)
    odds = logit(raw.astype(float).clip(1e-3, 1 - 1e-3))
    knots = np.array([odds, logit(rank), 4 * rank - 2, np.ones(len(raw))])
    known = confidence > 0
    X = np.array([np.interp(confidence[known], raw, values) for values in knots])
    sign = np.where(right[known], 1, -1)
    unchanged = np.array([1.0, 0, 0, 0])  # the coefficients that leave confidence as it is
    counts = weights[known] / weights[weights > 0].mean()

    def loss(w: Array) -> tuple[float, Array]:
        z = sign * (w @ X)
        pull = CURVE_PULL * (w - unchanged)
        value = pull @ (w - unchanged) / 2 - counts @ log_expit(z)
        return value, pull - X @ (counts * sign * expit(-z))

    # Some slope on the rank keeps the rows in their order.
    bounds = [(0, None), (0, None), (0.05, None), (None, None)]
    w = minimize(loss, unchanged, jac=True, bounds=bounds).x
    return {"raw": raw, "calibrated": (expit(w @ knots) * (raw > 0)).astype("f4")}


def calibrated(curve: dict[str, Array] | None, confidence: Array) -> Array:
    """Return the confidence that a curve of `fit_curve` gives, or without one the same."""
    if curve is None:
        return confidence
    return np.interp(confidence, curve["raw"], curve["calibrated"]).astype(np.float32)
