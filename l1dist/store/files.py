"""Paths and bytes, on a local disk or behind any URL that fsspec opens.

A path is a string with forward slashes. It is local unless it has a scheme such as `s3://`.
"""

import contextlib
import io
import os
import re
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import fsspec

from l1dist.errors import InputError, L1DistError, TemporaryError
from l1dist.store import access, cache, concurrency
from l1dist.store.concurrency import together
from l1dist.store.object_stores import Store, unmasked
from l1dist.store.outages import storage_error

T = TypeVar("T")
Item = TypeVar("Item")

# A remote file of at most this many bytes is downloaded whole when it is opened.
_SMALL_FILE = 1 << 20
# Schemes that are another name for the same kind of store.
_SCHEMES = {"s3a": "s3", "gcs": "gs", "az": "abfs", "abfss": "abfs"}
# The names of a job's work folder, and of its folder inside the user's scratch folder.
_WORK = re.compile(r"(\.l1dist-work|/l1dist-[0-9a-f]{12})$")

# Our S3 driver has a protocol name of its own, so that a caller's other uses of S3 do not change.
fsspec.register_implementation("l1dist-s3", "l1dist.store.s3.PatientS3", errtxt="s3fs is missing")


def is_local(path: str) -> bool:
    """Return whether `path` is on a disk, and not a URL."""
    return "://" not in path


def is_remote(path: str) -> bool:
    """Return whether each use of `path` is a request over a network."""
    return not is_local(path) and not path.startswith("memory://")


def absolute(path: str) -> str:
    """Return the canonical form of a path, which also holds for workers in other folders."""
    path = re.sub(r"^(file|local)://", "", path)
    if not is_local(path):
        return path.rstrip("/")
    return os.path.realpath(os.path.expanduser(path)).replace(os.sep, "/")


def join(path: str, *names: str) -> str:
    """Return the path of `names`, each inside the one before, below `path`."""
    return "/".join([path.rstrip("/"), *names])


def upward(path: str) -> Iterator[str]:
    """Yield `path`, and then each folder above it."""
    while os.path.basename(path):
        yield path
        path = path.rsplit("/", 1)[0]


def _place(path: str) -> tuple[str, str]:
    """Return the canonical scheme, and the rest of the path with a slash at its end."""
    if is_local(path):
        return "", join(os.path.normcase(path).replace("\\", "/"), "")
    scheme, _, rest = path.partition("://")
    return _SCHEMES.get(scheme, scheme), join(rest.replace("\\", "/"), "").lstrip("/")


def holds(folder: str, path: str) -> bool:
    """Return whether `path` is `folder` or lies inside it. Both must be absolute."""
    return same_store(folder, path) and _place(path)[1].startswith(_place(folder)[1])


def same(first: str, second: str) -> bool:
    """Return whether two absolute paths name one place, as `s3://b/x` and `s3a://b/x` do."""
    return _place(first) == _place(second)


def same_store(first: str, second: str) -> bool:
    """Return whether both paths are local, or both are in the same kind of object store."""
    return _place(first)[0] == _place(second)[0]


def redact(text: str) -> str:
    """Return `text` with the credentials and the query of every URL hidden."""
    text = re.sub(r"(?<=://)(?:[^\s/@:]*:\S*|[^\s/@]+)@", "***@", text)
    return re.sub(r"(://[^\s?]*)\?[^\s'\"]*=[^\s'\"]*", r"\1?***", text)


def storage_options(path: str) -> dict[str, Any]:
    """Return the options with which fsspec should open `path`."""
    # A cached listing would hide what other processes have written since.
    options: dict[str, Any] = {} if is_local(path) else {"use_listings_cache": False}
    if _place(path)[0] == "s3":
        options["protocol"] = "l1dist-s3"
    elif re.fullmatch(r"https?://\S*\?\S*", path):
        options["encoded"] = True  # a signature covers the query exactly as it is spelt
    return options


