"""Reading a result that a job with `--overwrite` may replace at any moment.

Readers take no lock. Publishing removes the old record first and writes the new one last. So if
the record is the same before and after a read, all that was read belongs to one result.
"""

import contextlib
from collections.abc import Iterator

from l1dist.errors import InputError, TemporaryError
from l1dist.store import files, publication
from l1dist.store.results import Result, resolved
from l1dist.store.work import Work


def open_result(path: str, jobs: tuple[str, ...] | None = None) -> Result:
    """Return the result at `path`, or the newest one if `path` is a pattern.

    A result that is being replaced at this moment raises a TemporaryError.
    """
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
    """Raise a TemporaryError after the block if one of `results` has been replaced or removed.

    That error takes the place of any that the block raised, which it may well have caused. Do not
    act on what was read inside the block until the block has ended.
    """
    try:
        yield
    except Exception:
        confirm(*results)
        raise
    confirm(*results)


def confirm(*results: Result | None) -> None:
    """Raise a TemporaryError unless each of `results` is still the one at its path."""
    for result in filter(None, results):
        now = Result.find(result.path)
        if now is None or now.record != result.record:
            raise TemporaryError(
                f"{files.redact(result.path)} was replaced or removed while it was being read; "
                "run the same command, or load it, again"
            ) from None
