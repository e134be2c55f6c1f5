"""How a run's budget is divided among a covering sample, rounds on doubtful rows, and an audit."""

import math
from collections import Counter
from dataclasses import dataclass

from l1dist.annotator.answers_file import AUDIT, SAMPLE

AUDIT_SHARE = 0.2
# The covering sample gets this share of the rest. It never takes a larger share of the new rows.
SAMPLE_SHARE = 0.25
# Every round is a solve, so a graph of more than LARGE nodes has fewer of them.
ROUNDS = 5
ROUNDS_IF_LARGE = 3
LARGE = 100_000
SMALLEST_ROUND = 20


@dataclass(frozen=True)
class Budget:
    """A budget at one moment. `spent` counts the questions so far by their purpose.

    It includes those of earlier runs on the same rows and classes, so that a rerun goes on where
    they ended.
    """

    total: int
    spent: Counter[str]
    has_audit: bool  # false if people's forms are the audit

    @property
    def left(self) -> int:
        """How many more rows may be asked about."""
        return max(self.total - self.spent.total(), 0)

    @property
    def for_audit(self) -> int:
        """How many of those are kept for the audit."""
        still_wanted = max(self._audit_size - self.spent[AUDIT], 0)
        return min(still_wanted, self.left)

    @property
    def for_teaching(self) -> int:
        """How many of those may become labels."""
        return self.left - self.for_audit

    def sample_size(self, new_rows: int, labels_among_them: int) -> int:
        """Return the size of the whole covering sample of the new rows."""
        teaching = self.total - self._audit_size
        wanted = math.ceil(SAMPLE_SHARE * min(teaching, new_rows))
        return max(wanted - labels_among_them, 0)

    def for_sample(self, size: int) -> int:
        """Return how many rows of a sample of this size are still to be asked about."""
        return min(max(size - self.spent[SAMPLE], 0), self.for_teaching)

    def round_size(self, nodes: int, most: int) -> int:
        """Return the rows of each round from now on, given that a solve offers `most` of them."""
        rounds = ROUNDS_IF_LARGE if nodes > LARGE else ROUNDS
        size = math.ceil(self.for_teaching / rounds)
        return min(max(size, SMALLEST_ROUND), most)

    @property
    def _audit_size(self) -> int:
        return round(AUDIT_SHARE * self.total) if self.has_audit else 0
