"""What the stages of one run share: the runtime, the scratch folder, timings and warnings."""

import contextlib
import hashlib
import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from l1dist.errors import InputError, L1DistError, WorkerLostError
from l1dist.events import StageFinished, StageStarted, TasksDone
from l1dist.runtime.base import Runtime
from l1dist.runtime.batches import batches, call_each
from l1dist.store import cache, concurrency, files, publication

T = TypeVar("T")
Item = TypeVar("Item")

# A task makes at most this many of the requests that the driver shares out.
REQUESTS_PER_TASK = 4 * concurrency.AT_ONCE

log = logging.getLogger("l1dist")


def key_of(*parts: Any) -> str:
    """Return a hash of some JSON values, short enough for the name of a folder."""
    text = json.dumps(parts, sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass
class Run:
    """One run of a job, as its stages see it on the driver."""

    runtime: Runtime
    scratch: str  # the folder in which work is saved, so that a later run can resume
    seconds: dict[str, float] = field(default_factory=dict)  # the time taken, by stage
    warnings: list[str] = field(default_factory=list)
    resumed: bool = False  # whether work that an earlier run saved has been used
    quiet: bool = False  # whether the caller shows the warnings, so that they are not logged
    embedded_threads: int = 0  # of all the workers, if the runtime is an embedded cluster
    _background: list[threading.Thread] = field(default_factory=list)
    _new_folders: set[str] = field(default_factory=set)  # these hold no work of an earlier run

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        """Announce a stage and time it. The times of a stage that runs twice are added."""
        self.runtime.emit(StageStarted(name))
        began = time.perf_counter()
        yield
        elapsed = time.perf_counter() - began
        self.seconds[name] = round(self.seconds.get(name, 0) + elapsed, 3)
        self.runtime.emit(StageFinished(name, self.seconds[name]))

    def warn(self, messages: Iterable[str]) -> None:
        """Record and log each message that is new, without the secrets of any URL in it."""
        level = logging.DEBUG if self.quiet else logging.WARNING
        for message in map(files.redact, messages):
            if message not in self.warnings:
                self.warnings.append(message)
                log.log(level, "%s", message)

    def folder(self, kind: str, key: str) -> str:
        """Return the scratch folder for work of this kind on the inputs whose hash is `key`.

        Work of the same kind on other inputs is deleted.
        """
        name = f"{kind}-{key}"
        folder = files.join(self.scratch, name)
        present = files.names(self.scratch)
        for other in present:
            if other.startswith(f"{kind}-") and other != name:
                files.remove(files.join(self.scratch, other))
        if name in present:
            self._new_folders.discard(folder)
        else:
            self._new_folders.add(folder)
        return folder

    def saved_in(self, folder: str) -> set[str]:
        """Return the names of the files that an earlier run has left in a folder of scratch."""
        if any(files.holds(new, folder) for new in self._new_folders):
            return set()
        return set(files.names(folder))

    def map_short(
        self,
        name: str,
        function: Callable[..., T],
        arguments: Sequence[tuple],
        sizes: Sequence[int] | None = None,
    ) -> list[T]:
        """Do as `Runtime.map`, for calls that take a few seconds at most.

        On an embedded cluster they share tasks. Other clusters may grow, or have a slow worker.
        """
        if not self.embedded_threads:
            return self.runtime.map(name, function, arguments, sizes)
        if sizes is None:
            sizes = [1] * len(arguments)
        parts = batches(len(arguments), self.embedded_threads)
        calls = [(function, arguments[part]) for part in parts]
        batch_sizes = [sum(sizes[part]) for part in parts]
        by_batch = self.runtime.map(name, call_each, calls, batch_sizes)
        return [result for batch in by_batch for result in batch]

    def request_each(
        self, name: str, folder: str, action: Callable[[Item], T], items: Sequence[Item]
    ) -> list[T]:
        """Return the result of `action`, which makes a small request in `folder`, for each item.

        If there are more than the driver makes at once, the workers share them.
        """
        if not files.is_remote(folder) or len(items) <= concurrency.AT_ONCE:
            return files.each(folder, action, items)
        starts = range(0, len(items), REQUESTS_PER_TASK)
        calls = [(folder, action, items[start : start + REQUESTS_PER_TASK]) for start in starts]
        return [found for batch in self.runtime.map(name, files.each, calls) for found in batch]

    def copy_files(self, copies: Sequence[publication.FileCopy]) -> None:
        """Copy files of a result. Within an object store, the workers ask the server to."""
        target = copies[0].target
        if files.is_remote(target) and files.same_store(self.scratch, target):
            self.request_each("copy", target, publication.FileCopy.make, copies)
            return
        for done, _ in enumerate(files.together(publication.FileCopy.make, copies), start=1):
            self.runtime.emit(TasksDone("copy", done, len(copies)))

    def discard(self, folder: str) -> None:
        """Delete work that is no longer needed."""
        if files.is_local(folder) or files.is_remote(folder):
            self._in_background(files.remove, folder)
        else:
            files.remove(folder)

    def flush(self, folder: str) -> None:
        """Start to flush a folder to the disk, so that publishing it later need not wait."""
        if files.is_local(folder):
            self._in_background(files.flush_all, folder)

    def clear_caches(self) -> None:
        """Free the remote files that this process and the workers keep in memory."""
        cache.clear()
        with contextlib.suppress(WorkerLostError):  # a lost worker keeps nothing
            self.runtime.everywhere(cache.clear)

    def clear(self) -> None:
        """Delete all saved work."""
        while self._background:
            self._background.pop().join()
        for name in files.names(self.scratch):
            files.remove(files.join(self.scratch, name))

    def _in_background(self, action: Callable[[str], None], folder: str) -> None:
        """Act on a folder in a thread. A failure is ignored, as the run's end repeats the work."""

        def attempt() -> None:
            # If the job has failed and Python is exiting, thread pools raise a RuntimeError.
            with contextlib.suppress(L1DistError, RuntimeError), files.explained():
                action(folder)

        thread = threading.Thread(target=attempt, daemon=True)
        self._background.append(thread)
        thread.start()


def check_reach(run: Run, paths: list[str]) -> None:
    """Raise an `InputError` unless every worker sees the scratch folder and all of `paths`."""
    marker = files.join(run.scratch, f"reach-{uuid.uuid4().hex}")
    files.write(marker, [b"?"])
    missing_by_worker = run.runtime.everywhere(_missing, [marker, *paths])
    files.remove_file(marker)
    for worker, missing in missing_by_worker.items():
        if missing:
            path = run.scratch if missing[0] == marker else missing[0]
            raise InputError(
                f"worker {worker} cannot see {path}; put the input and the scratch folder on a "
                "file system or object store that every worker reaches at the same path"
            )


def _missing(paths: list[str]) -> list[str]:
    return [path for path in paths if not path.startswith("http") and not files.exists(path)]
