"""Features whose distances would measure something other than what the rows are about.

Each check looks at a sample, and returns the cause and the remedy, or None for ordinary data.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from l1dist.checks import catalogue
from l1dist.checks.check import Check
from l1dist.errors import Finding, some
from l1dist.io.features import Features
from l1dist.settings import Settings

Array = np.ndarray

# Fewer rows show none of this.
FEWEST_ROWS = 50
# Up to so many features dominate if they have this share of the variance.
FEW_FEATURES, DOMINANT = 3, 0.95
# Row numbers harm from this share of the variance.
NOTICEABLE = 0.05
# A length of 1 is this close to it, which float16 keeps.
ROUNDING = 1e-3


@dataclass(frozen=True)
class FeatureSample:
    """Some rows X of `features` in the input's order, in float64."""

    X: Array
    features: Features
    settings: Settings

    @cached_property
    def whole(self) -> Array:
        """The mask of the features that hold only whole numbers."""
        return (np.rint(self.X) == self.X).all(axis=0)

    @cached_property
    def scaled(self) -> Array:
        """X near 1, where squares neither overflow nor vanish."""
        return self.X / (np.abs(self.X).max() or 1)

    @cached_property
    def variance(self) -> Array:
        return self.scaled.var(axis=0)

    def named(self, columns: Array) -> str:
        names = self.features.names
        listed = some([repr(names[at]) if names else at for at in columns.tolist()])
        return f"feature{'s' * (len(columns) > 1)} {listed} of {self.features.path}"


def transposed(sample: FeatureSample) -> str | None:
    """Features differ in their means and rows are alike, so the reverse shows a turned matrix."""
    X, (rows, columns) = sample.scaled, sample.features.shape
    if columns < max(2 * rows, 200) or len(X) < 3:
        return None
    noise = (X - X.mean(axis=0) - X.mean(axis=1, keepdims=True)).var()
    by_row, by_column = X.mean(axis=1).var(), X.mean(axis=0).var() - noise / len(X)
    margin = max(1, 10 * rows / columns)
    turned = by_row > max(margin * by_column, 5 * noise / columns)
    # Centred features differ in their spreads instead.
    spreads = [np.log(X.std(axis=axis) + 1e-9).std() for axis in (1, 0)]
    turned |= spreads[0] > max(margin * spreads[1], 0.3)
    if len(X) == rows:  # or the columns were normalised, and the rows were not
        turned |= _spread(np.linalg.norm(X, axis=0)) < ROUNDING < _spread(np.linalg.norm(X, axis=1))
    if not turned:
        return None
    return (
        f"{sample.features.path} has {rows:,} rows of {columns:,} features, and looks transposed: "
        "its columns resemble each other as items do; save it with one item a row, as X.T"
    )


def _spread(values: Array) -> float:
    return float(np.ptp(values) / (values.max() or 1))


def id_feature(sample: FeatureSample) -> str | None:
    """Whole numbers that never repeat, and that rise with the rows or are as many as the rows."""
    X, variance = sample.X, (sample.variance > 0) if sample.settings.scale else sample.variance
    for column in np.flatnonzero(sample.whole & (variance > NOTICEABLE * variance.sum())):
        values = X[:, column]
        counts = np.ptp(values) < 2 * sample.features.shape[0] or (np.diff(values) > 0).all()
        if counts and len(np.unique(values)) == len(X) and X.shape[1] > 2:
            return (
                f"{sample.named(np.array([column]))} numbers the rows, as an id does, and would "
                "decide which are neighbours; remove it from the features, or name it with --ids"
            )
    return None


def raw_counts(sample: FeatureSample) -> str | None:
    """Counts have a long tail, unlike pixels, and their totals explain much of their variance."""
    X = sample.X
    if sample.settings.metric == "cosine" or X.shape[1] < 20 or X.min() < 0:
        return None
    if not sample.whole.all() or (X.max() < 2 * X).sum() >= 0.02 * np.count_nonzero(X):
        return None
    totals = X.sum(axis=1)
    (low, high), depth = np.quantile(totals, [0.1, 0.9]), totals - totals.mean()
    explained = np.square(depth @ X) / (depth @ depth or 1) / len(X)
    # One huge feature is the total by itself, which `dominant_feature` tells.
    if high < 1.8 * low or explained.sum() - explained.max() < 0.05 * X.var(axis=0).sum():
        return None
    return (
        f"{sample.features.path} holds raw counts, with {low:,.0f} to {high:,.0f} in a row, so "
        "rows would be grouped by their totals; normalise them (for cells, with scanpy's "
        "normalize_total and log1p), or use --metric cosine"
    )


