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
class JobEnded:
    status: str  # done, up-to-date, rejected or failed


Event = StageStarted | StageFinished | TasksDone | RoundStarted | IrlsStep | JobEnded
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """The listener that does nothing."""
