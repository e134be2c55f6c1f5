"""Opening the user's Zarr arrays for reading, with errors that say what was found instead."""

import base64
import contextlib
import gzip
import itertools
import json
import math
import os
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
import zarr

from l1dist.errors import InputError, some
from l1dist.store import access, containers, files

_CODECS = ("codecs", "filters", "compressor")


def store_for(path: str, *, read_only: bool = True) -> Any:
    if files.is_local(path):
        if not read_only:
            files.make_folder(path)  # Zarr would also revive a work folder that was removed
        return zarr.storage.LocalStore(path, read_only=read_only)
    files.filesystem(path)  # words the error if the protocol is unknown
    return zarr.storage.FsspecStore.from_url(path, files.storage_options(path), read_only)


def _reader(path: str) -> Any:
    inside = containers.member(path)
    if inside is None or inside.kind != "zip":
        return store_for(path)
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    archive, inner = containers.located(path)
    wrapped = AsyncFileSystemWrapper(archive, asynchronous=True, skip_instance_cache=True)
    absent = (FileNotFoundError, KeyError)  # zipfile raises the second
    return zarr.storage.FsspecStore(wrapped, True, inner or "/", allowed_exceptions=absent)


def _archive(path: str) -> tuple[Any, str] | None:
    inside = containers.member(path)
    return containers.located(path) if inside and inside.kind == "zip" else None


def _exists(path: str) -> bool:
    zipped = _archive(path)
    return (not zipped[1] or zipped[0].exists(zipped[1])) if zipped else files.exists(path)


def _names(path: str) -> list[str]:
    if not (zipped := _archive(path)):
        return files.names(path)
    return sorted(os.path.basename(name) for name in zipped[0].ls(zipped[1], detail=False))


def is_node(path: str) -> bool:
    return any(_exists(files.join(path, marker)) for marker in containers.MARKERS)


def is_group(node: Any) -> bool:
    return isinstance(node, zarr.Group)


def open_node(path: str) -> Any:
    """The array or group at `path`. Stale consolidated metadata is never consulted."""
    if not is_node(path):
        problem = "is not a Zarr array" if _exists(path) else "does not exist"
        raise InputError(f"{path} {problem}; check the path{arrays_near(path)}")
    try:
        try:
            array = zarr.open_array(_reader(path), mode="r")
        except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
            return zarr.open_group(_reader(path), mode="r", use_consolidated=False)
    except (ValueError, TypeError, KeyError) as error:
        raise InputError(
            f"{path} cannot be opened as Zarr ({error}); write it again with a plain number or "
            "string type"
        ) from None
    codecs = {key: value for key, value in array.metadata.to_dict().items() if key in _CODECS}
    if "pickle" in str(codecs).lower():
        raise InputError(f"{path} holds pickled data, which can run code; store plain values")
    return array


def open_array(path: str, dimensions: int, role: str) -> Any:
    node = open_node(path)
    if isinstance(node, zarr.Group):
        found = "is a Zarr group"
    elif node.ndim != dimensions:
        found = f"is {node.ndim}-D, with shape {node.shape}"
    else:
        return node
    raise InputError(f"{path} {found}; {role} must be a {dimensions}-D array{arrays_near(path)}")


def arrays_near(path: str) -> str:
    """A clause that lists the arrays in the closest store at or above `path`, or beside it."""
    for folder in itertools.islice(_upward(path), 4):
        if _exists(folder) and (found := list(itertools.islice(_arrays(folder, 3), 21))):
            return f". Arrays in {folder}: {', '.join(found[:20])}{', …' * (len(found) > 20)}"
        if _exists(folder) and folder != path and not is_node(folder):
            break
    return ""


def _upward(path: str) -> Any:
    while os.path.basename(path):
        yield path
        path = path.rsplit("/", 1)[0]


def _arrays(folder: str, depth: int) -> Any:
    if _exists(files.join(folder, ".zarray")):
        return
    for name in _names(folder)[:100]:
        path = files.join(folder, name)
        try:
            with warnings.catch_warnings(action="ignore"):
                node = open_node(path) if is_node(path) else None
        except (InputError, OSError):
            continue
        if isinstance(node, zarr.Array):
            yield f"{name} {node.shape}"
        elif node is not None and "shape" in node.attrs:  # a sparse matrix of AnnData
            yield f"{name} {tuple(node.attrs['shape'])}"
        elif node is not None and depth > 1:
            yield from (f"{name}/{inner}" for inner in _arrays(path, depth - 1))


class _WholeChunks(zarr.storage.WrapperStore):
    """Refuses the chunks cut short that Zarr would read without a word.

    It takes an empty shard for an absent one, and Blosc reads past the end of its buffer.
    """

    blosc = False

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return self._checked(await super().get(key, prototype, byte_range), byte_range)

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Any:
        value = self._store.get_sync(key, prototype=prototype, byte_range=byte_range)
        return self._checked(value, byte_range)

    def _checked(self, value: Any, byte_range: Any) -> Any:
        if value is not None and not len(value):
            raise ValueError("it is empty")
        if value is not None and self.blosc and byte_range is None:
            declared = int.from_bytes(value[12:16].to_bytes(), "little")
            if len(value) < max(declared, 16):
                raise ValueError("it is shorter than its Blosc header says")
        return value


