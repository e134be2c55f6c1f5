"""What the model answered for each labelled row while that row's label was held out."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from l1dist.labels.given import GivenLabels

Array = np.ndarray


@dataclass(frozen=True)
class HeldOutAnswers:
    """Each array has an entry for each labelled row. Classes are numbered as the result's are."""

    rows: Array  # ascending
    codes: Array  # the given class, or the first of several
    guess: Array  # the model's class
    confidence: Array  # in its answer; NaN if the row was never held out
    right: Array  # whether its answer was the given one

    @classmethod
    def of(cls, table: Mapping[str, Array], given: GivenLabels, places: Array) -> "HeldOutAnswers":
        """Return the answers in a solve's table of given labels.

        `places` has the result's number for each of the classes of `given`.
        """
        rows, in_table, in_given = np.intersect1d(table["rows"], given.rows, return_indices=True)
        codes = np.append(places, -1)[given.codes[in_given]]
        guess = table["guess"][in_table]
        confidence = table["confidence"][in_table]
        # With several labels a row, only the solve knows whether the whole set was right.
        right = table["right"][in_table] if "right" in table else guess == codes
        was_held = (guess >= 0) | (confidence > 0)
        return cls(rows, codes, guess, np.where(was_held, confidence, np.nan), right)

    @property
    def was_held(self) -> Array:
        """The mask of the rows that have a held-out answer."""
        return ~np.isnan(self.confidence)

    def places_of(self, rows: Array) -> Array:
        """Return the place of each of `rows`. A row that is not there gets a neighbour's."""
        return np.searchsorted(self.rows, rows).clip(0, len(self.rows) - 1)
