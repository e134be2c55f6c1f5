"""Novel nodes that belong together: the topics that have no label yet."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.special import kl_div

from l1dist.linalg.hierarchy import coarsen, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling.novelty import BOUNDS
from l1dist.models.problem import Nodes, Problem, RowLabels
from l1dist.models.rows import typical_rows

Array = np.ndarray

# Groups are made of nodes whose region is this many standard deviations more novel than most.
STRANGE = 1.5
# Such nodes are contracted to this many aggregates, or by this factor, and then gathered.
AGGREGATES = 2_000
CONTRACTION = 16
# An aggregate joins its closest neighbour if that takes this share of its edges' weight.
TIE = 0.015
# But one of this many nodes is whole if all its ties together take less than this share.
WHOLE_NODES = 100
WHOLE_TIES = 0.1
FEWEST_ROWS = 10
# A known class also has corners without a label. The evidence for a group is the surprise at how
# few labels it has, times its novelty up to a cap. With the first it is worth a label, and with the
# second it is reported: corners of known classes seldom get there.
OFFERED = 4.0
SURE = 18.0
MOST_NOVELTY = 4.0
# New rows are grouped apart where under this part of their surroundings' share is last night's.
# Such a group adds the surprise at that, if it is this novel: less is a burst of a known class.
FEW_OLD = 0.5
STRANGE_IF_NEW = 0.8


@dataclass(frozen=True)
class Groups:
    """The novel groups of all shards. The sure ones come first, by falling size."""

    size: Array  # in rows
    typical: Array  # rows, padded with −1
    sure: Array  # a group that is not sure may be a corner of a known class

    @property
    def count(self) -> int:
        return int(self.sure.sum())

    def table(self) -> dict[str, Array]:
        """Return the table `novel`, which has the typical rows of the sure groups."""
        typical = self.typical[self.sure]
        group = np.nonzero(typical >= 0)[0]
        return {"rows": typical[typical >= 0], "group": group, "size": self.size[self.sure][group]}

    def offers(self) -> Array:
        """Return a row to label in each group."""
        return self.typical[:, 0]


def find(
    nodes: Nodes,
    given: RowLabels,
    previous: RowLabels | None,
    labels: Array,
    problem: Problem,
    regional: Array,
) -> Groups:
    """Return the groups, from each node's class and its `Novelty.regional`. Communicates."""
    graph = nodes.graph
    comm = graph.comm
    rows = nodes.total_rows()
    c = problem.columns + 1  # under multi-label, having no tag is one more class

    # Candidates are regions of strange nodes, and regions of nodes that arrived overnight.
    strange = (regional > STRANGE) & (graph.degree > 0)
    arrived = np.zeros(graph.n, bool)
    old_share = 0.0
    if previous is not None:
        old = np.bincount(previous.nodes, minlength=graph.n) > 0
        old_share = comm.allreduce(len(previous.nodes)) / rows
        arrived = ~old & (_share_around(graph, old) < FEW_OLD * old_share) & (graph.degree > 0)
    inside = _share_around(graph, strange | arrived)
    group, strange_count = _grouped(graph, strange & (inside > 0.5) & ~arrived)
    arrived_group, arrived_count = _grouped(graph, arrived)
    group[arrived] = strange_count + arrived_group[arrived]
    count = strange_count + arrived_count

    def total(values: Array) -> Array:
        return comm.allreduce(np.bincount(group + 1, values, count + 1)[1:])

    # Labels are expected at the rate of the class that a row was put in.
    counts = comm.allreduce(np.bincount(given.codes, minlength=c))
    rate = np.append(counts / np.maximum(nodes.sizes(labels, c), 1), counts.sum() / rows)
    seen = np.bincount(given.nodes, minlength=graph.n)
    size = total(nodes.rows)
    novelty = total(nodes.rows * regional.clip(*BOUNDS)) / np.maximum(size, 1)
    surprise = _surprise(total(nodes.rows * rate[labels]), total(seen))
    evidence = surprise * np.minimum(novelty, MOST_NOVELTY)
    is_new_topic = (np.arange(count) >= strange_count) & (novelty > STRANGE_IF_NEW)
    evidence += np.where(is_new_topic, (1 - FEW_OLD) * old_share * total(arrived), 0)

    merit = graph.degree * inside * regional.clip(STRANGE, BOUNDS[1])
    typical = typical_rows(comm, np.where(seen > 0, -1, group), merit, nodes.first, count)
    sure = evidence > SURE
    worth_a_label = (size >= FEWEST_ROWS) & (evidence > OFFERED) & (typical[:, 0] >= 0)
    order = np.lexsort((typical[:, 0], -np.where(sure, size, evidence.round(3)), ~sure))
    order = order[worth_a_label[order]]
    return Groups(size[order].astype(np.int64), typical[order], sure[order])


def _share_around(graph: ShardGraph, mask: Array) -> Array:
    """Return the share of each node's edge weight that leads into the mask. Communicates."""
    return graph.walk(mask.astype(graph.weights.dtype)[:, None], 1)[:, 0]


def _surprise(expected: Array, seen: Array) -> Array:
    """Return about minus the log of the chance that a Poisson count falls as short as `seen`."""
    return np.where(seen < expected, kl_div(seen, expected), 0)


def _grouped(graph: ShardGraph, mask: Array) -> tuple[Array, int]:
    """Return each node's group, or −1 outside the mask, and the number of groups. Communicates."""
    group = np.full(graph.n, -1)
    inner = graph.restrict(mask)
    if not inner.n_global:
        return group, 0
    volume = graph.degree[mask].astype(float)
    levels = coarsen(inner, volume, max(AGGREGATES, inner.n_global // CONTRACTION), 0)
    coarse = levels[-1].graph if levels else inner
    aggregate = lift(levels, np.arange(coarse.n))
    volumes = graph.comm.concatenate(np.bincount(aggregate, volume, coarse.n))
    sizes = graph.comm.concatenate(np.bincount(aggregate, minlength=coarse.n))
    joined = _joined(coarse.gather(), volumes, sizes)
    group[mask] = joined[coarse.start + aggregate]
    return group, int(joined.max()) + 1


def _joined(W: sparse.csr_array, volume: Array, size: Array) -> Array:
    """Return each aggregate's group. They join their closest neighbours for as long as any can."""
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
        between = merged[edges.row] != merged[edges.col]
        ends = merged[edges.row[between]], merged[edges.col[between]]
        W = sparse.csr_array((edges.data[between], ends), shape=(count, count))
        group = merged[group]
        volume = np.bincount(merged, volume)
        size = np.bincount(merged, size)
