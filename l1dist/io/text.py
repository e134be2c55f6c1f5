"""Each row's text, which tables and the report show. No process needs to hold all of it."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import numpy as np

from l1dist.errors import TemporaryError
from l1dist.io.columns import Column, to_text

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class Text:
    """A column, and a digest of each run of its rows as they were when the job opened it."""

    # Text is read and fingerprinted in runs of this many rows. Stored fingerprints depend on it.
    RUN_ROWS: ClassVar[int] = 1 << 16

    column: Column
    digests: tuple[bytes, ...]

    @classmethod
    def of(cls, column: Column, rows: int) -> Self:
        column.check(rows, "texts")
        return cls(column, tuple(_digest(_run(column, at)) for at in range(0, rows, Text.RUN_ROWS)))

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(b"".join(self.digests)).hexdigest()[:32]

    def read(self, start: int, stop: int) -> np.ndarray:
        """Missing text is empty. Raises `TemporaryError` if these rows have changed."""
        parts = [
            to_text(self._unchanged(at)[max(start - at, 0) : stop - at])
            for at in range(start - start % Text.RUN_ROWS, stop, Text.RUN_ROWS)
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)

    def _unchanged(self, start: int) -> pa.ChunkedArray:
        values = _run(self.column, start)
        if _digest(values) != self.digests[start // Text.RUN_ROWS]:
            raise changed(self.column.name)
        return values


def changed(name: str) -> TemporaryError:
    return TemporaryError(
        f"{name} changed while the job was reading it; run the same command again once it is no "
        "longer being written"
    )


def _run(column: Column, start: int) -> pa.ChunkedArray:
    return (
        column.plain(start, min(start + Text.RUN_ROWS, column.rows))
        .cast("large_string")
        .fill_null("")
    )


def _digest(values: pa.ChunkedArray) -> bytes:
    whole = values.combine_chunks()
    _, offsets, data = whole.buffers()
    ends = np.frombuffer(offsets, np.int64)[whole.offset : whole.offset + len(whole) + 1]
    content = hashlib.sha256(np.diff(ends).astype("<i8").tobytes())
    content.update(memoryview(data or b"")[ends[0] : ends[-1]])
    return content.digest()[:16]
