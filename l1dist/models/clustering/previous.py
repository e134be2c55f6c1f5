"""Carrying the previous result's clusters over to tonight's graph. All of this communicates."""

from dataclasses import dataclass

import numpy as np

from l1dist.models.clustering import coarse, counting, cuts, number
from l1dist.models.problem import Known, Nodes, Problem

Array = np.ndarray

# A new node's score is 0 if new nodes are no more common around it than anywhere, and 1 if there
# are no others. New clusters are found among the nodes above CORE, and take in those above FRINGE.
CORE = 0.5
FRINGE = 0.2


@dataclass(frozen=True)
class InheritedClusters:
    """The previous clusters that still have rows, and any that new rows form among themselves."""

    labels: Array  # of the local nodes, without gaps; −1 where no edge leads to a cluster
    k: int
    placed: Array  # the mask of the nodes that had a cluster, or that form a new one
    new_share: float  # the share of all nodes that had no cluster
    new_clusters: int  # how many of the k are formed by new rows


def inherit(nodes: Nodes, problem: Problem, known: Known, least: int) -> InheritedClusters | None:
    """Return the previous clusters, with each new node in the cluster of its neighbours.

    Return None if there are none, or if the previous job asked for another number of clusters.
    """
    graph = nodes.graph
    if known.previous is None or not problem.previous_width:
        return None
    old_ids = np.full(graph.n, -1, np.int32)
    old_ids[known.previous.nodes] = known.previous.codes
    has_rows = nodes.sizes(old_ids, problem.previous_width) > 0
    k = int(has_rows.sum())
    was_open = "next_id" in known.previous_model  # only an open number stores that
    same_question = k == problem.columns if problem.columns else was_open
    if not k or not same_question:
        return None

    label_of_id = np.append(np.cumsum(has_rows) - 1, -1).astype(np.int32)
    labels = label_of_id[old_ids]
    new = old_ids < 0
    new_share = float(graph.comm.allreduce(new.sum())) / graph.n_global
    added = 0
    if 0 < new_share < 1 and not problem.columns:
        of_new, added = _clusters_of_new_nodes(nodes, new, new_share, least, problem.seed)
        labels = np.where(of_new < 0, labels, k + of_new)
    k += added
    placed = labels >= 0
    return InheritedClusters(counting.propagated(graph, labels, k), k, placed, new_share, added)


def _clusters_of_new_nodes(
    nodes: Nodes, new: Array, new_share: float, least: int, seed: int
) -> tuple[Array, int]:
    """Return labels for the groups of `new` nodes that lie apart from old ones, and their number.

    A group has at least `least` rows. All other nodes get −1.
    """
    graph = nodes.graph
    comm = graph.comm
    labels = np.full(graph.n, -1, np.int32)
    new_nearby = graph.walk(new.astype(np.float32)[:, None], 2)[:, 0]
    score = (new_nearby - new_share) / (1 - new_share)
    core = new & (score > CORE)
    if comm.allreduce(nodes.rows[core].sum()) < least:
        return labels, 0

    core_nodes = nodes.restrict(core)
    of_node = coarse.contracted(core_nodes.graph, 1, seed)
    core_graph = coarse.gather(core_nodes, of_node)
    # The resolution is that of the whole graph, so that new rows are split no finer than old ones.
    total_volume = comm.allreduce(graph.degree.sum(dtype=float))
    resolution = float(number.APART * core_graph.volume.sum() / total_volume)
    if not resolution:
        return labels, 0
    groups = comm.from_root(lambda: cuts.communities(core_graph, resolution))

    large = np.bincount(groups, core_graph.rows) >= least
    count = int(large.sum())
    label_of_group = np.where(large, np.cumsum(large) - 1, -1)
    labels[core] = label_of_group[groups[of_node]]
    fringe = new & (score > FRINGE)
    labels[fringe] = counting.propagated(graph.restrict(fringe), labels[fringe], count)
    return labels, count
