"""How much to believe each expert. Nothing here communicates.

An expert's evidence is log odds against a node's best class, in units of the median margin between
the two best, so that one set of default weights suits any data.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.linalg.blocks import normalise, row_max
from l1dist.linalg.shortlists import Shortlist

Array = np.ndarray

# No class is more than this many margins behind, so that one expert cannot veto the others.
DEPTH = 6.0
# Evidence becomes probabilities at this many nats a margin, and they become evidence above a floor.
SHARPNESS, FLOOR = 3.0, 0.01


def softmax(Z: Array) -> Array:
    """By row, in place."""
    Z -= row_max(Z)[:, None]
    # Lower values would be denormal numbers, which are slow.
    return normalise(np.exp(np.maximum(Z, -30, out=Z), out=Z))


def margin(Z: Array) -> np.float32:
    top = np.sort(Z[:: len(Z) // 4096 + 1], axis=1)[:, -2:]
    return np.float32(max(np.median(top[:, -1] - top[:, 0]), 1e-3))


def in_margins(Z: Array, unit: float | np.floating | Array | None = None) -> Array:
    """Scores as evidence, in place."""
    Z /= margin(Z) if unit is None else unit
    Z -= row_max(Z)[:, None]
    return np.maximum(Z, -DEPTH, out=Z)


def of_probabilities(Q: Array) -> Array:
    return np.log(Q.clip(0) + FLOOR) / SHARPNESS


@dataclass(frozen=True)
class Opinions:
    """The experts' evidence on some nodes: node × slot × expert."""

    shortlist: Shortlist
    evidence: Array

    @classmethod
    def joined(cls, parts: list["Opinions"]) -> "Opinions":
        first, evidence = parts[0].shortlist, np.concatenate([part.evidence for part in parts])
        ids = [part.shortlist.classes(len(part.evidence)) for part in parts]
        return cls(first if first.ids is None else Shortlist(first.c, np.vstack(ids)), evidence)

    def probabilities(self, weights: Array, offsets: Array) -> Array:
        return softmax(self.evidence @ weights + self.shortlist.by_slot(offsets))
