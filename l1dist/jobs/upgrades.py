"""How much of a night's change is the input's, when the previous result had an older model.

Another model gives other answers on the same input. If `--max-changed` refused those, the same
result would be the previous one on every night after, and all would be refused.
"""

import numpy as np

from l1dist.jobs.inputs import Inputs
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

MOST_BY_MODEL = 0.6  # no model changes more rows than this


def changed_by_input(inputs: Inputs, graph: StoredGraph, changed: float) -> float:
    """The share of the rows whose previous label no longer fits their neighbours, or the labels."""
    previous, given = inputs.previous, inputs.given
    assert previous is not None
    if changed > MOST_BY_MODEL:
        return changed
    rows, labels = inputs.previous_labels()
    then = _cohesion(previous.graph, np.arange(previous.rows), previous.read("labels"))
    # An edge keeps its meaning only if neither end has moved.
    moved = 1 - np.sqrt(np.clip(_cohesion(graph, rows, labels) / max(then, 1e-9), 0, 1))
    if given and inputs.classes:
        _, lines, places = np.intersect1d(given.rows, rows, return_indices=True)
        names = np.array([*given.classes, None], object), np.array([*inputs.classes, None], object)
        differ = names[0][given.codes[lines]] != names[1][labels[places]]
        # Labels that are wrong, or new, differ about as often as held-out ones did.
        usual = 1 - (previous.summary["agreement"] or 1)
        moved = max(moved, differ.mean() - usual if len(differ) else 0)
    return float(min(moved, changed))


def _cohesion(graph: StoredGraph, rows: Array, labels: Array) -> float:
    """Cohen's κ between the labels at the two ends of the edges."""
    of_node = np.full(graph.nodes + 1, -1, np.int32)
    of_node[graph.node_of[rows]] = labels
    same, counts = 0, np.zeros(labels.max() + 2)
    for cell in range(graph.cells):
        edges = graph.edges(cell)
        own = of_node[graph.starts[cell] : graph.starts[cell + 1]]
        ends = np.repeat(own, np.diff(edges["indptr"])), of_node[edges["columns"]]
        known = (ends[0] >= 0) & (ends[1] >= 0)
        same += (ends[0] == ends[1])[known].sum()
        counts += np.bincount(ends[0][known], minlength=len(counts))
    total = max(counts.sum(), 1)
    chance = ((counts / total) ** 2).sum()
    return float((same / total - chance) / max(1 - chance, 1e-9))
