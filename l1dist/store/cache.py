"""What a process remembers of an object store, so that it does not ask for the same thing twice.

Nothing is remembered unless a caller, who knows that the files will not change, asks for it.
"""

import collections
import contextlib
import threading
from collections.abc import Callable, Hashable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")

# The most bytes of files that one process keeps.
CAPACITY = 128 << 20
# Files of up to this many bytes are a small part of that, and cost as many requests as large ones.
_SMALL = 128 << 10


@dataclass(frozen=True)
class FixedFolders:
    """Folders whose files do not change once they have been written."""

    folders: tuple[str, ...]
    attempt: str  # what was kept under another name is not used, as the files may be new since


@dataclass(frozen=True)
class _Key:
    attempt: str
    path: str
    start: int | None = None
    stop: int | None = None


class _RecentBytes:
    """The files and ranges of files that were used last, up to `CAPACITY` bytes."""

    def __init__(self) -> None:
        self._entries: collections.OrderedDict[_Key, bytes] = collections.OrderedDict()
        self._size = 0
        self._lock = threading.Lock()

    def get(self, key: _Key) -> bytes | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: _Key, data: bytes) -> None:
        if len(data) > CAPACITY // 4:  # one large file would push out many useful ones
            return
        with self._lock:
            self._size -= len(self._entries.pop(key, b""))
            self._entries[key] = data
            self._size += len(data)
            while self._size > CAPACITY:
                _, oldest = self._entries.popitem(last=False)
                self._size -= len(oldest)

    def drop(self, least_bytes: int) -> None:
        """Drop the entries that have at least so many bytes."""
        with self._lock:
            for key, data in list(self._entries.items()):
                if len(data) >= least_bytes:
                    del self._entries[key]
                    self._size -= len(data)


_recent = _RecentBytes()
_scope: ContextVar[FixedFolders | None] = ContextVar("scope", default=None)
_answers: ContextVar[dict[Hashable, Any] | None] = ContextVar("answers", default=None)


@contextlib.contextmanager
def keeping(scope: FixedFolders | None) -> Iterator[None]:
    """Keep the files of `scope` that the block reads or writes, for later blocks of that scope."""
    token = _scope.set(scope)
    try:
        yield
    finally:
        _scope.reset(token)


def _attempt_for(path: str) -> str | None:
    """Return the attempt under which `path` is kept, or None if it is not to be kept."""
    scope = _scope.get()
    if scope and any(path.startswith(f"{folder}/") for folder in scope.folders):
        return scope.attempt
    return None


def is_kept(path: str) -> bool:
    """Return whether this file is kept once it has been read."""
    return _attempt_for(path) is not None


def read(path: str, start: int | None, stop: int | None, download: Callable[[], bytes]) -> bytes:
    """Return a range of a file from memory, or else what `download` returns."""
    attempt = _attempt_for(path)
    if attempt is None:
        return answer(("read", path, start, stop), download)
    whole = _recent.get(_Key(attempt, path))
    if whole is not None:
        return whole[start:stop]
    key = _Key(attempt, path, start, stop)
    data = _recent.get(key)
    if data is None:
        data = download()
        _recent.put(key, data)
    return data


def note_written(path: str, data: bytes) -> None:
    """Keep a file that has just been written, if it is in the current scope."""
    attempt = _attempt_for(path)
    if attempt is not None:
        _recent.put(_Key(attempt, path), data)


def clear() -> None:
    """Free the files that this process keeps."""
    _recent.drop(0)


def shrink() -> None:
    """Free all but the small files that this process keeps."""
    _recent.drop(_SMALL)


@contextlib.contextmanager
def asking_once() -> Iterator[None]:
    """Within the block, ask an object store each question only once. The block must not write."""
    outer = _answers.get()
    token = _answers.set({} if outer is None else outer)
    try:
        yield
    finally:
        _answers.reset(token)


def answer(question: Hashable, ask: Callable[[], T]) -> T:
    """Return what `ask` returns, or what it returned earlier in the same `asking_once` block."""
    answers = _answers.get()
    if answers is None:
        return ask()
    if question not in answers:
        answers[question] = ask()
    return answers[question]
