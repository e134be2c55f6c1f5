"""A table of texts as the rows of a job: before its vectors exist, and afterwards."""

import contextlib
import os
import tempfile
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from l1dist.embedding.encoder import Encoder
from l1dist.embedding.text_rows import TextRows
from l1dist.embedding.text_table import TextTable
from l1dist.io import formats, parquet
from l1dist.io.columns import Column, typed_cells
from l1dist.io.features import Features, InputTable
from l1dist.io.format import Location
from l1dist.io.formats import parquet_tables
from l1dist.io.in_memory import HeldColumn


class NotEmbeddedError(Exception):
    """Something asked for vectors that do not exist yet."""


@dataclass(frozen=True)
class RowsToCome(Features):
    """Rows of which all is known but the values of their vectors."""

    def read(self, start: int, stop: int) -> np.ndarray:
        raise NotEmbeddedError


@dataclass(frozen=True)
class CopiedTable:
    """A Parquet copy of the user's table. Messages name the original."""

    path: str  # of the original
    copy: InputTable
    untyped: frozenset[str]  # the columns that get their types as those of a CSV do

    @classmethod
    def of(cls, source: TextTable, copy: InputTable, kept: Collection[str]) -> "CopiedTable":
        untyped = set() if source.table.typed else set(kept) - {source.text}
        return cls(source.name, copy, frozenset(untyped))

    @property
    def names(self) -> tuple[str, ...]:
        return self.copy.names

    def column(self, name: str) -> Column:
        return self._as_original(name, self.copy.column(name))

    def current_column(self, name: str) -> Column:
        return self._as_original(name, self.copy.current_column(name))

    def _as_original(self, name: str, column: Column) -> Column:
        described = f'{self.path} column "{name}"'
        if name in self.untyped:
            return HeldColumn(described, column.rows, typed_cells(column.plain()))
        return replace(column, name=described)


@contextlib.contextmanager
def rows_to_come(source: TextTable, encoder: Encoder, kept: Collection[str]) -> Iterator[Features]:
    """Yield the rows as they will be once they are embedded, though their vectors cannot be read.

    Their other columns can, until the block ends.
    """
    with tempfile.TemporaryDirectory() as folder:
        rows = TextRows.copy(source, os.path.join(folder, "rows"))
        path = os.path.join(folder, "rows.parquet")
        with pq.ParquetWriter(path, rows.schema) as writer:
            for batch, _ in rows.batches():
                writer.write_table(pa.Table.from_batches([batch]))
        dataset = parquet.open_dataset(Location(path))
        yield RowsToCome(
            source.name,
            (len(rows), encoder.width),
            np.dtype(np.float32),
            chunk_rows=1,
            model=encoder.identity,
            table=CopiedTable.of(source, dataset, kept),
            open_index=partial(parquet_tables.open_index, dataset),
        )


def embedded_rows(source: TextTable, path: str, kept: Collection[str]) -> Features:
    """Return the rows of the file `path`, to which `source` has been embedded."""
    rows = formats.open_features(path)
    assert isinstance(rows, Features)
    assert rows.table is not None
    return replace(rows, table=CopiedTable.of(source, rows.table, kept))
