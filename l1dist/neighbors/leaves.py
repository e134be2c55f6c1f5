"""Leaves, which are the index's inverted lists, and the quantizer that finds a point's nearest.

A leaf is a small k-means cluster of points. Nearby leaves form a branch, and every branch belongs
to a cell. A point finds its nearest leaves by going down this tree: first its nearest cells, then
their nearest branches, then those branches' nearest leaves.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from l1dist.neighbors.cells import group_means, k_means, locality_order, route
from l1dist.neighbors.eight_bit import squares
from l1dist.neighbors.point_sets import PointSet, nearest, roughly_nearest
from l1dist.neighbors.space import Space

Array = np.ndarray

# Smaller leaves need fewer comparisons for the same recall, but more to choose among them.
LEAF_ROWS = 200
# Leaves are fitted to this share of the rows.
SAMPLED_SHARE = 0.2
# A point's leaves are sought in this many times the square root of the number of cells, within the
# two limits. Trying a cell costs about as much as probing a leaf, and saves about as much.
CELLS_TRIED_FACTOR = 2.3
FEWEST_CELLS_TRIED = 18
MOST_CELLS_TRIED = 64
# A branch has about this many leaves.
BRANCH_LEAVES = 24
# A point's leaves are sought in this many branches.
BRANCHES_TRIED = 32
# The neighbours of narrow points lie in fewer leaves, so they try this share of cells and branches.
NARROW_EFFORT = 0.22
# The lengths of a short list of leaves. Words scatter a point's neighbours over more leaves, and a
# search that the short lists cannot serve takes twice as long.
SHORT_LIST = 32
SHORT_LIST_OF_NARROW = 8
SHORT_LIST_WITH_WORDS = 48
# A long list of leaves is sought in this many times as many cells and branches as a short one.
LONG_LIST_EFFORT = 3
# Wide points go down the tree in batches of this size, which stay in the cache.
BATCH = 2048
# The chance of a neighbour in a leaf falls with the leaf's rank, and this power of its distance.
DISTANCE_POWER = 9


@dataclass(frozen=True)
class Quantizer:
    """The coarse quantizer of an index: the centres of all its cells, branches and leaves."""

    space: Space
    cells: PointSet
    leaves: PointSet  # sorted by cell, and then by branch
    branches: PointSet | None  # None under exact search, and in format 2
    first_leaf: Array  # of each cell, followed by the number of leaves
    first_branch: Array  # of each cell, followed by the number of branches
    branch_starts: Array  # the first leaf of each branch, followed by the number of leaves

    @classmethod
    def of(cls, geometry: Mapping[str, Array]) -> "Quantizer":
        """Return the quantizer for the stored arrays of an index, which call a branch a twig.

        If they have no leaves, as under exact search, each cell is a single leaf.
        """
        space = Space.from_arrays(geometry)
        centres = geometry["centres"]
        first_leaf = geometry.get("first_leaf", np.arange(len(centres) + 1))
        branch_starts = geometry.get("twig_starts", first_leaf)
        return cls(
            space=space,
            cells=space.point_set(centres),
            leaves=space.point_set(geometry.get("leaves", centres)),
            branches=space.point_set(geometry["twigs"]) if "twigs" in geometry else None,
            first_leaf=first_leaf,
            first_branch=np.searchsorted(branch_starts, first_leaf),
            branch_starts=branch_starts,
        )

    @property
    def short(self) -> int:
        """The length of a short list of nearest leaves, which is all that most searches need."""
        if not self.cells.is_wide:
            return SHORT_LIST_OF_NARROW
        return SHORT_LIST_WITH_WORDS if self.space.has_words else SHORT_LIST

    @cached_property
    def _cell_of_leaf(self) -> Array:
        leaf_counts = np.diff(self.first_leaf)
        cells = np.arange(len(leaf_counts)).repeat(leaf_counts)
        return np.append(cells, -1).astype(np.int32)

    def cell_of(self, leaves: Array) -> Array:
        """Return the cell of each leaf, and −1 for the padding −1."""
        return self._cell_of_leaf.take(leaves)

    def remoteness(self, queries: PointSet, leaves: Array) -> Array:
        """Return a score for each of the queries' nearest `leaves`, which is 0 for the first.

        The higher the score, the less likely the leaf is to hold a neighbour. With one limit on it,
        a point near the middle of its leaf probes few others, and one between leaves probes many.
        """
        squared = squares(queries.points, self.leaves.points, leaves)
        log_squared = np.log(squared + np.float32(1e-30))
        by_rank = np.log(np.arange(1, leaves.shape[1] + 1, dtype=np.float32))
        by_distance = DISTANCE_POWER / 2 * (log_squared - log_squared[:, :1])
        # Without this limit, a point at the very centre of a leaf would never look beyond it.
        by_distance = by_distance.clip(0, np.log(self.short))
        return (by_rank + by_distance).astype(np.float32)

    def nearest(self, queries: PointSet, count: int, effort: float = 1.0) -> Array:
        """Return each query's `count` nearest leaves, nearest first and padded with −1.

        `effort` multiplies the number of cells and branches that are tried.
        """
        step = BATCH if self.cells.is_wide else len(queries) + 1
        batches = np.split(queries.points, range(step, len(queries), step))
        return np.vstack([self._nearest(queries.like(batch), count, effort) for batch in batches])

    def _nearest(self, queries: PointSet, count: int, effort: float) -> Array:
        width_effort = 1 if self.cells.is_wide else NARROW_EFFORT
        length_effort = LONG_LIST_EFFORT if count > self.short else 1
        effort *= width_effort * length_effort
        cells = self._nearest_cells(queries, effort)
        if self.branches is not None:
            branches_tried = math.ceil(BRANCHES_TRIED * effort)
            branches_in_cells = cells.shape[1] * len(self.branches) / len(self.cells)
            # The level of branches is worth its cost only if it rules out half of the leaves.
            if 2 * branches_tried <= branches_in_cells:
                branches = roughly_nearest(
                    queries, self.branches, self.first_branch, cells, branches_tried
                )
                return roughly_nearest(queries, self.leaves, self.branch_starts, branches, count)
        return roughly_nearest(queries, self.leaves, self.first_leaf, cells, count)

    def _nearest_cells(self, queries: PointSet, effort: float) -> Array:
        cell_count = len(self.cells)
        usual = CELLS_TRIED_FACTOR * math.sqrt(cell_count)
        usual = np.clip(usual, FEWEST_CELLS_TRIED, MOST_CELLS_TRIED)
        tried = min(math.ceil(usual * effort), cell_count)
        # All the cells form one group, which every query searches.
        starts = np.array([0, cell_count])
        groups = np.zeros((len(queries), 1), np.int32)
        return roughly_nearest(queries, self.cells, starts, groups, tried)


@dataclass(frozen=True)
class CellLeaves:
    """The leaves of one cell, grouped into branches."""

    leaf_centres: Array  # sorted by branch
    branch_centres: Array
    branch_sizes: Array  # the number of leaves in each branch


def group_into_branches(centres: PointSet) -> CellLeaves:
    """Return the leaves with these centres, grouped by k-means."""
    X = centres.points.astype(np.float32)
    count = max(1, round(len(centres) / BRANCH_LEAVES))
    branch = route(X, k_means(X, count, np.random.default_rng(0)))
    return CellLeaves(
        leaf_centres=centres.points[np.argsort(branch, kind="stable")],
        branch_centres=centres.like(group_means(X, branch)).points,
        branch_sizes=np.unique(branch, return_counts=True)[1],
    )


def first_centres(sample: PointSet) -> Array:
    """Return initial leaf centres for one cell's sample, with nearby centres close in the order.

    The sample is cut into equal runs of nearby points, and one step of k-means follows.
    """
    X = sample.points.astype(np.float32)
    sampled_per_leaf = max(1, round(SAMPLED_SHARE * LEAF_ROWS))
    leaf = np.empty(len(X), np.int64)
    leaf[locality_order(X)] = np.arange(len(X)) // sampled_per_leaf
    centres = sample.like(group_means(X, leaf))
    nearest_leaf, _ = nearest(sample, centres, 1)
    return sample.like(group_means(X, nearest_leaf[:, 0])).points