def guarded(array: Any) -> Any:
    store = _WholeChunks(array.store)
    outermost = array.compressors[-1:] if array.shards is None else ()
    store.blosc = "blosc" in str(outermost).lower()
    return zarr.Array(zarr.AsyncArray(array.metadata, zarr.storage.StorePath(store, array.path)))


def read_rows(array: Any, path: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Rows of an array. If they cannot be decoded, the error names the stored chunks at fault."""
    array, stop = guarded(array), array.shape[0] if stop is None else stop
    try:
        return array[start:stop]
    except Exception as error:
        # gzip and bz2 report bad data as an OSError, which is no fault of the store.
        decoding = type(error) is gzip.BadGzipFile or str(error) == "Invalid data stream"
        if isinstance(error, MemoryError) or (files.storage_error(error) and not decoding):
            raise
        broken = list(itertools.islice(_broken_chunks(array, start, stop), 5))
        raise InputError(
            f"{path}: chunk {some(broken)} is cut short or corrupt ({error}); write it again"
        ) from None


def _broken_chunks(array: Any, start: int, stop: int) -> Any:
    shape = array.shards or array.chunks
    grid = [range(math.ceil(size / step)) for size, step in zip(array.shape, shape, strict=True)]
    grid[0] = range(start // shape[0], math.ceil(stop / shape[0]))
    for place in itertools.product(*grid):
        try:
            array[tuple(slice(i * n, (i + 1) * n) for i, n in zip(place, shape, strict=True))]
        except Exception:
            yield array.metadata.encode_chunk_key(place)


def missing_values(array: Any) -> list[Any]:
    """The values that xarray, by the CF conventions, stores in place of missing ones."""
    found = [array.attrs.get(key) for key in ("_FillValue", "missing_value")]
    # In format 2 it is the array's own fill value; but 0 is merely Zarr's default.
    if "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.fill_value:
        found.append(array.metadata.fill_value)
    if array.dtype.kind == "f" and isinstance(found[0], str):  # JSON has no NaN, so xarray packs it
        found[0] = np.frombuffer(base64.b64decode(found[0]), "<f8")
    values = [np.ravel(value) for value in found if value is not None]
    return [v for part in values if part.dtype.kind in "iuf" for v in part.tolist() if v == v]


def is_closed_to_results(path: str) -> bool:
    """Whether `path` is an array, a format 2 group or an AnnData store: a new member breaks it."""
    if not is_node(path):
        return False
    node = open_node(path)
    plain = isinstance(node, zarr.Group) and "encoding-type" not in node.attrs
    return not plain or node.metadata.zarr_format == 2


def save(path: str, values: np.ndarray) -> None:
    zarr.create_array(store_for(path, read_only=False), data=values, overwrite=True)


def groups_around(path: str) -> list[str]:
    """`path` and the folders above it, as far as they are Zarr groups."""
    found: list[str] = []
    with contextlib.suppress(PermissionError):  # a store may show nothing above the user's own
        for folder in _upward(path):
            if not (is_node(folder) and is_group(open_node(folder))):
                break
            found.append(folder)
    return found


@contextlib.contextmanager
def editing(path: str) -> Iterator[None]:
    """Set aside the consolidated metadata that describes a group's members, and renew it after.

    It would hide new arrays and misread replaced ones. Without it, readers list the store.
    """
    with contextlib.ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        for folder in reversed(groups_around(path)):
            store = store_for(folder, read_only=False)
            metadata = zarr.open_group(store, mode="r").metadata
            if metadata.consolidated_metadata is None:
                continue
            stack.enter_context(keeping_rights(folder))
            if metadata.zarr_format == 2:
                files.remove(files.join(folder, ".zmetadata"))
            else:
                root = json.loads(files.read(name := files.join(folder, "zarr.json")))
                del root["consolidated_metadata"]
                files.write(name, [json.dumps(root, indent=2).encode()])
            stack.callback(zarr.consolidate_metadata, store)
        yield


def metadata_files(folder: str) -> list[str]:
    """Of a group on a disk."""
    names = ("zarr.json", ".zgroup", ".zattrs", ".zmetadata")
    return [path for name in names if os.path.exists(path := files.join(folder, name))]


@contextlib.contextmanager
def keeping_rights(folder: str) -> Iterator[None]:
    """Zarr writes a group's metadata as new files, which would have the default mode and owner."""
    with tempfile.NamedTemporaryFile() as rights:
        for path in metadata_files(folder)[:1]:
            access.inherit(rights.name, path)
        try:
            yield
        finally:
            for path in metadata_files(folder):
                access.inherit(path, rights.name)


def writable_group(path: str) -> Any:
    return zarr.open_group(store_for(path, read_only=False), mode="r+", use_consolidated=False)
