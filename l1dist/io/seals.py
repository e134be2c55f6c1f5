"""Recognising a file that l1dist wrote and that nobody has changed since.

A CSV has no room for a mark. So the file's digest, its seal, is kept in an extended attribute. If
the store has no such attributes, it is kept in a hidden file beside it.
"""

import contextlib
import hashlib
import os

from l1dist.store import files

_ATTRIBUTE = "user.l1dist.sha256"


def digest(path: str) -> bytes:
    """Return the SHA-256 of a file, in hexadecimal."""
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
    """Return whether l1dist wrote the file, and it has not been changed since."""
    found = _recorded(path)
    return bool(found) and digest(path) in found


def is_broken(path: str) -> bool:
    """Return whether l1dist wrote a file at `path`, and it has been changed since."""
    found = _recorded(path)
    return bool(found) and digest(path) not in found


def _recorded(path: str) -> list[bytes]:
    """Return the digests that are recorded for `path`, in either place."""
    found = []
    with contextlib.suppress(OSError):  # a store may hide an absent file behind "access denied"
        found.append(files.read(_beside(path)))
    with contextlib.suppress(AttributeError, OSError):
        found.append(os.getxattr(path, _ATTRIBUTE))
    return found


def _beside(path: str) -> str:
    folder, _, name = path.rpartition("/")
    return f"{folder}/.{name[:200]}.l1dist"
