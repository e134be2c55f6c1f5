"""The time that a job has left, for the console and the live page alike.

Tasks under way are timed by their own rate. What has not begun is guessed from the pace of what
has, and the shares that stages have in a large job. So it is rough: the solve has no known length.
"""

import time
from collections.abc import Callable

from l1dist.events import Event, StageFinished, StageStarted, TasksDone

_GRAPH = {"scan": 5, "cells": 17, "search": 27, "weights": 2}
_SOLVED = _GRAPH | {"solve": 20, "write": 1}
SHARES = {
    "graph": _GRAPH | {"write": 1},
    "cluster": _SOLVED,
    "label": _SOLVED,
    "predict": {"scan": 5, "predict": 30, "write": 1},
}
# A stage that has outlasted its guess is expected to go on for this part of its time so far.
OVERDUE = 0.5


class Forecast:
    def __init__(self, job: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._shares, self._clock = SHARES.get(job, {}), clock
        self._spent: dict[str, float] = {}
        self._stage: str | None = None
        self._began = self._tasks_began = clock()
        self._tasks_end: float | None = None

    def hear(self, event: Event) -> None:
        now = self._clock()
        if isinstance(event, StageStarted) and event.stage != "checks":  # those run inside others
            self._stage, self._began, self._tasks_end = event.stage, now, None
        elif isinstance(event, StageFinished):
            if event.stage in self._shares:
                self._spent[event.stage] = event.seconds
            if event.stage == self._stage:
                self._stage = None
        elif isinstance(event, TasksDone):
            if event.done:
                taken = now - self._tasks_began
                self._tasks_end = self._tasks_began + taken * event.total / event.done
            else:
                self._tasks_began, self._tasks_end = now, None

    def left(self) -> float | None:
        """In seconds, or None while there is nothing to go by."""
        now, stage, spent = self._clock(), self._stage, dict(self._spent)
        rest = None if self._tasks_end is None or not stage else max(self._tasks_end - now, 0)
        if stage in self._shares and (spent or rest is not None):
            elapsed = now - self._began
            guess = self._pace(spent) * self._shares[stage] - elapsed
            rest = max(rest or OVERDUE * elapsed, guess if spent else 0)
            spent[stage] = elapsed + rest
        if not spent:
            return rest
        order = list(self._shares)
        to_come = order[max(map(order.index, spent)) + 1 :]  # any others were not needed
        return (rest or 0) + self._pace(spent) * sum(self._shares[name] for name in to_come)

    def _pace(self, spent: dict[str, float]) -> float:
        return sum(spent.values()) / (sum(self._shares[name] for name in spent) or 1)
