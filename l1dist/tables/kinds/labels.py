"""Every row's label."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, Level, batch_bounds, last_columns, named
from l1dist.tables.kept import kept_columns

OF_ROWS = True


def table(result: Result, *, level: Level = None) -> Iterator[Columns]:
    """Yield every row in the order of the input, with its label, or its cluster at `level`."""
    classes = result.classes
    for start, stop, texts in _batches(result):
        ids = result.read("ids", start, stop) if result.has("ids") else np.arange(start, stop)
        if result.has("tags") and level is None:
            codes = result.read("tags", start, stop)
        else:
            codes = result.codes(level, start, stop)
        columns = {"id": ids, "label": named(codes, classes)}
        for name in ("confidence", *last_columns(result)):
            columns[name] = texts if name == "text" else result.read(name, start, stop)
        yield columns | kept_columns(result, np.arange(start, stop))


def _batches(result: Result) -> Iterator[tuple[int, int, Any]]:
    """Yield each batch's start, its stop, and any texts, which come a stored chunk at a time."""
    if not result.has("text"):
        for start, stop in batch_bounds(result.rows):
            yield start, stop, None
        return
    start = 0
    for texts in result.chunks("text"):
        yield start, start + len(texts), texts
        start += len(texts)
