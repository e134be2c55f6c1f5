"""Going on from the previous result's clusters. Everything here communicates."""

from dataclasses import dataclass

import numpy as np

from l1dist.models.clustering import cuts, number, pieces, tallies
from l1dist.models.problem import Known, Nodes, Problem

Array = np.ndarray

# How much a new node lies among new ones: 0 if they arrive anywhere, and 1 if they have only each
# other. A topic is found among those above the first value, and takes in those above the second.
CORE, FRINGE = 0.5, 0.2


@dataclass(frozen=True)
class Inherited:
    """The previous clusters that still have rows, and any new topics, numbered without gaps."""

    labels: Array  # −1 where no edge leads to one
    k: int
    placed: Array  # the nodes that had a cluster, or belong to a new topic
    new_share: float
    topics: int


def inherit(nodes: Nodes, problem: Problem, known: Known, least: int) -> Inherited | None:
    """None if there are no previous clusters, or they answered another question."""
    graph, comm, previous = nodes.graph, nodes.graph.comm, known.previous
    if previous is None or not problem.previous_width:
        return None
    old = np.full(graph.n, -1, np.int32)
    old[previous.nodes] = previous.codes
    sizes = nodes.sizes(old, problem.previous_width)
    k = int(np.count_nonzero(sizes))
    if not k or (
        k != problem.columns if problem.columns else "next_id" not in known.previous_model
    ):
        return None
    labels = np.append(np.cumsum(sizes > 0) - 1, -1).astype(np.int32)[old]
    new_share, topics = float(comm.allreduce((old < 0).sum())) / graph.n_global, 0
    if 0 < new_share < 1 and not problem.columns:
        topic, topics = _topics(nodes, old < 0, new_share, least, problem.seed)
        labels = np.where(topic < 0, labels, k + topic)
    k += topics
    return Inherited(tallies.filled(graph, labels, k), k, labels >= 0, new_share, topics)


def _topics(nodes: Nodes, new: Array, share: float, least: int, seed: int) -> tuple[Array, int]:
    """Groups of new nodes that lie among each other and not among old ones, and their number."""
    graph, topic = nodes.graph, np.full(nodes.graph.n, -1, np.int32)
    among_new = (graph.walk(new.astype(np.float32)[:, None], 2)[:, 0] - share) / (1 - share)
    core = new & (among_new > CORE)
    if graph.comm.allreduce(nodes.rows[core].sum()) < least:
        return topic, 0
    inner, volume = nodes.restrict(core), graph.comm.allreduce(graph.degree.sum(dtype=float))
    of_node = pieces.contracted(inner.graph, 1, seed)
    top = pieces.gather(inner, of_node)
    # Chance is that of the whole graph, so that a topic is not split more than old ones were.
    resolution = float(number.APART * top.volume.sum() / volume)
    if not resolution:
        return topic, 0
    groups = graph.comm.from_root(lambda: cuts.communities(top, resolution))
    large = np.bincount(groups, top.rows) >= least
    topic[core] = np.where(large, np.cumsum(large) - 1, -1)[groups[of_node]]
    fringe, count = new & (among_new > FRINGE), int(large.sum())
    topic[fringe] = tallies.filled(graph.restrict(fringe), topic[fringe], count)
    return topic, count
