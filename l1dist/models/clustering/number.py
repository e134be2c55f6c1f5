"""How many clusters there are.

Two counts are at hand. The regions between dips in the density are right for smooth shapes in few
dimensions, and the knee of the tree of merges is right for everything else. Data can lie anywhere
between the two kinds, so the number moves gradually from one count to the other.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from l1dist.models.clustering import clouds, cuts, density, search, tree
from l1dist.models.clustering.pieces import Pieces
from l1dist.models.clustering.search import Choice, Gathered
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
class Estimate:
    """A number of clusters, and the range of numbers that fit the data about as well."""

    count: int
    fewest: int
    most: int
    reason: str
    labels: Array | None = None  # of the pieces, if counting the clusters has also found them

    def allows(self, count: int) -> bool:
        return self.fewest <= count <= self.most


@dataclass(frozen=True)
class _Grouping:
    """The graph's communities, as one order of the pieces gives them."""

    of_piece: Array
    groups: Pieces


def smallest(rows: int) -> int:
    """Return the fewest rows that a cluster has, unless the user says otherwise."""
    return max(FEWEST_ROWS, int(rows**0.5 / ROOT_SHARE))


def finest(rows: int, least: int) -> int:
    """Return the most clusters that a level has, if each has at least `least` rows."""
    return max(1, int(rows / least / AVERAGE_OVER_SMALLEST))


def scanned(rows: int, least: int) -> int:
    """Return how many leaves the knee's tree has. A large `least` does not make them fewer."""
    return finest(rows, min(least, smallest(rows)))


def estimate(nodes: Nodes, top: Gathered, least: int) -> Estimate:
    """Return how many clusters of at least `least` rows the data shows. Communicates."""
    graph = nodes.graph
    comm = graph.comm
    if top.features is None:
        degree = float(comm.allreduce(len(graph.indices))) / graph.n_global
        return comm.each([partial(_by_modularity, top.pieces, least, degree)])[0]
    groupings = comm.each([partial(_grouping, top, least, order) for order in range(ORDERS)])
    return comm.each([partial(_by_features, top, least, groupings)])[0]


def clusters(nodes: Nodes, top: Gathered, found: Estimate) -> Choice:
    """Return as many clusters of the pieces as were `found`. Communicates."""
    if found.labels is not None:
        return Choice(found.labels, False, found.reason)
    choice = search.best(nodes, top, found.count)
    return Choice(choice.labels, choice.by_features, f"{found.reason}, and {choice.reason}")


def _one_cluster(pieces: Pieces) -> Estimate:
    labels = np.zeros(len(pieces), np.int32)
    return Estimate(1, 1, 1, "one cluster, as no group stands apart", labels)


def _by_modularity(pieces: Pieces, least: int, degree: float) -> Estimate:
    """Return the communities of a graph without features, unless chance would give as good."""
    labels = tree.absorbed(pieces, cuts.communities(pieces, 1.0), least)
    groups = pieces.merged(labels)
    # What a random graph of this size and degree reaches (Guimerà, Sales-Pardo and Amaral).
    chance = (1 - 2 / pieces.count.sum() ** 0.5) * (2 / max(degree, 2)) ** (2 / 3)
    if _modularity(groups) <= max(chance, 0):
        return _one_cluster(pieces)
    count = len(groups)
    return Estimate(count, count, count, "the graph's communities, by modularity", labels)


def _grouping(top: Gathered, least: int, order: int) -> _Grouping:
    pieces = top.pieces
    random = np.random.default_rng([top.seed, order])
    place = random.permutation(len(pieces)).astype(np.int32)
    shuffled = pieces.having(pieces.Z[:, :0]).merged(place)
    communities = cuts.communities(shuffled, APART)[place]
    of_piece = tree.absorbed(pieces, communities, least)
    return _Grouping(of_piece, pieces.merged(of_piece))


