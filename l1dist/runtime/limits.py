"""The memory that this process may use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

MEMBERSHIP, GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")
_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def memory_limit() -> int:
    """The least of the machine's memory and the limits of this cgroup and those above it.

    Dask reads only the topmost, which is right in a container but not under systemd or Slurm.
    """
    return min([psutil.virtual_memory().total, *_group_limits()])


def _group_limits() -> Iterator[int]:
    for line in MEMBERSHIP.read_text().splitlines() if MEMBERSHIP.exists() else []:
        _, controllers, path = line.split(":", 2)
        if controllers and "memory" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            for name in _FILES:
                with contextlib.suppress(OSError, ValueError):  # absent, or "max"
                    yield int((GROUPS / controllers / folder / name).read_text())
