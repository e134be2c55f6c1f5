"""Novel nodes that belong together: the topics that have no label yet."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import kl_div

from l1dist.linalg.hierarchy import coarsen, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling.novelty import BOUNDS
from l1dist.models.problem import Known, Nodes
from l1dist.models.rows import typical_rows

Array = np.ndarray

# Groups are made of nodes whose region is this many standard deviations more novel than most.
STRANGE = 1.5
# Such nodes are contracted to this many pieces, or by this factor, and then gathered.
PIECES, CONTRACTION = 2_000, 16
# A piece joins its closest neighbour if that takes this share of its edges' weight.
TIE = 0.015
# But a piece of this many nodes is whole if all its ties together take less than this share.
WHOLE_NODES, WHOLE_TIES = 100, 0.1
FEWEST_ROWS = 10
# A known class also has corners without a label. The evidence for a group is the surprise at how
# few labels it has, times its novelty up to a cap. With the first it is worth a label, and with the
# second it is reported: corners of known classes seldom get there.
OFFERED, SURE, MOST_NOVELTY = 4.0, 18.0, 4.0
# New rows are grouped apart where under this part of their surroundings' share is last night's.
# Such a group adds the surprise at that, if it is this novel: less is a burst of a known class.
FEW_OLD, STRANGE_IF_NEW = 0.5, 0.8


@dataclass(frozen=True)
class Groups:
    """Global, by group: the `sure` ones by falling size, then those that may be known classes'."""

    size: Array
    typical: Array  # rows, padded with −1
    sure: Array

    @property
    def count(self) -> int:
        return int(self.sure.sum())

    def table(self) -> dict[str, Array]:
        typical = self.typical[self.sure]
        group = np.nonzero(typical >= 0)[0]
        return {"rows": typical[typical >= 0], "group": group, "size": self.size[self.sure][group]}

    def offers(self) -> Array:
        """A row to label in each group."""
        return self.typical[:, 0]


def find(nodes: Nodes, known: Known, labels: Array, c: int, regional: Array) -> Groups:
    """The groups, from `Novelty.regional`. Communicates."""
    graph, comm, given = nodes.graph, nodes.graph.comm, known.given
    assert given is not None
    strange, rows = (regional > STRANGE) & (graph.degree > 0), nodes.total_rows()

    def around(mask: Array) -> Array:
        return graph.walk(mask.astype(graph.weights.dtype)[:, None], 1)[:, 0]

    fresh, old_share = np.zeros(graph.n, bool), 0.0
    if known.previous is not None:
        old = np.bincount(known.previous.nodes, minlength=graph.n) > 0
        old_share = comm.allreduce(len(known.previous.nodes)) / rows
        fresh = ~old & (around(old) < FEW_OLD * old_share) & (graph.degree > 0)
    inside = around(strange | fresh)
    group, count = _grouped(graph, strange & (inside > 0.5) & ~fresh)
    new_group, new_count = _grouped(graph, fresh)
    group[fresh], is_new = count + new_group[fresh], np.arange(count + new_count) >= count
    count += new_count

    def total(values: Array) -> Array:
        return comm.allreduce(np.bincount(group + 1, values, count + 1)[1:])

    # Labels are expected at the rate of the class that a row was put in.
    counts = comm.allreduce(np.bincount(given.codes, minlength=c))
    rate = np.append(counts / np.maximum(nodes.sizes(labels, c), 1), counts.sum() / rows)
    seen, size = np.bincount(given.nodes, minlength=graph.n), total(nodes.rows)
    novelty = total(nodes.rows * regional.clip(*BOUNDS)) / np.maximum(size, 1)
    surprise = _surprise(total(nodes.rows * rate[labels]), total(seen))
    evidence = surprise * np.minimum(novelty, MOST_NOVELTY)
    evidence += (is_new & (novelty > STRANGE_IF_NEW)) * (1 - FEW_OLD) * old_share * total(fresh)

    merit = graph.degree * inside * regional.clip(STRANGE, BOUNDS[1])
    typical = typical_rows(comm, np.where(seen > 0, -1, group), merit, nodes.first, count)
    sure = evidence > SURE
    order = np.lexsort((typical[:, 0], -np.where(sure, size, evidence.round(3)), ~sure))
    order = order[((size >= FEWEST_ROWS) & (evidence > OFFERED) & (typical[:, 0] >= 0))[order]]
    return Groups(size[order].astype(np.int64), typical[order], sure[order])


def _surprise(expected: Array, seen: Array) -> Array:
    """About minus the log of the chance that a Poisson count falls as short as this."""
    return np.where(seen < expected, kl_div(seen, expected), 0)


def _grouped(graph: ShardGraph, mask: Array) -> tuple[Array, int]:
    """Each node's group, or −1 outside the mask, and the number of groups."""
    group, inner = np.full(graph.n, -1), graph.restrict(mask)
    if not inner.n_global:
        return group, 0
    volume = graph.degree[mask].astype(float)
    levels = coarsen(inner, volume, max(PIECES, inner.n_global // CONTRACTION), 0)
    pieces = levels[-1].graph if levels else inner
    piece = lift(levels, np.arange(pieces.n))
    totals = (graph.comm.concatenate(np.bincount(piece, v, pieces.n)) for v in (volume, None))
    joined = _joined(pieces.gather(), *totals)
    group[mask] = joined[pieces.start + piece]
    return group, int(joined.max()) + 1


def _joined(W: sparse.csr_array, volume: Array, size: Array) -> Array:
    """Each piece's group. Pieces join their closest neighbours for as long as any can."""
    group = np.arange(len(volume))
    while True:
        closest = np.ravel(W.argmax(axis=1))
        whole = (size >= WHOLE_NODES) & (W.sum(axis=1) < WHOLE_TIES * volume)
        tied = np.flatnonzero((W.max(axis=1).toarray().ravel() > TIE * volume) & ~whole)
        if not len(tied):
            return group
        links = sparse.csr_array((np.ones(len(tied)), (tied, closest[tied])), shape=W.shape)
        count, merged = connected_components(links, directed=False)
        edges = W.tocoo()
        apart = merged[edges.row] != merged[edges.col]
        ends = merged[edges.row[apart]], merged[edges.col[apart]]
        W = sparse.csr_array((edges.data[apart], ends), shape=(count, count))
        group, volume, size = merged[group], np.bincount(merged, volume), np.bincount(merged, size)
