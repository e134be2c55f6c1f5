"""What a person should look at: given labels that seem wrong, and rows to label next.

All of these communicate.
"""

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import Level, down_to, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.folds import Folds
from l1dist.models.labelling.trials import Answer, Trials
from l1dist.models.problem import Nodes, RowLabels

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
# A label is also doubted if the trial that held it out gave it less than this probability.
UNLIKELY = 0.05
TIE_BREAK = 1e-3


def suspects(
    nodes: Nodes, folds: Folds, answer: Answer, trials: Trials, curve: Curve
) -> dict[str, Array]:
    """This shard's labels that the result or their surroundings overrule, with a better `label`."""
    given, graph = folds.given, answer.shortlist.on(nodes.graph)
    around = graph.walk(answer.Q.astype(graph.weights.dtype, copy=False), SMOOTHING_STEPS)
    around, listed = around[given.nodes], answer.shortlist[given.nodes]
    label = answer.labels[given.nodes]
    label = np.where(label == given.codes, listed.best(around), label)
    label = np.where(
        (label == given.codes) & (trials.guess >= 0) & (trials.support < UNLIKELY),
        trials.guess,
        label,
    )
    support = listed.at(around, given.codes).clip(0, 1)
    support = np.where(trials.guess < 0, support, np.sqrt(support * trials.support))
    # Among labels without any support, the surest proposals come first.
    support += TIE_BREAK * (1 - support) * (1 - listed.at(around, label).clip(0, 1))
    columns = {"rows": given.rows, "given": given.codes, "label": label, "score": 1 - support}
    own = np.where(label == trials.guess, trials.sure, listed.at(answer.P[given.nodes], label))
    columns["confidence"] = curve(own)
    return {name: v[(label != given.codes) & ~folds.verified] for name, v in columns.items()}


def most_regions(graph: ShardGraph) -> int:
    cells = int(graph.comm.allreduce(len(graph.cells) - 1))
    return min(max(REGIONS, REGIONS_PER_CELL * cells), max(graph.n_global // 8, 1))


def regions(graph: ShardGraph, levels: list[Level], most: int) -> Array:
    """Each node's region, numbered within this shard."""
    levels = down_to(graph, levels, most)
    return lift(levels, np.arange((levels[-1].graph if levels else graph).n, dtype=np.int32))


def next_rows(
    nodes: Nodes, given: RowLabels, doubt: Array, solved: Array, region: Array, novel: Array
) -> dict[str, Array]:
    """Rows to label next, with a `score`: about how many doubtful rows each would speak for.

    The rows `novel` come first, in their order. Each other is the best connected unlabelled row of
    its `region`, which the nodes of the mask `solved` have. The most doubtful row would be a worse
    choice: it sits on a boundary, and says little about the rest.
    """
    comm, labels = nodes.graph.comm, np.bincount(given.nodes, minlength=nodes.graph.n)
    lost = _unreached(nodes, ~solved & (labels == 0), novel)
    labels, degree, first = labels[solved], nodes.graph.degree[solved], nodes.first[solved]
    free = labels == 0
    score = np.bincount(region, free * (nodes.rows * doubt)[solved]) / (
        1 + np.bincount(region, labels)
    )
    picked = np.flatnonzero(free)[best_of_each(region[free], degree[free], first[free])]
    picked = picked[~np.isin(first[picked], novel)]
    offered = ranked(comm, rows=first[picked], score=score[region[picked]])
    lost["score"][:URGENT_COMPONENTS] += offered["score"].max(initial=0)
    rest = ranked(Comm(), **{name: np.append(lost[name], offered[name]) for name in lost})
    urgent = rest["score"].max(initial=0) + np.arange(len(novel), 0, -1, dtype=np.float32)
    return {
        "rows": np.append(novel, rest["rows"])[:MOST_NEXT_ROWS].astype(np.int32),
        "score": np.append(urgent, rest["score"])[:MOST_NEXT_ROWS],
    }


def _unreached(nodes: Nodes, mask: Array, offered: Array) -> dict[str, Array]:
    """The best connected row of each component in `mask`, scored by the component's rows.

    A component that holds one of the rows `offered` is left out.
    """
    comm = nodes.graph.comm
    mask = mask & ~np.isin(
        nodes.component, comm.concatenate(nodes.component[np.isin(nodes.first, offered)])
    )
    component, degree, first = nodes.component[mask], nodes.graph.degree[mask], nodes.first[mask]
    picked = best_of_each(component, degree, first)
    parts = (
        component[picked],
        degree[picked],
        first[picked],
        np.bincount(component, nodes.rows[mask])[component[picked]],
    )
    component, degree, first, rows = (comm.concatenate(part) for part in parts)
    picked = best_of_each(component, degree, first)
    return ranked(Comm(), rows=first[picked], score=np.bincount(component, rows)[component[picked]])


def best_of_each(group: Array, merit: Array, first: Array) -> Array:
    """The position of each group's highest merit ≥ 0; the earliest row wins a tie."""
    top = np.zeros(group.max(initial=0) + 1, merit.dtype)
    np.maximum.at(top, group, merit)
    tied = np.flatnonzero(merit == top[group])
    tied = tied[np.argsort(first[tied])]
    return tied[np.unique(group[tied], return_index=True)[1]]


def ranked(comm: Comm, **columns: Array) -> dict[str, Array]:
    columns = {name: comm.concatenate(values) for name, values in columns.items()}
    columns["score"] = columns["score"].astype(np.float32)
    order = np.lexsort((columns["rows"], -columns["score"]))
    return {name: values[order] for name, values in columns.items()}
