"""Opening and reading Zarr arrays, with errors that say what was found instead."""

import base64
import contextlib
import gzip
import itertools
import json
import math
import os
import warnings
from collections.abc import Iterator, Sequence
from pathlib import PurePath
from typing import Any

import google_crc32c
import numpy as np
import zarr

from l1dist.errors import InputError, some
from l1dist.store import containers, files

_CODECS = ("codecs", "filters", "compressor")
# Limits on the search for arrays to suggest in an error.
_FOLDERS_SEARCHED = 4
_ARRAYS_LISTED = 20

# The length and the CRC-32C of some stored chunks, by their keys.
Checksums = dict[str, tuple[int, int]]


def store_for(path: str, *, read_only: bool = True) -> Any:
    """Return the Zarr store for a local path or a URL."""
    if files.is_local(path):
        if not read_only:
            files.make_folder(path)  # Zarr would also revive a work folder that was removed
        return zarr.storage.LocalStore(path, read_only=read_only)
    files.filesystem(path)  # raises a clear error if the protocol is unknown
    return zarr.storage.FsspecStore.from_url(path, files.storage_options(path), read_only)


def _reader(path: str) -> Any:
    """Return a read-only Zarr store for `path`, which may lie inside a zip file."""
    inside = containers.member(path)
    if inside is None or inside.kind != "zip":
        return store_for(path)
    from fsspec.implementations.asyn_wrapper import AsyncFileSystemWrapper

    archive, inner = containers.located(path)
    wrapped = AsyncFileSystemWrapper(archive, asynchronous=True, skip_instance_cache=True)
    absent = (FileNotFoundError, KeyError)  # zipfile raises the second
    return zarr.storage.FsspecStore(wrapped, True, inner or "/", allowed_exceptions=absent)


def _archive(path: str) -> tuple[Any, str] | None:
    """Return the zip file that `path` leads into and the path within it, or None."""
    inside = containers.member(path)
    return containers.located(path) if inside and inside.kind == "zip" else None


def _exists(path: str) -> bool:
    zipped = _archive(path)
    if zipped is None:
        return files.exists(path)
    archive, inner = zipped
    return not inner or archive.exists(inner)


def _names(path: str) -> list[str]:
    zipped = _archive(path)
    if zipped is None:
        return files.names(path)
    archive, inner = zipped
    return sorted(os.path.basename(name) for name in archive.ls(inner, detail=False))


def is_node(path: str) -> bool:
    """Return whether `path` is a Zarr array or group."""
    markers = [files.join(path, marker) for marker in containers.MARKERS]
    if _archive(path):
        return any(_exists(marker) for marker in markers)
    return any(files.each(path, files.is_file, markers))


def is_group(node: Any) -> bool:
    """Return whether an opened node is a group."""
    return isinstance(node, zarr.Group)


def _array_metadata(path: str) -> dict[str, Any] | None:
    """Return the metadata of a remote array of Zarr 3, or None if anything else is at `path`.

    This takes one request. Zarr, which tries each of its formats, would take several.
    """
    if not files.is_remote(path) or _archive(path):
        return None
    try:
        metadata = json.loads(files.read(files.join(path, "zarr.json")))
    except (FileNotFoundError, ValueError):
        return None
    is_array = isinstance(metadata, dict) and metadata.get("node_type") == "array"
    return metadata if is_array else None


def open_node(path: str) -> Any:
    """Return the array or group at `path`, ignoring consolidated metadata, which may be stale."""
    metadata = _array_metadata(path)
    if metadata is None and not is_node(path):
        problem = "is not a Zarr array" if _exists(path) else "does not exist"
        may_be_zarr = PurePath(path).suffix in ("", ".zarr")
        hint = arrays_near(path) if may_be_zarr else ""
        raise InputError(f"{path} {problem}; check the path{hint}")
    try:
        try:
            if metadata is None:
                array = zarr.open_array(_reader(path), mode="r")
            else:
                array = zarr.Array.from_dict(zarr.storage.StorePath(store_for(path)), metadata)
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


def open_for_writing(folder: str, names: Sequence[str]) -> list[Any]:
    """Return the named arrays of Zarr 3, which l1dist has created in `folder`."""
    metadata_paths = [files.join(folder, name, "zarr.json") for name in names]
    texts = files.each(folder, files.read, metadata_paths)
    # The store is opened in this thread, because fsspec would connect anew for each other one.
    root = zarr.storage.StorePath(store_for(folder, read_only=False))
    return [
        zarr.Array.from_dict(root / name, json.loads(text))
        for name, text in zip(names, texts, strict=True)
    ]


def open_array(path: str, dimensions: int, role: str) -> Any:
    """Return the array at `path`, which must have so many `dimensions`. `role` is for messages."""
    node = open_node(path)
    if isinstance(node, zarr.Group):
        found = "is a Zarr group"
    elif node.ndim != dimensions:
        found = f"is {node.ndim}-D, with shape {node.shape}"
    else:
        return node
    raise InputError(f"{path} {found}; {role} must be a {dimensions}-D array{arrays_near(path)}")


