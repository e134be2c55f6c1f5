"""Gaussian mixtures, fitted by expectation maximisation. Nothing here communicates."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

Array = np.ndarray

# A fit ends after this many steps, or once a step raises the mean log-likelihood by less than this.
STEPS = 30
TOLERANCE = 3e-4
# The share of outliers that a fit starts with.
FIRST_OUTLIERS = 0.01
# No variance is lower. The rows have a mean square length of about 1.
LEAST_VARIANCE = 1e-9
# Rows are labelled this many at a time, to bound the memory.
BATCH = 4096


@dataclass(frozen=True)
class FittedRows:
    """The rows that mixtures are fitted to, with what every step needs of them."""

    X: Array  # in float64

    @cached_property
    def products(self) -> Array:
        """Each row's outer product with itself, flattened."""
        return np.einsum("ni,nj->nij", self.X, self.X).reshape(len(self.X), -1)

    @cached_property
    def squares(self) -> Array:
        return np.square(self.X).sum(axis=1)

    @cached_property
    def extent(self) -> Array:
        return np.ptp(self.X, axis=0)


@dataclass(frozen=True)
class GaussianMixture:
    """Gaussians that are round and equally wide, as in k-means, or have a covariance each.

    Beside them lie evenly scattered outliers, which would otherwise take or widen a component.
    """

    weights: Array
    outliers: float  # their share of the rows; with the weights it sums to 1
    means: Array
    variance: float  # along one axis, in the mean over all axes and components
    covariances: Array | None = None

    @property
    def parameters(self) -> int:
        k, d = self.means.shape
        if self.covariances is None:
            return k * (1 + d)
        return k * (1 + d + d * (d + 1) // 2)

    def log_densities(self, rows: FittedRows) -> Array:
        """Return row × component: the log of weight times density, up to a common constant."""
        k, d = self.means.shape
        if self.covariances is None:
            linear = self.means / self.variance
            quadratic = rows.squares[:, None] / self.variance
            log_determinant = d * np.log(self.variance)
        else:
            precisions = np.linalg.inv(self.covariances)
            linear = np.einsum("kij,kj->ki", precisions, self.means)
            quadratic = rows.products @ precisions.reshape(k, -1).T
            log_determinant = np.linalg.slogdet(self.covariances)[1]
        constant = np.log(self.weights) - (log_determinant + (linear * self.means).sum(axis=1)) / 2
        out = rows.X @ linear.T
        out -= quadratic / 2
        out += constant
        return out

    def labels(self, X: Array) -> Array:
        """Return each row's most probable component. Columns beyond the mixture's are ignored."""
        labels = np.empty(len(X), np.int32)
        for start in range(0, len(X), BATCH):
            batch = slice(start, start + BATCH)
            rows = FittedRows(X[batch, : self.means.shape[1]].astype(float))
            labels[batch] = self.log_densities(rows).argmax(axis=1)
        return labels


@dataclass(frozen=True)
class MixtureFit:
    """A mixture, and how well it fits its rows. Figures are per row, and higher is better."""

    mixture: GaussianMixture
    labels: Array  # each row's most probable component
    likelihood: float  # the mean log-likelihood

    @property
    def aic(self) -> float:
        """Akaike's estimate of the log-likelihood of new rows."""
        return self.likelihood - self.mixture.parameters / len(self.labels)

    @property
    def bic(self) -> float:
        """The Bayesian information criterion, which is harder on parameters."""
        n = len(self.labels)
        return self.likelihood - self.mixture.parameters * np.log(n) / (2 * n)


def fit(
    rows: FittedRows, labels: Array, k: int, *, spherical: bool, steps: int = STEPS
) -> MixtureFit:
    """Return a mixture of k Gaussians, starting from the clusters `labels` of the rows."""
    memberships = (1 - FIRST_OUTLIERS) * np.eye(k)[labels]
    likelihood = -np.inf
    for _ in range(steps):
        mixture = _maximisation(rows, memberships, spherical=spherical)
        before = likelihood
        memberships, likelihood = _expectation(rows, mixture)
        if likelihood - before < TOLERANCE:
            break
    return MixtureFit(mixture, memberships.argmax(axis=1), likelihood)


def _expectation(rows: FittedRows, mixture: GaussianMixture) -> tuple[Array, float]:
    """Return each row's probability of each component, and the mean log-likelihood.

    What a row's probabilities lack of 1 is its probability of being an outlier.
    """
    # Outliers are spread over the rows' bounding box, which is no thinner than a component.
    widths = np.maximum(rows.extent / np.sqrt(2 * np.pi), np.sqrt(mixture.variance))
    of_outlier = np.log(mixture.outliers) - np.log(widths).sum()

    memberships = mixture.log_densities(rows)
    highest = np.maximum(memberships.max(axis=1, keepdims=True), of_outlier)
    memberships -= highest
    memberships.clip(min=-60, out=memberships)  # arithmetic on underflowing values is slow
    np.exp(memberships, out=memberships)
    totals = memberships.sum(axis=1, keepdims=True) + np.exp(of_outlier - highest)
    memberships /= totals
    return memberships, float(np.mean(highest + np.log(totals)))


def _maximisation(rows: FittedRows, memberships: Array, *, spherical: bool) -> GaussianMixture:
    """Return the most likely mixture, given each row's probability of each component."""
    n, d = rows.X.shape
    sizes = memberships.sum(axis=0) + 1e-6
    means = memberships.T @ rows.X / sizes[:, None]
    inside = memberships.sum(axis=1) @ rows.squares - sizes @ np.square(means).sum(axis=1)
    variance = max(inside / (sizes.sum() * d), LEAST_VARIANCE)
    outliers = max(1 - sizes.sum() / n, 1e-9)
    if spherical:
        return GaussianMixture(sizes / n, outliers, means, variance)

    scatter = (memberships.T @ rows.products).reshape(-1, d, d)
    scatter -= np.einsum("k,ki,kj->kij", sizes, means, means)
    # Each component also gets d imagined rows of the common shape, so that none can collapse.
    common = scatter.sum(axis=0) / sizes.sum()
    covariances = (scatter + d * common) / (sizes + d)[:, None, None] + LEAST_VARIANCE * np.eye(d)
    return GaussianMixture(sizes / n, outliers, means, variance, covariances)
