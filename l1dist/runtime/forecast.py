"""A rough forecast of the time that a job has left.

Tasks that are under way are timed by their own rate. Work that has not begun is guessed from the
pace so far, and from the share that each stage has in a large job.
"""

import time
from collections.abc import Callable

from l1dist.events import Event, StageFinished, StageStarted, TasksDone

# For each kind of job, its stages in order, with their relative lengths.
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
    """The forecast for one job of the kind `job`. Pass each of its events to `hear`."""

    def __init__(self, job: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._shares = SHARES.get(job, {})
        self._clock = clock
        self._finished: dict[str, float] = {}  # the seconds that each finished stage took
        self._stage: str | None = None
        self._stage_began = clock()
        self._tasks_began = clock()
        self._tasks_end: float | None = None  # when the current tasks should be done

    def hear(self, event: Event) -> None:
        """Bring the forecast up to date with an event."""
        now = self._clock()
        if isinstance(event, StageStarted) and event.stage != "checks":  # those run inside others
            self._stage = event.stage
            self._stage_began = now
            self._tasks_end = None
        elif isinstance(event, StageFinished):
            if event.stage in self._shares:
                self._finished[event.stage] = event.seconds
            if event.stage == self._stage:
                self._stage = None
        elif isinstance(event, TasksDone) and event.done == 0:
            self._tasks_began = now
            self._tasks_end = None
        elif isinstance(event, TasksDone):
            taken = now - self._tasks_began
            self._tasks_end = self._tasks_began + taken * event.total / event.done

    def left(self) -> float | None:
        """Return the seconds left, or None while there is nothing to go by."""
        now = self._clock()
        lengths = dict(self._finished)
        stage_left = None
        if self._stage is not None and self._tasks_end is not None:
            stage_left = max(self._tasks_end - now, 0)

        has_evidence = bool(lengths) or stage_left is not None
        if self._stage in self._shares and has_evidence:
            elapsed = now - self._stage_began
            stage_left = stage_left or OVERDUE * elapsed
            if lengths:
                expected = self._pace(lengths) * self._shares[self._stage]
                stage_left = max(stage_left, expected - elapsed)
            lengths[self._stage] = elapsed + stage_left
        if not lengths:
            return stage_left

        # Earlier stages that have not run were not needed.
        order = list(self._shares)
        furthest = max(order.index(stage) for stage in lengths)
        shares_to_come = sum(self._shares[stage] for stage in order[furthest + 1 :])
        return (stage_left or 0) + self._pace(lengths) * shares_to_come

    def _pace(self, lengths: dict[str, float]) -> float:
        """Return the seconds for one unit of share, given the lengths of some stages."""
        shares = sum(self._shares[stage] for stage in lengths)
        return sum(lengths.values()) / shares
