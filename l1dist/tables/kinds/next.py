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
    """Return the rows that teach most when they are answered together, the most useful first."""
    return in_batches(result, take_lines(open_rows(result), slice(rows)))


def open_rows(result: Result) -> Columns:
    """Return the stored table without the audited rows, from whose labels no model learns."""
    offered = stored(result, "next")
    settled = result.stored_table("settled")  # the rows that are verified or audited
    if not settled:
        return offered
    return take_lines(offered, ~np.isin(offered["rows"], settled["rows"]))
