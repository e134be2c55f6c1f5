"""Labels for new rows, from their weights to rows that have one."""

import numpy as np
from scipy import sparse

Array = np.ndarray

# Even the farthest row leans this much toward its nearest class, so that argmax still finds it.
LEAST_LEAN = 1e-6


def vote(
    W: sparse.csr_array, labels: Array, confidence: Array, width: int, familiar: Array | float = 1.0
) -> dict[str, Array]:
    """The `labels`, `confidence` and `probabilities` of W's rows, given those of its columns.

    `familiar` is 1 for a row among the known ones, and falls toward 0 with its distance from them.
    A row with no labelled neighbour is −1, with confidence 0 and equal probabilities.
    """
    known = np.flatnonzero(labels >= 0)
    strength = np.maximum(confidence[known].astype(float), LEAST_LEAN)
    ballots = sparse.csr_array((strength, (known, labels[known])), shape=(len(labels), width))
    support = (W @ ballots).toarray() / np.maximum(W.sum(axis=1, dtype=float), 1e-300)[:, None]
    best = np.where(support.any(axis=1), support.argmax(axis=1), -1).astype(np.int32)
    support *= np.maximum(familiar, LEAST_LEAN).reshape(-1, 1)
    return {
        "labels": best,
        "confidence": support.max(axis=1).clip(0, 1).astype(np.float32),
        "probabilities": support + (1 - support.sum(axis=1, keepdims=True)).clip(0) / width,
    }
