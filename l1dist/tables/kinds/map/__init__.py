"""The rows of the report's map, with their coordinates."""

import numpy as np

from l1dist.settings import SOLVING
from l1dist.store.results import Result
from l1dist.tables.columns import Columns, describe_rows

JOBS = SOLVING


def table(result: Result) -> Columns:
    from l1dist.tables.kinds.map import layout, selection

    rows = selection.select(result).rows
    z = layout.positions(*layout.between(result.graph, rows))
    rows, z = rows[~np.isnan(z)], z[~np.isnan(z)].round(2)
    columns = describe_rows(result, {"rows": rows})
    return {"id": columns.pop("id"), "x": z.real, "y": z.imag} | columns
