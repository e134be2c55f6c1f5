"""Telling a file that l1dist wrote, and that nobody has changed since, from any other.

A CSV has no room for a mark. So the digest of the file is kept in an extended attribute or, where
a store has none, in a hidden file beside it.
"""

import contextlib
import hashlib
import os

from l1dist.store import files

_ATTRIBUTE = "user.l1dist.sha256"


def digest(path: str) -> bytes:
    fs, inner = files.filesystem(path)
    with fs.open(inner, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest().encode()


def seal(path: str, written: bytes) -> None:
    """Record `written`, the digest of what l1dist put at `path`."""
    try:
        os.setxattr(path, _ATTRIBUTE, written)
    except (AttributeError, OSError):
        files.write(_beside(path), [written])


def is_untouched(path: str) -> bool:
    found = _recorded(path)
    return bool(found) and digest(path) in found


def is_broken(path: str) -> bool:
    """Whether l1dist wrote a file at `path`, and it has been changed since."""
    found = _recorded(path)
    return bool(found) and digest(path) not in found


def _recorded(path: str) -> list[bytes]:
    found = []
    with contextlib.suppress(OSError):  # a store may hide an absent file behind "access denied"
        found.append(files.read(_beside(path)))
    with contextlib.suppress(AttributeError, OSError):
        found.append(os.getxattr(path, _ATTRIBUTE))
    return found


def _beside(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{name[:200]}.l1dist"
