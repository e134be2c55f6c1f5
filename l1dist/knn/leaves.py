"""Leaves: the small k-means groups that a cell is cut into, and which of them a point visits.

A point's margin to a leaf says how much farther that leaf's centre is than its own leaf's, in units
of its neighbourhood. A search visits every leaf within some margin, its reach. So points in tight
spots visit few leaves, and those on borders or in thin places many.
"""

import itertools
from dataclasses import dataclass

import numpy as np

from l1dist.knn.cells import group_means, locality_order
from l1dist.knn.clouds import Cloud, nearest
from l1dist.shard.partition import offsets

Array = np.ndarray

# Smaller leaves need fewer comparisons for the same recall, but more to choose among them.
LEAF_ROWS = 200
# Steps of k-means, each on a quarter of the points.
K_MEANS_STEPS = 4
# A leaf that has grown to this many times the size is split.
OVERGROWN = 4


@dataclass(frozen=True)
class Leaves:
    """A cell's points are in order of leaf: leaf i has those from `starts[i]` to the next."""

    centres: Cloud
    starts: Array

    @classmethod
    def of(cls, centres: Cloud, leaf: Array) -> "Leaves":
        """Without the centres that no point has as its `leaf`."""
        sizes = np.bincount(leaf, minlength=len(centres))
        return cls(centres.take(np.flatnonzero(sizes)), offsets(sizes[sizes > 0]))

    @property
    def of_point(self) -> Array:
        return np.repeat(np.arange(len(self.centres)), np.diff(self.starts))


def cut(cloud: Cloud) -> tuple[Array, Leaves]:
    """An order of the points in which near ones tend to be close, and its leaves."""
    X = cloud.points.astype(np.float32, copy=False)
    order = locality_order(X)
    run = np.empty(len(X), np.int64)
    run[order] = np.arange(len(X)) // LEAF_ROWS
    centres = cloud.like(group_means(X, run))
    for step in range(K_MEANS_STEPS * (len(centres) > 1)):
        some = np.sort(order[step % 4 :: 4])
        centres = cloud.like(group_means(X[some], nearest(cloud.take(some), centres, 1)[0][:, 0]))
    leaf = nearest(cloud, centres, 1)[0][:, 0]
    return order[np.argsort(leaf[order], kind="stable")], Leaves.of(centres, leaf)


def extend(cloud: Cloud, leaf: Array, centres: Cloud) -> tuple[Array, Leaves]:
    """As `cut`, for points that have a `leaf` already, or −1."""
    new, leaf = np.flatnonzero(leaf < 0), leaf.copy()
    leaf[new] = nearest(cloud.take(new), centres, 1)[0][:, 0]
    arrivals = np.bincount(leaf[new], minlength=len(centres))
    # Also where so many have arrived that they may be a group of their own.
    for big in np.flatnonzero(
        (np.bincount(leaf, minlength=len(centres)) > OVERGROWN * LEAF_ROWS) & (arrivals > 0)
    ):
        members = np.flatnonzero(leaf == big)
        order, parts = cut(cloud.take(members))
        leaf[members[order]] = len(centres) + parts.of_point
        centres = centres.like(np.vstack([centres.points, parts.centres.points]))
    return np.argsort(leaf, kind="stable"), Leaves.of(centres, leaf)


def gaps(X: Array, Y: Array) -> Array:
    """Squared distances between matching points."""
    return np.square(np.subtract(X, Y, dtype=np.float32)).sum(axis=-1)


def margins(away: Array, home: Array, radius: Array) -> Array:
    """From squared distances: to a leaf's centre, to the own leaf's, and to the last neighbour."""
    return (away - home) / _unit(home, radius)


def _unit(home: Array, radius: Array) -> Array:
    return np.clip(radius, 1e-30, 1e30)


def visits(
    cloud: Cloud,
    leaves: Leaves,
    radius: Array,
    asks: Array,
    centres: Cloud,
    reach: float,
    among: int,
) -> tuple[Array, Array]:
    """Pairs of a point of the mask `asks` and one of `centres` within its reach.

    A point chooses `among` so many centres: those nearest to its own leaf's.
    """
    found, everything = [np.zeros((2, 0), np.int64)], np.arange(len(centres))
    for leaf, (start, stop) in enumerate(itertools.pairwise(leaves.starts.tolist())):
        asking = start + np.flatnonzero(asks[start:stop])
        if not len(asking):
            continue
        near = everything
        if among < len(centres):
            apart = leaves.centres.distances(np.array([leaf]), centres, everything)[0]
            near = np.sort(np.argsort(apart, kind="stable")[:among])
        home = gaps(cloud.points[asking], leaves.centres.points[leaf])
        limit = home + np.float32(reach) * _unit(home, radius[asking])
        within = np.flatnonzero(cloud.distances(asking, centres, near) <= limit[:, None])
        found.append(np.array([asking[within // len(near)], near[within % len(near)]]))
    who, where = np.hstack(found)
    return who, where
