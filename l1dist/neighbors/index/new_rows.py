"""Matching new rows with the nodes of a stored index, by their vectors and any texts."""

from __future__ import annotations

from dataclasses import dataclass, fields
from typing import TYPE_CHECKING

import numpy as np

from l1dist.neighbors.index.lookup import Lookup
from l1dist.neighbors.point_sets import PointSet

if TYPE_CHECKING:
    import pyarrow as pa

Array = np.ndarray

# It takes this many texts to tell that they do not belong to their rows,
FEWEST_JUDGED = 30
# which they must show by this many standard errors.
CLEARLY = 3.0


@dataclass(frozen=True)
class Matches:
    """What an index has near each of some new rows. Distances are squared, between points."""

    points: Array  # the rows' own, as the index would store them
    neighbours: Array  # a list of nodes for each row, nearest first and padded with −1
    distances: Array  # to those nodes, on the scale of the graph's own lists
    nearest: Array  # the nearest node by the vectors alone
    nearest_distance: Array  # to that node, between the vectors alone
    unseen: Array  # the expected squared error of estimated word coordinates, before any rounding
    unrelated: Array  # the mask of the rows whose texts were ignored as not theirs

    def __getitem__(self, rows: slice) -> Matches:
        return Matches(*(getattr(self, field.name)[rows] for field in fields(self)))


def match(lookup: Lookup, X: Array, texts: pa.Array | None = None) -> Matches:
    """Return the nodes near the rows X. `texts` has a large string for each row, without nulls.

    A row without known words has the neighbours of its vector.
    """
    space = lookup.space
    points = space(X)
    neighbours, distances = lookup.by_vectors.neighbours(points)
    nearest = neighbours[:, 0].copy()
    nearest_distance = distances[:, 0].copy()
    distances /= np.float32(space.vector_share)
    unseen = np.full(len(X), space.word_residual, np.float32)
    unrelated = np.zeros(len(X), bool)

    if texts is not None and lookup.lexicon is not None:
        words = lookup.lexicon(texts)
        rows = np.flatnonzero(~np.isnan(words[:, 0]) & ~space.is_blank(X))
        with_words = space(X[rows], words[rows])
        if _are_unrelated(with_words, points.take(rows), space.vector_dimensions):
            unrelated[rows] = True
        elif len(rows):
            points.points[rows] = with_words.points
            unseen[rows] = 0
            neighbours[rows], distances[rows] = lookup.neighbours(with_words)
    return Matches(
        points.points, neighbours, distances, nearest, nearest_distance, unseen, unrelated
    )


def _are_unrelated(with_words: PointSet, estimated: PointSet, vector_dimensions: int) -> bool:
    """Return whether the texts clearly say nothing of their rows, as file names do.

    On average, a row's own words reach as far along their estimate as the estimate does, and other
    words do not reach along it at all. The test is whether they fall short of halfway.
    """
    if len(with_words) < FEWEST_JUDGED:
        return False
    words = with_words.points[:, vector_dimensions:].astype(np.float64)
    estimates = estimated.points[:, vector_dimensions:].astype(np.float64)
    beyond_halfway = np.einsum("ij,ij->i", words - estimates / 2, estimates)
    standard_error = beyond_halfway.std() / np.sqrt(len(words))
    return bool(beyond_halfway.mean() < -CLEARLY * standard_error)
