"""The user's table of texts, opened and checked."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from l1dist.embedding import pandas_metadata
from l1dist.errors import InputError, some
from l1dist.io import embedded, folders, frames, parquet
from l1dist.io.table_reader import Table, named, open_table


@dataclass(frozen=True)
class TextTable:
    table: Table  # it keeps the rows whose cells are all empty
    text: str  # the column of the texts, as the header spells it

    @classmethod
    def open(cls, name: str, column: str, held: Any = None) -> "TextTable":
        """Open the table at the path `name`, or the frame `held`, with its texts in `column`."""
        if hasattr(held, "to_arrow") or isinstance(held, pa.Table):
            # Their own conversions to pandas would round long integers beside a missing value.
            held = frames.to_arrow(held).to_pandas(integer_object_nulls=True)
        table = open_table(name, [column], held=held, for_copy=True)
        position = table.position(column, "name the one with the texts in --text")
        header = table.header
        twice = sorted({repr(other) for other in header if header.count(other) > 1})
        if twice:
            raise InputError(f"{name} has several columns called {some(twice)}; rename all but one")
        if named(header, embedded.COLUMN):
            raise InputError(
                f'{name} has a column "{embedded.COLUMN}" already; rename or remove it'
            )
        return cls(table, header[position])

    @property
    def name(self) -> str:
        return self.table.name

    @property
    def doubts(self) -> list[tuple[str, str]]:
        """The checks that a folder of files fails, each with its message."""
        return self._listing.doubts() if self._listing else []

    @property
    def warnings(self) -> list[str]:
        return self._listing.warnings() if self._listing else []

    @property
    def _listing(self) -> folders.Listing | None:
        source = self.table.source
        return source.listing if isinstance(source, parquet.Dataset) else None

    def parts(self) -> Iterator[pa.Table]:
        """Yield all rows and columns in at least one part, each with pandas' index if any."""
        table = self.table
        if hasattr(table.source, "iloc"):
            yield pandas_metadata.frame_with_index(table.source)
            return
        schema = None
        for cells in table.batches(range(len(table.header))):
            part = pa.table(cells.columns, table.header)
            if schema is None:
                schema = part.schema.with_metadata(
                    pandas_metadata.of_file(table, part.schema) or {}
                )
            yield part.replace_schema_metadata(schema.metadata or None)
