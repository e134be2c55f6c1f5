"""The map from input rows to the points that are searched, in float32 or in 8 bits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np
from numba import njit

from l1dist.neighbors.clouds import Cloud
from l1dist.neighbors.eight_bit import rough_scale
from l1dist.neighbors.rows import is_among
from l1dist.neighbors.search import exact_search

Array = np.ndarray

# Points are scaled to lie about 1 from the origin. Outliers are clipped here, which keeps their
# squared distances finite in float32 and still leaves them far from everything.
FARTHEST = 1e15
# On narrower rows 8 bits gain little, and on wider ones rough distances say little.
EIGHT_BIT_WIDTHS = range(96, 8193)
# 8 bits must keep this share of a sample's neighbours. And neighbours among all the rows must lie
# this many times as far apart as rounding moves them.
LEAST_SURVIVAL, LEAST_APART = 0.975, 8
# A row this far outside the 8-bit range is badly misplaced by clipping.
OUT_OF_RANGE = 2 * 127
_SLICE_VALUES = 1 << 17


def _zero() -> Array:
    return np.array(0.0)


@dataclass(frozen=True)
class Space:
    """x ↦ gain · (unit((x − mean) / scale) @ axes − centre), computed in float64.

    `axes` is empty without PCA, and `unit` normalises the row only under cosine: on the sphere,
    Euclidean distance ranks neighbours as cosine does. `centre` and `gain` change no neighbour.
    They are there because float32 loses data that is far from the origin, huge or tiny.
    """

    mean: Array
    scale: Array
    axes: Array
    cosine: Array
    centre: Array
    gain: Array
    unit_first: Array = field(default_factory=_zero)  # format 1 normalised after `axes`
    step: Array = field(default_factory=_zero)  # points are rounded to multiples of it, unless 0
    rough: Array = field(default_factory=_zero)  # `Cloud.scale`
    blank: Array = field(default_factory=lambda: np.zeros((0, 0)))  # vectors that mean nothing

    @classmethod
    def fit(cls, sample: Array, mean: Array, scale: Array, axes: Array, cosine: bool) -> "Space":
        space = cls(mean, scale, axes, np.array(cosine), np.zeros(0), np.array(1.0), np.array(True))
        points = space.project(sample[:: max(1, len(sample) // 4096)])
        # Medians, so that a few wild rows cannot move the origin away from all the others.
        centre = np.median(points, axis=0)
        reach = np.abs(points - centre).max(axis=1)
        typical = np.median(reach[reach > 0]) if reach.any() else 1.0
        return replace(space, centre=centre, gain=np.array(1 / typical))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Space":
        names = [field.name for field in fields(cls) if field.name in arrays]
        return cls(**{name: np.array(arrays[name]) for name in names})

    @property
    def dimensions(self) -> int:
        return len(self.centre)

    @property
    def point_bytes(self) -> int:
        return self.dimensions * (1 if self.step else 4)

    def in_eight_bits(self, points: Array, rows: int) -> tuple["Space", float]:
        """This space rounded, if the neighbours of distinct sample `points` survive that.

        Also gives the share of neighbours that the returned space keeps.
        """
        if self.dimensions not in EIGHT_BIT_WIDTHS or len(points) < 256:
            return self, 1.0
        step, points = float(np.abs(points).max()) / 127, points[:4096]
        codes, asking = np.rint(points / step), np.arange(256)
        index, distance = exact_search(points[asking], points, 10, asking)
        kept = exact_search(codes[asking], codes, 10, asking)[0]
        survival = float((index[:, :, None] == kept[:, None]).any(axis=2).mean())
        # Among all rows, neighbours are nearer than in a sample, by a power that the sample shows.
        power = np.median(np.log(distance[:, 9] / distance[:, 1].clip(1e-30))) / np.log(5)
        apart = np.quantile(distance[:, 9], 0.25) / step**2 * (len(points) / rows) ** power
        if survival < LEAST_SURVIVAL or apart < LEAST_APART**2 * self.dimensions / 6:
            return self, 1.0
        return replace(self, step=np.array(step), rough=np.array(rough_scale(codes))), survival

    def is_blank(self, X: Array) -> Array:
        """The mask of the rows that mean nothing. Under cosine, zeros never do."""
        return is_among(
            X, np.zeros((1, X.shape[1])) if self.cosine > len(self.blank) else self.blank
        )

    def distances(self, squared: Array) -> Array:
        """Squared distances of points in the metric's own units: Euclidean, or 1 − cosine."""
        lengths = np.sqrt(squared, dtype=np.float64) * (self.step or 1) / self.gain
        return lengths**2 / 2 if self.cosine else lengths

    def unrounded(self, X: Array) -> Array:
        return (self.project(X) - self.centre) * self.gain / (self.step or 1)

    def vectors(self, X: Array) -> Array:
        """Rows as they are compared, but with all their features and about their own origin."""
        mean = self.mean if self.cosine else np.zeros(0)
        return _mapped(X, mean, self.scale, bool(self.cosine))

    def restored(self, points: Array) -> Array:
        """The `vectors` of stored points, but for what rounding and `axes` have lost."""
        vectors = points * (self.step or 1) / self.gain + self.centre
        vectors = vectors @ self.axes.T if self.axes.size else vectors
        return vectors if self.cosine else vectors + self.mean / self.scale

    def residuals(self, X: Array) -> Array:
        """The squared length of what `axes` lose of each row."""
        if not self.axes.size:
            return np.zeros(len(X))
        with np.errstate(all="ignore"):
            full = _mapped(X, self.mean, self.scale, bool(self.cosine))
            return np.square(full - full @ self.axes @ self.axes.T).sum(axis=1)

    def project(self, X: Array) -> Array:
        """The points in float64, before `centre` and `gain`."""
        points = _mapped(X, self.mean, self.scale, bool(self.cosine and self.unit_first))
        points = points @ self.axes if self.axes.size else points
        if self.cosine and not self.unit_first:
            points = _mapped(points, np.zeros(points.shape[1]), np.ones(points.shape[1]), True)
        return points

    def encode(self, X: Array) -> tuple[Cloud, Array]:
        """The points, and the mask of rows that lie far outside the range of 8-bit ones."""
        out = np.empty((len(X), self.dimensions), np.int8 if self.step else np.float32)
        largest, rows = np.empty(len(X)), max(64, _SLICE_VALUES // X.shape[1])
        gain, limit = (self.gain / self.step, 127.0) if self.step else (self.gain, FARTHEST)
        for start in range(0, len(X), rows):
            run = slice(start, start + rows)
            points = self.project(X[run])
            _store(points, self.centre, float(gain), limit, bool(self.step), out[run], largest[run])
        return Cloud(out, float(self.rough)), (largest > OUT_OF_RANGE) & bool(self.step)

    def __call__(self, X: Array) -> Cloud:
        return self.encode(X)[0]

    def cloud(self, points: Array) -> Cloud:
        """Points of this space, as they were stored."""
        return Cloud(points, float(self.rough))


def _mapped(X: Array, mean: Array, scale: Array, unit: bool) -> Array:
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
        row, bits, largest, squares = points[i], points[i].view(np.int64), 0, 0.0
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
    for i in range(len(points)):
        row, target, top = points[i], out[i], np.int32(0)
        if whole:
            for k in range(len(row)):
                value = np.int32(np.rint(min(max((row[k] - centre[k]) * gain, -1e9), 1e9)))
                top = max(top, np.int32(abs(value)))
                target[k] = min(max(value, np.int32(-limit)), np.int32(limit))
        else:
            for k in range(len(row)):
                # Adding 0 turns −0 into 0, so that equal rows have equal bytes.
                target[k] = np.float32(
                    min(max((row[k] - centre[k]) * gain, -limit), limit)
                ) + np.float32(0)
        largest[i] = top