def dominant_feature(sample: FeatureSample) -> str | None:
    """A feature that only sets groups apart is fine: inside them, the others still count."""
    variance, X = sample.variance, sample.scaled
    order = np.argsort(-variance)[: min(FEW_FEATURES, max(1, len(variance) // 4))]
    shares = np.cumsum(variance[order]) / (variance.sum() or 1)
    if sample.settings.scale or shares[-1] < DOMINANT:
        return None
    top = order[: np.searchsorted(shares, DOMINANT) + 1]
    others = np.sqrt(np.delete(variance, top).sum())
    width = max(_local_width(X[:, column]) for column in top)  # 0 for a code or a flag
    if not others or 0 < width <= others or (not width and shares[len(top) - 1] < 0.999):
        return None
    return (
        f"{np.floor(1e4 * shares[len(top) - 1]) / 100:g}% of the variance is in "
        f"{sample.named(np.sort(top))}, so the others would hardly count; add --scale"
    )


def _local_width(values: Array) -> float:
    """The usual range of a tenth of the values; of a fiftieth, if gaps part them into groups."""
    cuts = np.quantile(values, np.linspace(0, 1, 51))
    fine = np.diff(cuts[1:-1])
    return float(np.median(fine if 0 < 2 * np.median(fine) < fine.mean() else np.diff(cuts[::5])))


def mixed_lengths(sample: FeatureSample) -> str | None:
    """Some rows of length exactly 1, and the others nowhere near it."""
    settings, X = sample.settings, sample.X
    if (settings.metric == "cosine" and not settings.scale) or X.shape[1] < 3:
        return None
    with np.errstate(over="ignore"):
        lengths = np.linalg.norm(X, axis=1)
    off = np.abs(lengths - 1)
    unit, others = (off < ROUNDING) & (np.count_nonzero(X, axis=1) > 1), lengths[off > 0.05]
    nearly = len(X) - len(others) - np.count_nonzero(off < ROUNDING)
    if min(unit.sum(), len(others)) < max(5, 0.005 * len(X)) or nearly > unit.sum():
        return None
    return (
        f"{unit.mean():.0%} of the rows of {sample.features.path} have length 1, and the others "
        f"about {np.median(others):.3g}, so they would be grouped by length; normalise them all, "
        "or use --metric cosine" + " without --scale" * settings.scale
    )


def packed_bits(sample: FeatureSample) -> str | None:
    """Bytes of all values, whose lowest bits are as related to each other as their highest."""
    X = sample.X[:, :128]
    if X.shape[1] < 4 or not sample.whole.all() or not 200 < np.ptp(X) < 256 or X.max() > 255:
        return None
    values = X.astype(np.int64) & 255
    if np.bincount(values.ravel()).max() > 0.1 * values.size:  # the background of an image
        return None
    low, high = (
        _relation(np.hstack([values >> bit & 1 for bit in bits])) for bits in ((0, 1), (6, 7))
    )
    if low < 6 or low < 0.4 * high:
        return None
    return (
        f"{sample.features.path} looks like bits packed into bytes, whose distances would weigh "
        "one bit as 128 others; unpack them, with numpy.unpackbits(X.view('uint8'), axis=1)"
    )


def _relation(bits: Array) -> float:
    """By how many standard errors the columns' squared correlations exceed those of noise."""
    Z = bits - bits.mean(axis=0)
    Z /= np.maximum(Z.std(axis=0), 1e-9)
    squares = np.square(Z.T @ Z)[np.triu_indices(Z.shape[1], 1)] / len(Z)
    return float((squares.mean() - 1) * np.sqrt(len(squares) / 2))


# The first are the more telling: an id also dominates.
CHECKS = (
    Check("transposed", FeatureSample, transposed),
    Check("id-feature", FeatureSample, id_feature),
    Check("raw-counts", FeatureSample, raw_counts),
    Check("packed-bits", FeatureSample, packed_bits),
    Check("mixed-lengths", FeatureSample, mixed_lengths),
    Check("dominant-feature", FeatureSample, dominant_feature),
)


def first_fault(sample: FeatureSample) -> Finding | None:
    """Return the first failed check that is not allowed, or else the first that is."""
    faults = []
    for check in catalogue.of_stage(sample):
        if len(sample.X) >= FEWEST_ROWS or check.find is transposed:
            message = check.find(sample)
            if message:
                faults.append(Finding(check.name, message))
    allowed = sample.settings.allow or ()
    if faults and faults[0].check in allowed:
        # Whoever allows an id or counts has accepted that they dominate.
        faults[1:] = [fault for fault in faults[1:] if fault.check != "dominant-feature"]
    return min(faults, key=lambda fault: fault.check in allowed, default=None)
