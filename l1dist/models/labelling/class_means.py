"""The mean point of each class."""

import numpy as np

from l1dist.linalg.shortlists import Shortlist

Array = np.ndarray


def class_means(shortlist: Shortlist, R: Array, X: Array) -> tuple[Array, Array]:
    """Return each class's mean of the points X under the weights R, and its total weight."""
    weights = R if shortlist.ids is None else shortlist.matrix(R)
    totals = weights.sum(axis=0, dtype=float)
    return (weights.T @ X) / totals.clip(1e-30)[:, None], totals
