"""The time that a group of tasks has left, from the pace at which they have finished so far.

Nothing is said of the rest of the job, because work that has not begun cannot be measured.
"""

import bisect
from dataclasses import dataclass

# The time measured and the time left must both be this many times the longest wait for a task.
WAITS = 3
# They must also both be this many seconds, since any hiccup of the machine upsets shorter times.
SHORTEST_SECONDS = 3.0
# A pace is steady if its recent and its overall value differ by less than this factor.
STEADY = 1.5


@dataclass(frozen=True)
class _Mark:
    """A moment at which a task finished."""

    seconds: float  # since the tasks began
    share: float  # of their work that was done then


class Pace:
    """The pace of a group of tasks that began at the time `began`, in seconds on some clock."""

    def __init__(self, began: float) -> None:
        self._began = began
        self._marks = [_Mark(0, 0)]
        self._longest_wait = 0.0  # from one finished task until the next

    @property
    def share(self) -> float:
        """The share of the tasks' work that is done."""
        return self._marks[-1].share

    def record(self, share: float, now: float) -> None:
        """Note that this share of the work is done."""
        last = self._marks[-1]
        if share == last.share:
            return
        mark = _Mark(now - self._began, share)
        if last.share:
            self._longest_wait = max(self._longest_wait, mark.seconds - last.seconds)
        self._marks.append(mark)

    def seconds_left(self, now: float) -> float | None:
        """Return the time until the last task ends, or None if the pace does not tell.

        Many workers finish their tasks in bursts, and a task may hang. Each shows as a long wait,
        and the pace means little over a time that is not several such waits.
        """
        last = self._marks[-1]
        if last.seconds < SHORTEST_SECONDS:
            return None
        first_wait = self._marks[1].seconds  # which includes any loading and compiling
        waiting = now - self._began - last.seconds
        longest_wait = max(self._longest_wait, waiting)
        if last.seconds < WAITS * max(first_wait, longest_wait):
            return None

        recent = self._seconds_for_all(since=last.seconds / 2)
        overall = self._seconds_for_all(since=0)
        # A slow start, or tasks that are nearly done, can only make either of them too long.
        shorter = min(recent, overall)
        if max(recent, overall) > STEADY * shorter:
            return None
        left = shorter * (1 - last.share) - waiting
        if left < max(WAITS * longest_wait, SHORTEST_SECONDS):
            return None
        return left

    def _seconds_for_all(self, since: float) -> float:
        """Return how long all the work would take at the pace since about this many seconds."""
        later = bisect.bisect_right(self._marks, since, key=lambda mark: mark.seconds)
        first = self._marks[later - 1]
        last = self._marks[-1]
        return (last.seconds - first.seconds) / (last.share - first.share)


def rounded(seconds: float) -> str:
    """Return a time as people say it, such as "40 s" or "2.5 h"."""
    if seconds < 10:
        return f"{round(seconds)} s"
    if seconds < 90:
        return f"{5 * round(seconds / 5)} s"
    if seconds < 5400:
        return f"{round(seconds / 60)} min"
    return f"{seconds / 3600:.1f} h"
