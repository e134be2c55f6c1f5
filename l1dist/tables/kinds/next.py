"""Rows to label next."""

from collections.abc import Iterator

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches, stored

JOBS = ("label",)
OF_ROWS = True


def table(result: Result) -> Iterator[Columns]:
    """An audited row is left out: a label for it would never teach the model."""
    offered, settled = stored(result, "next"), result.stored_table("settled")
    free = ~np.isin(offered["rows"], settled["rows"] if settled else [])
    return in_batches(result, {name: values[free] for name, values in offered.items()})