def _by_features(top: Gathered, least: int, groupings: list[_Grouping]) -> Estimate:
    """Return a number between the density's count and the knee's."""
    apart = [each for each in groupings if _stand_apart(each.groups)]
    if 2 * len(apart) < len(groupings) or top.pieces.rows.sum() < 2 * least:
        return _one_cluster(top.pieces)
    found = _between_density_and_knee(top, least, apart)
    if len(apart) == len(groupings):
        return found
    return Estimate(found.count, 1, found.most, found.reason, found.labels)


def _between_density_and_knee(top: Gathered, least: int, groupings: list[_Grouping]) -> Estimate:
    assert top.features is not None
    sample = top.features.sample
    spreads = []
    for each in groupings:
        centres = each.groups.Z[each.of_piece[top.of_sample]]
        spreads.append(clouds.dimensions(sample - centres))
    dimensions = float(np.mean(spreads))
    if dimensions >= DIMENSIONS[1]:
        return _knee(top, least)

    tries = [density.regions(g.groups, sample, g.of_piece[top.of_sample]) for g in groupings]
    counts = [regions.count for regions in tries]
    depths = [regions.depth for regions in tries]
    median = int(np.argsort(counts, kind="stable")[len(counts) // 2])
    weight = _knee_weight(dimensions, float(np.mean(depths)))
    knee = _knee(top, least)
    count = _between(counts[median], knee.count, weight)

    extremes = [count]
    for depth in (min(depths), max(depths)):
        extreme_weight = _knee_weight(dimensions, depth)
        extremes.append(_between(min(counts), knee.fewest, extreme_weight))
        extremes.append(_between(max(counts), knee.most, extreme_weight))
    fewest = min(extremes)
    most = max(extremes)

    if count == counts[median] and (weight < 0.5 or count == 1):
        labels = tries[median].of_group[groupings[median].of_piece]
        return Estimate(count, fewest, most, "the regions between dips in the density", labels)
    reason = f"a number from the density's {counts[median]:,} and the tree's {knee.count:,}"
    return Estimate(count, fewest, most, reason)


def _knee_weight(dimensions: float, depth: float) -> float:
    """Return how far the knee's count replaces the density's, from 0 to 1."""
    too_wide = np.interp(dimensions, DIMENSIONS, (0, 1))
    too_rough = np.interp(dimensions * depth, ROUGHNESS, (0, 1))
    return float(max(too_wide, too_rough))


def _between(first: int, second: int, weight: float) -> int:
    """Return the geometric mean of two counts, in which the second has the given weight."""
    return round(first ** (1 - weight) * second**weight)


def _modularity(groups: Pieces) -> float:
    total = groups.volume.sum()
    return 1 - groups.W.sum() / total - np.square(groups.volume / total).sum()


def _stand_apart(groups: Pieces) -> bool:
    """Return whether the groups share far less edge weight than chance would give their sizes."""
    total = groups.volume.sum()
    by_chance = 1 - np.square(groups.volume / total).sum()
    return len(groups) > 1 and bool(groups.W.sum() / total <= APART * by_chance)


def _knee(top: Gathered, least: int) -> Estimate:
    """Return the cut of the tree at which explaining more stops paying for the clusters' entropy.

    Entropy is in units of that of the tree's leaves, which explain about all that can be.
    """
    rows = int(top.pieces.rows.sum())
    leaf_count = max(2, min(scanned(rows, least), len(top.pieces) // 2))
    averaged = top.averaged(leaf_count)
    leaf = top.parts(averaged, leaf_count)
    directed = top.directed(averaged, leaf)
    leaves = directed.merged(leaf)
    merges = tree.grow(leaves, 2)
    centre = directed.count @ directed.Z / directed.count.sum()

    def variance(level: Pieces) -> float:
        return max(level.count @ np.square(level.Z - centre).sum(axis=1), 1e-30)

    def entropy(level: Pieces) -> float:
        shares = level.volume / level.volume.sum()
        return -shares @ np.log(shares)

    total_variance = variance(directed)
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
    return Estimate(best, int(as_good.min()), int(as_good.max()), "a number by the tree")
