"""The time that a group of tasks has left, from the pace at which they have finished so far.

Nothing is said of the rest of the job, because work that has not begun cannot be measured.
"""

from dataclasses import dataclass, replace
from typing import Self

# The time measured and the time left must both be this many times the longest wait for a task.
WAITS = 3
# They must also both be this many seconds, since any hiccup of the machine upsets shorter times.
SHORTEST_SECONDS = 3.0


@dataclass(frozen=True)
class Pace:
    """When the tasks of one group have finished. All times are in seconds on one clock."""

    began: float
    latest: float  # when the count of finished tasks last rose
    done: int
    total: int
    longest_wait: float = 0.0  # from the beginning or from one finished task until the next

    def after(self, done: int, now: float) -> Self:
        """Return the pace once `done` tasks have finished."""
        if done == self.done:
            return self
        longest_wait = max(self.longest_wait, now - self.latest)
        return replace(self, latest=now, done=done, longest_wait=longest_wait)

    def seconds_left(self, now: float) -> float | None:
        """Return the time until the last task ends, or None if the pace does not tell.

        Many workers finish their tasks in bursts, a first task may have to compile, and a task may
        hang. Each shows as a long wait, and the pace means little over a time that is not longer.
        """
        if not self.done:
            return None
        measured = self.latest - self.began
        waiting = now - self.latest
        left = measured / self.done * (self.total - self.done) - waiting
        longest_wait = max(self.longest_wait, waiting)
        if min(measured, left) < max(WAITS * longest_wait, SHORTEST_SECONDS):
            return None
        return left


def rounded(seconds: float) -> str:
    """Return a time as people say it, such as "40 s" or "2.5 h"."""
    if seconds < 10:
        return f"{round(seconds)} s"
    if seconds < 90:
        return f"{5 * round(seconds / 5)} s"
    if seconds < 5400:
        return f"{round(seconds / 60)} min"
    return f"{seconds / 3600:.1f} h"
