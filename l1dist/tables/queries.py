"""The stored rows that lie nearest to new ones."""

from typing import Any

import numpy as np

from l1dist.errors import SettingsError
from l1dist.jobs.prediction import checked_rows
from l1dist.neighbors.index.lookup import Lookup
from l1dist.tables.columns import Columns, ids_of
from l1dist.tables.index import Index

MOST_NEIGHBORS = 1_000


def neighbors(index: Index, lookup: Lookup, X: Any, k: int) -> Columns:
    """`query`, `id` and `distance`, nearest first. A query that means nothing has no line."""
    if isinstance(k, bool) or not isinstance(k, int | np.integer) or not 1 <= k <= MOST_NEIGHBORS:
        raise SettingsError(f"k = {k!r}: give a whole number from 1 to {MOST_NEIGHBORS:,}")
    found, start = [(np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0))], 0
    is_empty = getattr(X, "shape", (1,))[:1] == (0,)
    for block in [] if is_empty else checked_rows(index.result, X):
        nodes, squares = lookup.neighbours(lookup.space(block), int(k))
        nodes[lookup.space.is_blank(block)] = -1
        distances = lookup.lengths(block, nodes, squares)
        order = np.argsort(distances, axis=1, kind="stable")
        query, place, rows = index.rows_of(np.take_along_axis(nodes, order, 1), k)
        found.append((start + query, rows, distances[query, order[query, place]]))
        start += len(block)
    query, rows, distance = map(np.concatenate, zip(*found, strict=True))
    return {"query": query, "id": ids_of(index.result, rows), "distance": distance}
