"""The vectors that an embed job has so far, in a local file, by the keys of their texts."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from l1dist.embedding.text_rows import TextRows
from l1dist.errors import DamagedError

_MISSING = -1


class VectorStore:
    """Keeps one vector for each distinct text of some rows, and ignores those of other texts."""

    def __init__(self, path: str, rows: TextRows, width: int) -> None:
        self._path = path
        self._rows = rows
        self._width = width
        # For each of `rows.keys`, the place of its vector in the file, and whether that is zero.
        self._places = np.full(len(rows.keys), _MISSING)
        self._is_zero = np.zeros(len(rows.keys), bool)
        self._count = 0

    @property
    def missing(self) -> np.ndarray:
        """A mask of the keys of the rows that have no vector yet."""
        return self._places == _MISSING

    @property
    def unreadable_rows(self) -> int:
        """How many rows have a text, and zeros for its vector."""
        key_of_row = self._rows.key_of_row
        return int(self._is_zero[key_of_row[key_of_row >= 0]].sum())

    def add(self, keys: np.ndarray, vectors: np.ndarray) -> None:
        known = self._rows.keys
        positions = np.searchsorted(known, keys).clip(max=len(known) - 1)
        is_wanted = (known[positions] == keys) & (self._places[positions] == _MISSING)
        positions = positions[is_wanted]
        wanted = np.ascontiguousarray(vectors if is_wanted.all() else vectors[is_wanted], "f4")
        with open(self._path, "ab") as file:
            file.write(wanted.data)
        self._places[positions] = self._count + np.arange(len(wanted))
        self._is_zero[positions] = ~wanted.any(axis=1)
        self._count += len(wanted)

    def beside_rows(self) -> Iterator[tuple[pa.RecordBatch, np.ndarray]]:
        """Yield each batch of rows with its vectors. An empty text gets zeros."""
        if self.missing.any():
            raise DamagedError("saved vectors were damaged; run the same command again")
        for batch, rows in self._rows.batches():
            key_of_row = self._rows.key_of_row[rows]
            # The file is mapped anew for each batch, so that the pages read do not add up.
            stored = np.memmap(self._path, np.float32, "r").reshape(-1, self._width)
            vectors = np.asarray(stored[self._places[key_of_row]])
            vectors[key_of_row < 0] = 0
            yield batch, vectors
