"""Paths and bytes, on a local disk or behind any fsspec URL."""

import contextlib
import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterable, Iterator
from typing import Any

import fsspec

from l1dist.errors import InputError, L1DistError, TemporaryError

_USER_ERRORS = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ENAMETOOLONG,
)
_NETWORK_LIBRARIES = ("botocore", "aiobotocore", "aiohttp")


def is_local(path: str) -> bool:
    return "://" not in path


def absolute(path: str) -> str:
    """The one spelling of a path, which means the same to workers in other folders."""
    path = re.sub(r"^(file|local)://", "", path)
    return os.path.realpath(os.path.expanduser(path)) if is_local(path) else path.rstrip("/")


def join(path: str, *names: str) -> str:
    return "/".join([path.rstrip("/"), *names])


def holds(folder: str, path: str) -> bool:
    """Whether `path` is `folder` or lies inside it. Both are absolute."""
    return join(path, "").startswith(join(folder, ""))


def redact(text: str) -> str:
    """Hide the credentials and query string of every URL in `text`."""
    text = re.sub(r"(?<=://)(?:[^\s/@:]*:\S*|[^\s/@]+)@", "***@", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1?***", text)


def storage_options(path: str) -> dict[str, Any]:
    # A cached listing would hide what other processes have written since.
    return {} if is_local(path) else {"use_listings_cache": False}


def filesystem(path: str) -> tuple[Any, str]:
    if is_local(path):
        return fsspec.filesystem("file"), path
    if re.match(r"s3a?://([^/]*[:@]|.*\?.*=)", path):
        # s3fs would take them for part of a name, and repeat them where `redact` sees no URL.
        raise InputError(
            f"{redact(path)} holds credentials or a query; write s3://BUCKET/PATH, and put the "
            "keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    try:
        return fsspec.core.url_to_fs(path, **storage_options(path))
    except (ImportError, ValueError) as error:
        remedy = "install l1dist's s3 extra" if path.startswith("s3") else "check the URL"
        raise InputError(f"cannot open {path}: {error}; {remedy}") from None


def exists(path: str) -> bool:
    fs, inner = filesystem(path)
    try:
        fs.info(inner)  # unlike fs.exists, this does not take an outage for a missing file
    except (FileNotFoundError, NotADirectoryError):
        return False
    return True


def is_file(path: str) -> bool:
    fs, inner = filesystem(path)
    return exists(path) and fs.info(inner)["type"] == "file"


def names(folder: str) -> list[str]:
    """The entries of a folder, or none if it is missing."""
    fs, inner = filesystem(folder)
    try:
        entries = [entry.rstrip("/") for entry in fs.ls(inner, detail=False)]
    except (FileNotFoundError, NotADirectoryError):
        return []
    return sorted(entry.rsplit("/", 1)[-1] for entry in entries if entry != inner.rstrip("/"))


def walk(folder: str) -> list[str]:
    """Every file below a folder, relative to it."""
    fs, inner = filesystem(folder)
    return [path[len(inner.rstrip("/")) + 1 :] for path in fs.find(inner)]


def glob(pattern: str) -> list[str]:
    fs, inner = filesystem(pattern)
    return [path if is_local(pattern) else fs.unstrip_protocol(path) for path in fs.glob(inner)]


def read(path: str, start: int | None = None, stop: int | None = None) -> bytes:
    if not is_local(path):
        fs, inner = filesystem(path)
        return fs.cat_file(inner, start=start, end=stop)
    with open(path, "rb") as file:  # a shuffle makes many small reads, which fsspec would slow
        first = file.seek(start or 0)
        return file.read(-1 if stop is None else stop - first)


def write(path: str, pieces: Iterable[bytes | memoryview]) -> None:
    """Write a file so that a reader sees all of it or none."""
    if not is_local(path):
        fs, inner = filesystem(path)
        fs.pipe_file(inner, b"".join(pieces))
        return
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    partial = os.path.join(folder, f".{name}.{uuid.uuid4().hex}.partial")
    try:
        with open(partial, "wb") as file:
            file.writelines(pieces)
        os.replace(partial, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(partial)
        if isinstance(error, OSError):
            error.filename = path
        raise


def link(source: str, target: str) -> bool:
    """Give a local file a second name, if the file system allows it."""
    if is_local(source) and is_local(target):
        with contextlib.suppress(OSError):
            os.makedirs(os.path.dirname(target), exist_ok=True)
            os.link(source, target)
            return True
    return False


def flush(path: str) -> None:
    """Put a local file, or a folder's list of names, on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def rename(source: str, target: str) -> None:
    """Give a file or a local folder another name, which on a disk outlasts a power cut."""
    if not is_local(source):
        fs, inner = filesystem(source)
        fs.cp_file(inner, filesystem(target)[1])  # `mv` would read brackets as a pattern
        fs.rm_file(inner)
        return
    flush(source)
    os.replace(source, target)
    flush(os.path.dirname(target) or ".")


def flush_all(top: str) -> None:
    for folder, _, found in os.walk(top):
        for name in [*found, "."]:
            flush(os.path.join(folder, name))


def remove(path: str) -> None:
    """Delete a file or a folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not is_local(path):
            fs, inner = filesystem(path)
            # Listed by hand, because a recursive rm would read brackets in the path as a pattern.
            for file in fs.find(inner):
                fs.rm_file(file)
        elif os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            os.remove(path)


def storage_error(error: BaseException) -> L1DistError | None:
    """What a failure of a disk or an object store means for the job; None for any other error."""
    kind = type(error)
    remote = kind.__module__.split(".")[0] in _NETWORK_LIBRARIES
    if not (remote or isinstance(error, OSError)):
        return None
    refused = (
        isinstance(error, PermissionError | FileExistsError)
        or getattr(error, "errno", None) in _USER_ERRORS
        or getattr(error, "status", None) in (401, 403)
        or any(word in kind.__name__ for word in ("Credentials", "Validation"))
        or "bucket does not exist" in str(error)
    )
    if refused:
        return InputError(f"{error}; check the path, its permissions and the credentials")
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "free some space or change --scratch" if full else "wait until the store is reachable"
    return TemporaryError(f"{error}; {remedy}, then run the same command to resume")


@contextlib.contextmanager
def explained() -> Iterator[None]:
    """Turn storage failures into l1dist's errors, and keep secrets out of every error's text."""
    try:
        yield
    except Exception as error:
        known = error if isinstance(error, L1DistError) else storage_error(error)
        if known is None:
            raise
        known.args = (redact(str(known)),)
        raise known from None
