"""Leaves: the small k-means groups that points are compared by, and finding a point's nearest.

Every leaf belongs to a cell. A point lives in its nearest leaf, among those of its nearest cells.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from l1dist.neighbors.cells import group_means, locality_order
from l1dist.neighbors.clouds import Cloud, nearest, roughly_nearest
from l1dist.neighbors.space import Space

Array = np.ndarray

# Smaller leaves need fewer comparisons for the same recall, but more to choose among them.
LEAF_ROWS = 200
# Leaves are fitted to this share of the rows.
SAMPLED = 0.2
# A point's leaves are sought in this many times the root of the number of cells, or in a few. A
# cell costs about as much as a visit to a leaf, and these cells save as many visits.
TRIED, FEWEST_TRIED = 2.3, 8
# Below this many dimensions neighbours lie in fewer leaves, and this share of those cells is tried.
WIDE, NARROW = 96, 0.28
# A long list of leaves is sought in this many times as many cells as a short one.
FARTHER = 3


@dataclass(frozen=True)
class Atlas:
    """Cell i has the leaves from `first_leaf[i]` to the next."""

    space: Space
    cells: Cloud
    leaves: Cloud
    first_leaf: Array

    @classmethod
    def of(cls, geometry: Mapping[str, Array]) -> "Atlas":
        """Without leaves of its own, as under exact search, each cell is one."""
        space, centres = Space.from_arrays(geometry), geometry["centres"]
        first_leaf = geometry.get("first_leaf", np.arange(len(centres) + 1))
        leaves = space.cloud(geometry.get("leaves", centres))
        return cls(space, space.cloud(centres), leaves, first_leaf)

    @property
    def wide(self) -> bool:
        return self.cells.points.shape[1] >= WIDE

    @property
    def short(self) -> int:
        """The length of a short list of leaves, which is what most searches need."""
        return 32 if self.wide else 8

    def cell_of(self, leaves: Array) -> Array:
        return np.searchsorted(self.first_leaf, leaves, "right") - 1

    def nearest(self, cloud: Cloud, count: int, effort: float = 1.0) -> Array:
        """Each point's nearest leaves, nearest first, padded with −1."""
        tried = max(FEWEST_TRIED, TRIED * math.sqrt(len(self.cells))) * effort
        tried *= (1 if self.wide else NARROW) * (FARTHER if count > self.short else 1)
        ends, all_in_one = np.array([0, len(self.cells)]), np.zeros((len(cloud), 1), np.int32)
        cells = roughly_nearest(cloud, self.cells, ends, all_in_one, min(math.ceil(tried), ends[1]))
        return roughly_nearest(cloud, self.leaves, self.first_leaf, cells, count)


def first_centres(sample: Cloud) -> Array:
    """Leaves for one cell's part of the sample, in an order that keeps near ones together."""
    X = sample.points.astype(np.float32)
    leaf = np.empty(len(X), np.int64)
    leaf[locality_order(X)] = np.arange(len(X)) // max(1, round(SAMPLED * LEAF_ROWS))
    centres = sample.like(group_means(X, leaf))
    return sample.like(group_means(X, nearest(sample, centres, 1)[0][:, 0])).points


def gaps(X: Array, Y: Array) -> Array:
    """Squared distances between matching points."""
    return np.square(np.subtract(X, Y, dtype=np.float32)).sum(axis=-1)
