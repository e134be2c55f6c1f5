"""Leaves: the small k-means groups that points are compared by, and finding a point's nearest.

Every leaf belongs to a cell. Near leaves of a cell form a twig, and a point finds its leaves
down that tree: among those of its nearest twigs, in its nearest cells.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from l1dist.neighbors.cells import group_means, k_means, locality_order, route
from l1dist.neighbors.clouds import Cloud, nearest, roughly_nearest
from l1dist.neighbors.eight_bit import squares
from l1dist.neighbors.space import Space

Array = np.ndarray

# Smaller leaves need fewer comparisons for the same recall, but more to choose among them.
LEAF_ROWS = 200
# Leaves are fitted to this share of the rows.
SAMPLED = 0.2
# A point's leaves are sought in this many times the root of the number of cells, or in a few. A
# cell costs about as much as a visit to a leaf, and these cells save as many visits.
TRIED, FEWEST_TRIED, MOST_TRIED = 2.3, 18, 64
# A twig has about this many leaves, and a point's leaves are sought in this many twigs.
TWIG_LEAVES, TWIGS_TRIED = 24, 32
# Below this many dimensions neighbours lie in fewer leaves, and this share of those cells is tried.
WIDE, NARROW = 96, 0.22
# A long list of leaves is sought in this many times as many cells as a short one.
FARTHER = 3
# Wide points are routed in batches that stay in the cache.
BATCH = 2048
# The chance of a neighbour in a leaf falls with its rank, and with this power of its distance.
FALLING = 9


@dataclass(frozen=True)
class Atlas:
    """Cell i has the leaves from `first_leaf[i]` to the next, and likewise its twigs.

    `twigs` is None under exact search and in format 2. Twig j has the leaves from `twig_starts[j]`.
    """

    space: Space
    cells: Cloud
    leaves: Cloud
    first_leaf: Array
    twigs: Cloud | None
    twig_starts: Array
    first_twig: Array

    @classmethod
    def of(cls, geometry: Mapping[str, Array]) -> "Atlas":
        """Without leaves of its own, as under exact search, each cell is one."""
        space, centres = Space.from_arrays(geometry), geometry["centres"]
        first_leaf = geometry.get("first_leaf", np.arange(len(centres) + 1))
        leaves = space.cloud(geometry.get("leaves", centres))
        twigs = space.cloud(geometry["twigs"]) if "twigs" in geometry else None
        starts = geometry.get("twig_starts", first_leaf)
        tree = twigs, starts, np.searchsorted(starts, first_leaf)
        return cls(space, space.cloud(centres), leaves, first_leaf, *tree)

    @property
    def wide(self) -> bool:
        return self.cells.points.shape[1] >= WIDE

    @property
    def short(self) -> int:
        """The length of a short list of leaves, which is what most searches need."""
        return 32 if self.wide else 8

    @cached_property
    def _cell(self) -> Array:
        sizes = np.diff(self.first_leaf)
        return np.append(np.arange(len(sizes)).repeat(sizes), -1).astype(np.int32)

    def cell_of(self, leaves: Array) -> Array:
        return self._cell.take(leaves)

    def remoteness(self, cloud: Cloud, leaves: Array) -> Array:
        """How little each point can expect of its `nearest` leaves. It is 0 for the first.

        A point near the middle of its leaf needs few others, and one between many needs them all.
        """
        logs = np.log(squares(cloud.points, self.leaves.points, leaves) + np.float32(1e-30))
        ranks = np.log(np.arange(1, leaves.shape[1] + 1, dtype=np.float32))
        # A point at the very centre of a leaf would otherwise never look beyond it.
        falls = (FALLING / 2 * (logs - logs[:, :1])).clip(0, np.log(self.short))
        return (ranks + falls).astype(np.float32)

    def nearest(self, cloud: Cloud, count: int, effort: float = 1.0) -> Array:
        """Each point's nearest leaves, nearest first, padded with −1."""
        step = BATCH if self.wide else len(cloud) + 1
        batches = np.split(cloud.points, range(step, len(cloud), step))
        return np.vstack([self._nearest(cloud.like(some), count, effort) for some in batches])

    def _nearest(self, cloud: Cloud, count: int, effort: float) -> Array:
        effort *= (1 if self.wide else NARROW) * (FARTHER if count > self.short else 1)
        tried = np.clip(TRIED * math.sqrt(len(self.cells)), FEWEST_TRIED, MOST_TRIED) * effort
        ends, all_in_one = np.array([0, len(self.cells)]), np.zeros((len(cloud), 1), np.int32)
        cells = roughly_nearest(cloud, self.cells, ends, all_in_one, min(math.ceil(tried), ends[1]))
        twigs = math.ceil(TWIGS_TRIED * effort)
        # One more level must rule out half of the leaves to be worth its cost.
        if self.twigs is None or 2 * twigs > cells.shape[1] * len(self.twigs) / len(self.cells):
            return roughly_nearest(cloud, self.leaves, self.first_leaf, cells, count)
        chosen = roughly_nearest(cloud, self.twigs, self.first_twig, cells, twigs)
        return roughly_nearest(cloud, self.leaves, self.twig_starts, chosen, count)


def in_twigs(leaves: Cloud) -> dict[str, Array]:
    """A cell's leaves in the order of their twigs, with those twigs and their sizes."""
    X, count = leaves.points.astype(np.float32), max(1, round(len(leaves) / TWIG_LEAVES))
    twig = route(X, k_means(X, count, np.random.default_rng(0)))
    return {
        "centres": leaves.points[np.argsort(twig, kind="stable")],
        "twigs": leaves.like(group_means(X, twig)).points,
        "sizes": np.unique(twig, return_counts=True)[1],
    }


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
