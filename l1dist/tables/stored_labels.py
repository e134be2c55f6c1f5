"""The labels that a job was given, as its result stores them."""

from dataclasses import dataclass

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Array, named


@dataclass(frozen=True)
class StoredLabels:
    """The labelled rows of a result, and what they were labelled as."""

    rows: Array  # ascending
    codes: Array  # each row's class, or with several labels a row, a line of classes padded with −1

    @classmethod
    def of(cls, result: Result) -> "StoredLabels | None":
        """Return the result's given labels, or None if it stores none."""
        table = result.stored_table("given")
        if table is None or not len(table["rows"]):
            return None
        if result.has("tags"):
            return cls(np.unique(table["rows"]), codes_by_row(table["rows"], table["given"]))
        order = np.argsort(table["rows"])
        return cls(table["rows"][order], table["given"][order])

    def names(self, rows: Array, classes: list[str] | None) -> Array:
        """Return the given label of each of `rows` by name, or None for a row without one."""
        place = np.searchsorted(self.rows, rows).clip(max=len(self.rows) - 1)
        is_labelled = self.rows[place] == rows
        return np.where(is_labelled, named(self.codes[place], classes), np.array(None))


def codes_by_row(rows: Array, codes: Array) -> Array:
    """Return pairs of a row and a code as one line of codes for each distinct row.

    The lines are in the order of the rows. Each is ascending, and then padded with −1.
    """
    order = np.lexsort((codes, codes < 0, rows))
    _, first, line = np.unique(rows[order], return_index=True, return_inverse=True)
    place = np.arange(len(rows)) - first[line]
    lines = np.full((len(first), place.max(initial=0) + 1), -1, np.int32)
    lines[line, place] = codes[order]
    return lines
