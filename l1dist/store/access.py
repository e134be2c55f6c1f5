"""POSIX permissions of the files that l1dist writes.

Nobody may read such a file who could not read the file that it replaces, or the data that it was
made from. In an object store, the bucket's policy decides instead.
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
_NO_GROUP = -1  # stands for "only the owner"; as an argument of chown, it changes nothing
# Only this many entries of a source folder are looked at.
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
        if os.stat(new).st_gid != before.st_gid:
            # The group could not be kept. So the new group and all others get only the rights
            # that both the old group and others had.
            group_rights = (before.st_mode & stat.S_IRWXG) >> 3
            other_rights = before.st_mode & stat.S_IRWXO
            common = group_rights & other_rights
            os.chmod(new, (before.st_mode & stat.S_IRWXU) | (common << 3) | common)


def inherit_all(new: str, old: str, old_file: str) -> None:
    """Give the folders of the tree `new` the rights of `old`, and its files those of `old_file`."""
    wanted = _rights(old_file)
    for folder, _, names in os.walk(new, topdown=False):
        for name in names:
            path = os.path.join(folder, name)
            if _rights(path) != wanted:
                _break_hard_link(path)
                inherit(path, old_file)
        inherit(folder, old)
        # Without all of the owner's rights, the folder could be neither moved nor replaced.
        with contextlib.suppress(OSError):
            os.chmod(folder, os.stat(folder).st_mode | stat.S_IRWXU)


def _break_hard_link(path: str) -> None:
    """Copy a file that another result shares, so that the other's rights do not change."""
    if os.stat(path).st_nlink > 1:
        copy = shutil.copyfile(path, path + ".own")
        os.replace(copy, path)


def restrict(
    path: str, sources: Iterable[str], *, destination: str | None = None, regroup: bool = True
) -> None:
    """Close `path` to whoever cannot read all of the local `sources`.

    `destination` is where `path` will be moved to. A folder above both it and a source protects
    both alike, so its rights are ignored. With `regroup`, `path` may be given to the group that
    can read the sources.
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
    closed = stat.S_IRWXO
    if now.st_gid != group or _has_acl(path):
        closed |= stat.S_IRWXG
    with contextlib.suppress(PermissionError):  # another user's run made it, from the same sources
        os.chmod(path, stat.S_IMODE(now.st_mode) & ~closed)


def _required_groups(source: str, shared: set[Path]) -> Iterator[int]:
    """Yield each group that a reader of `source` must be in, ignoring the folders `shared`."""
    for step in _steps_to(source) - shared:
        try:
            status = step.stat()
        except OSError:
            continue
        is_folder = stat.S_ISDIR(status.st_mode)
        group_may = status.st_mode & (stat.S_IXGRP if is_folder else stat.S_IRGRP)
        others_may = status.st_mode & (stat.S_IXOTH if is_folder else stat.S_IROTH)
        if not group_may:
            yield _NO_GROUP
        elif not others_may:  # under an ACL, the group's bits are only an upper limit
            yield _NO_GROUP if _has_acl(str(step)) else status.st_gid


def _steps_to(source: str) -> set[Path]:
    """Return the files of a path or pattern, and all the folders on the way to them."""
    source = os.path.expanduser(source)
    matches = [source] if os.path.exists(source) else glob.iglob(source, recursive=True)
    entries = itertools.chain.from_iterable(map(_entries, matches))
    sample = list(itertools.islice(entries, _SAMPLE))
    steps = set()
    # A path that runs on into a file, as `cells.h5ad/X` does, has that file among its parents.
    for entry in sample or [source]:
        path = Path(os.path.realpath(entry))
        steps.update([path, *path.parents])
    return steps


def _entries(top: str) -> Iterator[str]:
    """Yield `top`, and every file below it that is not hidden."""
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
