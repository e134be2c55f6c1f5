"""Rows to label next."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.models.problem import MOST_NEXT_ROWS
from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches, stored, take_lines

JOBS = ("label",)
OF_ROWS = True

Count = Annotated[int, Field(ge=1, le=MOST_NEXT_ROWS, description="How many rows.")]


def table(result: Result, *, rows: Count = 500) -> Iterator[Columns]:
    """Return the rows that teach most when they are answered together, the most useful first.

    Audited rows are left out, because the model never learns from their labels.
    """
    offered = stored(result, "next")
    settled = result.stored_table("settled")  # the rows that are verified or audited
    if settled:
        is_open = ~np.isin(offered["rows"], settled["rows"])
        offered = take_lines(offered, is_open)
    return in_batches(result, take_lines(offered, slice(rows)))
