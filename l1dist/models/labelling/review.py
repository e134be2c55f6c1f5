"""What a person should look at: given labels that seem wrong, and rows to label next.

All of these communicate.
"""

import numpy as np

from l1dist.linalg.comm import Comm
from l1dist.linalg.hierarchy import Level, down_to, lift
from l1dist.linalg.laplacian import ShardGraph
from l1dist.models.labelling.calibration import Curve
from l1dist.models.labelling.folds import Answer, Labels
from l1dist.models.labelling.groups import STRANGE, Groups
from l1dist.models.labelling.novelty import BOUNDS
from l1dist.models.problem import Nodes, RowLabels
from l1dist.models.rows import best_of_each

Array = np.ndarray

# A label pulls its own row, so it is judged by the answer averaged over walks of this many edges.
WALK = 3
# A label is also doubted if the trial that held it out gave it less than this probability.
UNLIKELY = 0.05
# One row is offered from each of up to about this many regions. With far fewer the offers miss
# whole modes, and with far more they crowd together.
REGIONS = 550
MOST_NEXT_ROWS = 1_000


def suspects(
    graph: ShardGraph, labels: Labels, answer: Answer, of_nodes: Array, curve: Curve
) -> dict[str, Array]:
    """The labels that the result, their surroundings or their trial overrule, with a better one.

    `of_nodes` is the confidence of the result, which a suggestion's must not contradict.
    """
    mine, listed = labels.local(graph), answer.shortlist[labels.local(graph).nodes]
    trials, owned = answer.trials, labels.owned(graph)
    guess, sure, held = trials.guess[owned], trials.sure[owned], trials.support[owned]
    around = answer.shortlist.on(graph).walk(answer.P, WALK)[mine.nodes].clip(0, 1)
    label = answer.labels[mine.nodes]
    label = np.where((label == mine.codes) & (guess >= 0) & (held < UNLIKELY), guess, label)
    label = np.where((label == mine.codes) & (guess != mine.codes), listed.best(around), label)
    support = listed.at(around, mine.codes)
    support = np.where(guess < 0, support, np.sqrt(support * held))
    confidence = curve(np.where(label == guess, sure, listed.at(around, label)))
    # Among labels without any support, the surest proposals come first.
    score = (1 - support) * (0.999 + 0.001 * confidence)
    own = of_nodes[mine.nodes]
    confidence = np.where(label == answer.labels[mine.nodes], own, np.minimum(confidence, 1 - own))
    columns = {"rows": mine.rows, "given": mine.codes, "label": label, "confidence": confidence}
    doubted = (label != mine.codes) & ~mine.verified
    return ranked(graph.comm, score=score[doubted], **{n: v[doubted] for n, v in columns.items()})


def regions(graph: ShardGraph) -> int:
    cells = int(graph.comm.allreduce(len(graph.cells) - 1))
    return min(max(REGIONS, 8 * cells), max(graph.n_global // 8, 1))


def next_rows(
    nodes: Nodes,
    levels: list[Level],
    given: RowLabels,
    solved: Array,
    reached: Array,
    doubt: Array,
    regional: Array,
    groups: Groups,
    c: int,
) -> dict[str, Array]:
    """Rows to label next, with a `score`: about how many doubtful rows each would speak for.

    Novel rows come first, then one of each large component that no label has `reached`. Each other
    is the unlabelled row of a region of the `solved` nodes with most doubt times degree. Doubt
    alone would choose strays, which say little about the rest.
    """
    graph, comm = nodes.graph, nodes.graph.comm
    labels, inner = np.bincount(given.nodes, minlength=graph.n), graph.restrict(solved)

    def regions_of(most: int) -> Array:
        region, some = np.full(graph.n, -1), down_to(inner, levels, most)
        region[solved] = lift(some, np.arange((some[-1].graph if some else inner).n))
        return region

    novel = _novel(nodes, groups, regional, np.where(labels, -1, regions_of(15 * REGIONS)), c)
    lost = _unreached(nodes, ~reached & (labels == 0), novel)
    region, free = (
        regions_of(max(regions(inner), min(20 * c, graph.n_global // 2))) + 1,
        np.flatnonzero(reached & (labels == 0)),
    )
    score = np.bincount(region, (labels == 0) * nodes.rows * doubt) / (
        1 + np.bincount(region, labels)
    )
    picked = free[best_of_each(region[free], (graph.degree * doubt)[free], nodes.first[free])]
    picked = picked[~np.isin(nodes.first[picked], novel)]
    offered = ranked(comm, rows=nodes.first[picked], score=score[region[picked]])
    lost["score"][:20] += offered["score"].max(initial=0)
    rest = ranked(Comm(), **{name: np.append(lost[name], offered[name]) for name in lost})
    urgent = rest["score"].max(initial=0) + np.arange(len(novel), 0, -1, dtype=np.float32)
    return {
        "rows": np.append(novel, rest["rows"])[:MOST_NEXT_ROWS].astype(np.int32),
        "score": np.append(urgent, rest["score"])[:MOST_NEXT_ROWS],
    }


def _novel(nodes: Nodes, groups: Groups, regional: Array, region: Array, c: int) -> Array:
    """A row of each novel group, then up to 10 + c that are novel, central and far apart."""
    if nodes.points is None:
        return groups.offers()
    comm, counted = nodes.graph.comm, groups.offers()[groups.sure]
    merit = regional.clip(*BOUNDS) * np.sqrt(nodes.graph.degree)
    able = np.flatnonzero((region >= 0) & (regional > STRANGE / 1.5))
    able = able[best_of_each(region[able], merit[able], nodes.first[able])]
    best = ranked(comm, rows=nodes.first[able], score=merit[able])["rows"][:MOST_NEXT_ROWS]
    mine = np.flatnonzero(np.isin(nodes.first, np.append(counted, best)))
    found = ranked(comm, rows=nodes.first[mine], score=merit[mine], X=nodes.points.take(mine))
    rows, X = found["rows"], found["X"].astype(float)
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-30)
    gap, chosen = np.ones(len(rows)), []
    for turn in range(min(len(counted) + 10 + c, len(rows), MOST_NEXT_ROWS)):
        worth = rows == counted[turn] if turn < len(counted) else found["score"] * gap**4
        if worth[row := worth.argmax()] <= 0:
            break
        chosen.append(rows[row])
        gap = np.minimum(gap, 1 + 1e-6 - X @ X[row])
        gap[row] = 0
    return np.array(chosen, np.int64)


def _unreached(nodes: Nodes, mask: Array, offered: Array) -> dict[str, Array]:
    """The best connected row of each component in `mask` without one `offered`, by its rows."""
    comm = nodes.graph.comm
    served = comm.concatenate(nodes.component[np.isin(nodes.first, offered)])
    mask = mask & ~np.isin(nodes.component, served)
    component, degree, first = nodes.component[mask], nodes.graph.degree[mask], nodes.first[mask]
    rows = np.bincount(component, nodes.rows[mask])[component]
    picked = best_of_each(component, degree, first)
    parts = (comm.concatenate(part[picked]) for part in (component, degree, first, rows))
    component, degree, first, rows = parts
    picked = best_of_each(component, degree, first)
    return ranked(Comm(), rows=first[picked], score=np.bincount(component, rows)[component[picked]])


def ranked(comm: Comm, **columns: Array) -> dict[str, Array]:
    columns = {name: comm.concatenate(values) for name, values in columns.items()}
    columns["score"] = columns["score"].astype(np.float32)
    order = np.lexsort((columns["rows"], -columns["score"]))
    return {name: values[order] for name, values in columns.items()}
