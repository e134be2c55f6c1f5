"""Pack files: checksummed sections of named arrays, for saved work and stored graphs.

A shuffle writes one pack per sender with a section per receiver, which each receiver fetches by a
ranged read. All integers are little-endian.

    file     "L1DPACK1", u64 count, (count + 1) u64 offsets, the sections
    section  u32 CRC-32C of the rest, u32 header length, JSON header, the arrays' bytes
    header   {"index": i, "meta": any JSON, "arrays": [[name, dtype, shape], ...]}

The header and each array are padded to a multiple of 8 bytes.
"""

import errno
import json
import math
import struct
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import google_crc32c
import numpy as np

from l1dist.errors import DamagedError
from l1dist.store import files

MAGIC = b"L1DPACK1"
_TABLE = len(MAGIC) + 8


@dataclass(frozen=True)
class Section:
    """Arrays that were read are read-only views of the file's bytes."""

    arrays: Mapping[str, np.ndarray] = field(default_factory=dict)
    meta: Any = None

    def __getitem__(self, name: str) -> np.ndarray:
        return self.arrays[name]


def section(**arrays: np.ndarray) -> Section:
    return Section(arrays)


def write(path: str, sections: Iterable[Section]) -> None:
    encoded = [_encode(index, item) for index, item in enumerate(sections)]
    sizes = [_TABLE + 8 * (len(encoded) + 1), *(sum(map(len, pieces)) for pieces in encoded)]
    table = np.array([len(encoded), *np.cumsum(sizes)], "<u8").tobytes()
    files.write(path, [MAGIC, table, *(piece for pieces in encoded for piece in pieces)])


def read(path: str, index: int = 0) -> Section:
    """One section. A negative index counts from the last."""
    try:
        if index < 0:
            count, first = struct.unpack("<QQ", files.read(path, len(MAGIC), _TABLE + 8))
            if first != _TABLE + 8 * (count + 1):  # a wrong count would lead to a sound section
                raise _damaged(path)
            index += count
        entry = files.read(path, _TABLE + 8 * index, _TABLE + 8 * index + 16)
        start, stop = struct.unpack("<QQ", entry)
        data = files.read(path, start, stop) if start < stop < start + 2**34 else b""
    except FileNotFoundError:
        raise _damaged(path, "is missing") from None
    except (struct.error, OverflowError, MemoryError, ValueError):
        raise _damaged(path) from None
    except OSError as error:
        # EINVAL is an offset that no file can have, or a range past an object's end.
        if error.errno != errno.EINVAL:
            raise
        raise _damaged(path) from None
    return _decode(path, index, data)


def joined(sections: Sequence[Section], name: str) -> np.ndarray:
    return np.concatenate([item[name] for item in sections])


def verified(path: str) -> bytes:
    """The whole file, after checking every section."""
    try:
        data = files.read(path)
        (count,) = struct.unpack_from("<Q", data, len(MAGIC))
        table = np.frombuffer(data, "<u8", count + 1, _TABLE).tolist()
    except FileNotFoundError:
        raise _damaged(path, "is missing") from None
    except (struct.error, OverflowError, ValueError):
        raise _damaged(path) from None
    if not data.startswith(MAGIC) or table[-1] != len(data):
        raise _damaged(path)
    for index in range(count):
        _decode(path, index, data[table[index] : table[index + 1]])
    return data


def _encode(index: int, item: Section) -> list[bytes]:
    arrays = {name: np.asarray(array) for name, array in item.arrays.items()}
    layout = [[name, array.dtype.str, array.shape] for name, array in arrays.items()]
    header = json.dumps({"index": index, "meta": item.meta, "arrays": layout}).encode()
    header += b" " * (-len(header) % 8)
    pieces = [struct.pack("<I", len(header)), header]
    for array in arrays.values():
        pieces += [array.tobytes(), bytes(-array.nbytes % 8)]
    checksum = 0
    for piece in pieces:
        checksum = google_crc32c.extend(checksum, piece)
    return [struct.pack("<I", checksum), *pieces]


def _decode(path: str, index: int, data: bytes) -> Section:
    if len(data) < 8 or struct.pack("<I", _checksum(data)) != data[:4]:
        raise _damaged(path)
    position = 8 + struct.unpack_from("<I", data, 4)[0]
    header = json.loads(data[8:position])
    if header["index"] != index:
        raise _damaged(path)
    arrays = {}
    for name, dtype, shape in header["arrays"]:
        # frombuffer refuses object types, so reading a pack never unpickles.
        arrays[name] = np.frombuffer(data, dtype, math.prod(shape), position).reshape(shape)
        position += arrays[name].nbytes + -arrays[name].nbytes % 8
    return Section(arrays, header["meta"])


def _checksum(data: bytes) -> int:
    # The library takes bytes but no memoryview; small slices avoid a second copy of the section.
    checksum = 0
    for start in range(4, len(data), 1 << 16):
        checksum = google_crc32c.extend(checksum, data[start : start + (1 << 16)])
    return checksum


def _damaged(path: str, problem: str = "fails its checksum") -> DamagedError:
    return DamagedError(f"{path} {problem}; restore it, or run the job that made it again", path)
