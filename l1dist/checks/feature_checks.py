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
FEW_FEATURES = 3
DOMINANT = 0.95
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
        """X scaled to at most 1, where squares neither overflow nor vanish."""
        return self.X / (np.abs(self.X).max() or 1)

    @cached_property
    def variance(self) -> Array:
        """The variance of each feature of `scaled`."""
        return self.scaled.var(axis=0)

    def named(self, columns: Array) -> str:
        """Return some features as a message names them."""
        names = self.features.names
        listed = some([repr(names[at]) if names else at for at in columns.tolist()])
        noun = "features" if len(columns) > 1 else "feature"
        return f"{noun} {listed} of {self.features.path}"


def transposed(sample: FeatureSample) -> str | None:
    """Return a message if the matrix seems to have an item in each column.

    Features differ in their means while rows are alike, so the reverse shows a transposed matrix.
    """
    X = sample.scaled
    rows, columns = sample.features.shape
    if columns < max(2 * rows, 200) or len(X) < 3:
        return None
    margin = max(1, 10 * rows / columns)
    noise = (X - X.mean(axis=0) - X.mean(axis=1, keepdims=True)).var()
    of_row_means = X.mean(axis=1).var()
    of_column_means = X.mean(axis=0).var() - noise / len(X)
    turned = of_row_means > max(margin * of_column_means, 5 * noise / columns)
    # Centred features differ in their spreads instead.
    of_row_spreads = np.log(X.std(axis=1) + 1e-9).std()
    of_column_spreads = np.log(X.std(axis=0) + 1e-9).std()
    turned |= of_row_spreads > max(margin * of_column_spreads, 0.3)
    if len(X) == rows:  # or the columns were normalised, and the rows were not
        column_lengths = np.linalg.norm(X, axis=0)
        row_lengths = np.linalg.norm(X, axis=1)
        turned |= _relative_range(column_lengths) < ROUNDING < _relative_range(row_lengths)
    if not turned:
        return None
    return (
        f"{sample.features.path} has {rows:,} rows of {columns:,} features, and looks transposed: "
        "its columns resemble each other as items do; save it with one item a row, as X.T"
    )


def _relative_range(values: Array) -> float:
    return float(np.ptp(values) / (values.max() or 1))


def id_feature(sample: FeatureSample) -> str | None:
    """Return a message if a feature is an id.

    An id is a whole number that never repeats, and rises with the rows or spans about as many.
    """
    X = sample.X
    if X.shape[1] <= 2:
        return None
    # Under --scale, all features that vary count alike.
    variance = sample.variance > 0 if sample.settings.scale else sample.variance
    is_noticeable = variance > NOTICEABLE * variance.sum()
    for column in np.flatnonzero(sample.whole & is_noticeable):
        values = X[:, column]
        is_dense = np.ptp(values) < 2 * sample.features.shape[0]
        is_rising = (np.diff(values) > 0).all()
        if (is_dense or is_rising) and len(np.unique(values)) == len(X):
            return (
                f"{sample.named(np.array([column]))} numbers the rows, as an id does, and would "
                "decide which are neighbours; remove it from the features, or name it with --ids"
            )
    return None


def raw_counts(sample: FeatureSample) -> str | None:
    """Return a message if the features are counts that were not normalised.

    Counts have a long tail, unlike pixels, and their totals explain much of their variance.
    """
    X = sample.X
    if sample.settings.metric == "cosine" or X.shape[1] < 20 or X.min() < 0:
        return None
    has_long_tail = (X.max() < 2 * X).sum() < 0.02 * np.count_nonzero(X)
    if not sample.whole.all() or not has_long_tail:
        return None
    totals = X.sum(axis=1)
    low, high = np.quantile(totals, [0.1, 0.9])
    centred = totals - totals.mean()
    explained = np.square(centred @ X) / (centred @ centred or 1) / len(X)
    # One huge feature is the total by itself, which `dominant_feature` tells.
    if high < 1.8 * low or explained.sum() - explained.max() < 0.05 * X.var(axis=0).sum():
        return None
    return (
        f"{sample.features.path} holds raw counts, with {low:,.0f} to {high:,.0f} in a row, so "
        "rows would be grouped by their totals; normalise them (for cells, with scanpy's "
        "normalize_total and log1p), or use --metric cosine"
    )


