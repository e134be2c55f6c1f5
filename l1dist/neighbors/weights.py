"""Edge weights from neighbour lists."""

import numpy as np

Array = np.ndarray

SHARPNESS = 2.0
# No edge is lighter than this, so that an outlier stays tied to its neighbours.
LIGHTEST = 1e-3
# An edge that only one end lists is far more often an edge between two classes.
ONE_SIDED = 1 / 3
# A row is an outlier if its neighbourhood is this many times wider than nearly all in its cell.
OUTLYING = 10.0


def radius(distance: Array) -> Array:
    """Return σ², the squared distance to the farthest neighbour in each list."""
    radii = distance[:, -1].copy()
    short = distance[np.isinf(radii)]
    radii[np.isinf(radii)] = np.where(np.isfinite(short), short, 0).max(axis=1)
    return radii


def outliers(radii: Array) -> Array:
    """Return the mask of a cell's nodes whose neighbourhoods are far wider than the others'."""
    usual = np.quantile(radii, 0.9) if len(radii) else 0
    return radii > OUTLYING**2 * usual


def edge_weights(distance: Array, source_radius: Array, target_radius: Array) -> Array:
    """Return what each listed edge adds to Wᵢⱼ and to Wⱼᵢ. All three arguments are squared lengths.

    W = (A + Aᵀ) / 2, where Aᵢⱼ = exp(−2 d² / σᵢσⱼ), scaled down if j would not list i.
    """
    scale = np.maximum(np.sqrt(source_radius) * np.sqrt(target_radius), 1e-30)
    with np.errstate(over="ignore"):
        weight = np.maximum(np.exp(-SHARPNESS * distance / scale), LIGHTEST)
    mutual = distance <= target_radius * (1 + 1e-5)
    return np.where(mutual, weight, ONE_SIDED * weight) / 2
