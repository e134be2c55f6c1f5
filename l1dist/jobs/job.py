"""What the runner and `l1dist plan` know of any job."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, Self

from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.context import Context
from l1dist.jobs.summaries import Summary
from l1dist.runtime.base import Worker
from l1dist.settings import Settings
from l1dist.store.work import Work


@dataclass(frozen=True)
class Plan:
    """What `l1dist plan` says of a job, besides its memory."""

    facts: dict[str, Any]  # what it reads and writes; None for what does not apply to it
    warnings: list[str] = field(default_factory=list)
    rows: int | None = None  # by which the cluster is sized; None if they are not yet counted


@dataclass(frozen=True)
class Job(ABC):
    """A job whose inputs are open and checked. Nothing in it changes after `open`."""

    settings: Settings  # with absolute paths, and the defaults that the input decides
    work: Work  # the folder beside OUTPUT

    @classmethod
    @abstractmethod
    def open(cls, settings: Settings, data: CallerData) -> Self:
        """Open all that the settings name, and raise whatever can be known before the first task.

        It starts no cluster and writes nothing.
        """

    @abstractmethod
    def run(self, context: Context) -> Summary:
        """Do the work, publish the output, and return the summary."""

    @abstractmethod
    def plan(self) -> Plan:
        """Return what the job would read and write."""

    def fingerprint(self) -> dict[str, str | None]:
        """Return digests of the inputs that were read on opening, by their role."""
        return {}

    def memory(self, workers: list[Worker]) -> dict[str, int]:
        """Return the projected peak bytes of each worker, by its name."""
        return {worker.name: 0 for worker in workers}

    def driver_memory(self) -> int:
        """Return the projected peak bytes of this process."""
        return 0

    def headline(self, summary: Summary) -> str:
        """Return a few words on the finished job, for the live page."""
        return f"{summary['rows']:,} rows"
