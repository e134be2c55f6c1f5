"""The rows to label next: those on the borders between classes, and a few novel ones.

They are ordered so that any first N are worth answering together. All but `merged` communicate.
"""

from functools import partial

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import down_to, lift
from l1dist.models.labelling import informative
from l1dist.models.labelling.core import Core
from l1dist.models.labelling.evidence import SHARPNESS
from l1dist.models.labelling.experts.kernel import gamma_for, mean_square
from l1dist.models.labelling.folds import sample_size
from l1dist.models.labelling.groups import STRANGE, Groups
from l1dist.models.labelling.novelty import BOUNDS
from l1dist.models.labelling.scope import REGIONS, Scope, region_count
from l1dist.models.problem import MOST_NEXT_ROWS, Nodes
from l1dist.models.rows import best_of_each, ranked, uniform

Array = np.ndarray

# This many novel rows lead the table. The others take one place in so many.
NOVEL_LEAD = 5
NOVEL_STRIDE = 8


def choose(
    scope: Scope, core: Core | None, margin: Array, regional: Array, groups: Groups, c: int
) -> dict[str, Array]:
    """Return the table `next`, whose `score` only ranks the rows.

    `margin` says how far each node is from a border, and `regional` how novel its region is.
    """
    nodes = scope.nodes
    is_free = np.ones(nodes.graph.n, bool)
    is_free[scope.given.nodes] = False
    small_regions = np.where(is_free, _regions(scope, 15 * REGIONS), -1)
    novel = _novel(nodes, groups, regional, small_regions, c)
    unreached = _unreached(nodes, is_free & ~scope.reached, novel)
    exploring = np.append(novel, unreached)

    eligible = is_free & scope.reached & ~np.isin(nodes.first, exploring)
    if core is None or core.basis is None:
        borders = _borders_by_region(scope, eligible, margin, c)
    else:
        borders = _borders_by_features(nodes, core, eligible, margin)
    rows = merged(exploring, borders)[:MOST_NEXT_ROWS]
    score = np.linspace(1, 0, len(rows), endpoint=False, dtype=np.float32)
    return {"rows": rows.astype(np.int32), "score": score}


def merged(exploring: Array, borders: Array) -> Array:
    """Return both lists of rows as one, in which the first cannot crowd out the second."""
    behind_lead = np.maximum(np.arange(len(exploring)) + 1 - NOVEL_LEAD, 0)
    places = np.minimum(behind_lead * (NOVEL_STRIDE - 1), len(borders))
    return np.insert(borders.astype(np.int64), places, exploring)


def _closest(nodes: Nodes, eligible: Array, margin: Array, count: int) -> Array:
    """Return this shard's part of the `count` eligible nodes of least margin on all shards."""
    mine = np.flatnonzero(eligible)
    mine = mine[np.lexsort((nodes.first[mine], margin[mine]))[:count]]
    rows = ranked(nodes.graph.comm, rows=nodes.first[mine], score=-margin[mine])["rows"][:count]
    return mine[np.isin(nodes.first[mine], rows)]


def _borders_by_features(nodes: Nodes, core: Core, eligible: Array, margin: Array) -> Array:
    """Return rows of small margin, in the order in which their labels would teach the kernel."""
    assert nodes.points is not None
    assert core.nodes.points is not None
    assert core.basis is not None
    comm = nodes.graph.comm
    labels = core.labels
    # Among millions of rows, the smallest margins would all be exact ties. A sample has a wider
    # band round the borders, in which the typical rows can be told from the odd ones.
    free = int(comm.allreduce(eligible.sum()))
    wanted = max(sample_size(labels.c), 20 * len(labels.rows))
    in_sample = eligible & (uniform(nodes.first, len(labels.rows)) * free < wanted)
    mine = _closest(nodes, in_sample, margin, MOST_NEXT_ROWS + informative.POOL)
    points = core.basis.centred(nodes.points.take(mine))
    found = ranked(comm, rows=nodes.first[mine], score=-margin[mine], X=points)

    shuffled = np.argsort(uniform(core.nodes.first, 0))
    at = shuffled[np.isin(shuffled, labels.nodes[labels.sampled])][: informative.MOST_KNOWN]
    known = core.basis.centred(core.nodes.points.take(at))
    some = core.basis.centred(core.nodes.points.take(shuffled[:1024]))
    # Past a quarter of all the rows there is nothing to spread, and the margin alone decides.
    count = min(MOST_NEXT_ROWS, len(found["rows"]), free // 4)
    gamma = gamma_for(mean_square(some))
    first = comm.once(partial(informative.order, found["X"], known, gamma, count))
    return np.append(found["rows"][first], np.delete(found["rows"], first))


def _borders_by_region(scope: Scope, eligible: Array, margin: Array, c: int) -> Array:
    """Return a doubtful, well connected row of each region, and then the rows of least margin.

    The regions with most doubtful rows for each label come first.
    """
    nodes = scope.nodes
    graph = nodes.graph
    count = max(region_count(scope.inner.graph), min(20 * c, graph.n_global // 2))
    region = _regions(scope, count) + 1
    doubt = np.where(eligible, np.exp(-SHARPNESS * margin), 0)
    labels = np.bincount(scope.given.nodes, minlength=graph.n)
    score = np.bincount(region, nodes.rows * doubt) / (1 + np.bincount(region, labels))
    free = np.flatnonzero(eligible)
    picked = free[best_of_each(region[free], (graph.degree * doubt)[free], nodes.first[free])]
    first = ranked(graph.comm, rows=nodes.first[picked], score=score[region[picked]])["rows"]

    others = _closest(nodes, eligible & ~np.isin(nodes.first, first), margin, MOST_NEXT_ROWS)
    rest = ranked(graph.comm, rows=nodes.first[others], score=-margin[others])["rows"]
    return np.append(first, rest)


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


def _unreached(nodes: Nodes, mask: Array, offered: Array) -> Array:
    """Return the best connected row of each component in `mask`, the largest component first.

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
    return ranked(Comm(), rows=first[best], score=sizes[component[best]])["rows"]
