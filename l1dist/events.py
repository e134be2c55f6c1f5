"""What a running job tells its listeners: progress bars, logs and the dashboard."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class StageStarted:
    stage: str


@dataclass(frozen=True)
class StageFinished:
    stage: str
    seconds: float


@dataclass(frozen=True)
class TasksDone:
    """`done` of the `total` tasks called `name` have finished."""

    name: str
    done: int
    total: int


@dataclass(frozen=True)
class RoundStarted:
    """The shards have begun the part of the solve called `name`."""

    name: str


@dataclass(frozen=True)
class IrlsStep:
    """One full-size IRLS step has finished. `changing` is the share of labels that it changed."""

    step: int
    objective: float
    residual: float
    changing: float


@dataclass(frozen=True)
class TimeLeft:
    """A forecast for the whole job. It follows each other event, once there is one."""

    seconds: float

    def __str__(self) -> str:
        if self.seconds < 55:
            return f"about {max(5, 5 * round(self.seconds / 5))} s left"
        if self.seconds < 5400:
            return f"about {round(self.seconds / 60)} min left"
        return f"about {self.seconds / 3600:.1f} h left"


@dataclass(frozen=True)
class JobEnded:
    status: str  # done, up-to-date, rejected, failed or interrupted
    message: str = ""  # the outcome in a line, or the error


Event = StageStarted | StageFinished | TasksDone | RoundStarted | IrlsStep | TimeLeft | JobEnded
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener that does nothing."""
