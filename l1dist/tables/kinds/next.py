"""Rows to label next."""

from collections.abc import Iterator

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches, stored, take_lines

JOBS = ("label",)
OF_ROWS = True


def table(result: Result) -> Iterator[Columns]:
    """Return the rows that the job chose, the most useful first.

    Audited rows are left out, because the model never learns from their labels.
    """
    offered = stored(result, "next")
    settled = result.stored_table("settled")  # the rows that are verified or audited
    if settled:
        is_open = ~np.isin(offered["rows"], settled["rows"])
        offered = take_lines(offered, is_open)
    return in_batches(result, offered)