def filesystem(path: str) -> tuple[Any, str]:
    """Return fsspec's file system for `path`, and the path as that file system spells it."""
    if is_local(path):
        return fsspec.filesystem("file"), path
    if re.match(r"s3a?://([^/]*[:@]|.*\?.*=)", path):
        # s3fs would take them for part of a name, and repeat them where `redact` sees no URL.
        raise InputError(
            f"{redact(path)} holds credentials or a query; write s3://BUCKET/PATH, and put the "
            "keys in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        )
    if re.match(r"(s3a?|gs|gcs|az|abfss?|https?|memory)://[^/]*/.*::(?!.*://)", path):
        raise InputError(f"{redact(path)} holds '::', at which fsspec would cut it; rename it")
    try:
        return fsspec.core.url_to_fs(path, **storage_options(path))
    except (ImportError, ValueError) as error:
        remedy = "install l1dist's s3 extra" if path.startswith("s3") else "check the URL"
        raise InputError(f"cannot open {path}: {error}; {remedy}") from None


def _store(path: str) -> tuple[Store, str]:
    """Return the store that holds `path`, and the path as that store spells it."""
    concurrency.wait_for_uploads()  # or a listing might lack a file that was just written
    fs, inner = filesystem(path)
    if _place(path)[0] == "s3":
        from l1dist.store.s3 import S3Store  # s3fs is optional

        return S3Store(fs), inner
    return Store(fs), inner


def _asked(question: str, path: str, ask: Callable[[], T]) -> T:
    """Return the answer to a question about `path`, which `cache.asking_once` may remember."""
    return cache.answer((question, path), ask) if is_remote(path) else ask()


def exists(path: str) -> bool:
    """Return whether there is a file or folder at `path`. An outage raises an error."""
    store, inner = _store(path)
    return _asked("info", path, lambda: store.info(inner)) is not None


def _file_info(path: str) -> dict[str, Any] | None:
    store, inner = _store(path)
    return _asked("file", path, lambda: store.file_info(inner))


def is_file(path: str) -> bool:
    """Return whether there is a file at `path`. If there is none, this is cheaper than `exists`."""
    return _file_info(path) is not None


def is_empty_file(path: str) -> bool:
    """Return whether there is a file of no bytes at `path`."""
    info = _file_info(path)
    return info is not None and info["size"] == 0


def names(folder: str) -> list[str]:
    """Return the sorted names of a folder's entries, or none if it is missing."""
    store, inner = _store(folder)
    return sorted(_asked("names", folder, lambda: store.names(inner)))


def walk(folder: str) -> list[str]:
    """Return the path of every file below a folder, relative to that folder."""
    store, inner = _store(folder)
    return list(_asked("walk", folder, lambda: store.walk(inner)))


def glob(pattern: str) -> list[str]:
    """Return the paths that match `pattern`, with the scheme and host spelt as they are there."""
    fs, inner = filesystem(pattern)
    if is_local(pattern):
        return fs.glob(inner)
    # A driver returns its own spelling of the fixed folder, which is replaced by the pattern's.
    before_wildcards = re.split(r"[*?\[]", pattern)[0]
    folder = before_wildcards.rpartition("/")[0] + "/"
    skipped = len(fs._strip_protocol(folder).strip("/"))
    return [folder + path.lstrip("/")[skipped:].lstrip("/") for path in fs.glob(inner)]


def read(path: str, start: int | None = None, stop: int | None = None) -> bytes:
    """Return a file's bytes from `start` up to `stop`, by default all of them."""
    if is_remote(path):
        return cache.read(path, start, stop, lambda: _download(path, start, stop))
    if not is_local(path):
        return _download(path, start, stop)
    with open(path, "rb") as file:  # a shuffle makes many small reads, which fsspec would slow
        first = file.seek(start or 0)
        return file.read(-1 if stop is None else stop - first)


def opened(path: str, block_size: int | None = None) -> Any:
    """Return a file that is open for reading. A remote one is fetched in blocks of that size."""
    fs, inner = filesystem(path)
    if not is_remote(path):
        return fs.open(inner, "rb")
    info = _file_info(path)
    if info is not None and 0 < (info["size"] or 0) <= _SMALL_FILE:
        return io.BytesIO(read(path))
    return fs.open(inner, "rb", block_size=block_size)


def _download(path: str, start: int | None, stop: int | None) -> bytes:
    concurrency.wait_for_upload(path)
    fs, inner = filesystem(path)
    with unmasked():
        return fs.cat_file(inner, start=start, end=stop)


def make_folder(path: str) -> None:
    """Make a local folder and its parents.

    A job's work folder is never made here, so that a late task cannot bring a removed one back.
    """
    if path and not os.path.isdir(path):
        if _WORK.search(path):
            raise TemporaryError(f"{path} was removed while the job ran; run the command again")
        make_folder(os.path.dirname(path))
        with contextlib.suppress(FileExistsError):
            os.mkdir(path)


def write(path: str, pieces: Iterable[bytes | memoryview]) -> None:
    """Write a file so that a reader sees all of it or none."""
    if not is_local(path):
        _upload(path, b"".join(pieces))
        return
    folder, name = os.path.split(path)
    make_folder(folder)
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


def _upload(path: str, data: bytes) -> None:
    fs, inner = filesystem(path)
    if is_remote(path):
        concurrency.upload(path, len(data), lambda: fs.pipe_file(inner, data))
        cache.note_written(path, data)
    else:
        fs.pipe_file(inner, data)


@contextlib.contextmanager
def replacing(path: str, sources: Iterable[str] = ()) -> Iterator[str]:
    """Yield a temporary local path to write a file at. After the block, that file becomes `path`.

    It keeps the mode, owner and group of a file that it replaces, and is closed to whoever cannot
    read all of `sources`. If the block raises, `path` is left as it was.
    """
    path = absolute(path)
    if _is_folder_or_device(path):
        raise InputError(f"{redact(path)} is a folder or a device; choose another name")
    if not is_local(path):
        with tempfile.TemporaryDirectory(prefix=".l1dist-") as private:
            new = os.path.join(private, "upload")
            yield new
            fs, inner = filesystem(path)
            fs.put_file(new, inner)
        return
    folder, name = os.path.split(path)
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".l1dist-", dir=folder) as private:
        new = os.path.join(private, name)
        yield new
        flush(new)
        replaces = os.path.exists(path)
        if replaces:
            access.inherit(new, path)
        access.restrict(new, on_disk(sources), destination=path, regroup=not replaces)
        os.replace(new, path)
    flush(folder)


