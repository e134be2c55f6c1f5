"""Choosing how many leaves to probe, and measuring the recall, from a sample's true neighbours.

The sample's nodes are called test nodes, and are numbered by their position in its table.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.neighbors import leaves, search
from l1dist.neighbors.index.cell_files import cell_of_nodes, grouped
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.layout import Layout
from l1dist.neighbors.index.nodes import NodeSummary
from l1dist.neighbors.leaves import Quantizer
from l1dist.neighbors.point_sets import NeighborLists, PointSet, compare_all
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Outcome
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import joined, section

Array = np.ndarray

# The target without `--recall`. Labels hardly improve beyond it.
DEFAULT_RECALL = 0.9
# Without `--recall`, the search goes on towards this recall for as long as that is cheap.
CHEAP_RECALL = 0.995
# A search is cheap if it takes this many probes for each node, or this many multiplications in all.
CHEAP_PROBES = 6
CHEAP_WORK = 6e10
# Rows without structure would need nearly all the leaves, so the probes are limited and the run
# warns. The first limit holds without `--recall`, and the second with it.
DEFAULT_MOST_PROBES = 64
MOST_PROBES = 256
# In a build, two neighbours are found if either probes the other's leaf. A row that comes later
# has only its own probes, and they aim for this recall.
LOOKUP_RECALL = 0.95


@dataclass(frozen=True)
class ProbePlan:
    """Which leaves a query probes."""

    nprobe: int  # the number of nearest leaves that a node probes in this build
    lookup_nprobe: int  # the number for a row that comes later, in an update or a lookup
    # If this is set, a node instead probes those of its short list of leaves that are no more
    # remote than this. See `Quantizer.remoteness`.
    most_remote: float | None = None

    @classmethod
    def for_update(cls, old: StoredGraph) -> "ProbePlan":
        lookup_nprobe = old.meta["search"]["alone"]
        return cls(nprobe=lookup_nprobe, lookup_nprobe=lookup_nprobe)

    def stored(self) -> dict[str, float]:
        """Return the plan under the names that it has in a stored graph."""
        stored: dict[str, float] = {"visits": self.nprobe, "alone": self.lookup_nprobe}
        if self.most_remote is not None:
            stored["reach"] = self.most_remote
        return stored


@dataclass(frozen=True)
class GroundTruth:
    """Pairs of a test node and one of its k true neighbours, sorted by test node and distance."""

    test_node: Array
    neighbour: Array  # a global node
    distance: Array  # squared

    def recall(self, test_nodes: Array, found: Array) -> float:
        """Return the recall, given the squared distances `found` in the lists of `test_nodes`."""
        truth = np.full((test_nodes.max() + 1, found.shape[1]), np.inf, np.float32)
        truth[self.test_node, _rank_among_equals(self.test_node)] = self.distance
        return search.recall(found, truth[test_nodes])


def _rank_among_equals(ascending: Array) -> Array:
    return np.arange(len(ascending)) - np.searchsorted(ascending, ascending)


def find_ground_truth(run: Run, build: Build, nodes: NodeSummary) -> GroundTruth:
    """Return the test nodes' true neighbours, by comparing them with every node of every cell."""
    build.broadcast("test-nodes", nodes.test_nodes)
    cells = [(cell,) for cell in range(len(nodes.counts))]
    reports = build.run_tasks(run, "truth", _search_whole_cell, cells, sizes=nodes.counts).reports
    test_node = joined(reports, "test_node")
    neighbour = joined(reports, "neighbour")
    distance = joined(reports, "distance")
    order = np.lexsort((distance, test_node))
    nearest = order[_rank_among_equals(test_node[order]) < build.neighbors]
    return GroundTruth(test_node[nearest], neighbour[nearest], distance[nearest])


def _search_whole_cell(build: Build, cell: int) -> Outcome:
    """Report the k nearest nodes of one cell to each test node."""
    tests = build.shared("test-nodes")
    node_starts = build.node_starts()
    points = build.points(cell)
    ids = node_starts[tests["cells"]] + tests["nodes"]
    # No true neighbour is farther than the k-th that the test node already has.
    bound = tests["distance"][:, build.neighbors - 1] * np.float32(1 + 1e-5)
    queries = NeighborLists.empty(points.like(tests["points"]), build.neighbors, ids, bound)
    compare_all(queries, NeighborLists.numbered(points, first=node_starts[cell]), prefilter=True)
    is_listed = queries.index >= 0
    report = section(
        test_node=np.nonzero(is_listed)[0].astype(np.int32),
        neighbour=queries.index[is_listed],
        distance=queries.distance[is_listed],
    )
    return Outcome(report)


