"""The Zarr groups in a result's `model/`, whose arrays are written and read whole.

Each array is one uncompressed chunk followed by its CRC-32C, so any reader of Zarr 3 opens it.
This module handles the bytes itself, because a result has hundreds of such arrays and the Zarr
library spends milliseconds on each.
"""

import json
import struct
from collections.abc import Iterator, Sequence
from typing import Any

import google_crc32c
import numpy as np

from l1dist.store import files, packs
from l1dist.store.packs import Section

METADATA = "zarr.json"
_CHECKSUM_BYTES = 4


def write(path: str, content: Section) -> None:
    """Store `content` as a group. Its own metadata lists the arrays, and is written last."""
    layout = {}
    for name, given in content.arrays.items():
        array = np.asarray(given)
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        _write_array(path, name, array)
        layout[name] = [array.dtype.name, list(array.shape)]
    attributes = {"arrays": layout, "meta": content.meta}
    attributes["crc32c"] = _checksum(attributes)
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    files.write(files.join(path, METADATA), [json.dumps(group, allow_nan=False).encode()])


def _write_array(path: str, name: str, array: np.ndarray) -> None:
    files.write(files.join(path, name, METADATA), [_array_metadata(array.dtype, array.shape)])
    if array.size:
        data = packs.as_bytes(array)
        checksum = struct.pack("<I", google_crc32c.value(data))
        files.write(files.join(path, _chunk(name, array.ndim)), [data.data, checksum])


def exists(path: str) -> bool:
    """Return whether a group has been written completely at `path`."""
    return files.exists(files.join(path, METADATA))


def read(path: str, *names: str) -> Section:
    """Return the group with the arrays `names`, or with all its arrays if none is named."""
    attributes = _attributes(path)
    arrays = {}
    for name in names or attributes["arrays"]:
        type_name, shape = attributes["arrays"][name]
        dtype = np.dtype(type_name).newbyteorder("<")
        data = memoryview(b"")
        if all(shape):  # an empty array has no chunk
            data = _checked(files.join(path, _chunk(name, len(shape))))[:-_CHECKSUM_BYTES]
        with packs.reading(files.join(path, name)):
            arrays[name] = np.frombuffer(data, dtype).reshape(shape)
    return Section(arrays, attributes["meta"])


def some_rows(path: str, name: str, rows: np.ndarray, out: np.ndarray) -> None:
    """Read some rows of a matrix on a local disk into `out`.

    The checksum is not tested, so another task of the job must read the matrix whole.
    """
    chunk = files.join(path, _chunk(name, 2))
    with packs.reading(chunk):
        shape = (int(rows.max()) + 1, out.shape[1])
        matrix = np.memmap(chunk, out.dtype.newbyteorder("<"), "r", shape=shape)
        matrix.take(rows, axis=0, out=out, mode="clip")


def verify(path: str) -> None:
    """Raise a DamagedError if a file of the group is missing or fails its checksum."""
    for _ in _contents(path):
        pass


def copy(source: str, target: str, *, may_link: bool = False) -> None:
    """Copy a group and check each file, leaving out any groups inside it.

    With `may_link`, files become hard links where the file system allows that.
    """
    for name, data in _contents(source):
        if may_link and files.link(files.join(source, name), files.join(target, name)):
            continue
        files.write(files.join(target, name), [data])


def _contents(path: str) -> Iterator[tuple[str, Any]]:
    """Yield the name and the checked bytes of each file, with the group's own metadata last."""
    for name, (type_name, shape) in _attributes(path)["arrays"].items():
        metadata_path = files.join(path, name, METADATA)
        with packs.reading(metadata_path):
            metadata = files.read(metadata_path)
        if metadata != _array_metadata(np.dtype(type_name), shape):
            raise packs.damaged(metadata_path)
        yield f"{name}/{METADATA}", metadata
        if all(shape):
            key = _chunk(name, len(shape))
            yield key, _checked(files.join(path, key))
    yield METADATA, files.read(files.join(path, METADATA))


def _attributes(path: str) -> dict[str, Any]:
    metadata_path = files.join(path, METADATA)
    with packs.reading(metadata_path):
        attributes = json.loads(files.read(metadata_path))["attributes"]
        if attributes.pop("crc32c") != _checksum(attributes):
            raise packs.damaged(metadata_path)
    return attributes


def _checked(path: str) -> memoryview:
    """Return a chunk's bytes, including the checksum at their end, once they have passed it."""
    with packs.reading(path):
        data = files.read(path)
    values = np.frombuffer(data, np.uint8)[:-_CHECKSUM_BYTES]
    if struct.pack("<I", google_crc32c.value(values)) != data[-_CHECKSUM_BYTES:]:
        raise packs.damaged(path)
    return memoryview(data)


def _checksum(attributes: dict[str, Any]) -> int:
    return google_crc32c.value(json.dumps([attributes["arrays"], attributes["meta"]]).encode())


def _chunk(name: str, dimensions: int) -> str:
    """Return the key of an array's only chunk, such as `points/c.0.0`."""
    return f"{name}/c{'.0' * dimensions}"


def _array_metadata(dtype: np.dtype, shape: Sequence[int]) -> bytes:
    chunk = [max(size, 1) for size in shape]
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": shape,
        "data_type": dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": False if dtype.kind == "b" else 0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
    }
    return json.dumps(metadata).encode()
