"""Rows whose label differs from --previous."""

from collections.abc import Iterator

from l1dist.errors import InputError
from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches, stored

OF_ROWS = True


def table(result: Result) -> Iterator[Columns]:
    """Return the rows that changed, each with its `previous` label."""
    if result.previous is None:
        raise InputError(
            f"{result.path} was compared with no earlier result; run its job with --previous"
        )
    return in_batches(result, stored(result, "changed"))
