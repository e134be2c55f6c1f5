"""The map from input rows to the float32 points that are searched."""

from collections.abc import Mapping
from dataclasses import dataclass, fields, replace

import numpy as np

Array = np.ndarray

# Points are scaled to lie about 1 from the origin. Outliers are clipped here, which keeps their
# squared distances finite in float32 and still leaves them far from everything.
FARTHEST = 1e15
_SLICE_VALUES = 1 << 18


@dataclass(frozen=True)
class Space:
    """x ↦ gain · (unit(((x − mean) / scale) @ axes) − centre), computed in float64.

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

    @classmethod
    def fit(cls, sample: Array, mean: Array, scale: Array, axes: Array, cosine: bool) -> "Space":
        space = cls(mean, scale, axes, np.array(cosine), np.zeros(0), np.array(1.0))
        points = space._project(sample[:: max(1, len(sample) // 4096)])
        # Medians, so that a few wild rows cannot move the origin away from all the others.
        centre = np.median(points, axis=0)
        reach = np.abs(points - centre).max(axis=1)
        typical = np.median(reach[reach > 0]) if reach.any() else 1.0
        return replace(space, centre=centre, gain=np.array(1 / typical))

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Space":
        return cls(**{field.name: arrays[field.name] for field in fields(cls)})

    @property
    def dimensions(self) -> int:
        return len(self.centre)

    def _project(self, X: Array) -> Array:
        points = X.astype(np.float64)
        if self.mean.any():
            points -= self.mean
        if (self.scale != 1).any():
            points /= self.scale
        if self.axes.size:
            points = points @ self.axes
        if self.cosine:
            # Dividing by the largest entry first keeps the squares from overflowing.
            largest = np.abs(points).max(axis=1, keepdims=True)
            points /= np.where(largest > 0, largest, 1)
            points /= np.maximum(np.linalg.norm(points, axis=1, keepdims=True), 1)
        return points

    def __call__(self, X: Array) -> Array:
        out = np.empty((len(X), self.dimensions), np.float32)
        step = max(64, _SLICE_VALUES // X.shape[1])
        for start in range(0, len(X), step):
            points = self._project(X[start : start + step])
            points -= self.centre
            with np.errstate(over="ignore"):
                points *= self.gain
            np.clip(points, -FARTHEST, FARTHEST, out=out[start : start + step])
        out += 0  # turns −0 into 0, so that equal rows have equal bytes
        return out
