"""NumPy's .npy files: one array, or a folder of its batches."""

from __future__ import annotations

import io
import math
import re
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import parquet
from l1dist.io.columns import Column, from_numpy
from l1dist.io.features import Features
from l1dist.io.folders import Listing
from l1dist.io.format import ColumnRoles, Format, Location
from l1dist.store import files

if TYPE_CHECKING:
    import pyarrow as pa


def _values(path: str, dtype: np.dtype, offset: int, start: int, count: int) -> np.ndarray:
    """Return `count` values from the value `start` on. The first value is at byte `offset`."""
    first = offset + start * dtype.itemsize
    data = files.read(path, first, first + count * dtype.itemsize)
    if len(data) != count * dtype.itemsize:
        raise InputError(f"{path} is cut short; save it again")
    return np.frombuffer(data, dtype)


@dataclass(frozen=True)
class NpyFeatures(Features):
    """A 2-D array in one file."""

    offset: int  # the byte at which the values start
    column_length: int  # the stored number of rows if the file is in Fortran order, or else 0

    is_plain: ClassVar[bool] = True

    def read(self, start: int, stop: int) -> np.ndarray:
        rows = stop - start
        width = self.shape[1]
        if not self.column_length:
            return self._run(start * width, rows * width).reshape(-1, width)
        columns = [self._run(column * self.column_length + start, rows) for column in range(width)]
        return np.stack(columns, axis=1)

    def _run(self, start: int, count: int) -> np.ndarray:
        return _values(self.path, self.dtype, self.offset, start, count)


@dataclass(frozen=True)
class JoinedFeatures(Features):
    """The rows of several files, one after another."""

    parts: tuple[NpyFeatures, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        blocks = []
        part_start = 0
        for part in self.parts:
            part_stop = part_start + part.shape[0]
            if part_start < stop and start < part_stop:
                first = max(start, part_start) - part_start
                last = min(stop, part_stop) - part_start
                blocks.append(part.read(first, last))
            part_start = part_stop
        return np.concatenate(blocks, dtype=self.dtype)


@dataclass(frozen=True)
class NpyColumn(Column):
    """A 1-D array in one file, whose path is the column's name."""

    dtype: np.dtype
    offset: int

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        values = _values(self.name, self.dtype, self.offset, start, stop - start)
        return from_numpy(values, self.name)


def open_features(path: str) -> NpyFeatures:
    """Return the rows of one file, of which only the header is read yet."""
    shape, fortran, dtype, offset = _layout(path, 2)
    return NpyFeatures(path, shape, dtype, 1, offset, shape[0] if fortran else 0)


def open_folder(path: str, listing: Listing) -> JoinedFeatures:
    """Return the rows of all the listed files, which must be batches of one array."""
    kinds = {re.sub(r"\d+", "*", name) for name in listing.names}
    if path == listing.top and len(kinds) > 1:
        raise InputError(
            f"{path} holds {some(sorted(kinds))}, which may not be batches of one array; name a "
            f"file, or the files to join, as in '{path}/{min(kinds)}'"
        )
    parts = tuple(files.together(open_features, listing.paths))
    first = parts[0]
    other = next((part for part in parts if part.shape[1] != first.shape[1]), None)
    if other:
        raise InputError(
            f"{other.path} has {other.shape[1]:,} features and {first.path} has "
            f"{first.shape[1]:,}; join only batches of one array"
        )
    shape = sum(part.shape[0] for part in parts), first.shape[1]
    dtype = np.result_type(*{part.dtype for part in parts})
    notes = tuple(listing.warnings())
    return JoinedFeatures(path, shape, dtype, 1, parts, notes=notes, doubts=tuple(listing.doubts()))


def _column(location: Location, role: str) -> NpyColumn:
    path = location.path
    if not location.is_file:
        raise InputError(f"{path} is a folder; for {role}, name one .npy file")
    (rows,), _, dtype, offset = _layout(path, 1)
    return NpyColumn(path, rows, dtype, offset)


def _layout(path: str, dimensions: int) -> tuple[Any, bool, np.dtype, int]:
    """Return the shape, whether the order is Fortran's, the type, and the values' first byte."""
    with files.opened(path, block_size=1 << 12) as file:
        shape, fortran, dtype = read_header(path, file)
        offset = file.tell()
        size = file.seek(0, io.SEEK_END)
    if dtype.hasobject:
        remedy = "join its rows with numpy.stack" if dimensions == 2 else "convert it with astype"
        raise InputError(
            f"{path} holds pickled Python objects, which can run code; {remedy} and save it again"
        )
    if len(shape) != dimensions or min(shape) < 0 or not dtype.itemsize:
        raise InputError(
            f"{path} is {len(shape)}-D, with shape {shape}; save a {dimensions}-D array"
        )
    spare = size - offset - math.prod(shape) * dtype.itemsize
    if spare < 0:
        raise InputError(f"{path} is cut short by {-spare:,} bytes; save it again")
    if spare:
        raise InputError(
            f"{path} has {spare:,} bytes left over after its array of shape {shape}, as when "
            "numpy.save is called several times on one file; concatenate the parts and save once"
        )
    return shape, fortran, dtype, offset


def read_header(path: str, file: Any) -> Any:
    """Return the shape of the array, whether it is in Fortran order, and its type."""
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)
    except Exception as error:  # the header is Python source, and its parser raises many kinds
        if files.storage_error(error):
            raise
        raise InputError(f"{path} is not a .npy file ({error}); save it with numpy.save") from None


def _matches(location: Location) -> bool:
    if location.is_file:
        return location.is_file_called(".npy") or location.head.startswith(b"\x93NUMPY")
    # Arrays beside Parquet files are no part of the rows, unless a pattern names them.
    return not location.listing(parquet.SUFFIXES) and location.listing((".npy",)) is not None


def _features(location: Location, roles: ColumnRoles) -> Features:
    listing = location.listing((".npy",))
    return open_folder(location.path, listing) if listing else open_features(location.path)


FORMAT = Format(".npy", _matches, _features, _column)
