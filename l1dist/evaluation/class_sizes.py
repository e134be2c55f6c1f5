"""Each class's true size, with a 95% interval, and its precision and recall, from an audit.

The size that a run gives a class is biased, since its mistakes do not cancel. For each class, the
rows are split into two strata: those that the run gave the class, and the others. The audit's lines
in a stratum tell what share of it truly has the class. Each share gets Jeffreys' interval, and the
two intervals are added by the method of variance estimates recovery (MOVER).
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy.special import betaincinv

from l1dist.evaluation.audits import AuditLines
from l1dist.evaluation.comparisons import in_common
from l1dist.evaluation.populations import Coverage
from l1dist.models.tagging import sets

Array = np.ndarray

RISK = 0.025  # of each end of an interval


@dataclass(frozen=True)
class Bounds:
    """An estimate for each class, and the ends of its interval."""

    estimate: Array
    low: Array
    high: Array


@dataclass(frozen=True)
class RowCounts:
    """All rows of a result, in three kinds. The arrays are by class."""

    known: Bounds  # rows whose class a label or the auditor has given
    covered: int  # other rows that the audit could have drawn
    covered_sizes: Array  # how many of those the run gave each class
    later: int  # rows that came after the audit, of which it says nothing
    later_sizes: Array


@dataclass(frozen=True)
class ClassQuality:
    """The columns that an audit adds to the table `classes`."""

    estimate: Array
    low: Array
    high: Array
    precision: Array  # NaN if no audited row was given the class
    recall: Array  # NaN if no audited row has it


@dataclass(frozen=True)
class _Weights:
    """For each class, the sum of the weights of some lines, and of their squares."""

    total: Array
    squares: Array

    def __add__(self, other: "_Weights") -> "_Weights":
        return _Weights(self.total + other.total, self.squares + other.squares)

    def __sub__(self, other: "_Weights") -> "_Weights":
        # A difference of sums that should be 0 may be left with rounding errors.
        is_left = self.total - other.total > 1e-9 * self.total
        total = np.where(is_left, self.total - other.total, 0)
        return _Weights(total, np.where(is_left, self.squares - other.squares, 0))

    @property
    def lines(self) -> Array:
        """Kish's effective number of lines."""
        return self.total**2 / self.squares.clip(1e-300)


@dataclass(frozen=True)
class _Size:
    """How many of some rows have each class, with the two sources of doubt kept apart."""

    estimate: Array
    if_none: Array  # the estimate if no skipped line has the class
    if_all: Array  # and if all of them have it
    below: Array  # the margin of sampling under `if_none`
    above: Array  # and over `if_all`

    def __add__(self, other: "_Size") -> "_Size":
        """Independent errors of sampling partly cancel. Those of skipping need not."""
        return _Size(
            self.estimate + other.estimate,
            self.if_none + other.if_none,
            self.if_all + other.if_all,
            np.hypot(self.below, other.below),
            np.hypot(self.above, other.above),
        )

    @property
    def low(self) -> Array:
        return (self.if_none - self.below).clip(0)

    @property
    def high(self) -> Array:
        return self.if_all + self.above


@dataclass(frozen=True)
class _Stratum:
    """For each class, some covered rows, and the audit's lines that stand for them."""

    rows: Array
    having: _Weights  # lines that truly have the class
    lacking: _Weights
    skipped: _Weights  # lines that may have any class

    def __add__(self, other: "_Stratum") -> "_Stratum":
        return _Stratum(
            self.rows + other.rows,
            self.having + other.having,
            self.lacking + other.lacking,
            self.skipped + other.skipped,
        )

    def size(self, heaviest: float, usual_share: float) -> _Size:
        """Return how many of the rows have the class. Without a line, `usual_share` is assumed."""
        answered = self.having + self.lacking
        every = answered + self.skipped

        def share_of(part: _Weights, whole: _Weights) -> Array:
            return np.nan_to_num(_ratio(part.total, whole.total), nan=usual_share)

        share_if_none = share_of(self.having, every)
        share_if_all = share_of(self.having + self.skipped, every)
        least = _least_share(self.having, self.lacking + self.skipped, heaviest)
        most = 1 - _least_share(self.lacking, self.having + self.skipped, heaviest)
        # The rows are a finite sample too, which matters if they are not many more than the lines.
        spread = np.sqrt(self.rows * (self.rows + answered.lines))
        if_none = self.rows * share_if_none
        if_all = self.rows * share_if_all
        return _Size(
            estimate=self.rows * share_of(self.having, answered),
            if_none=if_none,
            if_all=if_all,
            below=(spread * (share_if_none - least)).clip(0, if_none),
            above=(spread * (most - share_if_all)).clip(0, self.rows - if_all),
        )


