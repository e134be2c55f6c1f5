"""Every error that l1dist raises on purpose, with the exit code that it stands for."""

from collections.abc import Sequence


class L1DistError(Exception):
    """Base class of l1dist's errors."""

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
    """A user's value for a message, cut short if it is long."""
    text = str(value)
    return text if len(text) <= limit else f"{text[:limit]}... ({len(text):,} characters)"


def some(items: Sequence[object], limit: int = 5) -> str:
    """The first few items, for a message: `3, 17, 20 and 41 more`."""
    shown = ", ".join(brief(item) for item in items[:limit])
    return shown if len(items) <= limit else f"{shown} and {len(items) - limit:,} more"
