"""The memory that this process may use."""

import contextlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

MEMBERSHIP = Path("/proc/self/cgroup")
GROUPS = Path("/sys/fs/cgroup")
_LIMIT_FILES = ("memory.max", "memory.high", "memory.limit_in_bytes")


def memory_limit() -> int:
    """Return the machine's memory in bytes, or the lowest limit of this cgroup and its parents.

    Dask reads only the topmost cgroup, which is right in a container but not in systemd or Slurm.
    """
    return min([psutil.virtual_memory().total, *_cgroup_limits()])


def _cgroup_limits() -> Iterator[int]:
    if not MEMBERSHIP.exists():
        return
    for line in MEMBERSHIP.read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        # Version 2 of cgroups names no controllers. Version 1 has a line for each.
        if controllers and "memory" not in controllers.split(","):
            continue
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            for name in _LIMIT_FILES:
                with contextlib.suppress(OSError, ValueError):  # the file is absent, or says "max"
                    yield int((GROUPS / controllers / folder / name).read_text())
