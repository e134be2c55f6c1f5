"""Every row's label."""

from collections.abc import Iterator

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, Level, further, named, runs

OF_ROWS = True


def table(result: Result, *, level: Level = None) -> Iterator[Columns]:
    classes, several = result.classes, result.has("tags") and level is None
    for run in runs(result):
        answer = result.read("tags", *run) if several else result.codes(level, *run)
        yield {
            "id": result.read("ids", *run) if result.has("ids") else np.arange(*run),
            "label": named(answer, classes),
            **{name: result.read(name, *run) for name in ("confidence", *further(result))},
        }
