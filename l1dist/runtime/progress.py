"""How far a job has come, worked out from its events, for the console, notebooks and live page."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass, field

from l1dist.events import (
    Event,
    IrlsStep,
    JobEnded,
    RoundStarted,
    StageFinished,
    StageStarted,
    TasksDone,
    TimeLeft,
)


@dataclass
class StageProgress:
    """How far one stage has come."""

    began: float  # by the clock of its `Progress`
    seconds: float | None = None  # how long it took, or None while it runs
    # The latest event of each group of tasks, by name. A round replaces everything before it.
    parts: dict[str, TasksDone | RoundStarted] = field(default_factory=dict)


class Progress:
    """The state of one job. Pass each of its events to `hear`."""

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.stages: dict[str, StageProgress] = {}
        self.stage: str | None = None  # the one that started last
        self.activity = ""  # what that stage is doing, in words
        self.steps: list[IrlsStep] = []
        self.time_left: TimeLeft | None = None
        self.ending: JobEnded | None = None
        self._clock = clock
        self._phase = "opening"  # a stage, or the time before or between stages
        self._phase_began = clock()

    def hear(self, event: Event) -> None:
        """Bring the state up to date with an event."""
        match event:
            case StageStarted():
                self.stage = event.stage
                self.stages[event.stage] = StageProgress(self._clock())
                self._begin_phase(event.stage)
            case StageFinished():
                stage = self.stages.setdefault(event.stage, StageProgress(self._clock()))
                stage.seconds = event.seconds
                self._begin_phase(f"after {event.stage}")
            case TasksDone():
                self.activity = f"{event.name}, {event.done:,} of {event.total:,} done"
                self._record_part(event)
            case RoundStarted():
                # The figures of the last IRLS step say more than the name of the next.
                if not (event.name.startswith("irls") and self.steps):
                    self.activity = event.name
                self._record_part(event)
            case IrlsStep():
                self.activity = str(event)
                self._record_step(event)
            case TimeLeft():
                self.time_left = event
            case JobEnded():
                self.ending = event

    def line(self) -> str:
        """Return a line such as "search: merge, 3 of 7 done, 12 s so far; about 2 min left"."""
        seconds = self._clock() - self._phase_began
        details = f"{seconds:.0f} s so far"
        if self.activity:
            details = f"{self.activity}, {details}"
        return self.with_time_left(f"{self._phase}: {details}")

    def with_time_left(self, text: str) -> str:
        """Return `text`, followed by the time left if that is known."""
        if self.time_left is None:
            return text
        return f"{text}; {self.time_left}"

    def _begin_phase(self, name: str) -> None:
        self._phase = name
        self._phase_began = self._clock()
        self.activity = ""

    def _record_part(self, event: TasksDone | RoundStarted) -> None:
        if self.stage is None:
            return
        parts = self.stages[self.stage].parts
        if isinstance(event, RoundStarted):
            parts.clear()
        parts[event.name] = event

    def _record_step(self, event: IrlsStep) -> None:
        if not all(math.isfinite(value) for value in astuple(event)):
            return  # JSON cannot hold it, and a curve cannot show it
        # A solve that goes back to a checkpoint repeats the later steps.
        earlier = [step for step in self.steps if step.step < event.step]
        self.steps = [*earlier, event]
