"""The driver's side of the search between leaves. Its tasks are in `leaf_search`."""

import logging
import math
from dataclasses import dataclass

from l1dist.neighbors.index import leaf_search
from l1dist.neighbors.index.context import Build
from l1dist.neighbors.index.leaf_search import Delivery
from l1dist.neighbors.index.nodes import NodeSummary
from l1dist.neighbors.index.tuning import ProbePlan
from l1dist.neighbors.index.updates import Changes
from l1dist.runtime.run import Run
from l1dist.runtime.tasks import Finished, Inbox, run_in_waves, run_tasks
from l1dist.store import cache, files

# Up to this many cells read their queries' points from each other's files. That
# saves writing the points again, but its cost grows with the square of the number of cells.
MOST_FETCHING = 64
# If the shuffled points would take more than this many bytes, they are sent in several waves.
WAVE_BYTES = 8 << 30
MOST_WAVES = 16

log = logging.getLogger("l1dist")


@dataclass(frozen=True)
class Searched:
    """The result of the search between leaves."""

    inboxes: list[Inbox]  # for each cell, the neighbours that its nodes found in any cell
    queries: int  # how many nodes were searched for


def search_leaves(
    run: Run, build: Build, nodes: NodeSummary, plan: ProbePlan | None, changes: Changes | None
) -> Searched:
    """Send the nodes as queries to the leaves that they probe, and have each cell answer them.

    Without a `plan`, every node is sent to every other cell. In an update, the only queries are
    the nodes that are new or have lost a neighbour.
    """
    cells = len(nodes.counts)
    if plan:
        log.info("searching %d cells; each row probes about %d leaves", cells, plan.nprobe)
    else:
        log.info("searching %d cells exactly", cells)
    waves = _wave_count(build, nodes, plan, changes)
    if _can_fetch(build, nodes):
        delivery = Delivery.FETCHED
    elif waves > 1:
        delivery = Delivery.IN_WAVES
    else:
        delivery = Delivery.SHUFFLED

    arguments = [(cell, plan, delivery) for cell in range(cells)]
    routed = build.run_tasks(
        run, "route", leaf_search.route_queries, arguments, receivers=cells, sizes=nodes.counts
    )
    queries = sum(routed.each("queries"))
    if changes:
        log.info(
            "updating the index: %d rows were added, %d were removed, and %d need a search",
            changes.added,
            changes.removed,
            queries,
        )
    if delivery is Delivery.IN_WAVES:
        answered = _answer_in_waves(run, build, cells, waves)
    else:
        answered = build.run_by_cell(run, "probe", leaf_search.answer_queries, routed.inboxes)
    return Searched(answered.inboxes, queries)


def _can_fetch(build: Build, nodes: NodeSummary) -> bool:
    """Return whether the cells should read their queries' points from each other's files."""
    if len(nodes.counts) > MOST_FETCHING:
        return False
    if not files.is_remote(build.graph):
        return files.is_local(build.graph)
    # Remote files are read whole, so that pays only if each worker can keep them all. And an
    # update has so few queries that it is cheaper to send them.
    return not build.old and nodes.total * build.space().point_bytes <= cache.CAPACITY // 2


def _wave_count(
    build: Build, nodes: NodeSummary, plan: ProbePlan | None, changes: Changes | None
) -> int:
    """Return how many waves it would take to shuffle the queries' points."""
    if plan is None:
        return 1
    # A removed node was in about ten lists, and each of those nodes is searched for again.
    queries = changes.added + 10 * changes.removed if changes else nodes.total
    # A query goes to about half as many cells as it probes leaves.
    cells_per_query = min(plan.nprobe, len(nodes.counts)) / 2
    shuffled_bytes = queries * build.space().point_bytes * cells_per_query
    return min(math.ceil(shuffled_bytes / WAVE_BYTES), MOST_WAVES)


def _answer_in_waves(run: Run, build: Build, cells: int, waves: int) -> Finished:
    """Send the queries to some of the cells at a time, so that scratch holds only one wave."""

    def send(folder: str, targets: range) -> list[Inbox]:
        calls = [(build, cell, targets) for cell in range(cells)]
        sent = run_tasks(run, folder, "send", leaf_search.send_wave, calls, receivers=len(targets))
        return sent.inboxes

    calls = [(build, cell) for cell in range(cells)]
    return run_in_waves(run, build.folder, "probe", leaf_search.answer_queries, calls, send, waves)
