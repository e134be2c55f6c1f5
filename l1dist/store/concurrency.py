"""Making requests at the same time, since each spends nearly all of its time waiting."""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
Item = TypeVar("Item")

AT_ONCE = 32
# A write waits for earlier ones once so many bytes are on their way.
MOST_PENDING_BYTES = 32 << 20


def together(
    action: Callable[[Item], T], items: Iterable[Item], at_once: int = AT_ONCE
) -> Iterator[T]:
    """Call `action` on `at_once` items at a time, and yield its results in their order."""
    context = contextvars.copy_context()  # so that the caller's cache also serves these threads
    with ThreadPoolExecutor(at_once, thread_name_prefix="l1dist-files") as pool:
        yield from pool.map(lambda item: context.copy().run(action, item), items)


class _Uploads:
    """Writes that have been started, and that nobody has waited for yet."""

    def __init__(self, pool: ThreadPoolExecutor) -> None:
        self._pool = pool
        self._pending: dict[str, Future] = {}
        self._bytes = 0
        self._lock = threading.RLock()

    def start(self, path: str, size: int, send: Callable[[], None]) -> None:
        with self._lock:
            if path in self._pending or self._bytes > MOST_PENDING_BYTES:
                self.finish()
            self._pending[path] = self._pool.submit(send)
            self._bytes += size

    def finish_file(self, path: str) -> None:
        with self._lock:
            upload = self._pending.get(path)
        if upload is not None:
            upload.result()

    def finish(self) -> None:
        with self._lock:
            for upload in self._pending.values():
                upload.result()
            self._pending.clear()
            self._bytes = 0


_uploads: contextvars.ContextVar[_Uploads | None] = contextvars.ContextVar("uploads", default=None)


@contextlib.contextmanager
def writing_together() -> Iterator[None]:
    """Let the block's writes to an object store go on in the background, until the block ends.

    The files arrive in any order. So a file that vouches for others must be written after the
    block. The block itself sees its own writes, because `files` waits for them where that matters.
    A block inside another ends with the outer one.
    """
    if _uploads.get() is not None:
        yield
        return
    pool = ThreadPoolExecutor(AT_ONCE, thread_name_prefix="l1dist-uploads")
    uploads = _Uploads(pool)
    token = _uploads.set(uploads)
    try:
        yield
        uploads.finish()
    finally:
        _uploads.reset(token)
        pool.shutdown(cancel_futures=True)


def upload(path: str, size: int, send: Callable[[], None]) -> None:
    """Call `send`, which writes `size` bytes to `path`: in the background, if that is allowed."""
    uploads = _uploads.get()
    if uploads is None:
        send()
    else:
        uploads.start(path, size, send)


def wait_for_uploads() -> None:
    """Return once all the writes that are going on in the background have ended."""
    uploads = _uploads.get()
    if uploads is not None:
        uploads.finish()


def wait_for_upload(path: str) -> None:
    """Return once any write to `path` that is going on in the background has ended."""
    uploads = _uploads.get()
    if uploads is not None:
        uploads.finish_file(path)
