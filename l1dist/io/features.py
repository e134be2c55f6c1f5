"""The rows to cluster or label, whatever holds them: features in blocks, or a given graph."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from l1dist.errors import InputError
from l1dist.settings import MAX_FEATURES, MAX_ROWS
from l1dist.store import files, packs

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
        if self.dtype.kind == "V" and self.dtype.itemsize == 2:
            raise InputError(
                f"{self.path} holds 2-byte values of no stated type, as NumPy saves bfloat16; "
                "convert the array with astype('float32') and save it again"
            )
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

    @property
    def rechunking(self) -> str:
        """Advice for an array whose stored chunks are larger than a task's block."""
        rows = max(1, BLOCK_BYTES // self.row_bytes)
        return (
            f"{self.path} is stored in chunks of {self.chunk_rows:,} rows, and reading any row "
            f"decodes its whole chunk; rechunk it to about {rows:,} rows"
        )

    def warnings(self) -> list[str]:
        return [self.rechunking] if min(self.chunk_rows, self.shape[0]) > self.block_rows else []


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
    """Edge weights in memory or, in subclasses, in a file. One task reads them whole."""

    path: str
    rows: int
    entries: int
    matrix: Any = None

    def __post_init__(self) -> None:
        if self.rows > MAX_ROWS:
            raise InputError(
                f"{self.path} has {self.rows:,} rows, past the limit of {MAX_ROWS:,}; split it"
            )

    def read(self) -> Any:
        return self.matrix
