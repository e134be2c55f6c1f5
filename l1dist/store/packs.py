"""Pack files: named, checksummed sections of arrays, for saved work.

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
from l1dist.store import files

MAGIC = b"L1DPACK2"
# The first read takes this much, which holds most directories and the whole of a small pack.
_HEAD = 4096

Directory = dict[str, tuple[int, int]]


@dataclass(frozen=True)
class Section:
    """Arrays that were read are read-only views of the file's bytes."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    meta: Any = None

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]


def section(**arrays: np.ndarray) -> Section:
    return Section(arrays)


def write(path: str, sections: Mapping[str, Section] | Sequence[Section]) -> Directory:
    """Returns where each section lies in the file. A list's sections are named 0, 1, …"""
    named = (
        sections if isinstance(sections, Mapping) else {str(i): s for i, s in enumerate(sections)}
    )
    places, body, end = {}, [], 0
    for name, item in named.items():
        body += (pieces := _encode(name, item))
        places[name] = end, (end := end + sum(map(len, pieces)))
    listing = b"".join(_encode("", Section(meta=places)))
    files.write(path, [MAGIC, struct.pack("<Q", len(listing)), listing, *body])
    return _shifted(places, 16 + len(listing))


def read(path: str, name: str = "0") -> Section:
    head, places = _open(path)
    start, stop = places[name]
    return (
        decode(path, name, head[start:stop])
        if stop <= len(head)
        else read_at(path, name, start, stop)
    )


def directory(path: str) -> Directory:
    return _open(path)[1]


def read_at(path: str, name: str | int, start: int, stop: int) -> Section:
    with reading(path):
        return decode(path, name, files.read(path, start, stop))


def joined(sections: Sequence[Section], name: str) -> np.ndarray:
    return np.concatenate([item[name] for item in sections])


def _open(path: str) -> tuple[bytes, Directory]:
    with reading(path):
        head = files.read(path, 0, _HEAD)
        magic, length = struct.unpack_from("<8sQ", head)
    if magic != MAGIC or length > 2**30:
        raise damaged(path)
    end = 16 + length
    listing = decode(path, "", head[16:end]) if end <= len(head) else read_at(path, "", 16, end)
    return head, _shifted(listing.meta, end)


def _shifted(places: Mapping[str, Sequence[int]], by: int) -> Directory:
    return {name: (start + by, stop + by) for name, (start, stop) in places.items()}


@contextlib.contextmanager
def reading(path: str) -> Iterator[None]:
    """Word what goes wrong in reading a file of ours that is missing, cut short or garbled."""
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
    """The array's bytes, without a copy where they lie in order."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def _encode(name: str, item: Section) -> list[Any]:
    arrays = {key: np.asarray(array) for key, array in item.arrays.items()}
    layout = [[key, array.dtype.str, array.shape] for key, array in arrays.items()]
    header = json.dumps({"index": name, "meta": item.meta, "arrays": layout}).encode()
    header += b" " * (-len(header) % 8)
    pieces: list[Any] = [struct.pack("<I", len(header)), header]
    for array in arrays.values():
        pieces += [as_bytes(array), bytes(-array.nbytes % 8)]
    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return [struct.pack("<I", checksum), *(memoryview(piece) for piece in pieces)]


def decode(path: str, name: str | int, data: bytes) -> Section:
    if (
        len(data) < 8
        or struct.pack("<I", google_crc32c.value(np.frombuffer(data, np.uint8)[4:])) != data[:4]
    ):
        raise damaged(path)
    position = 8 + struct.unpack_from("<I", data, 4)[0]
    header = json.loads(data[8:position])
    if header["index"] != name:
        raise damaged(path)
    arrays = {}
    for key, dtype, shape in header["arrays"]:
        # frombuffer refuses object types, so reading a pack never unpickles.
        arrays[key] = np.frombuffer(data, dtype, math.prod(shape), position).reshape(shape)
        position += arrays[key].nbytes + -arrays[key].nbytes % 8
    return Section(arrays, header["meta"])


def damaged(path: str, problem: str = "fails its checksum") -> DamagedError:
    return DamagedError(f"{path} {problem}; restore it, or run the job that made it again", path)
