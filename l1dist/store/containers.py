"""Files that hold many arrays, named by a path that runs on into them: `cells.h5ad/obsm/X_pca`."""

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

MARKERS = ("zarr.json", ".zgroup", ".zarray")
_SUFFIXES = {".zip": "zip", ".h5ad": "hdf5"}
_PARTS = r"/(?:X|raw|layers|obs[mp]?|var)(?:/|$)"  # of AnnData, where a query ends
_MAGIC = {b"PK\x03\x04": "zip", b"\x89HDF": "hdf5"}


@dataclass(frozen=True)
class Member:
    """What is called `name` in `file`, whose `kind` is zip or hdf5. The root's name is empty."""

    file: str
    name: str
    kind: str


def is_signed(path: str) -> bool:
    """Whether this is a URL with a query, which names one file and never a folder."""
    return re.match(r"https?://.*\?", path) is not None


def file_first(path: str) -> str:
    """`https://host/a.h5ad?signature/X` for `https://host/a.h5ad/X?signature`."""
    return re.sub(r"(?i)^(http[^?]*?\.(?:zip|h5ad))(/[^?]*)(\?.*)", r"\1\3\2", path)


def member(path: str) -> Member | None:
    """Where `path` leads, if that is a zip or HDF5 file or lies inside one."""
    if files.is_local(path):
        file = path
        while not os.path.exists(file) and file != os.path.dirname(file):
            file = os.path.dirname(file)
    else:  # each look costs a request, so the name must tell
        path = file_first(path)
        named = re.match(
            rf"(?i).*?://[^/]*/[^?]*?\.(?:zip|h5ad)(\?.*?(?={_PARTS}|$))?(?=/|$)", path
        )
        file = named[0] if named else ""
    if not (file and files.is_file(file)):
        return None
    kind = _SUFFIXES.get(os.path.splitext(file.split("?")[0])[1].lower()) or _MAGIC.get(
        files.read(file, 0, 4)
    )
    return Member(file, path[len(file) :].strip("/"), kind) if kind else None


def outermost(path: str) -> str:
    """The file or folder that a worker must see in order to read `path`, which may be a pattern."""
    if inside := member(path):
        return inside.file
    while glob.has_magic(path) and not path.startswith("http") and not files.exists(path):
        path = path.rpartition("/")[0]
    return path


def located(path: str) -> tuple[Any, str]:
    """As `files.filesystem`, but it leads into zip files."""
    inside = member(path)
    if inside is None or inside.kind != "zip":
        return files.filesystem(path)
    fs, inner = files.filesystem(inside.file)
    archive, top = _archive(inside.file, fs.ukey(inner), os.getpid())
    spelt_out = f"{inside.name}/".startswith(top)
    return archive, (inside.name if spelt_out else top + inside.name).rstrip("/")


@functools.lru_cache(maxsize=2)
def _archive(path: str, version: str, process: int) -> tuple[Any, str]:
    """An open zip file, and the store's folder in it: `zip -r` adds one, and Zarr adds none."""
    from fsspec.implementations.zip import ZipFileSystem

    fs, inner = files.filesystem(path)
    with blamed(path, "a zip file"):
        archive = ZipFileSystem(fs.open(inner, "rb"))
    names = archive.zip.namelist()
    tops = {name.partition("/")[0] for name in names} - {"__MACOSX"}
    return archive, f"{tops.pop()}/" if len(tops) == 1 and not tops & set(MARKERS) else ""


@contextlib.contextmanager
def blamed(path: str, kind: str) -> Iterator[None]:
    """Turn whatever a library raises on a damaged file into an InputError. Outages pass."""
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
