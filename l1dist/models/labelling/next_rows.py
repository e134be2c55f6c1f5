"""The rows to label next. Everything here communicates."""

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import down_to, lift
from l1dist.models.labelling.groups import STRANGE, Groups
from l1dist.models.labelling.novelty import BOUNDS
from l1dist.models.labelling.scope import REGIONS, Scope, region_count
from l1dist.models.problem import Nodes
from l1dist.models.rows import best_of_each, ranked

Array = np.ndarray

MOST_NEXT_ROWS = 1_000


def choose(scope: Scope, doubt: Array, regional: Array, groups: Groups, c: int) -> dict[str, Array]:
    """Return the table of rows, whose `score` is about how many doubtful rows each speaks for.

    Novel rows come first, then one of each large component that no label has reached. Each other
    is the unlabelled row of a region with most doubt times degree. Doubt alone would choose
    strays, which say little about the rest.
    """
    nodes = scope.nodes
    graph = nodes.graph
    labels = np.bincount(scope.given.nodes, minlength=graph.n)
    small_regions = np.where(labels, -1, _regions(scope, 15 * REGIONS))
    novel = _novel(nodes, groups, regional, small_regions, c)
    lost = _unreached(nodes, ~scope.reached & (labels == 0), novel)

    count = max(region_count(scope.inner.graph), min(20 * c, graph.n_global // 2))
    region = _regions(scope, count) + 1
    free = np.flatnonzero(scope.reached & (labels == 0))
    doubtful_rows = np.bincount(region, (labels == 0) * nodes.rows * doubt)
    score = doubtful_rows / (1 + np.bincount(region, labels))
    picked = free[best_of_each(region[free], (graph.degree * doubt)[free], nodes.first[free])]
    picked = picked[~np.isin(nodes.first[picked], novel)]
    offered = ranked(graph.comm, rows=nodes.first[picked], score=score[region[picked]])

    lost["score"][:20] += offered["score"].max(initial=0)
    rest = ranked(Comm(), **{name: np.append(lost[name], offered[name]) for name in lost})
    urgent = rest["score"].max(initial=0) + np.arange(len(novel), 0, -1, dtype=np.float32)
    return {
        "rows": np.append(novel, rest["rows"])[:MOST_NEXT_ROWS].astype(np.int32),
        "score": np.append(urgent, rest["score"])[:MOST_NEXT_ROWS],
    }


def _regions(scope: Scope, most: int) -> Array:
    """Return each node's region on this shard, or −1. All shards have about `most` in all."""
    levels = down_to(scope.inner.graph, scope.levels, most)
    coarsest = levels[-1].graph if levels else scope.inner.graph
    return scope.on_all_nodes(lift(levels, np.arange(coarsest.n)), -1)


def _novel(nodes: Nodes, groups: Groups, regional: Array, region: Array, c: int) -> Array:
    """Return a row of each novel group, then up to 10 + c that are novel, central and far apart."""
    if nodes.points is None:
        return groups.offers()
    comm = nodes.graph.comm
    of_groups = groups.offers()[groups.sure]
    merit = regional.clip(*BOUNDS) * np.sqrt(nodes.graph.degree)
    able = np.flatnonzero((region >= 0) & (regional > STRANGE / 1.5))
    able = able[best_of_each(region[able], merit[able], nodes.first[able])]
    best = ranked(comm, rows=nodes.first[able], score=merit[able])["rows"][:MOST_NEXT_ROWS]
    mine = np.flatnonzero(np.isin(nodes.first, np.append(of_groups, best)))
    found = ranked(comm, rows=nodes.first[mine], score=merit[mine], X=nodes.points.take(mine))

    rows = found["rows"]
    X = found["X"].astype(float)
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-30)
    gap = np.ones(len(rows))  # the cosine distance to the nearest row that was taken
    taken = []
    for turn in range(min(len(of_groups) + 10 + c, len(rows), MOST_NEXT_ROWS)):
        worth = rows == of_groups[turn] if turn < len(of_groups) else found["score"] * gap**4
        row = worth.argmax()
        if worth[row] <= 0:
            break
        taken.append(rows[row])
        gap = np.minimum(gap, 1 + 1e-6 - X @ X[row])
        gap[row] = 0
    return np.array(taken, np.int64)


def _unreached(nodes: Nodes, mask: Array, offered: Array) -> dict[str, Array]:
    """Return the best connected row of each component in `mask`, scored by the component's rows.

    A component that holds one of the rows `offered` needs no other.
    """
    comm = nodes.graph.comm
    served = comm.concatenate(nodes.component[np.isin(nodes.first, offered)])
    at = np.flatnonzero(mask & ~np.isin(nodes.component, served))
    rows_here = np.bincount(nodes.component[at], nodes.rows[at])
    picked = at[best_of_each(nodes.component[at], nodes.graph.degree[at], nodes.first[at])]

    # A component may lie on several shards, each of which has named a row.
    component = comm.concatenate(nodes.component[picked])
    degree = comm.concatenate(nodes.graph.degree[picked])
    first = comm.concatenate(nodes.first[picked])
    sizes = np.bincount(component, comm.concatenate(rows_here[nodes.component[picked]]))
    best = best_of_each(component, degree, first)
    return ranked(Comm(), rows=first[best], score=sizes[component[best]])