def measure(
    lines: AuditLines, lost: int, coverage: Coverage, counts: RowCounts, by: str = "forms"
) -> ClassQuality:
    """Return the figures of each class. `lost` more lines seem to have been deleted.

    `by` says who answered, as in `Audit`.
    """
    # An answered line's own row is known, so it stands for one fewer of the rows that are not.
    for_others = np.where(lines.blank, lines.weight, lines.weight - 1).clip(0)
    given, others = _strata(replace(lines, weight=for_others), lost, counts, by)
    heaviest = coverage.whole.heaviest - 1
    answered = (given.having + given.lacking).total.sum()
    usual_precision = given.having.total.sum() / answered if answered else 0
    covered = given.size(heaviest, usual_precision) + others.size(heaviest, 0)

    # Some covered rows may have come later too, and nothing tells which. They may have any class,
    # and may all lie in one stratum, which does no harm to the bound without strata.
    unidentified = coverage.unidentified * counts.covered
    low = covered.low
    if unidentified > 0:
        without_strata = (given + others).size(heaviest, 0).low * (1 - coverage.unidentified)
        low = np.maximum(low - unidentified, np.minimum(without_strata, low))
    high = np.minimum(covered.high + unidentified, counts.covered)

    given, others = _strata(lines, 0, counts, by)
    known = counts.known
    estimate = known.estimate + covered.estimate + counts.later_sizes
    return ClassQuality(
        estimate=np.rint(estimate).astype(np.int64),
        low=np.rint(known.low + low).astype(np.int64),
        high=np.rint(known.high + high + counts.later).astype(np.int64),
        precision=_ratio(given.having.total, (given.having + given.lacking + given.skipped).total),
        recall=_ratio(given.having.total, (given.having + others.having).total),
    )


def _strata(lines: AuditLines, lost: int, counts: RowCounts, by: str) -> tuple[_Stratum, _Stratum]:
    """Return the stratum of the rows that were given each class, and that of the others."""
    classes = len(counts.covered_sizes)

    def weights_of(codes: Array, kept: Array) -> _Weights:
        """Sum the weights of the `kept` lines that have each class among their `codes`."""
        weights = lines.weight[kept]
        total = sets.counts(codes[kept], classes, weights)
        squares = sets.counts(codes[kept], classes, weights**2)
        return _Weights(total[:classes], squares[:classes])  # only the audit has later codes

    def weights_of_all(kept: Array) -> _Weights:
        weights = lines.weight[kept]
        return _Weights(np.full(classes, weights.sum()), np.full(classes, (weights**2).sum()))

    def lost_among(rows: Array) -> _Weights:
        """Nothing tells where deleted lines were, so each stratum gets its share of them."""
        count = lost * rows / max(counts.covered, 1)
        weight = lines.weight.mean()
        return _Weights(count * weight, count * weight**2)

    answered = ~lines.blank
    found = weights_of(in_common(lines.answer, lines.truth), answered)
    false = weights_of(lines.answer, answered) - found
    missed = weights_of(lines.truth, answered) - found
    neither = weights_of_all(answered) - (found + false + missed)
    blank_given = weights_of(lines.answer, lines.blank)
    blank_others = weights_of_all(lines.blank) - blank_given
    if by == "annotator":
        # The sizes are then those that the annotator would give, and it has seen these rows and
        # named no class. So only the class that the run gave them stays in doubt.
        neither += blank_others
        blank_others = _Weights(np.zeros(classes), np.zeros(classes))

    given_rows = counts.covered_sizes.astype(float)
    other_rows = counts.covered - given_rows
    given = _Stratum(given_rows, found, false, blank_given + lost_among(given_rows))
    others = _Stratum(other_rows, missed, neither, blank_others + lost_among(other_rows))
    return given, others


def _least_share(some: _Weights, rest: _Weights, heaviest: float) -> Array:
    """Return a lower bound on the share of the rows that `some` lines stand for.

    With equal weights it is Jeffreys' bound, which adds half a line to each side. Otherwise each
    sum is taken for a gamma variable, as in Fay and Feuer's interval, and the half line that `rest`
    gains is of the greatest weight that a line could have had.
    """
    heaviest = max(heaviest, 1)
    rest = _Weights(rest.total + heaviest / 2, rest.squares + heaviest**2 / 2)
    bound = betaincinv(some.lines + 0.5, rest.lines, RISK)
    weight_of_some = some.squares / some.total.clip(1e-300)  # 0 if there is no such line
    weight_of_rest = rest.squares / rest.total
    return bound * weight_of_some / (bound * weight_of_some + (1 - bound) * weight_of_rest)


def _ratio(part: Array, whole: Array) -> Array:
    """Return the quotients, which are NaN where `whole` is 0."""
    return np.divide(part, whole, out=np.full(len(part), np.nan), where=whole > 0)
