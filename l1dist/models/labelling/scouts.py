"""Rows whose labels would show the classes that are missing: novel, central and far apart."""

import numpy as np

from l1dist.models.labelling import review
from l1dist.models.labelling.groups import Groups
from l1dist.models.labelling.novelty import BOUNDS
from l1dist.models.problem import Nodes

Array = np.ndarray

# Each of up to so many regions names one candidate, and so many of the best are compared.
REGIONS, CANDIDATES = 8_000, 1_000
# A candidate's region is at least this many standard deviations more novel than most.
STRANGE = 1.0
# Its merit is multiplied by this power of its cosine distance from the rows chosen before it.
APART = 4
# So many rows follow the counted groups', and one more for each class.
FEWEST = 10


def choose(nodes: Nodes, groups: Groups, regional: Array, region: Array, c: int) -> Array:
    """A row of each counted group, then the others. `region` is −1 to rule out. Communicates."""
    if nodes.points is None:
        return groups.offers()
    comm, counted = nodes.graph.comm, groups.offers()[groups.sure]
    merit = regional.clip(*BOUNDS) * np.sqrt(nodes.graph.degree)
    able = np.flatnonzero((region >= 0) & (regional > STRANGE))
    able = able[review.best_of_each(region[able], merit[able], nodes.first[able])]
    best = review.ranked(comm, rows=nodes.first[able], score=merit[able])["rows"][:CANDIDATES]
    mine = np.flatnonzero(np.isin(nodes.first, np.append(counted, best)))
    found = review.ranked(
        comm, rows=nodes.first[mine], score=merit[mine], X=nodes.points.take(mine)
    )
    rows, X = found["rows"], found["X"].astype(float)
    X /= np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-30)
    gap, chosen = np.ones(len(rows)), []
    for turn in range(min(len(counted) + FEWEST + c, len(rows), review.MOST_NEXT_ROWS)):
        worth = rows == counted[turn] if turn < len(counted) else found["score"] * gap**APART
        if worth[row := worth.argmax()] <= 0:
            break
        chosen.append(rows[row])
        gap = np.minimum(gap, 1 + 1e-6 - X @ X[row])
        gap[row] = 0
    return np.array(chosen, np.int64)
