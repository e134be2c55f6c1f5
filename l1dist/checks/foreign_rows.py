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
# With fewer features, any direction is near some row's. A cosine above this is never put to luck.
FEWEST_FEATURES, ALIGNED = 16, 0.7
# A row of the same kind is within this factor of the length of its nearest row.
LONGER = 3.0
# Or it favours the features that the stored rows vary in, by so many standard errors.
FAVOURED = 2.5


def is_foreign(lookup: Lookup, X: Array, nearest: Array, far: Array) -> Array:
    """Only rows that are `far` from their `nearest` node can be, or far from the axes of PCA."""
    space, usual = lookup.space, lookup.geometry
    with np.errstate(all="ignore"):
        foreign = far | (space.residuals(X) > 1.1 * usual.get("residual", np.inf) + 1e-9)
        new, old = space.vectors(X[foreign]), space.restored(lookup.points_of(nearest[foreign]))
        if space.cosine and space.axes.size and "mean_vector" in usual:
            old += usual["mean_vector"] - usual["mean_vector"] @ space.axes @ space.axes.T
        if not space.cosine:
            lengths = np.linalg.norm(new, axis=1), np.linalg.norm(old, axis=1)
            new, old = new / lengths[0][:, None], old / lengths[1][:, None]
        ratio = np.ones(len(new)) if space.cosine else lengths[0] / lengths[1]
    odd, width = ratio > LONGER, X.shape[1]
    if width >= FEWEST_FEATURES:
        # The squared cosine of a random direction with a given one is Beta(1/2, (width − 1)/2).
        chance = np.sqrt(1 - betaincinv((width - 1) / 2, 0.5, 2 * LUCK / lookup.graph.nodes))
        astray = np.einsum("ij,ij->i", new, old) < min(chance, ALIGNED)
        odd |= (astray & ~_favours(usual, new)) | (ratio < 1 / LONGER)
    foreign[foreign] = odd
    return foreign


def _favours(usual: Mapping[str, Array], directions: Array) -> Array:
    """This tells where the features' variances differ widely, as principal components' do."""
    shares = usual.get("feature_shares", np.ones(1))
    if shares.std() < shares.mean():
        return np.zeros(len(directions), bool)
    rank = np.argsort(np.argsort(shares)) / (len(shares) - 1) - 0.5
    return np.square(directions) @ rank > FAVOURED * rank.std() * np.sqrt(2 / (len(rank) + 2))
