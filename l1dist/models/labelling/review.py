"""What a person should look at: given labels that seem wrong, and rows to label next.

`suspects` and `next_rows` communicate, and return the same ranked columns on every rank.
"""

import numpy as np

from l1dist.linalg.hierarchy import Level, down_to, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.problem import Nodes, RowLabels, Solution
from l1dist.shard.comm import Comm

Array = np.ndarray

# A label pulls its own row, so it is judged by Q averaged over walks of this many edges.
SMOOTHING_STEPS = 10
# One row is offered from each of up to about this many regions. With far fewer the offers miss
# whole modes, and with far more they crowd together.
REGIONS = 550
REGIONS_PER_CELL = 8
# So many of the largest components without a label come first; the rest compete by size.
URGENT_COMPONENTS = 20
MOST_NEXT_ROWS = 1_000


def suspects(nodes: Nodes, given: RowLabels, solution: Solution) -> dict[str, Array]:
    """The given labels that the result or their surroundings overrule: `rows`, `given`, `score`."""
    graph = nodes.graph
    assert solution.Q is not None
    around = graph.walk(solution.Q.astype(graph.weights.dtype, copy=False), SMOOTHING_STEPS)
    around = around[given.nodes]
    doubted = (around.argmax(axis=1) != given.codes) | (solution.labels[given.nodes] != given.codes)
    score = (1 - around[np.arange(len(around)), given.codes]).clip(0, 1)
    return _ranked(
        graph.comm, rows=given.rows[doubted], given=given.codes[doubted], score=score[doubted]
    )


def most_regions(graph: ShardGraph) -> int:
    cells = int(graph.comm.allreduce(len(graph.cells) - 1))
    return min(max(REGIONS, REGIONS_PER_CELL * cells), max(graph.n_global // 8, 1))


def regions(graph: ShardGraph, levels: list[Level], most: int) -> Array:
    """Each node's region, numbered within this shard."""
    levels = down_to(graph, levels, most)
    return lift(levels, np.arange((levels[-1].graph if levels else graph).n, dtype=np.int32))


def next_rows(
    nodes: Nodes, given: RowLabels, solution: Solution, solved: Array, region: Array
) -> dict[str, Array]:
    """Rows to label next, with a `score`: about how many doubtful rows each would speak for.

    Each is the best connected unlabelled row of its `region`, which the nodes of the mask `solved`
    have. The most doubtful row would be a worse choice: it sits on a boundary, and says little
    about the rest.
    """
    labels = np.bincount(given.nodes, minlength=nodes.graph.n)[solved]
    free, first = labels == 0, nodes.first[solved]
    doubt = np.bincount(region, free * (nodes.rows * (1 - solution.confidence))[solved])
    score = doubt / (1 + np.bincount(region, labels))
    degree = nodes.graph.degree[solved]
    picked = np.flatnonzero(free)[_best_of_each(region[free], degree[free], first[free])]

    lost = _unreached(nodes, solution.labels < 0)
    offered = _ranked(nodes.graph.comm, rows=first[picked], score=score[region[picked]])
    lost["score"][:URGENT_COMPONENTS] += offered["score"].max(initial=0)
    both = _ranked(Comm(), **{name: np.append(lost[name], offered[name]) for name in lost})
    return {name: values[:MOST_NEXT_ROWS] for name, values in both.items()}


def _unreached(nodes: Nodes, mask: Array) -> dict[str, Array]:
    """The best connected row of each component in `mask`, scored by the component's rows."""
    comm = nodes.graph.comm
    component, degree, first = nodes.component[mask], nodes.graph.degree[mask], nodes.first[mask]
    picked = _best_of_each(component, degree, first)
    parts = (
        component[picked],
        degree[picked],
        first[picked],
        np.bincount(component, nodes.rows[mask])[component[picked]],
    )
    component, degree, first, rows = (comm.concatenate(part) for part in parts)
    picked = _best_of_each(component, degree, first)
    return _ranked(
        Comm(), rows=first[picked], score=np.bincount(component, rows)[component[picked]]
    )


def _best_of_each(group: Array, degree: Array, first: Array) -> Array:
    """The position of each group's highest degree; the earliest row wins a tie."""
    top = np.zeros(group.max(initial=0) + 1, degree.dtype)
    np.maximum.at(top, group, degree)
    tied = np.flatnonzero(degree == top[group])
    tied = tied[np.argsort(first[tied])]
    return tied[np.unique(group[tied], return_index=True)[1]]


def _ranked(comm: Comm, **columns: Array) -> dict[str, Array]:
    columns = {name: comm.concatenate(values) for name, values in columns.items()}
    columns["score"] = columns["score"].astype(np.float32)
    order = np.lexsort((columns["rows"], -columns["score"]))
    return {name: values[order] for name, values in columns.items()}
