"""The requests that l1dist makes of a store behind a URL, in terms of any file system of fsspec.

Paths here are spelt as the file system spells them. `s3.py` has a subclass with fewer requests.
"""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

from l1dist.store.concurrency import together
from l1dist.store.outages import hidden_failure


@contextlib.contextmanager
def unmasked() -> Iterator[None]:
    """Let `FileNotFoundError` through only if the file is really missing."""
    try:
        yield
    except FileNotFoundError as error:
        failure = hidden_failure(error)
        if failure is None:
            raise
        raise failure from None


class Store:
    """A file system. An outage raises an error, and is never taken for a missing file."""

    def __init__(self, fs: Any) -> None:
        self.fs = fs

    def info(self, path: str) -> dict[str, Any] | None:
        """Return fsspec's description of a file or folder, or None if there is neither."""
        try:
            with unmasked():
                return self.fs.info(path)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def file_info(self, path: str) -> dict[str, Any] | None:
        """Return fsspec's description of a file, or None if there is no file at `path`."""
        info = self.info(path)
        return info if info and info["type"] == "file" else None

    def names(self, folder: str) -> list[str]:
        """Return the names of a folder's entries, or none if it is missing."""
        try:
            with unmasked():
                entries = [entry.rstrip("/") for entry in self.fs.ls(folder, detail=False)]
        except (FileNotFoundError, NotADirectoryError):
            return []
        return [entry.rsplit("/", 1)[-1] for entry in entries if entry != folder.rstrip("/")]

    def walk(self, folder: str) -> list[str]:
        """Return the path of every file below a folder, relative to that folder."""
        return [path[len(folder.rstrip("/")) + 1 :] for path in self.fs.find(folder)]

    def copy(self, source: str, target: str) -> None:
        """Have the server copy a file."""
        self.fs.cp_file(source, target)  # `copy` would read brackets as a pattern

    def remove_file(self, path: str) -> None:
        """Delete a file, if it is there."""
        with contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(path)

    def remove(self, path: str) -> None:
        """Delete a file, or all files below a folder."""
        # Listed by hand, because a recursive rm would read brackets in the path as a pattern.
        names = self.walk(path)
        self.remove_files([f"{path}/{name}" if name else path for name in names])

    def remove_files(self, paths: Sequence[str]) -> None:
        """Delete those of the files that are there, in any order."""
        list(together(self.remove_file, paths))
