"""Where each row belongs on the map before its neighbours are considered.

A row's anchor depends on that row alone, so it is the same on every night. That keeps a map's
layout from one result to the next, without reading the earlier result, which may be gone.
"""

import numpy as np
from scipy.special import ndtri

from l1dist.neighbors.space import Space
from l1dist.store.results import Result
from l1dist.tables.columns import Array, ids_of
from l1dist.tables.index import has_index

# So many points are unpacked at a time.
BATCH_ROWS = 2048


def anchors(result: Result, rows: Array) -> Array:
    """Return two coordinates for each of `rows`, on any scale. Those of blank rows mean nothing.

    They are a fixed random projection of the row's vector. A result without an index has no
    vectors, and there they are random numbers that the row's id decides.
    """
    if not has_index(result):
        hashes = id_hashes(ids_of(result, rows))
        halves = np.column_stack(np.divmod(hashes, 2**32))
        return ndtri((halves + 0.5) / 2**32)

    graph = result.graph
    space = Space.from_arrays(graph.geometry().arrays)
    points = graph.take("points", "points", graph.node_of[rows].clip(0))
    plane = _random_plane(space.restored(points[:1]).shape[1])
    batches = np.split(points, range(BATCH_ROWS, len(points), BATCH_ROWS))
    return np.concatenate([space.restored(batch) @ plane for batch in batches])


def id_hashes(ids: Array) -> Array:
    """Return an unsigned 64-bit number for each id, which is the same in every process."""
    from pandas.util import hash_array

    if ids.dtype.kind in "iu":
        return hash_array(ids.astype(np.int64))
    return hash_array(ids.astype(object), categorize=False)


def _random_plane(width: int) -> Array:
    """Return two orthogonal directions for vectors of this width, as the columns of a matrix."""
    directions = np.random.default_rng(0).normal(size=(max(width, 2), 2))
    return np.linalg.qr(directions).Q[:width]
