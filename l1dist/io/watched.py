"""Files that are read when a job opens, and must still be the same once its rows have been read."""

from collections.abc import Callable
from dataclasses import dataclass

from l1dist.errors import InputError
from l1dist.io.text import changed
from l1dist.store import cache


@dataclass(frozen=True)
class WatchedFile:
    """Ids, labels or text. If they changed during the scan, they would be of other rows."""

    name: str
    is_unchanged: Callable[[], bool]  # reads the file again

    def check(self) -> None:
        """Raise `TemporaryError` if the file has changed, or can no longer be read."""
        try:
            with cache.asking_once():
                is_unchanged = self.is_unchanged()
        except InputError:
            is_unchanged = False
        if not is_unchanged:
            raise changed(self.name)
