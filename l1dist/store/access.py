"""Who may read what l1dist writes: nobody who could not read what it replaces or was made from.

This is about POSIX permissions. An object store has its bucket's policy instead.
"""

import contextlib
import glob
import itertools
import os
import shutil
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

_ACL = "system.posix_acl_access"
_NO_GROUP = -1
# Of a folder with more entries than this, the first stand for the rest.
_SAMPLE = 200


def inherit(new: str, old: str) -> None:
    """Give a file or folder the owner, group, mode and ACL of `old`, as far as this user may."""
    if os.name != "posix":
        return
    before = os.stat(old)
    for owner in (-1, before.st_uid):  # only root can give a file away
        with contextlib.suppress(OSError):
            os.chown(new, owner, before.st_gid)
    with contextlib.suppress(OSError):  # FAT and some mounts have one mode for all files
        if _has_acl(new):
            os.removexattr(new, _ACL)
        shutil.copystat(old, new)
        os.utime(new)
        if os.stat(new).st_gid != before.st_gid:  # so the old group's members now count as others
            both = before.st_mode >> 3 & before.st_mode & 0o7
            os.chmod(new, before.st_mode & 0o700 | both << 3 | both)


def inherit_all(new: str, old: str, old_file: str) -> None:
    """`inherit` for a tree: its folders from the folder `old`, and its files from `old_file`."""
    wanted = _rights(old_file)
    for folder, _, names in os.walk(new, topdown=False):
        for path in (os.path.join(folder, name) for name in names):
            if _rights(path) != wanted:
                if os.stat(path).st_nlink > 1:  # another result has it too, and must not change
                    os.replace(shutil.copyfile(path, path + ".own"), path)
                inherit(path, old_file)
        inherit(folder, old)
        with contextlib.suppress(OSError):  # or it could be neither moved nor ever replaced
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)


def restrict(
    path: str, sources: Iterable[str], *, destination: str | None = None, regroup: bool = True
) -> None:
    """Close `path` to whoever cannot read all of the local `sources`.

    A folder that holds both a source and the `destination` of `path` guards both, and so does not
    count. With `regroup`, `path` may pass to the group that the sources are open to.
    """
    if os.name != "posix":
        return
    shared = set(Path(os.path.realpath(destination or path)).parents)
    groups = {group for source in sources for group in _required_groups(source, shared)}
    if not groups:
        return
    group = groups.pop() if len(groups) == 1 else _NO_GROUP
    if regroup:
        with contextlib.suppress(OSError):
            os.chown(path, -1, group)
    now = os.stat(path)
    closed = 0o007 if now.st_gid == group and not _has_acl(path) else 0o077
    with contextlib.suppress(PermissionError):  # another user's run made it, from the same sources
        os.chmod(path, stat.S_IMODE(now.st_mode) & ~closed)


def _required_groups(source: str, shared: set[Path]) -> Iterator[int]:
    """The group that a reader must be in, for each step to `source` that is not open to all."""
    source = os.path.expanduser(source)
    found = [source] if os.path.exists(source) else glob.iglob(source, recursive=True)
    entries = list(itertools.islice((e for top in found for e in _entries(top)), _SAMPLE))
    # A path that runs on into a file, as `cells.h5ad/X` does, has that file among its parents.
    ends = {Path(os.path.realpath(entry)) for entry in entries or [source]}
    for step in ends.union(*(end.parents for end in ends)) - shared:
        with contextlib.suppress(OSError):
            status = step.stat()
            bit = stat.S_IXOTH if stat.S_ISDIR(status.st_mode) else stat.S_IROTH
            if not status.st_mode & bit << 3:
                yield _NO_GROUP
            elif not status.st_mode & bit:  # under an ACL, the group's bits are only a limit
                yield _NO_GROUP if _has_acl(str(step)) else status.st_gid


def _entries(top: str) -> Iterator[str]:
    yield top
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if not name.startswith(".")]
        yield from (os.path.join(folder, name) for name in names if not name.startswith("."))


def _has_acl(path: str) -> bool:
    with contextlib.suppress(OSError):
        return hasattr(os, "listxattr") and _ACL in os.listxattr(path)
    return False


def _rights(path: str) -> tuple[int, int, int]:
    status = os.stat(path)
    return status.st_mode, status.st_uid, status.st_gid
