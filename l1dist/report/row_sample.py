"""A sample of a result's rows, by which the page recognises a job and its clusters on later nights.

The sample has the rows of each class whose ids have the lowest hashes. So the samples of two
results share most of their rows, although neither knows of the other.
"""

import zlib
from dataclasses import dataclass

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Array, batch_bounds, ids_of

# The sample has about so many rows, and at least so many of each class.
ROWS = 2_000
ROWS_OF_EACH = 4


@dataclass(frozen=True)
class RowSample:
    """Each array has a value for each row of the sample."""

    ids: Array  # as hashes
    texts: list[int] | None  # as hashes, if the result has texts
    levels: list[Array]  # the class or cluster, at each level that was asked for


def sample_rows(result: Result, levels: list[Array]) -> RowSample:
    """Return the sample. `levels` has each row's class at every level, with the finest last."""
    hashes = _hashes_of_ids(result)
    finest = levels[-1]
    order = np.lexsort((hashes, finest))
    _, starts, sizes = np.unique(finest[order], return_index=True, return_counts=True)
    rank_in_class = np.arange(len(order)) - np.repeat(starts, sizes)
    of_each = max(ROWS // len(sizes), ROWS_OF_EACH)
    rows = np.sort(order[rank_in_class < of_each])

    texts = None
    if result.has("text"):
        texts = [zlib.crc32(text.encode()) for text in result.pick("text", rows).tolist()]
    return RowSample(hashes[rows], texts, [level[rows] for level in levels])


def _hashes_of_ids(result: Result) -> Array:
    """Return a hash of each row's id, which is short enough to be a number in JavaScript."""
    from pandas.util import hash_array

    hashes = np.empty(result.rows, np.uint64)
    for start, stop in batch_bounds(result.rows):
        ids = ids_of(result, np.arange(start, stop))
        as_text = ids.astype(np.dtypes.StringDType()).astype(object)
        hashes[start:stop] = hash_array(as_text, categorize=False)
    return hashes >> 20
