"""Labels that nobody gave: what those from named clusters and those from class names share.

People's labels come first. They replace a made label on their own row, and remove the made labels
around them that disagree.
"""

from dataclasses import replace

import numpy as np

from l1dist.labels.given import GivenLabels, in_order
from l1dist.neighbors.words import WORD_DIMENSIONS
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# Labels are made among so many rows, drawn at random, and at least so many for each class.
ROWS = 20_000
ROWS_PER_CLASS = 20
# A given label removes those of other classes among this many nearest made labels.
NEAREST = 10


def joined(given: GivenLabels | None, rows: Array, codes: Array, names: list[str]) -> GivenLabels:
    """Return people's labels, and on the other `rows` the made labels `names[codes]`."""
    if given is None:
        given = GivenLabels(np.zeros(0, np.int32), np.zeros(0, np.int32), [])
    classes = in_order({*given.classes, *names})
    place = {name: at for at, name in enumerate(classes)}
    place_of_given = np.array([place[name] for name in given.classes], np.int32)
    place_of_made = np.array([place[name] for name in names], np.int32)
    # Of two lines for one row the first stays, which is the person's.
    rows, lines = np.unique(np.append(given.rows, rows).astype(np.int32), return_index=True)

    def extended(mask: Array | None) -> Array | None:
        return None if mask is None else np.append(mask, np.zeros(len(codes), bool))[lines]

    votes = given.votes
    if votes:
        votes = replace(votes, codes=place_of_given[votes.codes])
    return replace(
        given,
        rows=rows,
        codes=np.append(place_of_given[given.codes], place_of_made[codes])[lines],
        classes=classes,
        verified=extended(given.verified),
        reviewed=extended(given.reviewed),
        votes=votes,
        made=lines >= len(given.rows),
    )


def with_classes(given: GivenLabels | None, names: list[str]) -> GivenLabels:
    """Return people's labels, with the further classes for which labels are yet to be made."""
    none = np.zeros(0, np.int32)
    return joined(given, none, none, names)


def without_contradicted(given: GivenLabels, graph: StoredGraph) -> GivenLabels:
    """Return the labels without the made ones that most of the people's labels nearby deny."""
    from sklearn.neighbors import NearestNeighbors

    assert given.made is not None
    made = np.flatnonzero(given.made)
    by_people = draw(np.flatnonzero(~given.made), classes=0, seed=0)
    if not len(made) or not len(by_people):
        return given
    search = NearestNeighbors(n_neighbors=min(NEAREST, len(made)))
    search.fit(points_of(graph, given.rows[made]))
    near = made[search.kneighbors(points_of(graph, given.rows[by_people]), return_distance=False)]
    agrees = np.where(given.codes[near] == given.codes[by_people, None], 1, -1)
    kept = np.bincount(near.ravel(), agrees.ravel(), len(given.rows)) >= 0
    kept |= ~np.isin(given.codes, given.codes[kept])  # no class loses its last labels
    return given.where(kept)


def surest(groups: Array, merit: Array, share: Array | float) -> Array:
    """Return the positions of the best `share` of each group, and at least one."""
    order = np.lexsort((-merit, groups))
    counts = np.bincount(groups, minlength=np.size(share))
    starts = counts.cumsum() - counts
    rank = np.arange(len(order)) - starts[groups[order]]
    return np.sort(order[rank < (counts * share)[groups[order]]])


def draw(rows: Array, classes: int, seed: int) -> Array:
    """Return an ascending sample of `rows` that is large enough for so many classes."""
    count = min(len(rows), max(ROWS, ROWS_PER_CLASS * classes))
    return np.sort(np.random.default_rng(seed).choice(rows, count, replace=False))


def points_of(graph: StoredGraph, rows: Array) -> Array:
    """Return the rows' stored points in float32, without any word coordinates."""
    points = graph.take("points", "points", graph.node_of[rows].clip(0))
    if graph.word_weight:  # a class's vector has no word coordinates to compare
        points = points[:, :-WORD_DIMENSIONS]
    return points.astype(np.float32)
