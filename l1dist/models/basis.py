"""Principal coordinates, and the covariance that clouds share. Nothing here communicates."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

Array = np.ndarray

# A point is drawn in to this many times the length that 99% stay within, so that a few wild rows
# cannot take the axes.
FARTHEST = 2.0


@dataclass(frozen=True)
class Basis:
    """The map from points to principal coordinates, the widest first, of mean square length 1."""

    origin: Array
    axes: Array  # dimension × coordinate
    reach: float  # a point farther than this from the origin is drawn in

    @classmethod
    def fit(cls, X: Array, coordinates: int) -> "Basis":
        """Return the basis of the points X with at most so many coordinates."""
        middle = np.median(X[:: max(1, len(X) // 512)], axis=0)
        reach = FARTHEST * float(np.quantile(_lengths(X - middle), 0.99, method="lower")) or 1.0
        origin = middle + _drawn_in(X - middle, reach).mean(axis=0)
        X = _drawn_in(X - origin, reach) / np.float32(reach)
        dimensions = X.shape[1]
        leading = max(0, dimensions - coordinates), dimensions - 1
        variance, axes = eigh((X.T @ X).astype(float) / len(X), subset_by_index=leading)
        axes = axes[:, ::-1] / reach / (np.sqrt(variance.sum()) or 1)
        return cls(origin, np.ascontiguousarray(axes, np.float32), reach)

    def centred(self, X: Array) -> Array:
        """Return the points less the origin, with the wild ones drawn in."""
        return _drawn_in(X - self.origin, float(self.reach))

    def __call__(self, X: Array) -> Array:
        """Return the points' principal coordinates."""
        return self.centred(X) @ self.axes

    def arrays(self) -> dict[str, Array]:
        """Return what a result stores."""
        return {"origin": self.origin, "axes": self.axes, "reach": np.asarray(self.reach)}

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> "Basis":
        return cls(arrays["origin"], arrays["axes"], float(arrays["reach"]))


def precision(covariance: Array, shrinkage: float) -> Array:
    """Return the inverse of a covariance that has been moved this far toward a sphere."""
    A = whitening(covariance, shrinkage)
    return A @ A.T


def whitening(covariance: Array, shrinkage: float) -> Array:
    """Return A such that X A is round, if X has this covariance moved so far toward a sphere."""
    sphere = max(np.trace(covariance) / len(covariance), 1e-12) * np.eye(len(covariance))
    lower = np.linalg.cholesky((1 - shrinkage) * covariance + shrinkage * sphere)
    return np.linalg.inv(lower).T.astype(np.float32)


def _lengths(X: Array) -> Array:
    return np.sqrt(np.einsum("ij,ij->i", X, X, dtype=float))


def _drawn_in(X: Array, reach: float) -> Array:
    """Shorten the rows of X that are longer than `reach`, in place, and return X."""
    with np.errstate(over="ignore"):
        far = np.flatnonzero(np.vecdot(X, X) > reach * reach)
    X[far] *= (reach / _lengths(X[far]))[:, None]
    return X
