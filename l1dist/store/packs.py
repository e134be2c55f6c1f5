"""Pack files, in which a job saves its work. Each holds named, checksummed sections of arrays.

Any section can be fetched by one ranged read. All integers are little-endian.

    file       "L1DPACK2", u64 length of the directory, the directory, the sections
    directory  a section whose meta is {name: [start, stop]}, counted from the directory's end
    section    u32 CRC-32C of the rest, u32 header length, JSON header, the arrays' bytes
    header     {"index": its name, "meta": any JSON, "arrays": [[name, dtype, shape], ...]}

The header and each array are padded to a multiple of 8 bytes.
"""

import contextlib
import errno
import json
import math
import struct
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import google_crc32c
import numpy as np

from l1dist.errors import DamagedError
from l1dist.store import cache, concurrency, files

MAGIC = b"L1DPACK2"
# The first read takes this much, which holds most directories and the whole of a small pack.
_HEAD = 4096
# Over a network, this many bytes take far less time than a second request would.
_REMOTE_HEAD = 128 << 10
_DIRECTORY_START = 16  # after the magic and the directory's length
_LARGEST_DIRECTORY = 2**30

# Where each section of a file starts and stops, in bytes.
Directory = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Section:
    """Arrays by name, and any JSON value as `meta`. Arrays that were read are read-only."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    meta: Any = None

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]


def section(**arrays: np.ndarray) -> Section:
    """Return a section that holds these arrays."""
    return Section(arrays)


def write(path: str, sections: Mapping[str, Section] | Sequence[Section]) -> Directory:
    """Write a pack, and return where each section lies in it. A list's are named 0, 1, …"""
    if not isinstance(sections, Mapping):
        sections = {str(number): item for number, item in enumerate(sections)}
    places = {}
    body = []
    start = 0
    for name, item in sections.items():
        buffers = _encode(name, item)
        body += buffers
        stop = start + sum(len(buffer) for buffer in buffers)
        places[name] = (start, stop)
        start = stop
    listing = b"".join(_encode("", Section(meta=places)))
    files.write(path, [MAGIC, struct.pack("<Q", len(listing)), listing, *body])
    return _shifted(places, _DIRECTORY_START + len(listing))


def read(path: str, name: str = "0") -> Section:
    """Return one section of a pack."""
    return read_several(path, [name])[0]


def read_several(path: str, names: Sequence[str]) -> list[Section]:
    """Return the named sections of a pack."""
    head, places = _open(path)
    return files.each(path, lambda name: _from_head_or_file(path, name, head, *places[name]), names)


def read_from_each(paths: Sequence[str], name: str) -> Iterator[Section]:
    """Yield a section of each pack. Remote packs are read several at a time."""
    step = concurrency.AT_ONCE if paths and files.is_remote(paths[0]) else 1
    for start in range(0, len(paths), step):
        yield from files.each(paths[0], lambda path: read(path, name), paths[start : start + step])


def prefetch(path: str) -> None:
    """Download a whole pack, if it is remote and this process is to keep it. See `cache`."""
    if files.is_remote(path) and cache.is_kept(path):
        with reading(path):
            files.read(path)


def directory(path: str) -> Directory:
    """Return where each section of a pack lies."""
    return _open(path)[1]


def read_at(path: str, name: str | int, start: int, stop: int) -> Section:
    """Return a section whose place is known already, with a single read."""
    with reading(path):
        return decode(path, name, files.read(path, start, stop))


def joined(sections: Sequence[Section], name: str) -> np.ndarray:
    """Return the arrays called `name` of all `sections`, one after another."""
    return np.concatenate([item[name] for item in sections])


def _open(path: str) -> tuple[bytes, Directory]:
    """Return the first bytes of a pack, and its directory."""
    with reading(path):
        head = files.read(path, 0, _REMOTE_HEAD if files.is_remote(path) else _HEAD)
        magic, length = struct.unpack_from("<8sQ", head)
    if magic != MAGIC or length > _LARGEST_DIRECTORY:
        raise damaged(path)
    stop = _DIRECTORY_START + length
    listing = _from_head_or_file(path, "", head, _DIRECTORY_START, stop)
    return head, _shifted(listing.meta, stop)


def _from_head_or_file(path: str, name: str, head: bytes, start: int, stop: int) -> Section:
    """Return a section, without another read if it lies within the file's first bytes."""
    if stop <= len(head):
        return decode(path, name, head[start:stop])
    return read_at(path, name, start, stop)


def _shifted(places: Mapping[str, Sequence[int]], by: int) -> Directory:
    return {name: (start + by, stop + by) for name, (start, stop) in places.items()}


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Raise a DamagedError if the block finds l1dist's own file missing, cut short or garbled."""
    try:
        yield
    except DamagedError:
        raise
    except FileNotFoundError:
        raise damaged(path, "is missing") from None
    except (struct.error, OverflowError, ValueError, KeyError, TypeError):
        raise damaged(path) from None
    except OSError as error:
        # EINVAL is an offset that no file can have, or a range past an object's end.
        if error.errno != errno.EINVAL:
            raise
        raise damaged(path) from None


def as_bytes(array: np.ndarray) -> np.ndarray:
    """Return the array's bytes. They are copied only if the array is not contiguous."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _padding(length: int) -> int:
    """Return how many bytes bring `length` up to a multiple of 8."""
    return -length % 8


def _encode(name: str, item: Section) -> list[Any]:
    """Return the bytes of a section as a list of buffers, so that no array is copied."""
    arrays = {key: np.asarray(array) for key, array in item.arrays.items()}
    layout = [[key, array.dtype.str, array.shape] for key, array in arrays.items()]
    header = json.dumps({"index": name, "meta": item.meta, "arrays": layout}).encode()
    header += b" " * _padding(len(header))
    buffers: list[Any] = [struct.pack("<I", len(header)), header]
    for array in arrays.values():
        buffers.append(as_bytes(array))
        buffers.append(bytes(_padding(array.nbytes)))
    checksum = 0
    for buffer in buffers:
        checksum = google_crc32c.extend(checksum, buffer)
    return [struct.pack("<I", checksum), *(memoryview(buffer) for buffer in buffers)]


def decode(path: str, name: str | int, data: bytes) -> Section:
    """Return the section that `data` holds, once its checksum and its name have been checked."""
    if len(data) < 8:
        raise damaged(path)
    checksum, header_length = struct.unpack_from("<II", data)
    if google_crc32c.value(np.frombuffer(data, np.uint8)[4:]) != checksum:
        raise damaged(path)
    position = 8 + header_length
    header = json.loads(data[8:position])
    if header["index"] != name:
        raise damaged(path)
    arrays = {}
    for key, dtype, shape in header["arrays"]:
        # frombuffer refuses object types, so reading a pack never unpickles.
        array = np.frombuffer(data, dtype, math.prod(shape), position).reshape(shape)
        arrays[key] = array
        position += array.nbytes + _padding(array.nbytes)
    return Section(arrays, header["meta"])


def damaged(path: str, problem: str = "fails its checksum") -> DamagedError:
    """Return the error for a damaged file that l1dist wrote."""
    return DamagedError(f"{path} {problem}; restore it, or run the job that made it again", path)