def choose_probes(
    run: Run, build: Build, truth: GroundTruth, layout: Layout, recall: float | None, width: int
) -> ProbePlan:
    """Return the cheapest plan under which the test nodes reach the `recall` that was asked for.

    `width` is the number of dimensions that are searched.
    """
    most_probes = MOST_PROBES if recall else DEFAULT_MOST_PROBES
    neighbour_cells = cell_of_nodes(truth.neighbour, build.node_starts())
    arguments = [
        (cell, truth.test_node[pairs], truth.neighbour[pairs], most_probes)
        for cell, pairs in grouped(neighbour_cells)
    ]
    reports = build.run_tasks(run, "tune", _measure_pairs, arguments).reports
    probes_from_either_end = joined(reports, "probes_from_either_end")
    probes_from_test_node = joined(reports, "probes_from_test_node")

    target = (recall or DEFAULT_RECALL) / layout.survival
    nprobe = min(_probes_for(probes_from_either_end, target), most_probes)
    cheap_comparisons_per_node = CHEAP_WORK / (build.rows * width)
    cheap_nprobe = max(CHEAP_PROBES, int(cheap_comparisons_per_node / leaves.LEAF_ROWS))
    most_remote = None
    if nprobe > cheap_nprobe:
        remoteness = _quantile(joined(reports, "remoteness"), target)
        if remoteness < np.inf:  # otherwise the short lists cannot reach the target
            most_remote = remoteness
    if recall is None:
        thorough_nprobe = _probes_for(probes_from_either_end, CHEAP_RECALL)
        nprobe = max(nprobe, min(thorough_nprobe, cheap_nprobe, DEFAULT_MOST_PROBES))
    lookup_nprobe = min(_probes_for(probes_from_test_node, LOOKUP_RECALL), DEFAULT_MOST_PROBES)
    return ProbePlan(nprobe, max(nprobe, lookup_nprobe), most_remote)


def _quantile(values: Array, share: float) -> float:
    return float(np.quantile(values, min(share, 1), method="higher"))


def _probes_for(probes_needed: Array, recall: float) -> int:
    """Return the number of probes that is enough for this share of the true pairs."""
    return max(1, int(_quantile(probes_needed, recall)))


@dataclass(frozen=True)
class _ProbeCost:
    """For each of some pairs of a query and a leaf, what it takes for the query to probe it."""

    probes: Array  # the leaf's rank among the query's nearest, counted from 1
    remoteness: Array  # infinite if the leaf is not in the query's short list


def _measure_pairs(
    build: Build, cell: int, test_node: Array, neighbour: Array, most_probes: int
) -> Outcome:
    """Report what it takes to find each pair of a test node and its true neighbour in this cell."""
    quantizer = build.quantizer()
    tests = build.shared("test-nodes")
    points = build.points(cell)
    local = neighbour - build.node_starts()[cell]
    neighbour_leaf = build.saved("nodes", cell, "nearest-leaves")["leaves"][local, 0]
    test_points = points.like(tests["points"])
    forward = _probe_cost(quantizer, test_points, test_node, neighbour_leaf, most_probes)
    backward = _probe_cost(quantizer, points, local, tests["leaves"][test_node], most_probes)

    # A pair that the search inside the cell has found needs no probe at all.
    in_same_cell = tests["cells"][test_node] == cell
    is_listed = (tests["index"][test_node] == local[:, None]).any(axis=1)
    is_found = in_same_cell & is_listed
    report = section(
        probes_from_test_node=forward.probes,
        probes_from_either_end=np.where(is_found, 0, np.minimum(forward.probes, backward.probes)),
        remoteness=np.where(is_found, 0, np.minimum(forward.remoteness, backward.remoteness)),
    )
    return Outcome(report)


def _probe_cost(
    quantizer: Quantizer, points: PointSet, query: Array, leaf: Array, most_probes: int
) -> _ProbeCost:
    """Return the cost for the point at each position `query[i]` to probe the leaf `leaf[i]`."""
    probes = np.full(len(query), most_probes, np.float32)
    remoteness = np.full(len(query), np.inf, np.float32)

    # Most of the leaves are in their query's short list.
    distinct, row = np.unique(query, return_inverse=True)
    queries = points.take(distinct)
    short_lists = quantizer.nearest(queries, quantizer.short)
    found, slot = np.nonzero(short_lists[row] == leaf[:, None])
    probes[found] = slot + 1
    remoteness[found] = quantizer.remoteness(queries, short_lists)[row[found], slot]

    # The others need a long list, even if its wider search ranks them early.
    missed = np.delete(np.arange(len(query)), found)
    distinct, row = np.unique(query[missed], return_inverse=True)
    long_lists = quantizer.nearest(points.take(distinct), most_probes)
    found, slot = np.nonzero(long_lists[row] == leaf[missed, None])
    probes[missed[found]] = np.maximum(slot + 1, quantizer.short + 1)
    return _ProbeCost(probes, remoteness)
