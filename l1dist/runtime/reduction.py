"""Fitting `--scale` and `--pca` with dask-ml, on a sample, inside one task."""

import warnings

import numpy as np

Array = np.ndarray

# Up to this many features a full SVD takes seconds. Beyond, only the wanted axes are found.
FULL_SVD_FEATURES = 1024


def fit_reduction(
    sample: Array, least_spread: Array | None, dimensions: int | None
) -> tuple[Array, Array, Array]:
    """The `mean`, `scale` and `axes` of x ↦ ((x − mean) / scale) @ axes.

    Features are standardised if `least_spread` is given. It bounds each one's true standard
    deviation from below, since a rare feature can be constant in the sample.
    """
    import dask
    import dask.array as da
    from dask_ml.decomposition import PCA
    from dask_ml.preprocessing import StandardScaler

    X = sample.astype(np.float64)
    mean = np.median(X[:256], axis=0)
    X -= mean
    # Bring values near 1 first, so that their squares neither overflow nor vanish.
    scale = np.maximum(X.max(axis=0), -X.min(axis=0))
    scale = np.full_like(scale, scale.max()) if least_spread is None else scale.clip(least_spread)
    scale[scale == 0] = 1
    X /= scale
    axes = np.zeros((0, 0))
    with dask.config.set(scheduler="synchronous"), warnings.catch_warnings(action="ignore"):
        if least_spread is not None:
            scaler = StandardScaler().fit(da.from_array(X, chunks=(2048, -1), name=False))
            spread = np.maximum(np.sqrt(scaler.var_), least_spread / scale)
            spread[spread == 0] = 1
            X -= scaler.mean_
            X /= spread
            mean, scale = mean + scale * scaler.mean_, scale * spread
        if dimensions is not None and min(X.shape) > max(FULL_SVD_FEATURES, 2 * dimensions):
            from sklearn.utils.extmath import randomized_svd

            middle = X.mean(axis=0)
            X -= middle
            spare = 10 + dimensions // 4
            found = randomized_svd(X, dimensions, n_oversamples=spare, n_iter=4, random_state=0)
            mean, axes = mean + scale * middle, np.ascontiguousarray(found[2].T)
        elif dimensions is not None:
            pca = PCA(min(dimensions, *X.shape), svd_solver="full")
            pca.fit(da.from_array(X, chunks=-1, name=False))
            mean = mean + scale * np.asarray(pca.mean_)  # dask-ml leaves this one uncomputed
            axes = np.ascontiguousarray(pca.components_.T)
    return mean, scale, axes
