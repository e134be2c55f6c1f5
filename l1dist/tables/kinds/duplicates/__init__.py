"""Groups of near twins, with the one to keep."""

from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.errors import InputError
from l1dist.settings import SEARCHING
from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, describe_rows, given_labels, given_names
from l1dist.tables.index import Index

JOBS = SEARCHING
OF_ROWS = True
SIMILARITY = 0.95

Similarity = Annotated[
    float | None,
    Field(gt=0, le=1, description=f"The least cosine of twins. Default: {SIMILARITY}."),
]
Distance = Annotated[
    float | None, Field(ge=0, description="The most that twins lie apart, if Euclidean.")
]


def table(result: Result, *, similarity: Similarity = None, distance: Distance = None) -> Columns:
    """Largest group first. A group starts with the row to keep: a labelled one, or the first."""
    from l1dist.tables.kinds.duplicates.grouping import leaders

    index, given = Index(result, "the table duplicates"), given_labels(result)
    radius = index.square(_distance(index, similarity, distance))
    rows = np.flatnonzero(index.node_of >= 0)
    if given is not None:
        rows = rows[np.argsort(~np.isin(rows, given[0]), kind="stable")]
    nodes = index.node_of[rows]
    first = np.unique(nodes, return_index=True)[1]  # each node's place in the order of keeping
    leader, squares = leaders(index, radius, np.argsort(first))
    listed = np.flatnonzero((leader[nodes] >= 0) | (np.bincount(nodes)[nodes] > 1))
    kept = first[np.where(leader < 0, np.arange(len(leader)), leader)[nodes[listed]]]
    size = np.bincount(kept)[kept]
    order = np.lexsort((listed, kept, -size))
    listed, keep = listed[order], (listed == kept)[order]
    apart = index.distances(squares[nodes[listed]])
    lines = {"rows": rows[listed], "group": np.cumsum(keep) - 1, "size": size[order]}
    more = {"keep": keep} | ({"similarity": 1 - apart} if index.cosine else {"distance": apart})
    if given is not None:
        more["conflict"] = _conflicts(lines["rows"], lines["group"], *given)
        more["given"] = given_names(given, lines["rows"], result.classes)
    found = describe_rows(result, lines)
    return {name: found[name] for name in ("id", "group")} | more | found


def _distance(index: Index, similarity: float | None, distance: float | None) -> float:
    if index.cosine and distance is None:
        return 1 - (similarity or SIMILARITY)
    if not index.cosine and similarity is None and distance is not None:
        return distance
    remedy = (
        "cosine metric; give --similarity in place of --distance"
        if index.cosine
        else "Euclidean metric; give only --distance (0 finds exact copies), or for --similarity "
        "run its job with --metric cosine"
    )
    raise InputError(f"{index.result.path} was made with the {remedy}")


def _conflicts(rows: Array, group: Array, labelled: Array, codes: Array) -> Array:
    """Whether the group of each of `rows` was given different labels."""
    _, line, place = np.intersect1d(rows, labelled, return_indices=True)
    distinct = np.unique(np.column_stack([group[line], codes[place]]), axis=0)
    return np.bincount(distinct[:, 0], minlength=len(rows))[group] > 1
