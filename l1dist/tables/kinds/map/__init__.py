"""The rows of the report's map, with their coordinates."""

import numpy as np

from l1dist.settings import SOLVING
from l1dist.store.results import Result
from l1dist.tables.columns import Columns, describe_rows

JOBS = SOLVING


def table(result: Result) -> Columns:
    """Return the rows that the report draws, with `x` and `y`. Blank rows have no position."""
    from l1dist.tables.kinds.map.anchors import anchors
    from l1dist.tables.kinds.map.coarse_graph import coarsen
    from l1dist.tables.kinds.map.layout import positions
    from l1dist.tables.kinds.map.selection import select

    rows = select(result).rows
    z = positions(coarsen(result.graph, rows), anchors(result, rows))
    is_drawn = ~np.isnan(z)
    z = z[is_drawn].round(2)
    described = describe_rows(result, {"rows": rows[is_drawn]})
    return {"id": described["id"], "x": z.real, "y": z.imag} | described
