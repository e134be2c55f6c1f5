"""`result.neighbors`: the stored rows that lie nearest to new ones."""

from typing import Any

import numpy as np

from l1dist.errors import SettingsError
from l1dist.jobs.prediction import checked_rows
from l1dist.neighbors.index.lookup import Lookup
from l1dist.tables.columns import Columns, ids_of
from l1dist.tables.index import Index

MOST_NEIGHBORS = 1_000


def neighbors(index: Index, lookup: Lookup, X: Any, k: int) -> Columns:
    """Return the k nearest stored rows to each row of X, nearest first.

    The columns are `query`, which is the row's number in X, `id` and `distance`. A blank row of X
    has no neighbours.
    """
    is_whole = isinstance(k, int | np.integer) and not isinstance(k, bool)
    if not is_whole or not 1 <= k <= MOST_NEIGHBORS:
        raise SettingsError(f"k = {k!r}: give a whole number from 1 to {MOST_NEIGHBORS:,}")
    is_empty = getattr(X, "shape", ())[:1] == (0,)
    blocks = [] if is_empty else checked_rows(index.result, X)

    lookup = lookup.by_vectors
    queries = [np.zeros(0, np.int64)]
    rows = [np.zeros(0, np.int64)]
    distances = [np.zeros(0)]
    start = 0
    for block in blocks:
        nodes, squares = lookup.neighbours(lookup.space(block), int(k))
        nodes[lookup.space.is_blank(block)] = -1
        lengths = lookup.lengths(block, nodes, squares)
        order = np.argsort(lengths, axis=1, kind="stable")
        nodes = np.take_along_axis(nodes, order, axis=1)
        lengths = np.take_along_axis(lengths, order, axis=1)

        found = index.rows_of(nodes, k)
        queries.append(start + found.line)
        rows.append(found.rows)
        distances.append(lengths[found.line, found.place])
        start += len(block)
    return {
        "query": np.concatenate(queries),
        "id": ids_of(index.result, np.concatenate(rows)),
        "distance": np.concatenate(distances),
    }
