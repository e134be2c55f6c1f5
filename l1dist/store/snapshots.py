"""Reading a result that a job with `--overwrite` may replace at any moment.

Readers take no lock. Every publication changes the root's record, which goes first and comes last,
so whatever was read between two equal readings of it belongs to one result.
"""

import contextlib
from collections.abc import Iterator

from l1dist.errors import InputError, TemporaryError
from l1dist.store import files, publication
from l1dist.store.results import Result, resolved
from l1dist.store.work import Work


def open_result(path: str, jobs: tuple[str, ...] | None = None) -> Result:
    """As `Result.open`, but `path` may be a pattern, and a result being published is exit 75."""
    path = resolved(path, jobs)
    try:
        return Result.open(path, jobs)
    except InputError:
        if publication.is_unfinished(Work(path).folder):
            raise TemporaryError(
                f"{files.redact(path)} is being replaced; try again once its job has ended, or "
                "run that job again if it was interrupted"
            ) from None
        return Result.open(path, jobs)  # the publication may have ended just now


@contextlib.contextmanager
def unchanged(*results: Result | None) -> Iterator[None]:
    """Raise a temporary error, in place of any other, if one was replaced since it was opened.

    Use nothing that was read inside the block until the block has ended.
    """
    try:
        yield
    except Exception:
        confirm(*results)
        raise
    confirm(*results)


def confirm(*results: Result | None) -> None:
    """Raise unless each of `results` is still the one at its path."""
    for result in filter(None, results):
        now = Result.find(result.path)
        if now is None or now.record != result.record:
            raise TemporaryError(
                f"{files.redact(result.path)} was replaced or removed while it was being read; "
                "run the same command, or load it, again"
            ) from None
