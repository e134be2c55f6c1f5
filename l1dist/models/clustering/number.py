"""How many clusters there are, and the coarser and finer levels around them."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.partition import group_by
from l1dist.models.clustering import clouds, cuts, search, tree
from l1dist.models.clustering.clouds import Features
from l1dist.models.clustering.pieces import Pieces, by_group
from l1dist.models.clustering.search import Choice, Gathered
from l1dist.models.problem import Nodes

Array = np.ndarray

# The smallest cluster has √rows over the first of these, and at least the second. The finest
# clusters are on average the third times as large.
ROOT_SHARE, FEWEST_ROWS, AVERAGE_OVER_SMALLEST = 6, 5, 2.5
# Groups are apart if they share less than this part of the edge weight that chance would give
# them. The halves of one Gaussian cloud of ten dimensions or more share more.
APART = 0.3
# In few dimensions any cut is thin, and only a dip in the density separates clusters. It must fall
# to this share of the lower side's, by twice its counting error.
DIP = 0.7
# Two groups adjoin if their link is the first share of the strongest that one of them has. A
# cluster in which the second share of such pairs have a dip is no smooth shape.
ADJOINING, MOST_DIPS_INSIDE = 0.25, 0.15
# Modularity and entropy count this much beside the explained variance.
MODULARITY, ENTROPY = 0.5, 0.9


def smallest(rows: int) -> int:
    """The fewest rows of a cluster, unless the user says."""
    return max(FEWEST_ROWS, int(rows**0.5 / ROOT_SHARE))


def finest(rows: int, least: int) -> int:
    """The most clusters of a level."""
    return max(1, int(rows / least / AVERAGE_OVER_SMALLEST))


def scanned(rows: int, least: int) -> int:
    """How many parts the choice starts from. A large `least` bounds it, and does not shift it."""
    return finest(rows, min(least, smallest(rows)))


def best(nodes: Nodes, top: Gathered, least: int) -> Choice:
    """Clusters of the pieces, as many as the data shows. Communicates."""
    graph, comm = nodes.graph, nodes.graph.comm
    degree = comm.allreduce(len(graph.indices)) / graph.n_global
    found = comm.each([lambda: _plain_or_number(top, least, float(degree))])[0]
    if isinstance(found, Choice):
        return found
    choice = search.best(nodes, top, found)
    return Choice(choice.labels, choice.by_features, f"a number by the tree, and {choice.reason}")


def levels(
    nodes: Nodes, features: Features | None, labels: Array, k: int, least: int, seed: int
) -> Array:
    """Local node × level, coarsest first, with ¼ to 8 times k clusters. Communicates.

    They are cuts of a tree in which `labels` is one.
    """
    comm, most = nodes.graph.comm, min(8 * k, finest(nodes.total_rows(), least))
    top = Gathered.of(nodes, features, most, seed, labels)
    cluster = np.zeros(len(top.pieces), np.int32)
    cluster[top.of_node] = labels
    cluster = comm.allreduce(cluster, np.maximum)

    def nested() -> Array:
        whole = top.directed(top.averaged(max(k, most)), cluster)
        inside = whole.fenced(cluster)
        leaf = clouds.polished(inside, tree.grow(whole, max(k, most), fence=cluster).cut())
        leaf = tree.absorbed(whole, leaf, least, cluster)
        below = tree.grow(whole.merged(leaf), k, fence=by_group(cluster, leaf))
        above = tree.grow(whole.merged(cluster), 2)
        found = [leaf, *(below.cut(factor * k)[leaf] for factor in (4, 2))]
        found += [above.cut(round(k / share))[cluster] for share in (2, 4)]
        by_size = {int(level.max()) + 1: level for level in found} | {k: cluster}
        return np.stack([by_size[size] for size in sorted(by_size)], axis=1)

    return comm.from_root(nested)[top.of_node]


def _plain_or_number(top: Gathered, least: int, degree: float) -> Choice | int:
    """The clusters where the graph or the density shows them, and otherwise their number."""
    whole, one = top.pieces, np.zeros(len(top.pieces), np.int32)
    found = cuts.communities(whole.having(whole.Z[:, :0]), APART if top.features else 1.0)
    groups = tree.absorbed(whole, found, least)
    merged, rows = whole.merged(groups), int(whole.rows.sum())
    if top.features is None:
        # What a random graph of this size and degree reaches (Guimerà, Sales-Pardo and Amaral).
        chance = (1 - 2 / whole.count.sum() ** 0.5) * (2 / max(degree, 2)) ** (2 / 3)
        if _modularity(merged) > max(chance, 0):
            return Choice(groups, False, "the graph's communities, by modularity")
    if top.features is None or len(merged) == 1 or rows < 2 * least or _leak(merged) > APART:
        return Choice(one, False, "one cluster, as no group stands apart")
    shapes = _shapes(top.features.sample, groups[top.of_sample], merged)
    if shapes is not None:
        return Choice(shapes[groups], False, "the regions between dips in the density")
    count = max(2, min(scanned(rows, least), len(whole) // 2))
    averaged = top.averaged(count)
    parts = top.parts(averaged, count)
    return _knee(top.directed(averaged, parts), parts, rows // least)


def _modularity(groups: Pieces) -> float:
    total = groups.volume.sum()
    return 1 - groups.W.sum() / total - np.square(groups.volume / total).sum()


def _leak(groups: Pieces) -> float:
    """The edge weight between groups, over what groups of their sizes would have by chance."""
    total = groups.volume.sum()
    return groups.W.sum() / total / max(1 - np.square(groups.volume / total).sum(), 1e-12)


def _shapes(sample: Array, of_sample: Array, groups: Pieces) -> Array | None:
    """The groups, joined wherever the density between them has no dip.

    None if that says nothing: the data has many dimensions, or is lumpy throughout.
    """
    if clouds.dimensions(sample - groups.Z[of_sample]) > search.GRAPH_DIMENSIONS - 1:
        return None
    links, strongest = sparse.triu(groups.W).tocoo(), groups.W.max(axis=1).toarray().ravel()
    adjoin = links.data >= ADJOINING * np.minimum(strongest[links.row], strongest[links.col])
    a, b = links.row[adjoin], links.col[adjoin]
    X = [sample[members] for members in group_by(of_sample, len(groups))]
    dips = np.array(
        [_dips(np.vstack([X[i], X[j]]), *groups.Z[[i, j]]) for i, j in zip(a, b, strict=True)], bool
    )
    smooth = sparse.coo_array((np.ones((~dips).sum()), (a[~dips], b[~dips])), shape=links.shape)
    shape = connected_components(smooth, directed=False)[1]
    inside = shape[a] == shape[b]
    return None if dips[inside].sum() > MOST_DIPS_INSIDE * inside.sum() else shape


def _dips(X: Array, start: Array, end: Array) -> bool:
    """Whether the rows thin out on the line between two means."""
    along = (X - start) @ (end - start) / max(np.square(end - start).sum(), 1e-30)
    counts = np.histogram(along, np.linspace(-1 / 6, 7 / 6, 5))[0]
    side, middle = min(counts[0], counts[3]), min(counts[1], counts[2])
    return bool(middle + 2 * np.sqrt(middle + 1) <= DIP * side)


def _knee(directed: Pieces, parts: Array, most: int) -> int:
    """The cut of the tree at which explaining more stops paying for the clusters' entropy.

    Entropy is in units of the parts', which explain about all that there is to explain.
    """
    leaves, centre = directed.merged(parts), directed.count @ directed.Z / directed.count.sum()
    merges = tree.grow(leaves, 2)

    def variance(level: Pieces) -> float:
        return max(level.count @ np.square(level.Z - centre).sum(axis=1), 1e-30)

    def entropy(level: Pieces) -> float:
        shares = level.volume / level.volume.sum()
        return -shares @ np.log(shares)

    def worth(k: int) -> float:
        level = leaves.merged(merges.cut(k))
        return variance(level) / whole + MODULARITY * _modularity(level) - entropy(level) / unit

    whole, unit = variance(directed), entropy(leaves) / ENTROPY
    tried = np.unique(np.geomspace(2, min(most, len(leaves)), 200).round().astype(int))
    return max(tried.tolist(), key=worth)
