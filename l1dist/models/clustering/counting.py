"""How many clusters there are, from the gathered level."""

from collections.abc import Generator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from l1dist.linalg.partition import group_by
from l1dist.models.clustering import candidates, clouds, merging
from l1dist.models.clustering.candidates import Choice, Top
from l1dist.models.clustering.pieces import Pieces
from l1dist.models.problem import Nodes, Pause, Problem

Array = np.ndarray

# The smallest cluster has √rows over the first of these, and at least the second.
ROOT_SHARE, FEWEST_ROWS = 6, 5
# The finest clusters are on average this many times the smallest.
AVERAGE_OVER_SMALLEST = 2.5
# Groups are apart if they share less than this part of the edge weight that chance would give
# them. The halves of one Gaussian cloud of ten dimensions or more share more.
APART = 0.3
# In few dimensions any cut is thin, and only a dip in the density separates clusters. It must fall
# to this share of the lower side's, by twice its counting error.
DIP = 0.7
# Two groups adjoin if their link is this share of the strongest that one of them has.
ADJOINING = 0.25
# If more than this share of the adjoining groups in one cluster have a dip, it is no smooth shape.
MOST_DIPS_INSIDE = 0.15
# The hierarchy is scored after merging this share of its clusters each time, and then more
# closely around the best.
ROUND = 0.15
# Modularity counts this much beside the explained variance. The benchmarks are level to 0.7.
MODULARITY = 0.5


def smallest(problem: Problem, rows: int) -> int:
    """The fewest rows that a cluster may have, when their number is left open."""
    return problem.min_cluster_size or _usual_smallest(rows)


def finest(rows: int, least: int) -> int:
    """The most clusters of a level."""
    return max(1, int(rows / least / AVERAGE_OVER_SMALLEST))


def scanned(rows: int, least: int) -> int:
    """How many parts the choice starts from. A large `least` bounds it, and does not shift it."""
    return finest(rows, min(least, _usual_smallest(rows)))


def best(
    nodes: Nodes, top: Top, least: int, problem: Problem, warnings: list[str]
) -> Generator[Pause, None, Choice]:
    """Clusters of the local nodes, as many as the data shows. Communicates."""
    comm, plain, basis = nodes.graph.comm, top.pieces.plain(), top.basis
    yield Pause("counting")
    resolution = 1.0 if basis is None else APART
    found = comm.from_root(lambda: merging.communities(plain, resolution, problem.seed))
    groups = comm.from_root(lambda: merging.absorb(top.pieces.merged(found), least))[found]
    if basis is None:
        if (leak := _leak(plain.merged(groups))) > APART:
            warnings.append(
                f"the graph shows little structure: its clusters share {leak:.0%} of the edge "
                "weight that random ones would, so they may be chance; check the graph"
            )
        return Choice(groups[top.of_node], "the graph's communities, by modularity")
    if not groups.any() or _leak(plain.merged(groups)) > APART:
        return Choice(np.zeros_like(top.of_node), "one cluster, as no group stands apart")
    shapes = comm.from_root(lambda: _shapes(top, groups))
    if shapes.size:
        return Choice(shapes[top.of_node], "the regions between dips in the density")

    yield Pause("counting")
    rows = int(plain.rows.sum())
    count = max(2, min(scanned(rows, least), len(plain) // 2))
    small = candidates.parts(nodes, top, count, count)
    k = int(comm.from_root(lambda: _knee(top.directed(count, small), small, rows // least)))
    choice = yield from candidates.best(nodes, top, k, problem)
    reason = f"{k:,} clusters, beyond which more explain little, and {choice.reason}"
    return Choice(choice.labels, reason, choice.Z)


def _usual_smallest(rows: int) -> int:
    return max(FEWEST_ROWS, int(rows**0.5 / ROOT_SHARE))


def _leak(groups: Pieces) -> float:
    """The edge weight between groups, over what groups of their sizes would have by chance."""
    total = groups.volume.sum()
    return groups.W.sum() / total / max(1 - np.square(groups.volume / total).sum(), 1e-12)


def _shapes(top: Top, groups: Array) -> Array:
    """`groups` joined wherever the density between them has no dip.

    Empty if that says nothing: the data has many dimensions, or is lumpy throughout.
    """
    assert top.basis is not None
    merged, of_sample, none = top.pieces.merged(groups), groups[top.of_sample], groups[:0]
    if clouds.is_wide(top.basis.scatter(of_sample, merged.Z)):
        return none
    links, strongest = sparse.triu(merged.W).tocoo(), merged.W.max(axis=1).toarray().ravel()
    adjoin = links.data >= ADJOINING * np.minimum(strongest[links.row], strongest[links.col])
    a, b = links.row[adjoin], links.col[adjoin]
    X = [top.basis.sample[members] for members in group_by(of_sample, len(merged))]
    dips = np.array(
        [_dips(np.vstack([X[i], X[j]]), *merged.Z[[i, j]]) for i, j in zip(a, b, strict=True)], bool
    )
    smooth = sparse.coo_array((np.ones((~dips).sum()), (a[~dips], b[~dips])), shape=links.shape)
    shape = connected_components(smooth, directed=False)[1]
    inside = shape[a] == shape[b]
    return none if dips[inside].sum() > MOST_DIPS_INSIDE * inside.sum() else shape[groups]


def _dips(X: Array, start: Array, end: Array) -> bool:
    """Whether the rows thin out on the line between two means."""
    along = (X - start) @ (end - start) / max(np.square(end - start).sum(), 1e-30)
    counts = np.histogram(along, np.linspace(-1 / 6, 7 / 6, 5))[0]
    side, middle = min(counts[0], counts[3]), min(counts[1], counts[2])
    return bool(middle + 2 * np.sqrt(middle + 1) <= DIP * side)


def _knee(directed: Pieces, small: Array, most: int) -> int:
    """The number of clusters at which explaining more stops paying for their entropy.

    Entropy is in units of the finest parts', which explain about all that there is to explain.
    """
    start, count, volume = directed.merged(small), directed.count.sum(), directed.volume.sum()
    centre = directed.count @ directed.Z / count

    def variance(level: Pieces) -> float:
        return level.count @ np.square(level.Z - centre).sum(axis=1)

    def entropy(level: Pieces) -> float:
        return -(level.volume / volume) @ np.log(level.volume / volume)

    def worth(level: Pieces) -> float:
        modularity = 1 - level.W.sum() / volume - np.square(level.volume / volume).sum()
        return variance(level) / whole + MODULARITY * modularity - entropy(level) / unit

    def around_best(finest: Pieces, fewest: int, share: float) -> list[Pieces]:
        """The best level on the way down to `fewest`, between the two next to it."""
        tried = [finest, *(level for level, _ in merging.rounds(finest, fewest, share))]
        at = int(np.argmax([worth(level) if len(level) <= most else -np.inf for level in tried]))
        return [tried[max(at - 1, 0)], tried[at], tried[min(at + 1, len(tried) - 1)]]

    if most < 2:
        return 1
    whole, unit = max(variance(directed), 1e-30), entropy(start)
    finer, _, coarser = around_best(start, 2, ROUND)
    return len(around_best(finer, len(coarser), ROUND / 2)[1])
