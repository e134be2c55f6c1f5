"""Zip and HDF5 files, whose arrays are named by a path such as `cells.h5ad/obsm/X_pca`."""

import contextlib
import functools
import glob
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from l1dist.errors import InputError, L1DistError
from l1dist.store import files

MARKERS = ("zarr.json", ".zgroup", ".zarray")  # each makes its folder a Zarr array or group
_SUFFIXES = {".zip": "zip", ".h5ad": "hdf5"}
# The start of a path within AnnData, which is where the query of a signed URL ends.
_ANNDATA_PART = r"/(?:X|raw|layers|obs[mp]?|var)(?:/|$)"
# The part of a URL that names a zip or .h5ad file, with any query.
_FILE_URL = re.compile(rf"(?i).*?://[^/]*/[^?]*?\.(?:zip|h5ad)(\?.*?(?={_ANNDATA_PART}|$))?(?=/|$)")
_MAGIC = {b"PK\x03\x04": "zip", b"\x89HDF": "hdf5"}


@dataclass(frozen=True)
class Member:
    """A place inside a zip or HDF5 file."""

    file: str
    name: str  # the path within the file, which is empty for its root
    kind: str  # "zip" or "hdf5"


def is_signed(path: str) -> bool:
    """Return whether this is a URL with a query, which names one file and never a folder."""
    return re.match(r"https?://.*\?", path) is not None


def file_first(path: str) -> str:
    """Return the URL with the member's name after the query, so that it starts with the file's.

    For example, `https://host/a.h5ad/X?signature` becomes `https://host/a.h5ad?signature/X`.
    """
    return re.sub(r"(?i)^(http[^?]*?\.(?:zip|h5ad))(/[^?]*)(\?.*)", r"\1\3\2", path)


def member(path: str) -> Member | None:
    """Return where `path` leads if it is a zip or HDF5 file or lies inside one, or else None."""
    if files.is_local(path):
        file = path
        while not os.path.exists(file) and file != os.path.dirname(file):
            file = os.path.dirname(file)
    else:  # each look costs a request, so only the suffix can tell
        path = file_first(path)
        match = _FILE_URL.match(path)
        file = match[0] if match else ""
    if not file or not files.is_file(file):
        return None
    kind = _kind(file)
    if kind is None:
        return None
    return Member(file, path.removeprefix(file).strip("/"), kind)


def _kind(file: str) -> str | None:
    """Return "zip" or "hdf5", going by the file's suffix or else its first bytes, or None."""
    without_query = file.partition("?")[0]
    suffix = os.path.splitext(without_query)[1].lower()
    if suffix in _SUFFIXES:
        return _SUFFIXES[suffix]
    return _MAGIC.get(files.read(file, 0, 4))


def outermost(path: str) -> str:
    """Return the file or folder that holds `path`, which may be a member or a pattern."""
    inside = member(path)
    if inside is not None:
        return inside.file
    while glob.has_magic(path) and not path.startswith("http") and not files.exists(path):
        path = path.rpartition("/")[0]
    return path


def located(path: str) -> tuple[Any, str]:
    """Return a file system and the path within it. A zip file counts as a file system."""
    inside = member(path)
    if inside is None or inside.kind != "zip":
        return files.filesystem(path)
    fs, inner = files.filesystem(inside.file)
    archive, top = _archive(inside.file, fs.ukey(inner), os.getpid())
    name = inside.name
    if not f"{name}/".startswith(top):  # the user may leave out the archive's one top folder
        name = top + name
    return archive, name.rstrip("/")


@functools.lru_cache(maxsize=2)
def _archive(path: str, version: str, process: int) -> tuple[Any, str]:
    """Return an open zip file, and the folder in it that holds the store, which may be "".

    `zip -r` adds such a folder, and Zarr does not. `version` and `process` only key the cache, so
    that a replaced file or a forked process opens the file again.
    """
    from fsspec.implementations.zip import ZipFileSystem

    fs, inner = files.filesystem(path)
    with blamed(path, "a zip file"):
        archive = ZipFileSystem(fs.open(inner, "rb"))
    names = archive.zip.namelist()
    tops = {name.partition("/")[0] for name in names} - {"__MACOSX"}
    if len(tops) == 1 and tops.isdisjoint(MARKERS):
        return archive, f"{tops.pop()}/"
    return archive, ""


@contextlib.contextmanager
def blamed(path: str, kind: str) -> Iterator[None]:
    """Turn whatever a library raises in the block into an InputError that calls `path` damaged.

    `kind` is what the file was read as. Failures of the storage itself are raised unchanged.
    """
    try:
        yield
    except (L1DistError, MemoryError):
        raise
    except Exception as error:
        # Arrow and HDF5 report bad data as a bare OSError, which is no fault of the store.
        bad_data = type(error) is OSError and error.errno is None
        if files.storage_error(error) and not bad_data:
            raise
        raise InputError(
            f"{path} cannot be read as {kind} ({str(error).strip()}); it may be cut short or "
            "damaged, so write or copy it again"
        ) from None
