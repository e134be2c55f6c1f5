"""Typical rows of groups that are like no class."""

from collections.abc import Iterator

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches, stored

JOBS = ("label",)
OF_ROWS = True


def table(result: Result) -> Iterator[Columns]:
    """Return the rows that the job chose, each with its `group` and that group's `size`."""
    return in_batches(result, stored(result, "novel"))
