"""Zarr groups of whole, checksummed arrays: what a result keeps in `model/`.

Each array is one uncompressed chunk with a CRC-32C, so any Zarr 3 reader opens it. The bytes are
written and read directly, because a result has hundreds of these arrays, and the library spends
milliseconds on each.
"""

import json
import struct
from collections.abc import Iterator
from typing import Any

import google_crc32c
import numpy as np

from l1dist.store import files, packs
from l1dist.store.packs import Section

METADATA = "zarr.json"


def write(path: str, content: Section) -> None:
    """The group's own metadata comes last, and lists its arrays."""
    layout = {}
    for name, given in content.arrays.items():
        array = np.asarray(given)
        array = array.astype(array.dtype.newbyteorder("<"), copy=False)
        layout[name] = [array.dtype.name, list(array.shape)]
        files.write(files.join(path, name, METADATA), [_array_metadata(array)])
        if array.size:
            data = packs.as_bytes(array)
            checksum = struct.pack("<I", google_crc32c.value(data))
            files.write(files.join(path, _chunk(name, array.ndim)), [data.data, checksum])
    attributes = {"arrays": layout, "meta": content.meta}
    attributes["crc32c"] = _checksum(attributes)
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    files.write(files.join(path, METADATA), [json.dumps(group, allow_nan=False).encode()])


def exists(path: str) -> bool:
    return files.exists(files.join(path, METADATA))


def read(path: str, *names: str) -> Section:
    """The named arrays, or all."""
    attributes, arrays = _attributes(path), {}
    for name in names or attributes["arrays"]:
        kind, shape = attributes["arrays"][name]
        dtype = np.dtype(kind).newbyteorder("<")
        data = _checked(files.join(path, _chunk(name, len(shape))))[:-4] if all(shape) else b""
        with packs.reading(files.join(path, name)):
            arrays[name] = np.frombuffer(data, dtype).reshape(shape)
    return Section(arrays, attributes["meta"])


def some_rows(path: str, name: str, rows: np.ndarray, out: np.ndarray) -> None:
    """Read rows of a matrix on a disk into `out`, unchecked: someone else must read it whole."""
    chunk = files.join(path, _chunk(name, 2))
    with packs.reading(chunk):
        shape = int(rows.max()) + 1, out.shape[1]
        np.memmap(chunk, out.dtype.newbyteorder("<"), "r", shape=shape).take(rows, 0, out, "clip")


def verify(path: str) -> None:
    for _ in _contents(path):
        pass


def copy(source: str, target: str, *, may_link: bool = False) -> None:
    """Copy a group's own arrays, checking each. Linked files are shared with `source`."""
    for name, data in _contents(source):
        if not (may_link and files.link(files.join(source, name), files.join(target, name))):
            files.write(files.join(target, name), [data])


def _contents(path: str) -> Iterator[tuple[str, Any]]:
    for name, (kind, shape) in _attributes(path)["arrays"].items():
        listing = files.join(path, name, METADATA)
        with packs.reading(listing):
            described = files.read(listing)
        if described != _array_metadata(np.broadcast_to(np.zeros((), kind), shape)):
            raise packs.damaged(listing)
        yield f"{name}/{METADATA}", described
        if all(shape):
            key = _chunk(name, len(shape))
            yield key, _checked(files.join(path, key))
    yield METADATA, files.read(files.join(path, METADATA))


def _attributes(path: str) -> dict[str, Any]:
    listing = files.join(path, METADATA)
    with packs.reading(listing):
        attributes = json.loads(files.read(listing))["attributes"]
        if attributes.pop("crc32c") != _checksum(attributes):
            raise packs.damaged(listing)
    return attributes


def _checked(path: str) -> memoryview:
    with packs.reading(path):
        data = files.read(path)
    if struct.pack("<I", google_crc32c.value(np.frombuffer(data, np.uint8)[:-4])) != data[-4:]:
        raise packs.damaged(path)
    return memoryview(data)


def _checksum(attributes: dict[str, Any]) -> int:
    return google_crc32c.value(json.dumps([attributes["arrays"], attributes["meta"]]).encode())


def _chunk(name: str, dimensions: int) -> str:
    return f"{name}/c{'.0' * dimensions}"


def _array_metadata(array: np.ndarray) -> bytes:
    chunk = [max(size, 1) for size in array.shape]
    metadata = {
        "zarr_format": 3,
        "node_type": "array",
        "shape": array.shape,
        "data_type": array.dtype.name,
        "chunk_grid": {"name": "regular", "configuration": {"chunk_shape": chunk}},
        "chunk_key_encoding": {"name": "default", "configuration": {"separator": "."}},
        "fill_value": False if array.dtype == bool else 0,
        "codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "crc32c"}],
    }
    return json.dumps(metadata).encode()
