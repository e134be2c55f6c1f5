"""What the stages of one run share: where tasks run, saved work, timings and warnings."""

import contextlib
import hashlib
import json
import logging
import threading
import time
import uuid
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

from l1dist.errors import InputError
from l1dist.events import StageFinished, StageStarted
from l1dist.runtime.base import Runtime
from l1dist.store import files

log = logging.getLogger("l1dist")


def key_of(*parts: Any) -> str:
    """A short name for the content of JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


@dataclass
class Run:
    runtime: Runtime
    scratch: str
    seconds: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    resumed: bool = False
    quiet: bool = False  # the caller passes the warnings on, so they are not logged
    _chores: list[threading.Thread] = field(default_factory=list)

    @contextlib.contextmanager
    def stage(self, name: str) -> Iterator[None]:
        self.runtime.emit(StageStarted(name))
        began = time.perf_counter()
        yield
        self.seconds[name] = round(self.seconds.get(name, 0) + time.perf_counter() - began, 3)
        self.runtime.emit(StageFinished(name, self.seconds[name]))

    def warn(self, messages: Iterable[str]) -> None:
        for message in map(files.redact, messages):
            if message not in self.warnings:
                self.warnings.append(message)
                log.log(logging.DEBUG if self.quiet else logging.WARNING, "%s", message)

    def folder(self, kind: str, key: str) -> str:
        """Where work of this kind on these inputs is saved. Work on other inputs is deleted."""
        name = f"{kind}-{key}"
        for other in files.names(self.scratch):
            if other.startswith(f"{kind}-") and other != name:
                files.remove(files.join(self.scratch, other))
        return files.join(self.scratch, name)

    def discard(self, folder: str) -> None:
        """Delete work that is no longer needed."""
        if files.is_local(folder):
            self._meanwhile(files.remove, folder)
        else:
            files.remove(folder)

    def flush(self, folder: str) -> None:
        """Start to put work on the disk, so that publishing it need not wait."""
        if files.is_local(folder):
            self._meanwhile(files.flush_all, folder)

    def _meanwhile(self, chore: Callable[[str], None], folder: str) -> None:
        """A disk takes its time, so the run goes on. Whatever is left undone is done at its end."""

        def attempt() -> None:
            with contextlib.suppress(OSError):
                chore(folder)

        self._chores.append(threading.Thread(target=attempt, daemon=True))
        self._chores[-1].start()

    def clear(self) -> None:
        """Delete all saved work."""
        while self._chores:
            self._chores.pop().join()
        for name in files.names(self.scratch):
            files.remove(files.join(self.scratch, name))


def check_reach(run: Run, paths: list[str]) -> None:
    """Refuse to start unless every worker sees the scratch folder and `paths`."""
    marker = files.join(run.scratch, f"reach-{uuid.uuid4().hex}")
    files.write(marker, [b"?"])
    unseen = run.runtime.everywhere(_missing, [marker, *paths])
    files.remove(marker)
    for worker, missing in unseen.items():
        if missing:
            path = run.scratch if missing[0] == marker else missing[0]
            raise InputError(
                f"worker {worker} cannot see {path}; put the input and the scratch folder on a "
                "file system or object store that every worker reaches at the same path"
            )


def _missing(paths: list[str]) -> list[str]:
    return [path for path in paths if not path.startswith("http") and not files.exists(path)]
