"""How far a job has come, worked out from its events, for the console, notebooks and live page."""

import math
import time
from collections.abc import Callable
from dataclasses import astuple, dataclass

from l1dist.events import (
    BudgetSpent,
    Event,
    IrlsStep,
    JobEnded,
    RoundStarted,
    StageFinished,
    StageStarted,
    TasksDone,
)
from l1dist.runtime import forecast, plain_names
from l1dist.runtime.forecast import Pace


@dataclass
class StageProgress:
    """How far one stage has come. A job may enter a stage several times."""

    seconds: float = 0.0  # spent in it until it last finished
    began: float | None = None  # by the clock of its `Progress`, or None unless it is running


class Progress:
    """The state of one job. Pass each of its events to `hear`.

    A stage runs as a series of steps, each of which is a group of tasks or a round of the solve.
    """

    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self.stages: dict[str, StageProgress] = {}
        self.stage: str | None = None  # the one that is running, or else the last that was
        self.tasks: TasksDone | None = None  # of the current step, if that is a group of tasks
        self.irls_steps: list[IrlsStep] = []
        self.spending: BudgetSpent | None = None
        self.ending: JobEnded | None = None
        self._clock = clock
        self._step = ""  # the name of the current step
        self._pace: Pace | None = None  # of its tasks
        self._phase = "opening"  # a stage, or the time before or between stages
        self._phase_began = clock()

    def hear(self, event: Event) -> None:
        """Bring the state up to date with an event."""
        match event:
            case StageStarted():
                self._start_stage(event.stage)
            case StageFinished():
                self._finish_stage(event)
            case TasksDone():
                self._count_tasks(event)
            case RoundStarted():
                self._begin_step(event.name)
            case IrlsStep():
                self._record_irls_step(event)
            case BudgetSpent():
                self.spending = event
            case JobEnded():
                self.ending = event

    def activity(self) -> str:
        """Return what the current step does, such as "searching nearby groups, 3 of 7 done"."""
        if not self._step:
            return ""
        words = plain_names.of_step(self._step)
        tasks = self.tasks
        if tasks is None or tasks.total == 1:
            return words
        return f"{words}, {tasks.done:,} of {tasks.total:,} done"

    def time_left(self) -> str:
        """Return words such as "about 2 min left in this step", or "" if that is not known."""
        pace = self._pace
        if pace is None or self.ending is not None:
            return ""
        seconds = pace.seconds_left(self._clock())
        if seconds is None:
            return ""
        return f"about {forecast.rounded(seconds)} left in this step"

    def line(self) -> str:
        """Return one line with the stage, its time so far, and all that is known of its step."""
        seconds = self._clock() - self._phase_began
        details = [f"{seconds:.0f} s so far", self.activity(), self.time_left()]
        if self.spending is not None:
            details.append(str(self.spending))
        return f"{self._phase}: {'; '.join(filter(None, details))}"

    def _start_stage(self, name: str) -> None:
        stage = self.stages.setdefault(name, StageProgress())
        stage.began = self._clock()
        self.stage = name
        self._begin_phase(name, stage.began)

    def _finish_stage(self, event: StageFinished) -> None:
        self.stages[event.stage] = StageProgress(event.seconds)
        # A stage may have run inside another, which now goes on.
        running = {
            name: stage.began for name, stage in self.stages.items() if stage.began is not None
        }
        if running:
            self.stage = max(running, key=running.__getitem__)
            self._begin_phase(self.stage, running[self.stage])
        else:
            self._begin_phase(f"after {event.stage}", self._clock())

    def _begin_phase(self, name: str, began: float) -> None:
        self._phase = name
        self._phase_began = began
        self._begin_step("")

    def _count_tasks(self, event: TasksDone) -> None:
        now = self._clock()
        pace = self._pace
        if pace is None or event.name != self._step or event.share_done < pace.share:
            pace = Pace(began=now)
        self._step = event.name
        pace.record(event.share_done, now)
        self._pace = pace
        self.tasks = event

    def _begin_step(self, name: str) -> None:
        self._step = name
        self._pace = None
        self.tasks = None

    def _record_irls_step(self, event: IrlsStep) -> None:
        if not all(math.isfinite(value) for value in astuple(event)):
            return  # JSON cannot hold it, and a curve cannot show it
        # A solve that goes back to a checkpoint repeats the later steps.
        earlier = [step for step in self.irls_steps if step.step < event.step]
        self.irls_steps = [*earlier, event]
