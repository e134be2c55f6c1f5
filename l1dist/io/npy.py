"""NumPy's .npy files, and SciPy's sparse .npz."""

from __future__ import annotations

import io
import itertools
import math
import re
import zipfile
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy import sparse

from l1dist.errors import InputError, L1DistError, some
from l1dist.io.columns import Column, from_numpy
from l1dist.io.features import Features, GivenGraph
from l1dist.io.folders import Listing
from l1dist.store import files

if TYPE_CHECKING:
    import pyarrow as pa


def _values(path: str, dtype: np.dtype, offset: int, start: int, count: int) -> np.ndarray:
    first = offset + start * dtype.itemsize
    data = files.read(path, first, first + count * dtype.itemsize)
    if len(data) != count * dtype.itemsize:
        raise InputError(f"{path} is cut short; save it again")
    return np.frombuffer(data, dtype)


@dataclass(frozen=True)
class NpyFeatures(Features):
    offset: int
    column_length: int  # in Fortran order; else 0

    def read(self, start: int, stop: int) -> np.ndarray:
        rows, columns = self.column_length, self.shape[1]
        where = self.path, self.dtype, self.offset
        if rows:
            parts = [_values(*where, k * rows + start, stop - start) for k in range(columns)]
            return np.stack(parts, 1)
        return _values(*where, start * columns, (stop - start) * columns).reshape(-1, columns)


@dataclass(frozen=True)
class JoinedFeatures(Features):
    """The rows of several files, one after another."""

    parts: tuple[NpyFeatures, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        ends = itertools.accumulate((part.shape[0] for part in self.parts), initial=0)
        blocks = [
            part.read(max(start - at, 0), min(stop - at, part.shape[0]))
            for part, at in zip(self.parts, ends, strict=False)
            if start - part.shape[0] < at < stop
        ]
        return np.concatenate(blocks, dtype=self.dtype)


@dataclass(frozen=True)
class NpyColumn(Column):
    dtype: np.dtype
    offset: int

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        values = _values(self.name, self.dtype, self.offset, start, stop - start)
        return from_numpy(values, self.name)


class NpzGraph(GivenGraph):
    def read(self) -> Any:
        data = files.read(self.path)
        try:
            matrix = sparse.load_npz(io.BytesIO(data))
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
        except MemoryError:
            raise
        except Exception as error:  # from zipfile, zlib, NumPy or SciPy
            raise _not_a_graph(self.path, str(error)) from None
        return matrix


def open_features(path: str) -> NpyFeatures:
    shape, fortran, dtype, offset = _layout(path, 2)
    return NpyFeatures(path, shape, dtype, 1, offset, shape[0] * fortran)


def open_folder(path: str, listing: Listing) -> JoinedFeatures:
    kinds = {re.sub(r"\d+", "*", name) for name in listing.names}
    if path == listing.top and len(kinds) > 1:
        raise InputError(
            f"{path} holds {some(sorted(kinds))}, which may not be batches of one array; name a "
            f"file, or the files to join, as in '{path}/{min(kinds)}'"
        )
    first, *_ = parts = tuple(files.together(open_features, listing.paths))
    if other := next((part for part in parts if part.shape[1] != first.shape[1]), None):
        raise InputError(
            f"{other.path} has {other.shape[1]:,} features and {first.path} has "
            f"{first.shape[1]:,}; join only batches of one array"
        )
    shape = sum(part.shape[0] for part in parts), first.shape[1]
    dtype, notes = np.result_type(*{part.dtype for part in parts}), tuple(listing.warnings())
    return JoinedFeatures(path, shape, dtype, 1, parts, notes=notes, doubts=tuple(listing.doubts()))


def open_column(path: str) -> NpyColumn:
    (rows,), _, dtype, offset = _layout(path, 1)
    return NpyColumn(path, rows, dtype, offset)


def _layout(path: str, dimensions: int) -> tuple[Any, bool, np.dtype, int]:
    """The shape, whether it is in Fortran order, the type, and where the values start."""
    fs, inner = files.filesystem(path)
    with fs.open(inner, "rb") as file:
        shape, fortran, dtype = _header(path, file)
        offset, size = file.tell(), file.seek(0, io.SEEK_END)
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


def _header(path: str, file: Any) -> Any:
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)
    except Exception as error:  # the header is Python source, and its parser raises many kinds
        if files.storage_error(error):
            raise
        raise InputError(f"{path} is not a .npy file ({error}); save it with numpy.save") from None


def open_graph(path: str) -> NpzGraph:
    fs, inner = files.filesystem(path)
    try:
        with fs.open(inner, "rb") as file, zipfile.ZipFile(file) as archive:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            if not {"format", "shape", "data"} <= set(found):
                raise _not_a_graph(path, f"it holds the arrays {', '.join(found)}")
            rows = int(np.lib.format.read_array(archive.open("shape.npy"), allow_pickle=False)[0])
            shape = _header(path, archive.open("data.npy"))[0]
    except Exception as error:
        if isinstance(error, L1DistError) or files.storage_error(error):
            raise
        raise _not_a_graph(path, str(error)) from None
    return NpzGraph(path, rows, math.prod(shape))


def _not_a_graph(path: str, reason: str) -> InputError:
    return InputError(
        f"{path} is not a SciPy sparse matrix ({reason}); save a graph with scipy.sparse.save_npz, "
        "and features as .npy or Zarr"
    )
