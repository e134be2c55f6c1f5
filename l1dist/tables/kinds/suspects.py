"""Given labels that seem wrong."""

from collections.abc import Iterator

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches, stored

JOBS = ("label",)
OF_ROWS = True


def table(result: Result) -> Iterator[Columns]:
    return in_batches(result, stored(result, "suspects"))
