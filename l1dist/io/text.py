"""Each row's text. It is read in runs of rows, so that no process needs to hold all of it."""

from __future__ import annotations

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from l1dist.errors import TemporaryError
from l1dist.io.columns import Column, to_text

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Text:
    """A column of texts, with a digest of each run of rows as it was when the job opened it."""

    # Text is read and fingerprinted in runs of this many rows. Stored fingerprints depend on it.
    RUN_ROWS: ClassVar[int] = 1 << 16

    column: Column
    digests: tuple[bytes, ...]
    row_bytes: float  # the mean size of a text, in the run where that is largest

    @classmethod
    def of(cls, column: Column, rows: int) -> Self:
        """Read the column through, and return it with its digests. It must have `rows` entries."""
        column.check(rows, "texts")
        digests = []
        row_bytes = 0.0
        for start in range(0, rows, Text.RUN_ROWS):
            run = _run(column, start)
            digests.append(_digest(run))
            row_bytes = max(row_bytes, run.nbytes / len(run))
            del run  # before the next is read
        return cls(column, tuple(digests), row_bytes)

    @property
    def fingerprint(self) -> str:
        """A hash of all the texts."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest()[:32]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Return a run of texts, with "" for a missing one. If they have changed, this raises."""
        parts = []
        for run_start in range(start - start % Text.RUN_ROWS, stop, Text.RUN_ROWS):
            run = self._unchanged(run_start)
            wanted = run[max(start - run_start, 0) : stop - run_start]
            parts.append(to_text(wanted))
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def pick(self, rows: np.ndarray) -> list[str]:
        """Return the texts of some rows, in their order. Only the runs that hold them are read."""
        texts = np.empty(len(rows), object)
        run_starts = rows - rows % Text.RUN_ROWS
        for start in np.unique(run_starts).tolist():
            is_here = run_starts == start
            texts[is_here] = self._unchanged(start).take(rows[is_here] - start).to_pylist()
        return texts.tolist()

    def runs(self) -> Iterator[pa.ChunkedArray]:
        """Yield all the texts in runs of `RUN_ROWS`, as large strings without nulls."""
        for start in range(0, self.column.rows, Text.RUN_ROWS):
            yield self._unchanged(start)

    def _unchanged(self, start: int) -> pa.ChunkedArray:
        values = _run(self.column, start)
        if _digest(values) != self.digests[start // Text.RUN_ROWS]:
            raise changed(self.column.name)
        return values


def changed(name: str) -> TemporaryError:
    """Return the error for an input that changed while the job was reading it."""
    return TemporaryError(
        f"{name} changed while the job was reading it; run the same command again once it is no "
        "longer being written"
    )


def _run(column: Column, start: int) -> pa.ChunkedArray:
    stop = min(start + Text.RUN_ROWS, column.rows)
    return column.plain(start, stop).cast("large_string").fill_null("")


def _digest(values: pa.ChunkedArray) -> bytes:
    """Return a hash of the strings' lengths and bytes, however Arrow has laid them out."""
    whole = values.combine_chunks()
    _, offsets, data = whole.buffers()
    ends = np.frombuffer(offsets, np.int64)[whole.offset : whole.offset + len(whole) + 1]
    content = hashlib.sha256(np.diff(ends).astype("<i8").tobytes())
    content.update(memoryview(data or b"")[ends[0] : ends[-1]])
    return content.digest()[:16]
