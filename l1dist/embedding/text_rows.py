"""A copy of the table of texts, which cannot change under the job, and the key of each text."""

import contextlib
import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from l1dist.embedding.text_table import TextTable
from l1dist.errors import InputError
from l1dist.io import embedded
from l1dist.io.columns import plain

KEY = np.dtype("S16")
EMPTY_KEY = b""


def stripped_texts(column: pa.Array | pa.ChunkedArray, name: str) -> list[str]:
    """Return a column as the texts that are embedded. `name` is for messages."""
    chunks = column if isinstance(column, pa.ChunkedArray) else pa.chunked_array([column])
    values = plain(chunks, name).cast(pa.large_string()).fill_null("")
    return [text.strip() for text in values.to_pylist()]


def keys_of(texts: Iterable[str]) -> np.ndarray:
    """Return the hash of each text, by which its vector is found."""
    digests = [
        hashlib.blake2b(text.encode(), digest_size=KEY.itemsize).digest() if text else EMPTY_KEY
        for text in texts
    ]
    return np.array(digests, KEY)


@dataclass(frozen=True)
class TextRows:
    path: str  # of the copy, which is a local file of Arrow batches
    schema: pa.Schema
    text: str  # the column of the texts
    keys: np.ndarray  # of the distinct texts, sorted, and without that of the empty text
    key_of_row: np.ndarray  # each row's position in `keys`, or −1 if its text is empty
    fingerprint: str  # of all rows and columns

    @classmethod
    def copy(cls, source: TextTable, path: str) -> "TextRows":
        """Copy a table to the local file `path`."""
        where = f'{source.name} column "{source.text}"'
        parts = source.parts()
        if not source.table.typed:
            parts = _without_spacers(parts, source.text, f"{path}.all")
        schema = _write(parts, path)
        of_batches = [keys_of(stripped_texts(batch[source.text], where)) for batch in _read(path)]
        row_keys = np.concatenate([np.array([EMPTY_KEY], KEY), *of_batches])
        keys, positions = np.unique(row_keys, return_inverse=True)  # the empty key sorts first
        if len(keys) == 1:
            raise InputError(f"{where} holds no text; name the one with the texts in --text")
        with open(path, "rb") as file:
            fingerprint = hashlib.file_digest(file, "sha256").hexdigest()
        return cls(path, schema, source.text, keys[1:], positions[1:] - 1, fingerprint)

    def __len__(self) -> int:
        return len(self.key_of_row)

    @property
    def empty(self) -> int:
        """How many rows have no text."""
        return int((self.key_of_row < 0).sum())

    def batches(self) -> Iterator[tuple[pa.RecordBatch, slice]]:
        """Yield the rows in batches, each with its place among all rows."""
        start = 0
        for batch in _read(self.path):
            yield batch, slice(start, start + len(batch))
            start += len(batch)

    def texts(self, wanted: np.ndarray) -> Iterator[str]:
        """Yield once, in the order of the rows, each text whose key the mask `wanted` marks."""
        first_rows = np.full(len(self.keys) + 1, len(self))  # the last is the empty text's
        np.minimum.at(first_rows, self.key_of_row, np.arange(len(self)))
        is_taken = np.zeros(len(self), bool)
        is_taken[first_rows[:-1][wanted]] = True
        for batch, rows in self.batches():
            if is_taken[rows].any():
                column = plain(pa.chunked_array([batch[self.text]]), self.path)
                yield from stripped_texts(column.filter(is_taken[rows]), self.path)

    def sample(self, count: int) -> list[str]:
        """Return up to `count` distinct texts. Their hashes choose them, so they are random."""
        return list(self.texts(np.arange(len(self.keys)) < count))


def _write(parts: Iterable[pa.Table], path: str) -> pa.Schema:
    """Write at least one part to a file, and return the parts' schema."""
    writer = None
    with contextlib.ExitStack() as stack:
        for part in parts:
            if writer is None:
                writer = stack.enter_context(pa.ipc.new_stream(path, part.schema))
            writer.write_table(part.combine_chunks(), embedded.GROUP_ROWS)
    return part.schema


def _read(path: str) -> Iterator[pa.RecordBatch]:
    with pa.OSFile(path) as file:
        yield from pa.ipc.open_stream(file)


def _without_spacers(parts: Iterable[pa.Table], text: str, path: str) -> Iterator[pa.Table]:
    """Yield the rows of a CSV file or a workbook, by way of a file at `path`.

    A row of empty cells is a row without text, and keeps the numbers of the rows below it true.
    But if another column names each of the other rows, as ids do, such a row is only a spacer.
    """
    schema = _write(parts, path)
    masks = [_has_cells(batch) for batch in _read(path)]
    others = [name for name in schema.names if name != text]
    has_empty_rows = not all(mask.all() for mask in masks)
    has_spacers = has_empty_rows and any(_holds_ids(path, name, masks) for name in others)
    if not masks:
        yield schema.empty_table()
    for batch, mask in zip(_read(path), masks, strict=True):
        yield pa.Table.from_batches([batch.filter(mask) if has_spacers else batch])


def _has_cells(batch: pa.RecordBatch) -> np.ndarray:
    """Return for each row whether any of its cells is filled."""
    return np.any([np.asarray(pc.not_equal(column, "")) for column in batch.columns], axis=0)


def _holds_ids(path: str, column: str, masks: list[np.ndarray]) -> bool:
    """Return whether the rows that `masks` mark all have a value of their own in a column."""
    cells = [batch[column].filter(mask) for batch, mask in zip(_read(path), masks, strict=True)]
    values = pa.chunked_array(cells)
    return pc.index(values, "").as_py() < 0 and len(values.unique()) == len(values)
