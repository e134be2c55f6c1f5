"""Given labels that seem wrong."""

from collections.abc import Iterator

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Columns, in_batches, stored, take_lines
from l1dist.tables.stored_labels import StoredLabels, codes_by_row

JOBS = ("label",)
OF_ROWS = True


def table(result: Result) -> Iterator[Columns]:
    """Return the doubted rows, each with its given label and the one that the model suggests."""
    return in_batches(result, suspects(result))


def suspects(result: Result) -> Columns:
    """Return the stored table of suspects, with one line for each row.

    With several labels a row, the job stores each doubt by itself: a label to remove, or one to
    add. A form replaces all of a row's labels, so `label` is then the given ones with every change
    made, and `confidence` is that of the least sure change.
    """
    doubts = stored(result, "suspects")
    given = StoredLabels.of(result)
    if not result.has("tags") or given is None:
        return doubts
    rows, first_doubt, line = np.unique(doubts["rows"], return_index=True, return_inverse=True)
    tags = given.codes[np.searchsorted(given.rows, rows)]
    to_remove = codes_by_row(doubts["rows"], doubts["given"])
    to_add = codes_by_row(doubts["rows"], doubts["label"])
    is_removed = (tags[:, :, None] == to_remove[:, None]).any(axis=2)
    kept = np.where(is_removed, -1, tags)
    confidence = np.ones(len(rows), np.float32)
    np.minimum.at(confidence, line, doubts["confidence"])
    merged = {
        "rows": rows,
        "given": tags,
        "label": np.hstack([kept, to_add]),
        "confidence": confidence,
        "score": doubts["score"][first_doubt],
    }
    return take_lines(merged, np.argsort(first_doubt))
