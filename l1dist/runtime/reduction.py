"""The fit of `--scale` and `--pca` to a sample of rows. It runs inside one task."""

import warnings

import numpy as np

Array = np.ndarray

# Up to this many features a full SVD takes seconds. Beyond, only the wanted axes are found.
FULL_SVD_FEATURES = 1024


def fit_reduction(
    sample: Array, least_spread: Array | None, dimensions: int | None
) -> tuple[Array, Array, Array]:
    """Return the `mean`, `scale` and `axes` of the map x ↦ ((x − mean) / scale) @ axes.

    Features are standardised if `least_spread` is given. It is a lower bound on each feature's
    standard deviation over all rows, which is needed because a rare feature can be constant in
    the sample. `axes` has at most `dimensions` columns, and is empty if that is None.
    """
    import dask

    # Bring the values near 1 first, so that their squares neither overflow nor vanish.
    X = sample.astype(np.float64)
    mean = np.median(X[:256], axis=0)
    X -= mean
    scale = np.maximum(X.max(axis=0), -X.min(axis=0))
    if least_spread is None:
        scale[:] = scale.max()  # one factor for all features keeps their proportions
    else:
        scale = scale.clip(least_spread)
    scale[scale == 0] = 1
    X /= scale

    axes = np.zeros((0, 0))
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings(action="ignore"):
        if least_spread is not None:
            centre, spread = _standardise(X, least_spread / scale)
            mean = mean + scale * centre
            scale = scale * spread
        if dimensions is not None:
            centre, axes = _principal_axes(X, dimensions)
            mean = mean + scale * centre
    return mean, scale, axes


def _standardise(X: Array, least_spread: Array) -> tuple[Array, Array]:
    """Standardise the columns of X in place, and return the means and deviations that they had."""
    import dask.array as da
    from dask_ml.preprocessing import StandardScaler

    scaler = StandardScaler().fit(da.from_array(X, chunks=(2048, -1), name=False))
    spread = np.maximum(np.sqrt(scaler.var_), least_spread)
    spread[spread == 0] = 1
    X -= scaler.mean_
    X /= spread
    return scaler.mean_, spread


def _principal_axes(X: Array, dimensions: int) -> tuple[Array, Array]:
    """Return the mean row of X, and its principal axes as columns. X may be overwritten."""
    import dask.array as da
    from dask_ml.decomposition import PCA
    from sklearn.utils.extmath import randomized_svd

    if min(X.shape) > max(FULL_SVD_FEATURES, 2 * dimensions):
        centre = X.mean(axis=0)
        X -= centre
        oversamples = 10 + dimensions // 4
        _, _, components = randomized_svd(
            X, dimensions, n_oversamples=oversamples, n_iter=4, random_state=0
        )
    else:
        pca = PCA(min(dimensions, *X.shape), svd_solver="full")
        pca.fit(da.from_array(X, chunks=-1, name=False))
        centre = np.asarray(pca.mean_)  # dask-ml leaves this one uncomputed
        components = pca.components_
    return centre, np.ascontiguousarray(components.T)
