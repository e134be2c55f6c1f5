"""The regions that dips in the density separate, such as two rings. Nothing here communicates."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.partition import group_by
from l1dist.models.clustering.coarse import CoarseGraph

Array = np.ndarray

# A dip separates two groups if the density falls to this share of the lower side's, by twice its
# counting error.
DIP = 0.7
# Two groups adjoin if their link is at least this share of the strongest that one of them has.
ADJOINING = 0.25


@dataclass(frozen=True)
class DensityRegions:
    """Groups of rows, joined wherever the density between them has no clear dip."""

    of_group: Array  # each group's region
    depth: float  # of the mean dip that is left inside a region: 0 is none, and 1 is a gap

    @property
    def count(self) -> int:
        return int(self.of_group.max()) + 1


def regions(groups: CoarseGraph, sample: Array, group_of_sample: Array) -> DensityRegions:
    """Return the regions that the `groups` form, judged by the coordinates of a sample of rows."""
    first, second, link = _adjoining(groups)
    members = [sample[rows] for rows in group_by(group_of_sample, len(groups))]
    side = np.zeros(len(link))
    middle = np.zeros(len(link))
    for pair, (a, b) in enumerate(zip(first, second, strict=True)):
        rows = np.vstack([members[a], members[b]])
        counts = _counts_along(rows, groups.Z[a], groups.Z[b])
        side[pair] = min(counts[0], counts[3])
        middle[pair] = min(counts[1], counts[2])
    error = np.sqrt(middle + 1)

    joined = middle + 2 * error > DIP * side
    joins = sparse.coo_array((link[joined], (first[joined], second[joined])), shape=groups.W.shape)
    region = connected_components(joins, directed=False)[1]

    inside = region[first] == region[second]
    if not inside.any():
        return DensityRegions(region, 0.0)
    depths = np.maximum(1 - (middle + error) / np.maximum(side, 1), 0)
    return DensityRegions(region, float(depths[inside].mean()))


def _adjoining(groups: CoarseGraph) -> tuple[Array, Array, Array]:
    """Return the two groups of each pair that adjoins, and the edge weight between them."""
    links = sparse.triu(groups.W).tocoo()
    strongest = groups.W.max(axis=1).toarray().ravel()
    adjoin = links.data >= ADJOINING * np.minimum(strongest[links.row], strongest[links.col])
    return links.row[adjoin], links.col[adjoin], links.data[adjoin]


def _counts_along(rows: Array, start: Array, end: Array) -> Array:
    """Return how many rows lie in four bins on a line. The outer two hold its start and end."""
    direction = end - start
    along = (rows - start) @ direction / max(np.square(direction).sum(), 1e-30)
    return np.histogram(along, np.linspace(-1 / 6, 7 / 6, 5))[0]