def _is_folder_or_device(path: str) -> bool:
    if is_local(path):
        return os.path.exists(path) and not os.path.isfile(path)
    fs, inner = filesystem(path)
    return fs.isdir(inner)


def on_disk(paths: Iterable[str]) -> list[str]:
    """Return the absolute form of those of `paths` that are local."""
    return [path for path in map(absolute, paths) if is_local(path)]


def copy(source: str, target: str) -> None:
    """Copy one file. Within an object store the server copies it, so nothing is downloaded."""
    if is_local(target) or not same_store(source, target):
        write(target, [read(source)])
    else:
        store, inner = _store(source)
        store.copy(inner, filesystem(target)[1])


def each(folder: str, action: Callable[[Item], T], items: Iterable[Item]) -> list[T]:
    """Return the result of `action` for each item, where `action` uses the files in `folder`.

    If those are remote, the calls are made at the same time. On a disk, that would be slower.
    """
    items = list(items)
    if is_remote(folder) and len(items) > 1:
        return list(together(action, items))
    return [action(item) for item in items]


def link(source: str, target: str) -> bool:
    """Make `target` a hard link to `source`, and return whether that was possible."""
    if is_local(source) and is_local(target):
        with contextlib.suppress(OSError):
            make_folder(os.path.dirname(target))
            os.link(source, target)
            return True
    return False


def flush(path: str) -> None:
    """Wait until a local file, or a folder's list of entries, is safely on the disk."""
    if os.name == "posix":
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


def rename(source: str, target: str) -> None:
    """Rename a file or a local folder. On a disk, the new name survives a power cut."""
    if not is_local(source):
        copy(source, target)
        remove_file(source)
        return
    flush(source)
    os.replace(source, target)
    flush(os.path.dirname(target) or ".")


def flush_all(top: str) -> None:
    """Flush a local folder and everything in it.

    Many flushes are made at once, so that the file system's journal commits them together.
    """
    paths = []
    for folder, _, file_names in os.walk(top):
        paths += [os.path.join(folder, name) for name in file_names]
        paths.append(folder)
    list(together(flush, paths))


def remove_file(path: str) -> None:
    """Delete one file, if it is there."""
    store, inner = _store(path)
    store.remove_file(inner)


def remove_files(folder: str, names: Sequence[str]) -> None:
    """Delete those of the named files below `folder` that are there, in any order."""
    store, inner = _store(folder)
    store.remove_files([join(inner, name) if name else inner for name in names])


def remove(path: str) -> None:
    """Delete a file or a folder, if it is there."""
    with contextlib.suppress(FileNotFoundError):
        if not is_local(path):
            store, inner = _store(path)
            store.remove(inner.rstrip("/"))
        elif os.path.isdir(path):
            shutil.rmtree(path, ignore_errors=True)
        else:
            os.remove(path)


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
