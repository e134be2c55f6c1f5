"""The rows to cluster or label: a Zarr array, a .npy file, an array in memory, or a graph."""

import io
import zipfile
import zlib
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from scipy import sparse

from l1dist.errors import InputError
from l1dist.settings import MAX_FEATURES, MAX_ROWS
from l1dist.store import arrays, files, packs

# A task reads about this much, in whole stored chunks if they are at most LARGEST_BLOCK. Past
# MOST_BLOCKS tasks the blocks grow, because a shuffle reads blocks × cells pieces.
BLOCK_BYTES = 16 << 20
BLOCK_ROWS = 1 << 17
LARGEST_BLOCK = 128 << 20
MOST_BLOCKS = 64


@dataclass(frozen=True)
class Features:
    """A 2-D array that any worker can read in blocks of rows. Small enough to send to each task."""

    path: str
    shape: tuple[int, int]
    dtype: np.dtype
    chunk_rows: int

    def __post_init__(self) -> None:
        rows, columns = self.shape
        if self.dtype.kind not in "biuf" or self.dtype.itemsize > 8:
            raise InputError(f"{self.path} holds {self.dtype}; convert it to integers or floats")
        if not rows or not columns:
            raise InputError(f"{self.path} has shape {self.shape}; give it rows and features")
        if rows > MAX_ROWS or columns > MAX_FEATURES:
            raise InputError(
                f"{self.path} has {rows:,} rows and {columns:,} features, past the limits of "
                f"{MAX_ROWS:,} and {MAX_FEATURES:,}; split or reduce it, or check its orientation"
            )

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * max(self.dtype.itemsize, 4)

    @property
    def block_rows(self) -> int:
        largest = max(1, LARGEST_BLOCK // self.row_bytes)
        rows = min(BLOCK_ROWS, max(1, BLOCK_BYTES // self.row_bytes))
        rows = min(max(rows, self.shape[0] // MOST_BLOCKS), largest)
        if self.chunk_rows > largest:
            return largest
        return max(1, rows // self.chunk_rows) * self.chunk_rows

    @property
    def blocks(self) -> list[tuple[int, int]]:
        rows, step = self.shape[0], self.block_rows
        return [(start, min(start + step, rows)) for start in range(0, rows, step)]

    def head(self, rows: int) -> Self:
        return replace(self, shape=(rows, self.shape[1]))

    def read(self, start: int, stop: int) -> np.ndarray:
        raise NotImplementedError

    def warnings(self) -> list[str]:
        return []


class ZarrFeatures(Features):
    def read(self, start: int, stop: int) -> np.ndarray:
        return arrays.read_rows(arrays.open_node(self.path), self.path, start, stop)

    def warnings(self) -> list[str]:
        return arrays.absent_chunks(arrays.open_node(self.path), self.path)


@dataclass(frozen=True)
class NpyFeatures(Features):
    offset: int
    column_length: int  # in Fortran order; else 0

    def _values(self, start: int, count: int) -> np.ndarray:
        first = self.offset + start * self.dtype.itemsize
        data = files.read(self.path, first, first + count * self.dtype.itemsize)
        if len(data) != count * self.dtype.itemsize:
            raise InputError(f"{self.path} is cut short; save it again")
        return np.frombuffer(data, self.dtype)

    def read(self, start: int, stop: int) -> np.ndarray:
        rows, columns = self.column_length, self.shape[1]
        if rows:
            return np.stack(
                [self._values(k * rows + start, stop - start) for k in range(columns)], 1
            )
        return self._values(start * columns, (stop - start) * columns).reshape(-1, columns)


@dataclass(frozen=True)
class ArrayFeatures(Features):
    """For in-process runs only."""

    array: np.ndarray

    @classmethod
    def of(cls, array: np.ndarray) -> "ArrayFeatures":
        return cls("X", (array.shape[0], array.shape[1]), array.dtype, 1, array)

    def read(self, start: int, stop: int) -> np.ndarray:
        return self.array[start:stop]


@dataclass(frozen=True)
class SavedFeatures(Features):
    """Blocks that were written to scratch, one pack each."""

    folder: str

    def write(self, start: int, block: np.ndarray) -> None:
        packs.write(files.join(self.folder, f"{start}.pack"), [packs.section(X=block)])

    def read(self, start: int, stop: int) -> np.ndarray:
        return packs.read(files.join(self.folder, f"{start}.pack"))["X"]


@dataclass(frozen=True)
class GivenGraph:
    """Edge weights in a SciPy .npz file, or in memory. One task reads them whole."""

    path: str
    rows: int
    entries: int
    matrix: Any = None

    def read(self) -> Any:
        if self.matrix is not None:
            return self.matrix
        try:
            matrix = sparse.load_npz(io.BytesIO(files.read(self.path)))
            if hasattr(matrix, "check_format"):
                matrix.check_format(full_check=True)
            return matrix
        except (ValueError, KeyError, zipfile.BadZipFile, zlib.error) as error:
            raise _not_a_graph(self.path, str(error)) from None


def open_features(path: str) -> Features | GivenGraph:
    if not path.lower().split("?")[0].endswith((".npy", ".npz")):
        array = arrays.open_array(path, 2, "the input")
        return ZarrFeatures(path, array.shape, array.dtype, array.chunks[0])
    if not files.is_file(path):
        raise InputError(f"{path} does not exist; check the path")
    fs, inner = files.filesystem(path)
    with fs.open(inner, "rb") as file:
        if ".npz" in path.lower().split("?")[0][-4:]:
            return _open_graph(path, file)
        shape, fortran, dtype = _npy_header(path, file)
        if len(shape) != 2:
            raise InputError(f"{path} is {len(shape)}-D, with shape {shape}; save a 2-D array")
        return NpyFeatures(path, shape, dtype, 1, file.tell(), shape[0] * fortran)


def _npy_header(path: str, file: Any) -> Any:
    try:
        if np.lib.format.read_magic(file) == (1, 0):
            return np.lib.format.read_array_header_1_0(file)
        return np.lib.format.read_array_header_2_0(file)
    except ValueError as error:
        raise InputError(f"{path} is not a .npy file ({error}); save it with numpy.save") from None


def _open_graph(path: str, file: Any) -> GivenGraph:
    try:
        with zipfile.ZipFile(file) as archive:
            found = [name.removesuffix(".npy") for name in archive.namelist()]
            if not {"format", "shape", "data"} <= set(found):
                raise _not_a_graph(path, f"it holds the arrays {', '.join(found)}")
            rows = np.lib.format.read_array(archive.open("shape.npy"), allow_pickle=False)[0]
            shape = _npy_header(path, archive.open("data.npy"))[0]
    except InputError:
        raise
    except (ValueError, IndexError, zipfile.BadZipFile, zlib.error) as error:
        raise _not_a_graph(path, str(error)) from None
    if rows > MAX_ROWS:
        raise InputError(f"{path} has {rows:,} rows, past the limit of {MAX_ROWS:,}; split it")
    return GivenGraph(path, int(rows), int(np.prod(shape)))


def _not_a_graph(path: str, reason: str) -> InputError:
    return InputError(
        f"{path} is not a SciPy sparse matrix ({reason}); save a graph with scipy.sparse.save_npz, "
        "and features as .npy or Zarr"
    )
