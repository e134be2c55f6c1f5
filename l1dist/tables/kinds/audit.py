"""Unlabelled rows drawn at random, to label and pass to --audit."""

from collections.abc import Iterator
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.errors import InputError
from l1dist.evaluation.arrivals import stamp_of_result
from l1dist.evaluation.survey import other_rows
from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches

JOBS = ("label",)
OF_ROWS = True

Count = Annotated[int, Field(ge=1, description="How many rows.")]


def table(result: Result, *, rows: Count = 400) -> Iterator[Columns]:
    """Return random rows that are neither verified nor audited yet.

    So the forms of several nights add up. Results of early formats do not record such rows, and
    all of their rows can be drawn.
    """
    settled = result.stored_table("settled")
    taken = settled["rows"] if settled else np.zeros(0, int)
    if len(taken) == result.rows:
        raise InputError(f"every row of {result.path} is verified or audited; none is left to draw")
    random = np.random.default_rng([result.settings["seed"], len(taken), 3])
    drawn = other_rows(result.rows, taken, rows, random)
    stamps = np.full(len(drawn), stamp_of_result(result), object)
    return in_batches(result, {"rows": drawn, "drawn": stamps})
