"""Labels for new rows, from their weights to rows that have one."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import sparse

Array = np.ndarray

# Even the farthest row leans this much toward its nearest class, so that argmax still finds it.
LEAST_LEAN = 1e-6


@dataclass(frozen=True)
class Neighbourhood:
    """New rows, and what a result says of the nodes around them."""

    W: sparse.csr_array  # weights from the new rows to those nodes, nearest first
    known: Mapping[str, Array]  # by column of W: labels, confidence, and any novelty and levels
    familiar: Array | float = 1.0  # 1 among the known rows, and falling toward 0 with distance
    # These three are None if the result was made from a given graph.
    points: Array | None = None  # the new rows, as `Points` would give them
    distance: Array | None = None  # squared, rows × k; infinite past a short list's end
    same: Array | None = None  # the rows that the result holds already; W has only that node
    # The squared length that each point is expected to lack, if its words are only estimated.
    unseen: Array | float = 0.0

    @property
    def is_stored(self) -> Array:
        """The mask of the new rows that the result holds already."""
        return np.zeros(self.W.shape[0], bool) if self.same is None else self.same

    def stored_nodes(self) -> Array:
        """Return the column of W that is the node of each such row."""
        return self.W.argmax(axis=1)[self.is_stored]


def vote(around: Neighbourhood, width: int, *, probabilities: bool = False) -> dict[str, Array]:
    """Return the new rows' `labels`, `confidence`, `runner_up` and, if asked, `probabilities`.

    A row with no labelled neighbour is −1, with confidence 0 and equal probabilities.
    """
    W = around.W
    n = W.shape[0]
    labels = around.known["labels"]
    known = np.flatnonzero(labels >= 0)
    strength = np.maximum(around.known["confidence"][known].astype(float), LEAST_LEAN)
    ballots = sparse.csr_array((strength, (known, labels[known])), shape=(len(labels), width))
    support = sparse.csr_array(W @ ballots)
    rows = np.repeat(np.arange(n), np.diff(support.indptr))
    share = np.maximum(around.familiar, LEAST_LEAN) / np.maximum(W.sum(axis=1, dtype=float), 1e-300)
    support.data *= share[rows]

    # Each row's classes are written from the weakest to the strongest, and the last write stays.
    order = np.lexsort((-support.indices, support.data, rows))
    classes = support.indices[order]
    best = np.full(n, -1, np.int32)
    best[rows] = classes
    confidence = np.zeros(n, np.float32)
    confidence[rows] = support.data[order].clip(0, 1)
    beaten = classes != best[rows]
    second = np.full(n, -1, np.int32)
    second[rows[beaten]] = classes[beaten]

    answer = {"labels": best, "confidence": confidence, "runner_up": second}
    if probabilities:
        P = support.toarray()
        answer["probabilities"] = P + (1 - P.sum(axis=1, keepdims=True)).clip(0) / width
    return answer
