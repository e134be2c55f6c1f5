"""Given labels that seem wrong."""

from collections.abc import Iterator

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, by_row, given_labels, in_batches, stored

JOBS = ("label",)
OF_ROWS = True


def table(result: Result) -> Iterator[Columns]:
    return in_batches(result, suspects(result))


def suspects(result: Result) -> Columns:
    """The stored table, with one line for each row.

    With several labels a row, each doubt is stored by itself. A form replaces all of a row's
    labels, so `label` is then the given ones with every change made, and `confidence` that of
    the least sure change.
    """
    doubts, given = stored(result, "suspects"), given_labels(result)
    if not result.has("tags") or given is None:
        return doubts
    rows, first, line = np.unique(doubts["rows"], return_index=True, return_inverse=True)
    tags = given[1][np.searchsorted(given[0], rows)]
    doubted, missing = (by_row(doubts["rows"], doubts[name])[1] for name in ("given", "label"))
    kept = np.where((tags[:, :, None] == doubted[:, None]).any(axis=2), -1, tags)
    confidence = np.ones(len(rows), np.float32)
    np.minimum.at(confidence, line, doubts["confidence"])
    lines = {
        "rows": rows,
        "given": tags,
        "label": np.hstack([kept, missing]),
        "confidence": confidence,
        "score": doubts["score"][first],
    }
    return {name: values[np.argsort(first)] for name, values in lines.items()}
