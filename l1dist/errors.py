"""Every error that l1dist raises on purpose, with the exit code that it stands for."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Finding:
    """A doubt that a reader, a task or a model reports. `checks/` decides if it stops the job."""

    check: str  # the name that --allow takes
    message: str  # the cause and the remedy


class L1DistError(Exception):
    """The base class of l1dist's errors. The command exits with an error's `exit_code`."""

    exit_code = 1


class SettingsError(L1DistError, ValueError):
    """A flag, an argument or a job file is wrong."""

    exit_code = 2


class InputError(L1DistError, ValueError):
    """The input is unusable, the output is taken, or the job will not fit in memory."""

    exit_code = 3


class DamagedError(InputError):
    """A file that l1dist stored is missing or fails its checksum."""

    def __init__(self, message: str, path: str = "") -> None:
        super().__init__(message)
        self.path = path


class RejectedError(L1DistError):
    """A quality gate refused the result. `summary` describes what was not published."""

    exit_code = 4

    def __init__(self, message: str, summary: dict[str, object] | None = None) -> None:
        super().__init__(message)
        self.summary = summary or {}


class TemporaryError(L1DistError):
    """The cluster or a store is unavailable. The same call resumes the job."""

    exit_code = 75


class WorkerLostError(TemporaryError):
    """A worker died or stopped answering. The driver retries a bounded number of times."""


def brief(value: object, limit: int = 200) -> str:
    """Return a user's value as text for a message, cut short after `limit` characters."""
    text = str(value)
    if len(text) <= limit:
        return text
    return f"{text[:limit]}... ({len(text):,} characters)"


def some(items: Sequence[object], limit: int = 5) -> str:
    """Return the first few items as text for a message, such as `3, 17, 20 and 41 more`."""
    shown = ", ".join(brief(item) for item in items[:limit])
    if len(items) <= limit:
        return shown
    return f"{shown} and {len(items) - limit:,} more"
