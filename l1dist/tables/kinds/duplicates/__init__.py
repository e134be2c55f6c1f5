"""Groups of near duplicates, with the one to keep."""

from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.errors import InputError
from l1dist.settings import SEARCHING
from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, describe_rows
from l1dist.tables.index import Index
from l1dist.tables.stored_labels import StoredLabels

JOBS = SEARCHING
OF_ROWS = True
SIMILARITY = 0.95

Similarity = Annotated[
    float | None,
    Field(gt=0, le=1, description=f"The least cosine of two duplicates. Default: {SIMILARITY}."),
]
Distance = Annotated[
    float | None, Field(ge=0, description="The largest Euclidean distance of two duplicates.")
]


def table(result: Result, *, similarity: Similarity = None, distance: Distance = None) -> Columns:
    """Return the rows that have a duplicate, with the largest group first.

    A group starts with the row to keep, which is a labelled one if possible, or else the first.
    """
    from l1dist.tables.kinds.duplicates.grouping import group_nodes

    index = Index(result, "the table duplicates")
    given = StoredLabels.of(result)
    squared_radius = index.square(_largest_distance(index, similarity, distance))

    # Put the rows in the order in which they deserve to be kept. A row's rank is its place there.
    rows = np.flatnonzero(index.node_of >= 0)
    if given is not None:
        is_unlabelled = ~np.isin(rows, given.rows)
        rows = rows[np.argsort(is_unlabelled, kind="stable")]
    nodes = index.node_of[rows]
    _, rank_of_node = np.unique(nodes, return_index=True)
    groups = group_nodes(index, squared_radius, order=np.argsort(rank_of_node))

    # Exact copies share a node, so a node that has only those leads a group by itself.
    has_near_duplicate = groups.leader >= 0
    has_copy = np.bincount(nodes) > 1
    leader = np.where(has_near_duplicate, groups.leader, np.arange(len(groups.leader)))
    ranks = np.flatnonzero((has_near_duplicate | has_copy)[nodes])
    kept_rank = rank_of_node[leader[nodes[ranks]]]
    size = np.bincount(kept_rank)[kept_rank]

    order = np.lexsort((ranks, kept_rank, -size))
    ranks = ranks[order]
    keep = ranks == kept_rank[order]
    group = np.cumsum(keep) - 1
    listed = rows[ranks]
    described = describe_rows(result, {"rows": listed, "group": group, "size": size[order]})

    columns = {"id": described["id"], "group": group, "keep": keep}
    from_kept = index.distances(groups.squares[nodes[ranks]])
    if index.cosine:
        columns["similarity"] = 1 - from_kept
    else:
        columns["distance"] = from_kept
    if given is not None:
        columns["conflict"] = _conflicts(listed, group, given)
        columns["given"] = given.names(listed, result.classes)
    return columns | described


def _largest_distance(index: Index, similarity: float | None, distance: float | None) -> float:
    """Return how far apart two duplicates may be, from the option that suits the metric."""
    path = index.result.path
    if index.cosine:
        if distance is not None:
            raise InputError(
                f"{path} was made with the cosine metric; give --similarity in place of --distance"
            )
        return 1 - (similarity or SIMILARITY)
    if distance is None or similarity is not None:
        raise InputError(
            f"{path} was made with the Euclidean metric; give only --distance (0 finds exact "
            "copies), or for --similarity run its job with --metric cosine"
        )
    return distance


def _conflicts(rows: Array, group: Array, given: StoredLabels) -> Array:
    """Return, for each of `rows`, whether the rows of its group were given different labels."""
    _, in_rows, in_given = np.intersect1d(rows, given.rows, return_indices=True)
    group_and_label = np.column_stack([group[in_rows], given.codes[in_given]])
    distinct = np.unique(group_and_label, axis=0)
    labels_in_group = np.bincount(distinct[:, 0], minlength=len(rows))
    return labels_in_group[group] > 1
