"""Each source of votes, with the share of its labels that are right."""

import numpy as np

from l1dist.errors import InputError
from l1dist.store import groups, results
from l1dist.store.results import Result
from l1dist.tables.columns import Columns, take_lines

JOBS = ("label",)


def table(result: Result) -> Columns:
    """Return a line for each source, the most reliable first."""
    if result.stored_table("sources") is None:
        raise InputError(
            f"the labels of {result.path} name no sources; give the label table a column `source`, "
            "and run the job again"
        )
    found = groups.read(result.model(results.TABLES, "sources"))
    order = np.argsort(-found["reliability"], kind="stable")
    columns = {"source": np.array(found.meta, object), **found.arrays}
    return take_lines(columns, order)
