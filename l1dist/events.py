"""The events that a running job sends to its listeners, such as the console and the live page."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class StageStarted:
    """A stage of the job, such as "scan" or "solve", has begun."""

    stage: str


@dataclass(frozen=True)
class StageFinished:
    """A stage has ended. `seconds` includes any earlier time that this run spent in it."""

    stage: str
    seconds: float


@dataclass(frozen=True)
class TasksDone:
    """`done` of the `total` tasks called `name` have finished."""

    name: str
    done: int
    total: int
    share: float | None = None  # of the work that is done, if the tasks differ in size

    @property
    def share_done(self) -> float:
        """The share of the tasks' work that is done."""
        return self.done / self.total if self.share is None else self.share


@dataclass(frozen=True)
class RoundStarted:
    """The shards have begun the part of the solve called `name`."""

    name: str


@dataclass(frozen=True)
class IrlsStep:
    """One full-size IRLS step has finished."""

    step: int
    objective: float  # the smoothed objective after the step
    residual: float  # the relative residual of its inner solve
    changing: float  # the share of labels that it changed

    def __str__(self) -> str:
        return (
            f"IRLS step {self.step}: objective {self.objective:.6g}, "
            f"residual {self.residual:.1e}, {self.changing:.2%} of labels changed"
        )


@dataclass(frozen=True)
class BudgetSpent:
    """The annotator has been asked about `asked` rows, of the `budget` that the job may ask about.

    `asked` includes the questions of an earlier run that this one resumes.
    """

    asked: int
    budget: int

    def __str__(self) -> str:
        return f"asked about {self.asked:,} rows of a budget of {self.budget:,}"


@dataclass(frozen=True)
class JobEnded:
    """The job is over, whether or not it has succeeded."""

    status: str  # done, up-to-date, rejected, failed or interrupted
    message: str = ""  # the outcome in a line, or the error


Event = StageStarted | StageFinished | TasksDone | RoundStarted | IrlsStep | BudgetSpent | JobEnded
Listener = Callable[[Event], None]


def ignore(event: Event) -> None:
    """Do nothing. This is the listener of a job that nobody watches."""