def arrays_near(path: str) -> str:
    """Return a sentence for an error that lists the arrays in the closest folder that has any.

    The search starts at `path` and goes upward. If it finds none, the text is empty.
    """
    for folder in itertools.islice(files.upward(path), _FOLDERS_SEARCHED):
        if not _exists(folder):
            continue
        found = list(itertools.islice(_described_arrays(folder, depth=3), _ARRAYS_LISTED + 1))
        if len(found) > _ARRAYS_LISTED:
            found[-1] = "…"
        if found:
            return f". Arrays in {folder}: {', '.join(found)}"
        if folder != path and not is_node(folder):
            break
    return ""


def _described_arrays(folder: str, depth: int) -> Iterator[str]:
    """Yield the name and shape of each array in `folder`, down to `depth` levels."""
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
            yield from (f"{name}/{inner}" for inner in _described_arrays(path, depth - 1))


class _WholeChunks(zarr.storage.WrapperStore):
    """A store that refuses truncated chunks, which Zarr would read without an error.

    Zarr takes an empty shard for an absent one, and Blosc reads past the end of its buffer.
    """

    blosc = False  # whether each stored chunk starts with a Blosc header
    checksums: Checksums  # of the chunks that have been read

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Any:
        return self._checked(key, await super().get(key, prototype, byte_range), byte_range)

    def get_sync(self, key: str, *, prototype: Any = None, byte_range: Any = None) -> Any:
        value = self._store.get_sync(key, prototype=prototype, byte_range=byte_range)
        return self._checked(key, value, byte_range)

    def _checked(self, key: str, value: Any, byte_range: Any) -> Any:
        if value is not None and not len(value):
            raise ValueError("it is empty")
        if value is not None and self.blosc and byte_range is None:
            declared = int.from_bytes(value[12:16].to_bytes(), "little")
            if len(value) < max(declared, 16):
                raise ValueError("it is shorter than its Blosc header says")
        if value is not None:
            self.checksums[key] = _checksum(value.as_numpy_array())
        return value


def _checksum(data: Any) -> tuple[int, int]:
    return len(data), google_crc32c.value(np.frombuffer(data, np.uint8))


def guarded(array: Any, checksums: Checksums | None = None) -> Any:
    """Return the same array, on a store that raises an error for a truncated chunk.

    Each chunk that is read is entered in `checksums`.
    """
    store = _WholeChunks(array.store)
    store.checksums = {} if checksums is None else checksums
    outermost = array.compressors[-1:] if array.shards is None else ()
    store.blosc = "blosc" in str(outermost).lower()
    return zarr.Array(zarr.AsyncArray(array.metadata, zarr.storage.StorePath(store, array.path)))


def read_rows(
    array: Any,
    path: str,
    start: int = 0,
    stop: int | None = None,
    checksums: Checksums | None = None,
) -> np.ndarray:
    """Return a run of rows. If they cannot be decoded, the error names the chunks at fault."""
    array = guarded(array, checksums)
    if stop is None:
        stop = array.shape[0]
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


def has_chunk_files(array: Any, path: str) -> bool:
    """Return whether each chunk of the array at `path` is a file of its own on a disk."""
    return files.is_local(path) and array.shards is None and not _archive(path)


def chunk_checksums(array: Any, path: str, start: int, stop: int) -> Checksums:
    """Return the checksums that `read_rows` would, without decoding. See `has_chunk_files`."""
    checksums = {}
    for place in _chunk_places(array, start, stop):
        key = array.metadata.encode_chunk_key(place)
        with contextlib.suppress(FileNotFoundError):  # it holds only the fill value
            checksums[key] = _checksum(files.read(files.join(path, key)))
    return checksums


def _chunk_places(array: Any, start: int, stop: int) -> Iterator[tuple[int, ...]]:
    """Yield the place in the grid of each chunk or shard that holds some of these rows."""
    shape = array.shards or array.chunks
    grid = [range(math.ceil(size / step)) for size, step in zip(array.shape, shape, strict=True)]
    grid[0] = range(start // shape[0], math.ceil(stop / shape[0]))
    return itertools.product(*grid)


def _broken_chunks(array: Any, start: int, stop: int) -> Iterator[str]:
    """Yield the key of each chunk or shard of these rows that cannot be decoded."""
    shape = array.shards or array.chunks
    for place in _chunk_places(array, start, stop):
        region = tuple(slice(i * n, (i + 1) * n) for i, n in zip(place, shape, strict=True))
        try:
            array[region]
        except Exception:
            yield array.metadata.encode_chunk_key(place)


def missing_values(array: Any) -> list[Any]:
    """Return the numbers that xarray, by the CF conventions, stores in place of missing values."""
    fill_value = array.attrs.get("_FillValue")
    if array.dtype.kind == "f" and isinstance(fill_value, str):
        fill_value = np.frombuffer(base64.b64decode(fill_value), "<f8")  # as JSON has no NaN
    markers = [fill_value, array.attrs.get("missing_value")]
    # In Zarr format 2, xarray uses the array's own fill value. But 0 is merely Zarr's default.
    if "_ARRAY_DIMENSIONS" in array.attrs and array.metadata.fill_value:
        markers.append(array.metadata.fill_value)
    numbers = []
    for marker in markers:
        values = np.ravel(marker)
        if values.dtype.kind in "iuf":
            numbers += values[~np.isnan(values)].tolist()
    return numbers


def save(path: str, values: np.ndarray) -> None:
    """Write `values` as a Zarr array, in place of any at `path`."""
    zarr.create_array(store_for(path, read_only=False), data=values, overwrite=True)
