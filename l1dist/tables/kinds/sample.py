"""Rows that cover the data evenly, rare kinds included."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.covering.sample import covering_nodes
from l1dist.settings import SEARCHING
from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches
from l1dist.tables.index import Index

JOBS = SEARCHING
OF_ROWS = True

Count = Annotated[int, Field(ge=1, description="How many rows.")]


def table(result: Result, *, rows: Count = 500) -> Iterator[Columns]:
    """Return the most useful rows first. No two are copies, so there may be fewer than `rows`."""
    index = Index(result, "the table sample")
    nodes = covering_nodes(index.graph, rows)
    # The score ranks the rows. It also shows that a form is not random, so that --audit refuses it.
    score = np.linspace(1, 0, len(nodes), endpoint=False, dtype=np.float32)
    return in_batches(result, {"rows": index.first_rows(nodes), "score": score})
