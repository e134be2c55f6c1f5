"""How many clusters there are.

Two counts are at hand. The regions between dips in the density are right for smooth shapes in few
dimensions, and the knee of the tree of merges is right for everything else. Data can lie anywhere
between the two kinds, so the number moves gradually from one count to the other.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from l1dist.models.clustering import cuts, density, search, tree
from l1dist.models.clustering.coarse import CoarseGraph
from l1dist.models.clustering.coordinates import effective_dimensions
from l1dist.models.clustering.search import Candidate
from l1dist.models.clustering.space import SearchSpace
from l1dist.models.problem import Nodes

Array = np.ndarray

# The smallest cluster has √rows / ROOT_SHARE rows, and at least FEWEST_ROWS.
ROOT_SHARE = 6
FEWEST_ROWS = 5
# The finest clusters are on average this many times as large as the smallest.
AVERAGE_OVER_SMALLEST = 2.5
# Groups are apart if they share less than this part of the edge weight that chance would give
# them. The halves of one Gaussian cloud of ten dimensions or more share more.
APART = 0.3
# The groups that the Louvain method finds depend on the order of the nodes, so it tries this many.
ORDERS = 7
# The density's count holds in full up to the first value of each range, and not at all from the
# second. Dimensions are those inside the groups. Roughness is the depth of the dips that are left
# inside the regions, times those dimensions, since each further one hides more of a dip.
DIMENSIONS = (8.0, 12.0)
ROUGHNESS = (0.55, 1.1)
# At the knee, modularity and entropy count this much beside the explained variance.
MODULARITY = 0.5
ENTROPY = 0.9
# Numbers whose worth is within this much of the knee's are about as good.
PLATEAU = 0.01


@dataclass(frozen=True)
class NumberEstimate:
    """A number of clusters, and the range of numbers that fit the data about as well."""

    count: int
    fewest: int
    most: int
    reason: str  # how it was found, in words for the log
    labels: Array | None = None  # of the coarse nodes, if counting the clusters has also found them

    def allows(self, count: int) -> bool:
        return self.fewest <= count <= self.most


@dataclass(frozen=True)
class _Grouping:
    """The graph's communities, as one order of the coarse nodes gives them."""

    labels: Array  # the community of each coarse node
    groups: CoarseGraph  # with a node for each community


def smallest(rows: int) -> int:
    """Return the fewest rows that a cluster has, unless the user says otherwise."""
    return max(FEWEST_ROWS, int(rows**0.5 / ROOT_SHARE))


def finest(rows: int, least: int) -> int:
    """Return the most clusters that a level has, if each has at least `least` rows."""
    return max(1, int(rows / least / AVERAGE_OVER_SMALLEST))


def tree_leaves(rows: int, least: int) -> int:
    """Return how many leaves the knee's tree has. A large `least` does not make them fewer."""
    return finest(rows, min(least, smallest(rows)))


def estimate(nodes: Nodes, space: SearchSpace, least: int) -> NumberEstimate:
    """Return how many clusters of at least `least` rows the data shows. Communicates."""
    graph = nodes.graph
    comm = graph.comm
    if space.coordinates is None:
        degree = float(comm.allreduce(len(graph.indices))) / graph.n_global
        return comm.once(partial(_by_modularity, space.graph, least, degree))
    groupings = comm.each([partial(_grouping, space, least, order) for order in range(ORDERS)])
    return comm.once(partial(_by_features, space, least, groupings))


def clusters(nodes: Nodes, space: SearchSpace, found: NumberEstimate) -> Candidate:
    """Return as many clusters of the coarse graph as were `found`. Communicates."""
    if found.labels is not None:
        return Candidate(found.labels, False, found.reason)
    chosen = search.best(nodes, space, found.count)
    return replace(chosen, reason=f"{found.reason}, and {chosen.reason}")


def _one_cluster(graph: CoarseGraph) -> NumberEstimate:
    labels = np.zeros(len(graph), np.int32)
    return NumberEstimate(1, 1, 1, "one cluster, as no group stands apart", labels)


def _by_modularity(graph: CoarseGraph, least: int, degree: float) -> NumberEstimate:
    """Return the communities of a graph without features, unless chance would give as good."""
    labels = tree.absorb_small(graph, cuts.communities(graph, 1.0), least)
    groups = graph.merged(labels)
    # What a random graph of this size and degree reaches (Guimerà, Sales-Pardo and Amaral).
    chance = (1 - 2 / graph.count.sum() ** 0.5) * (2 / max(degree, 2)) ** (2 / 3)
    if _modularity(groups) <= max(chance, 0):
        return _one_cluster(graph)
    count = len(groups)
    return NumberEstimate(count, count, count, "the graph's communities, by modularity", labels)


def _grouping(space: SearchSpace, least: int, order: int) -> _Grouping:
    """Return the communities that the Louvain method finds in one random order of the nodes."""
    graph = space.graph
    random = np.random.default_rng([space.seed, order])
    place = random.permutation(len(graph)).astype(np.int32)
    shuffled = graph.without_features().merged(place)
    communities = cuts.communities(shuffled, APART)[place]
    labels = tree.absorb_small(graph, communities, least)
    return _Grouping(labels, graph.merged(labels))


