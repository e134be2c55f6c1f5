"""Opening the user's Zarr arrays for reading, with errors that say what was found instead."""

import gzip
import io
import itertools
import math
import os
import re
import warnings
from typing import Any

import numpy as np
import zarr

from l1dist.errors import InputError, some
from l1dist.store import files

_MARKERS = ("zarr.json", ".zgroup", ".zarray")
_CODECS = ("codecs", "filters", "compressor")


def store_for(path: str, *, read_only: bool = True) -> Any:
    if files.is_local(path):
        return zarr.storage.LocalStore(path, read_only=read_only)
    files.filesystem(path)  # words the error if the protocol is unknown
    return zarr.storage.FsspecStore.from_url(path, files.storage_options(path), read_only)


def is_node(path: str) -> bool:
    return any(files.exists(files.join(path, marker)) for marker in _MARKERS)


def open_node(path: str) -> Any:
    """The array or group at `path`. Stale consolidated metadata is never consulted."""
    if not is_node(path):
        problem = "is not a Zarr array" if files.exists(path) else "does not exist"
        raise InputError(f"{path} {problem}; check the path{arrays_near(path)}")
    try:
        try:
            array = zarr.open_array(store_for(path), mode="r")
        except (FileNotFoundError, zarr.errors.NodeTypeValidationError):
            return zarr.open_group(store_for(path), mode="r", use_consolidated=False)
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
    if isinstance(node, zarr.Group) and "values" in node and "mask" in node:
        node = node["values"]  # AnnData's nullable arrays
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
        if files.exists(folder) and (found := list(itertools.islice(_arrays(folder, 3), 21))):
            return f". Arrays in {folder}: {', '.join(found[:20])}{', …' * (len(found) > 20)}"
        if files.exists(folder) and folder != path and not is_node(folder):
            break
    return ""


def _upward(path: str) -> Any:
    while os.path.basename(path):
        yield path
        path = path.rsplit("/", 1)[0]


def _arrays(folder: str, depth: int) -> Any:
    if files.exists(files.join(folder, ".zarray")):
        return
    for name in files.names(folder)[:100]:
        path = files.join(folder, name)
        try:
            with warnings.catch_warnings(action="ignore"):
                node = open_node(path) if is_node(path) else None
        except (InputError, OSError):
            continue
        if isinstance(node, zarr.Array):
            yield f"{name} {node.shape}"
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


def _guarded(array: Any) -> Any:
    store = _WholeChunks(array.store)
    outermost = array.compressors[-1:] if array.shards is None else ()
    store.blosc = "blosc" in str(outermost).lower()
    return zarr.Array(zarr.AsyncArray(array.metadata, zarr.storage.StorePath(store, array.path)))


def read_rows(array: Any, path: str, start: int = 0, stop: int | None = None) -> np.ndarray:
    """Rows of an array. If they cannot be decoded, the error names the stored chunks at fault."""
    array, stop = _guarded(array), array.shape[0] if stop is None else stop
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


def absent_chunks(array: Any, path: str) -> list[str]:
    """A warning, if the store lacks some of the array's chunks."""
    if path.startswith("http"):  # a web server need not list its files
        return []
    shape = array.shards or array.chunks
    grid = [math.ceil(size / step) for size, step in zip(array.shape, shape, strict=True)]
    absent = total = math.prod(grid)
    for key in files.walk(path):  # not the grid, which may be vast however little is stored
        place = tuple(map(int, re.findall("[0-9]+", key)))
        if len(place) == len(grid) and key == array.metadata.encode_chunk_key(place):
            absent -= all(index < count for index, count in zip(place, grid, strict=True))
    if not absent:
        return []
    return [
        f"{absent:,} of the {total:,} chunks of {path} are absent from the store and read as "
        f"{array.fill_value}; check that it was written to the end"
    ]


def read_vector(path: str, rows: int, role: str) -> np.ndarray:
    """A whole 1-D array (Zarr or .npy) that must have an entry for each of the input's rows."""
    if path.lower().endswith(".npy"):
        try:
            values = np.load(io.BytesIO(files.read(path)), allow_pickle=False)
        except (FileNotFoundError, ValueError, EOFError) as error:
            raise InputError(f"cannot read {path} ({error}); save plain numbers or text") from None
    else:
        values = open_array(path, 1, role)
    if values.shape != (rows,):
        raise InputError(
            f"{path} has shape {values.shape} but the input has {rows:,} rows; {role} need one "
            "entry for each row"
        )
    return values if isinstance(values, np.ndarray) else read_rows(values, path)


def missing_entries(path: str, rows: int, role: str) -> np.ndarray:
    """Where an AnnData nullable array has no value. Its `values` hold anything there."""
    mask = files.join(path, "mask")
    return read_vector(mask, rows, role).astype(bool) if is_node(mask) else np.zeros(rows, bool)


def is_closed_to_results(path: str) -> bool:
    """Whether `path` is an array, a format 2 group or an AnnData store: a new member breaks it."""
    if not is_node(path):
        return False
    node = open_node(path)
    plain = isinstance(node, zarr.Group) and "encoding-type" not in node.attrs
    return not plain or node.metadata.zarr_format == 2


def save(path: str, values: np.ndarray) -> None:
    zarr.create_array(store_for(path, read_only=False), data=values, overwrite=True)