def dominant_feature(sample: FeatureSample) -> str | None:
    """Return a message if a few features have nearly all of the variance.

    A feature that only sets groups apart is fine: inside them, the others still count.
    """
    variance = sample.variance
    most = min(FEW_FEATURES, max(1, len(variance) // 4))
    largest = np.argsort(-variance)[:most]
    shares = np.cumsum(variance[largest]) / (variance.sum() or 1)
    if sample.settings.scale or shares[-1] < DOMINANT:
        return None
    dominant = largest[: np.searchsorted(shares, DOMINANT) + 1]
    share = shares[len(dominant) - 1]
    spread_of_others = np.sqrt(np.delete(variance, dominant).sum())
    width = max(_local_width(sample.scaled[:, column]) for column in dominant)
    is_harmless_code = not width and share < 0.999  # a code or a flag has no local width
    if not spread_of_others or 0 < width <= spread_of_others or is_harmless_code:
        return None
    return (
        f"{np.floor(1e4 * share) / 100:g}% of the variance is in "
        f"{sample.named(np.sort(dominant))}, so the others would hardly count; add --scale"
    )


def _local_width(values: Array) -> float:
    """Return the usual range of a tenth of the values, or of a fiftieth if they fall in groups."""
    cuts = np.quantile(values, np.linspace(0, 1, 51))
    fiftieths = np.diff(cuts[1:-1])
    has_gaps = 0 < 2 * np.median(fiftieths) < fiftieths.mean()
    ranges = fiftieths if has_gaps else np.diff(cuts[::5])
    return float(np.median(ranges))


def mixed_lengths(sample: FeatureSample) -> str | None:
    """Return a message if some rows have a length of exactly 1, and the others nowhere near it."""
    settings = sample.settings
    X = sample.X
    if (settings.metric == "cosine" and not settings.scale) or X.shape[1] < 3:
        return None
    with np.errstate(over="ignore"):
        lengths = np.linalg.norm(X, axis=1)
    off = np.abs(lengths - 1)
    is_unit = (off < ROUNDING) & (np.count_nonzero(X, axis=1) > 1)
    others = lengths[off > 0.05]
    nearly_unit = len(X) - len(others) - np.count_nonzero(off < ROUNDING)
    fewest = max(5, 0.005 * len(X))
    if min(is_unit.sum(), len(others)) < fewest or nearly_unit > is_unit.sum():
        return None
    option = "--metric cosine without --scale" if settings.scale else "--metric cosine"
    return (
        f"{is_unit.mean():.0%} of the rows of {sample.features.path} have length 1, and the others "
        f"about {np.median(others):.3g}, so they would be grouped by length; normalise them all, "
        f"or use {option}"
    )


def packed_bits(sample: FeatureSample) -> str | None:
    """Return a message if the features are bytes that each hold eight bits of a binary vector.

    Such bytes take all values, and their lowest bits are as correlated as their highest.
    """
    X = sample.X[:, :128]
    if X.shape[1] < 4 or not sample.whole.all() or not 200 < np.ptp(X) < 256 or X.max() > 255:
        return None
    values = X.astype(np.int64) & 255
    if np.bincount(values.ravel()).max() > 0.1 * values.size:  # the background of an image
        return None
    low = _correlation_of_bits(values, (0, 1))
    high = _correlation_of_bits(values, (6, 7))
    if low < 6 or low < 0.4 * high:
        return None
    return (
        f"{sample.features.path} looks like bits packed into bytes, whose distances would weigh "
        "one bit as 128 others; unpack them, with numpy.unpackbits(X.view('uint8'), axis=1)"
    )


def _correlation_of_bits(values: Array, positions: tuple[int, ...]) -> float:
    """Return by how many standard errors some bits of the values are more correlated than noise."""
    bits = np.hstack([values >> position & 1 for position in positions])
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