def _by_features(space: SearchSpace, least: int, groupings: list[_Grouping]) -> NumberEstimate:
    """Return a number between the density's count and the knee's."""
    apart = [each for each in groupings if _stand_apart(each.groups)]
    if 2 * len(apart) < len(groupings) or space.graph.rows.sum() < 2 * least:
        return _one_cluster(space.graph)
    found = _between_density_and_knee(space, least, apart)
    if len(apart) == len(groupings):
        return found
    return replace(found, fewest=1)


def _between_density_and_knee(
    space: SearchSpace, least: int, groupings: list[_Grouping]
) -> NumberEstimate:
    """Return a geometric mean of the two counts, weighted by how far the density can be trusted."""
    assert space.coordinates is not None
    sample = space.coordinates.sample
    spreads = []
    for each in groupings:
        centres = each.groups.Z[each.labels[space.of_sample]]
        spreads.append(effective_dimensions(sample - centres))
    dimensions = float(np.mean(spreads))
    if dimensions >= DIMENSIONS[1]:
        return _knee(space, least)

    tries = []
    for each in groupings:
        tries.append(density.regions(each.groups, sample, each.labels[space.of_sample]))
    counts = [regions.count for regions in tries]
    depths = [regions.depth for regions in tries]
    median = int(np.argsort(counts, kind="stable")[len(counts) // 2])
    weight = _knee_weight(dimensions, float(np.mean(depths)))
    knee = _knee(space, least)
    count = _between(counts[median], knee.count, weight)

    extremes = [count]
    for depth in (min(depths), max(depths)):
        extreme_weight = _knee_weight(dimensions, depth)
        extremes.append(_between(min(counts), knee.fewest, extreme_weight))
        extremes.append(_between(max(counts), knee.most, extreme_weight))
    fewest = min(extremes)
    most = max(extremes)

    if count == counts[median] and (weight < 0.5 or count == 1):
        labels = tries[median].of_group[groupings[median].labels]
        return NumberEstimate(
            count, fewest, most, "the regions between dips in the density", labels
        )
    reason = (
        f"a number between the {counts[median]:,} that the density shows and the "
        f"{knee.count:,} at the knee of the tree of merges"
    )
    return NumberEstimate(count, fewest, most, reason)


def _knee_weight(dimensions: float, depth: float) -> float:
    """Return how far the knee's count replaces the density's, from 0 to 1."""
    too_wide = np.interp(dimensions, DIMENSIONS, (0, 1))
    too_rough = np.interp(dimensions * depth, ROUGHNESS, (0, 1))
    return float(max(too_wide, too_rough))


def _between(first: int, second: int, weight: float) -> int:
    """Return the geometric mean of two counts, in which the second has the given weight."""
    return round(first ** (1 - weight) * second**weight)


def _modularity(groups: CoarseGraph) -> float:
    total = groups.volume.sum()
    return 1 - groups.W.sum() / total - np.square(groups.volume / total).sum()


def _stand_apart(groups: CoarseGraph) -> bool:
    """Return whether the groups share far less edge weight than chance would give their sizes."""
    total = groups.volume.sum()
    by_chance = 1 - np.square(groups.volume / total).sum()
    return len(groups) > 1 and bool(groups.W.sum() / total <= APART * by_chance)


def _knee(space: SearchSpace, least: int) -> NumberEstimate:
    """Return the cut of the tree at which explaining more stops paying for the clusters' entropy.

    Entropy is in units of that of the tree's leaves, which explain about all that can be.
    """
    rows = int(space.graph.rows.sum())
    leaf_count = max(2, min(tree_leaves(rows, least), len(space.graph) // 2))
    smoothed = space.smoothed(leaf_count)
    leaf = space.small_clusters(smoothed, leaf_count)
    directions = space.directions(smoothed, whitened_by=leaf)
    leaves = directions.merged(leaf)
    merges = tree.grow(leaves, 2)
    centre = directions.count @ directions.Z / directions.count.sum()

    def variance(level: CoarseGraph) -> float:
        return max(level.count @ np.square(level.Z - centre).sum(axis=1), 1e-30)

    def entropy(level: CoarseGraph) -> float:
        shares = level.volume / level.volume.sum()
        return -shares @ np.log(shares)

    total_variance = variance(directions)
    entropy_unit = entropy(leaves) / ENTROPY

    def worth(k: int) -> float:
        level = leaves.merged(merges.cut(k))
        explained = variance(level) / total_variance
        return explained + MODULARITY * _modularity(level) - entropy(level) / entropy_unit

    most = min(rows // least, len(leaves))
    tried = np.unique(np.geomspace(2, most, 200).round().astype(int))
    worths = np.array([worth(k) for k in tried.tolist()])
    as_good = tried[worths >= worths.max() - PLATEAU]
    best = int(tried[worths.argmax()])
    return NumberEstimate(
        best, int(as_good.min()), int(as_good.max()), "a number at the knee of the tree of merges"
    )
