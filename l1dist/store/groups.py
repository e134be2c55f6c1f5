"""The Zarr groups in a result's `model/`, whose arrays are written and read whole.

Each array is one uncompressed chunk followed by its CRC-32C, so any reader of Zarr 3 opens it.
This module handles the bytes itself, because a result has hundreds of such arrays and the Zarr
library spends milliseconds on each.
"""

import json
import struct
from collections.abc import Mapping, Sequence
from typing import Any

import google_crc32c
import numpy as np

from l1dist.store import concurrency, files, packs
from l1dist.store.packs import Section

METADATA = "zarr.json"
_CHECKSUM_BYTES = 4

# Files by their names. An array's metadata follows from its group's, so it is given as text.
# Any other file has None, and must be read.
Inventory = dict[str, str | None]


def write(path: str, content: Section, *, for_zarr: bool = True) -> None:
    """Store `content` as a group. Its own metadata lists the arrays, and is written last.

    Only Zarr's readers need each array's metadata. Without `for_zarr`, those files are left out.
    """
    layout = {}
    with concurrency.writing_together():
        for name, given in content.arrays.items():
            array = np.asarray(given)
            array = array.astype(array.dtype.newbyteorder("<"), copy=False)
            if for_zarr:
                metadata = _array_metadata(array.dtype, array.shape)
                files.write(files.join(path, name, METADATA), [metadata])
            _write_chunk(path, name, array)
            layout[name] = [array.dtype.name, list(array.shape)]
    attributes = {"arrays": layout, "meta": content.meta}
    attributes["crc32c"] = _checksum(attributes)
    group = {"zarr_format": 3, "node_type": "group", "attributes": attributes}
    files.write(files.join(path, METADATA), [json.dumps(group, allow_nan=False).encode()])


def _write_chunk(path: str, name: str, array: np.ndarray) -> None:
    if array.size:
        data = packs.as_bytes(array)
        checksum = struct.pack("<I", google_crc32c.value(data))
        files.write(files.join(path, _chunk(name, array.ndim)), [data.data, checksum])


def exists(path: str) -> bool:
    """Return whether a group has been written completely at `path`."""
    return files.is_file(files.join(path, METADATA))


def read(path: str, *names: str) -> Section:
    """Return the group with the arrays `names`, or with all its arrays if none is named."""
    attributes = _attributes(path)
    wanted = names or tuple(attributes["arrays"])

    def read_array(name: str) -> np.ndarray:
        type_name, shape = attributes["arrays"][name]
        dtype = np.dtype(type_name).newbyteorder("<")
        data = memoryview(b"")
        if all(shape):  # an empty array has no chunk
            data = _checked(files.join(path, _chunk(name, len(shape))))[:-_CHECKSUM_BYTES]
        with packs.reading(files.join(path, name)):
            return np.frombuffer(data, dtype).reshape(shape)

    arrays = files.each(path, read_array, wanted)
    return Section(dict(zip(wanted, arrays, strict=True)), attributes["meta"])


def some_rows(path: str, name: str, rows: np.ndarray, out: np.ndarray) -> None:
    """Read some rows of a matrix into `out`. From anything but a disk, all of it is read.

    The checksum is not tested, so another task of the job must read the matrix whole.
    """
    chunk = files.join(path, _chunk(name, 2))
    dtype = out.dtype.newbyteorder("<")
    shape = (int(rows.max()) + 1, out.shape[1])
    with packs.reading(chunk):
        matrix: np.ndarray
        if files.is_local(chunk):
            matrix = np.memmap(chunk, dtype, "r", shape=shape)
        else:
            matrix = np.ndarray(shape, dtype, files.read(chunk))
        matrix.take(rows, axis=0, out=out, mode="clip")


def inventory(path: str) -> Inventory:
    """Return the files that a whole group has."""
    return {**_expected_files(_attributes(path)), METADATA: None}


def verify(path: str) -> None:
    """Raise a DamagedError if a file of the group is missing or fails its checksum."""
    expected = _expected_files(_attributes(path))

    def verify_file(name: str) -> None:
        _checked_file(files.join(path, name), expected[name])

    files.each(path, verify_file, expected)


def link(source: str, target: str) -> bool:
    """Hard-link the files of a group without reading them, and return whether that was possible."""
    if not files.is_local(source):
        return False
    names = inventory(source)
    return all(files.link(files.join(source, name), files.join(target, name)) for name in names)


def copy(source: str, target: str, *, may_link: bool = False) -> None:
    """Copy a group and check each file, leaving out any groups inside it.

    With `may_link`, files become hard links where the file system allows that.
    """
    metadata_path = files.join(source, METADATA)
    with packs.reading(metadata_path):
        metadata = files.read(metadata_path)
    expected = _expected_files(_parsed(metadata_path, metadata))

    def put(name: str, data: bytes | memoryview) -> None:
        is_linked = may_link and files.link(files.join(source, name), files.join(target, name))
        if not is_linked:
            files.write(files.join(target, name), [data])

    def copy_file(name: str) -> None:
        known = expected[name]
        if known is not None and files.is_remote(source):
            put(name, known.encode())  # this saves a request, and scratch may lack the file
        else:
            put(name, _checked_file(files.join(source, name), known))

    files.each(source, copy_file, expected)
    put(METADATA, metadata)


def _expected_files(attributes: Mapping[str, Any]) -> Inventory:
    """Return the files of a group's arrays."""
    expected: Inventory = {}
    for name, (type_name, shape) in attributes["arrays"].items():
        expected[f"{name}/{METADATA}"] = _array_metadata(np.dtype(type_name), shape).decode()
        if all(shape):
            expected[_chunk(name, len(shape))] = None
    return expected


def _checked_file(path: str, expected: str | None) -> bytes | memoryview:
    """Return a file that has the `expected` content, or else a chunk that passes its checksum."""
    if expected is None:
        return _checked(path)
    with packs.reading(path):
        data = files.read(path)
    if data != expected.encode():
        raise packs.damaged(path)
    return data


def _attributes(path: str) -> dict[str, Any]:
    metadata_path = files.join(path, METADATA)
    with packs.reading(metadata_path):
        return _parsed(metadata_path, files.read(metadata_path))


def _parsed(metadata_path: str, metadata: bytes) -> dict[str, Any]:
    """Return the attributes in a group's metadata, once they have passed their checksum."""
    with packs.reading(metadata_path):
        attributes = json.loads(metadata)["attributes"]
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
