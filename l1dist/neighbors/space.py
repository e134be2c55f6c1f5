"""The map from input rows to the points that are searched, in float32 or in 8 bits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np
from numba import njit

from l1dist.neighbors.point_sets import WIDE_DIMENSIONS, PointSet
from l1dist.neighbors.rough_points import rough_scale
from l1dist.neighbors.rows import is_among
from l1dist.neighbors.search import exact_search

Array = np.ndarray

# Points are scaled to lie about 1 from the origin. Outliers are clipped here, which keeps their
# squared distances finite in float32 and still leaves them far from everything.
FARTHEST = 1e15
# On narrower rows 8 bits gain little, and on wider ones rough distances say little.
EIGHT_BIT_WIDTHS = range(WIDE_DIMENSIONS, 8193)
# Rounding to 8 bits must keep this share of a sample's neighbours.
LEAST_SURVIVAL = 0.975
# Neighbours among all the rows must also lie this many times as far apart as rounding moves them.
LEAST_APART = 8
# A row this far outside the 8-bit range is badly misplaced by clipping.
OUT_OF_RANGE = 2 * 127
_SLICE_VALUES = 1 << 17


def _zero() -> Array:
    return np.array(0.0)


@dataclass(frozen=True)
class Space:
    """The map x ↦ gain · (unit((x − mean) / scale) @ axes − centre), computed in float64.

    `axes` is empty without PCA. `unit` normalises the row only under the cosine metric, because on
    the sphere Euclidean distance ranks neighbours as cosine does. `centre` and `gain` change no
    neighbour. They are there because float32 loses data that is huge, tiny or far from the origin.

    A space that has words appends the word coordinates of the row's text (see `words`). For a row
    without any, it estimates them from the vector.
    """

    mean: Array
    scale: Array
    axes: Array
    cosine: Array
    centre: Array
    gain: Array
    unit_first: Array = field(default_factory=_zero)  # format 1 normalised after `axes`
    step: Array = field(default_factory=_zero)  # points are rounded to multiples of it, unless 0
    rough: Array = field(default_factory=_zero)  # see `rough_points.rough_scale`; 0 for float32
    blank: Array = field(default_factory=lambda: np.zeros((0, 0)))  # vectors that mean nothing
    word_weight: Array = field(default_factory=_zero)  # see `words.FittedWords`; 0 without words
    word_slopes: Array = field(default_factory=lambda: np.zeros((0, 0)))  # the same
    word_residual: Array = field(default_factory=_zero)  # the same
    # The squared distance between neighbours by their vectors, as a share of that with the words.
    vector_share: Array = field(default_factory=lambda: np.array(1.0))

    @classmethod
    def fit(cls, sample: Array, mean: Array, scale: Array, axes: Array, cosine: bool) -> "Space":
        """Return the space whose `centre` and `gain` put the sample about 1 from the origin."""
        space = cls(
            mean=mean,
            scale=scale,
            axes=axes,
            cosine=np.array(cosine),
            centre=np.zeros(0),
            gain=np.array(1.0),
            unit_first=np.array(True),
        )
        points = space.project(sample[:: max(1, len(sample) // 4096)])
        # Medians keep a few wild rows from moving the origin away from all the others.
        centre = np.median(points, axis=0)
        extent = np.abs(points - centre).max(axis=1)
        typical = np.median(extent[extent > 0]) if extent.any() else 1.0
        return replace(space, centre=centre, gain=np.array(1 / typical))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Space":
        """Return the space that is stored in the arrays of an index."""
        names = [field.name for field in fields(cls) if field.name in arrays]
        return cls(**{name: np.array(arrays[name]) for name in names})

    @property
    def has_words(self) -> bool:
        return bool(self.word_weight)

    @property
    def vector_dimensions(self) -> int:
        """The number of a point's first coordinates, which come from the row's vector."""
        return len(self.centre)

    @property
    def dimensions(self) -> int:
        return self.vector_dimensions + self.word_slopes.shape[1]

    @property
    def point_bytes(self) -> int:
        return self.dimensions * (1 if self.step else 4)

    def in_eight_bits(self, points: Array, rows: int) -> tuple["Space", float]:
        """Return this space rounded to 8 bits if that keeps the neighbours, and else unchanged.

        `points` is a sample of distinct points from an input of `rows` rows. The second value is
        the share of neighbours that survive in the returned space.
        """
        if self.dimensions not in EIGHT_BIT_WIDTHS or len(points) < 256:
            return self, 1.0
        step = float(np.abs(points).max()) / 127
        points = points[:4096]
        codes = np.rint(points / step)
        queries = np.arange(256)
        index, distance = exact_search(points[queries], points, 10, skip=queries)
        rounded_index, _ = exact_search(codes[queries], codes, 10, skip=queries)
        survives = (index[:, :, None] == rounded_index[:, None]).any(axis=2)
        survival = float(survives.mean())

        # Neighbours are nearer among all rows than in a sample, by a power of the ratio of sizes.
        # The tenth neighbour's distance over the second's shows that power.
        second = distance[:, 1].clip(1e-30)
        tenth = distance[:, 9]
        power = np.median(np.log(tenth / second)) / np.log(5)
        squared_steps = np.quantile(tenth, 0.25) / step**2 * (len(points) / rows) ** power
        if survival < LEAST_SURVIVAL or squared_steps < LEAST_APART**2 * self.dimensions / 6:
            return self, 1.0
        return replace(self, step=np.array(step), rough=np.array(rough_scale(codes))), survival

    def is_blank(self, X: Array) -> Array:
        """Return the mask of the rows that mean nothing. Under cosine, a row of zeros is one."""
        if self.cosine and not len(self.blank):
            return is_among(X, np.zeros((1, X.shape[1])))
        return is_among(X, self.blank)

    def distances(self, squared: Array) -> Array:
        """Return squared distances of points in the metric's units: Euclidean, or 1 − cosine."""
        lengths = np.sqrt(squared, dtype=np.float64) * (self.step or 1) / self.gain
        return lengths**2 / 2 if self.cosine else lengths

    def unrounded(self, X: Array) -> Array:
        """Return the rows' points in float64, without words, rounding or clipping."""
        return (self.project(X) - self.centre) * self.gain / (self.step or 1)

    def vectors(self, X: Array) -> Array:
        """Return the rows scaled and normalised as for a search, but without PCA or `centre`."""
        mean = self.mean if self.cosine else np.zeros(0)
        return _mapped(X, mean, self.scale, bool(self.cosine))

    def restored(self, points: Array) -> Array:
        """Return the `vectors` of stored points, except for what rounding and PCA have lost."""
        vectors = points[:, : self.vector_dimensions] * (self.step or 1) / self.gain + self.centre
        vectors = vectors @ self.axes.T if self.axes.size else vectors
        return vectors if self.cosine else vectors + self.mean / self.scale

    def residuals(self, X: Array) -> Array:
        """Return the squared length of the part of each row that PCA loses."""
        if not self.axes.size:
            return np.zeros(len(X))
        with np.errstate(all="ignore"):
            full = _mapped(X, self.mean, self.scale, bool(self.cosine))
            return np.square(full - full @ self.axes @ self.axes.T).sum(axis=1)

    def project(self, X: Array) -> Array:
        """Return the rows' points in float64, before `centre` and `gain` are applied."""
        points = _mapped(X, self.mean, self.scale, bool(self.cosine and self.unit_first))
        points = points @ self.axes if self.axes.size else points
        if self.cosine and not self.unit_first:
            points = _mapped(points, np.zeros(points.shape[1]), np.ones(points.shape[1]), True)
        return points

    def encode(self, X: Array, words: Array | None = None) -> tuple[PointSet, Array]:
        """Return the rows' points, and the mask of rows that lie far outside the 8-bit range.

        `words` has the rows' word coordinates, with NaN for those that have none.
        """
        rounded = bool(self.step)
        gain = float(self.gain / self.step if rounded else self.gain)
        limit = 127.0 if rounded else FARTHEST
        out = np.empty((len(X), self.dimensions), np.int8 if rounded else np.float32)
        largest = np.empty(len(X))
        centre = np.pad(self.centre, (0, self.dimensions - self.vector_dimensions))
        batch_rows = max(64, _SLICE_VALUES // X.shape[1])
        for start in range(0, len(X), batch_rows):
            batch = slice(start, start + batch_rows)
            points = self.project(X[batch])
            if self.has_words:
                points = self._with_words(points, None if words is None else words[batch])
            _store(points, centre, gain, limit, rounded, out[batch], largest[batch])
        return self.point_set(out), largest > OUT_OF_RANGE

    def _with_words(self, projected: Array, words: Array | None) -> Array:
        """Return projected rows followed by their word coordinates, all still without `gain`."""
        width = self.vector_dimensions
        joined = np.empty((len(projected), self.dimensions))
        joined[:, :width] = projected
        joined[:, width:] = np.nan if words is None else words / self.gain
        lacking = np.flatnonzero(np.isnan(joined[:, width]))
        if len(lacking):
            with np.errstate(over="ignore"):
                points = ((projected[lacking] - self.centre) * self.gain).clip(-FARTHEST, FARTHEST)
            estimates = points @ self.word_slopes[:-1] + self.word_slopes[-1]
            joined[lacking, width:] = estimates / self.gain
        return joined

    def __call__(self, X: Array, words: Array | None = None) -> PointSet:
        return self.encode(X, words)[0]

    def without_words(self, points: Array) -> Array:
        """Return stored points with zeros for word coordinates, so that only vectors count."""
        if not self.has_words:
            return points
        vectors = points.copy()
        vectors[:, self.vector_dimensions :] = 0
        return vectors

    def point_set(self, points: Array) -> PointSet:
        """Return stored points of this space, ready to be compared."""
        return PointSet(points, float(self.rough))


def _mapped(X: Array, mean: Array, scale: Array, unit: bool) -> Array:
    """Return (X − mean) / scale in float64, with rows of length 1 if `unit` is set."""
    points = X.astype(np.float64, order="C")
    if mean.any():
        points -= mean
    if (scale != 1).any():
        points /= scale
    if unit:
        _normalise(points)
    return points


@njit(cache=True, nogil=True, fastmath={"reassoc", "nnan", "nsz"}, error_model="numpy")
def _normalise(points: Array) -> None:
    for i in range(len(points)):
        row = points[i]
        bits = points[i].view(np.int64)
        largest = 0
        squares = 0.0
        for k in range(len(row)):  # as integers, whose maximum the compiler vectorises
            largest = max(largest, bits[k] & 0x7FFFFFFFFFFFFFFF)
        if largest:
            # Dividing by the largest entry first keeps the squares from overflowing.
            size = np.int64(largest).view(np.float64)
            for k in range(len(row)):
                row[k] /= size
                squares += row[k] * row[k]
            factor = 1 / np.sqrt(squares)
            for k in range(len(row)):
                row[k] *= factor


@njit(cache=True, nogil=True)
def _store(
    points: Array, centre: Array, gain: float, limit: float, whole: bool, out: Array, largest: Array
) -> None:
    """Write (points − centre) · gain to `out`, clipped at `limit` and rounded if `whole` is set.

    `largest` gets each rounded row's largest coordinate before clipping, and 0 for float rows.
    """
    for i in range(len(points)):
        row = points[i]
        target = out[i]
        top = np.int32(0)
        if whole:
            for k in range(len(row)):
                value = np.int32(np.rint(min(max((row[k] - centre[k]) * gain, -1e9), 1e9)))
                top = max(top, np.int32(abs(value)))
                target[k] = min(max(value, np.int32(-limit)), np.int32(limit))
        else:
            for k in range(len(row)):
                clipped = min(max((row[k] - centre[k]) * gain, -limit), limit)
                # Adding 0 turns −0 into 0, so that equal rows have equal bytes.
                target[k] = np.float32(clipped) + np.float32(0)
        largest[i] = top
