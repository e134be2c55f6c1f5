"""New rows that cannot have come from the model that made the stored ones.

Another model's rows point as if at random, or have another length. Another batch or topic may lie
far from every stored row, but it points the way that some of them do, or uses the same features.
"""

from collections.abc import Mapping

import numpy as np
from scipy.special import betaincinv

from l1dist.neighbors.index.lookup import Lookup

Array = np.ndarray

# A random direction passes for a stored row's at most this often.
LUCK = 0.01
# With fewer features, any direction is near some row's.
FEWEST_FEATURES = 16
# A cosine above this is never put down to luck.
ALIGNED = 0.7
# A row of the same kind is within this factor of the length of its nearest row.
LONGER = 3.0
# Or it favours the features that the stored rows vary in, by so many standard errors.
FAVOURED = 2.5


def is_foreign(lookup: Lookup, X: Array, nearest: Array, far: Array) -> Array:
    """Return the mask of the rows of X that another model must have made.

    `nearest` has each row's nearest node. Only rows in the mask `far`, and rows far from the axes
    of PCA, are examined.
    """
    space = lookup.space
    geometry = lookup.geometry
    with np.errstate(all="ignore"):
        is_off_axes = space.residuals(X) > 1.1 * geometry.get("residual", np.inf) + 1e-9
        examined = far | is_off_axes
        new = space.vectors(X[examined])
        old = space.restored(lookup.points_of(nearest[examined]))
        if space.cosine:
            length_ratio = np.ones(len(new))
            if space.axes.size and "mean_vector" in geometry:  # put back what PCA took of the mean
                mean = geometry["mean_vector"]
                old += mean - mean @ space.axes @ space.axes.T
        else:
            new_lengths = np.linalg.norm(new, axis=1)
            old_lengths = np.linalg.norm(old, axis=1)
            length_ratio = new_lengths / old_lengths
            new = new / new_lengths[:, None]
            old = old / old_lengths[:, None]

    is_odd = length_ratio > LONGER
    width = X.shape[1]
    if width >= FEWEST_FEATURES:
        # The squared cosine of a random direction with a given one is Beta(1/2, (width − 1)/2).
        by_luck = np.sqrt(1 - betaincinv((width - 1) / 2, 0.5, 2 * LUCK / lookup.graph.nodes))
        cosines = np.einsum("ij,ij->i", new, old)
        is_odd |= (cosines < min(by_luck, ALIGNED)) & ~_uses_same_features(geometry, new)
        is_odd |= length_ratio < 1 / LONGER
    foreign = np.zeros(len(X), bool)
    foreign[examined] = is_odd
    return foreign


def _uses_same_features(geometry: Mapping[str, Array], directions: Array) -> Array:
    """Return the mask of the directions that favour the features in which the stored rows vary.

    That can show only where the features' variances differ widely, as principal components' do.
    """
    shares = geometry.get("feature_shares", np.ones(1))
    if shares.std() < shares.mean():
        return np.zeros(len(directions), bool)
    rank = np.argsort(np.argsort(shares)) / (len(shares) - 1) - 0.5
    error = rank.std() * np.sqrt(2 / (len(rank) + 2))
    return np.square(directions) @ rank > FAVOURED * error
