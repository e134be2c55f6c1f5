"""Parquet files and folders, whose columns are read in runs of rows and in bounded memory."""

from __future__ import annotations

import bisect
import collections
import contextlib
import itertools
import json
import threading
import uuid
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import InputError, TemporaryError, some
from l1dist.io import embedded, folders, vectors
from l1dist.io.columns import Column, from_codes, integers, plain
from l1dist.io.format import Location
from l1dist.store import containers, files
from l1dist.store.model_identity import ModelIdentity, one_model

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

SUFFIXES = (".parquet", ".parq", ".pq", ".parquet.gzip", ".parquet.snappy", ".parquet.zstd")
# A row group can be gigabytes, so it is fetched and decoded about this much at a time.
BATCH_BYTES = 4 << 20
# Arrow cannot seek within a row group. So a process keeps this many readers where they stopped,
# and a later block goes on from there instead of decoding the group from its start. For a group
# of 64 blocks, that is about 20 times as fast.
OPEN_CURSORS = 8


@dataclass(frozen=True)
class Part:
    """One file of a dataset, which holds the dataset's rows from `start` up to `stop`."""

    path: str
    size: int  # in bytes, when the file was opened
    start: int
    stop: int
    keys: tuple[tuple[str, Any], ...] = ()  # the columns that its folders give, as in year=2026


@dataclass(frozen=True)
class Dataset:
    """A Parquet file, or the files of a folder, as one table."""

    path: str
    parts: tuple[Part, ...]
    names: tuple[str, ...]  # the columns of the first file
    listing: folders.Listing | None = None  # if it is a folder or a pattern
    model: ModelIdentity | None = None  # the embedding model that the files record
    # Differs each time the path is opened, so that no cursor is reused on a file that was replaced.
    opening: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)

    @property
    def rows(self) -> int:
        """The number of rows in all files."""
        return self.parts[-1].stop

    def column(self, name: str) -> ParquetColumn:
        """Return one column, without reading it yet."""
        return ParquetColumn(f'{self.path} column "{name}"', self.rows, self, name)

    def current_column(self, name: str) -> ParquetColumn:
        """Return the column from the files as they are now."""
        current = find(self.path)
        if current is None:
            raise InputError(f"{self.path} is no longer Parquet; write it again")
        return current.column(name)

    def batches(
        self, columns: tuple[str, ...], start: int, stop: int
    ) -> Iterator[tuple[Part, int, list[pa.Array]]]:
        """Yield a run of rows in small batches, each as its file, its first row and its values."""
        while start < stop:
            part = self.parts[bisect.bisect_right(self.parts, start, key=lambda part: part.stop)]
            with reading(part):
                cursor = _take_cursor((self.opening, part, columns), start)
                while start < min(stop, cursor.end):
                    count, values = cursor.next(start, stop)
                    yield part, start, values
                    start += count
            if start < cursor.end:
                _keep_cursor(cursor)


# What a cursor reads: the opening of the dataset, the file, and the columns.
_Key = tuple[str, Part, tuple[str, ...]]


class _Cursor:
    """Reads forward through the row group that holds `row`.

    `batch` is what it decoded last, and starts at the dataset's row `at`. The group stops at `end`.
    """

    def __init__(self, key: _Key, row: int) -> None:
        self.key = key
        _, part, self.columns = key
        file = open_file(part.path)
        self.schema = file.schema_arrow
        self.keys = dict(part.keys)
        stored = [name for name in self.columns if name not in self.keys]
        column_types(self.schema, part.path, stored)
        ends = list(itertools.accumulate(group_rows(file), initial=part.start))
        if ends[-1] != part.stop:
            raise _changed(part)
        group = bisect.bisect_right(ends, row) - 1
        self.at = ends[group]
        self.end = ends[group + 1]
        chunks = column_chunks(file, group, stored)
        size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
        batch_rows = max(1, BATCH_BYTES * (self.end - self.at) // max(size, BATCH_BYTES))
        self.reader = file.iter_batches(batch_rows, [group], stored, use_threads=False)
        self.batch: Any = []

    def next(self, start: int, stop: int) -> tuple[int, list[pa.Array]]:
        """Return how many rows it read from `start` towards `stop`, and each column's values."""
        while self.at + len(self.batch) <= start:
            self.at += len(self.batch)
            batch = next(self.reader, None)
            if batch is None:
                raise ValueError("a row group has fewer rows than its footer says")
            self.batch = batch
        count = min(stop, self.end, self.at + len(self.batch)) - start
        return count, [self._values(name, start, count) for name in self.columns]

    def _values(self, name: str, start: int, count: int) -> pa.Array:
        import pyarrow as pa

        if name in self.keys:
            return pa.repeat(self.keys[name], count)
        values = self.batch.column(name).slice(start - self.at, count)
        return _with_class_names(values, self.schema, name)


def _class_names(schema: pa.Schema, column: str) -> list[str] | None:
    """Return the names of a ClassLabel column of Hugging Face, or None for any other column."""
    metadata = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    features = metadata.get("info", {}).get("features") or {}
    feature = features.get(column) or {}
    # A column of lists describes its items in either of two ways.
    feature = feature[0] if isinstance(feature, list) else feature.get("feature", feature)
    if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
        return feature["names"]
    return None


def _with_class_names(values: pa.Array, schema: pa.Schema, column: str) -> pa.Array:
    """Return the values, with Hugging Face's numbers of classes replaced by their names."""
    import pyarrow as pa

    classes = _class_names(schema, column)
    if classes is None:
        return values
    holds_lists = pa.types.is_nested(values.type)
    codes = values.flatten() if holds_lists else values
    if not pa.types.is_integer(codes.type):  # it has been converted, but kept its old metadata
        return values
    names = from_codes(codes.fill_null(-1).to_numpy(), pa.chunked_array([classes]), column)
    if not holds_lists:
        return names.combine_chunks()
    offsets = np.r_[0, vectors.lengths(values).clip(0).cumsum()]
    return pa.LargeListArray.from_arrays(offsets, names.combine_chunks(), mask=values.is_null())


_cursors: collections.deque[_Cursor] = collections.deque(maxlen=OPEN_CURSORS)
_lock = threading.Lock()


def _take_cursor(key: _Key, row: int) -> _Cursor:
    """Return the kept cursor that is nearest before `row` in its row group, or a new one."""
    with _lock:
        behind = [c for c in _cursors if c.key == key and c.at <= row < c.end]
        if behind:
            nearest = max(behind, key=lambda cursor: cursor.at)
            _cursors.remove(nearest)
            return nearest
    return _Cursor(key, row)


def _keep_cursor(cursor: _Cursor) -> None:
    with _lock:
        _cursors.append(cursor)


def open_file(path: str) -> pq.ParquetFile:
    """Return a reader of the file that checks the checksums of its pages."""
    import pyarrow.parquet as pq

    fs, inner = files.filesystem(path)
    # Arrow buffers by itself. The file closes with the last reference to it.
    options = {} if files.is_local(path) else {"cache_type": "none"}
    file = fs.open(inner, "rb", **options)
    return pq.ParquetFile(
        file, buffer_size=BATCH_BYTES, pre_buffer=False, page_checksum_verification=True
    )


def _size(path: str) -> int:
    fs, inner = files.filesystem(path)
    return fs.size(inner)


def _changed(part: Part) -> TemporaryError:
    return TemporaryError(
        f"{part.path} changed while the job was reading it; run the same command again once it "
        "is no longer being written"
    )


@contextlib.contextmanager
def reading(part: Part) -> Iterator[None]:
    """Report an error in the block as damage to the file, or as a change if its size differs."""
    try:
        with containers.blamed(part.path, "a Parquet table"):
            yield
    except InputError:
        if _size(part.path) != part.size:
            raise _changed(part) from None
        raise


def group_rows(file: pq.ParquetFile) -> list[int]:
    """Return the number of rows in each row group."""
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def column_chunks(file: pq.ParquetFile, group: int, columns: Collection[str]) -> list[Any]:
    """Return the metadata of the chunks that hold `columns` in one row group."""
    wanted = set(columns)
    row_group = file.metadata.row_group(group)
    paths = file.reader.column_paths
    return [row_group.column(at) for at, path in enumerate(paths) if path[0] in wanted]


def column_types(schema: pa.Schema, path: str, columns: Collection[str]) -> list[pa.DataType]:
    """Return the type of each of `columns`, which the file must have exactly once."""
    for column in columns:
        count = len(schema.get_all_field_indices(column))
        if count != 1:
            found = f"{count} columns" if count else "no column"
            listed = some([f'"{field.name}" ({field.type})' for field in schema], 20)
            raise InputError(
                f'{path} has {found} "{column}": its columns are '
                f"{listed}; check the name, and that the folder holds only this table's files"
            )
    return [schema.field(column).type for column in columns]


def is_file(location: Location) -> bool:
    """Whether this is one Parquet file. A link into a cache of downloads loses its suffix."""
    if location.is_file_called(*SUFFIXES):
        return True
    return location.head.startswith(b"PAR1") and b"\0" in location.head


def is_dataset(location: Location) -> bool:
    """Whether this is a Parquet file, a folder of them, or a pattern that matches some."""
    return is_file(location) or location.listing(SUFFIXES) is not None


def find(path: str) -> Dataset | None:
    """Return the dataset at `path`, or None if that is no Parquet."""
    location = Location(path)
    return open_dataset(location) if is_dataset(location) else None


def open_dataset(location: Location) -> Dataset:
    """Read the footer of each file, and return the files as one table."""
    listing = location.listing(SUFFIXES)
    paths = listing.paths if listing else [location.path]
    partitions = _partition_columns(listing) if listing else {}
    parts: list[Part] = []
    models: dict[str, ModelIdentity | None] = {}
    start = 0
    for number, path in enumerate(paths):
        with containers.blamed(path, "a Parquet table"):
            file = open_file(path)
            schema = file.schema_arrow
            stop = start + sum(group_rows(file))
            keys = {
                key: values[number] for key, values in partitions.items() if key not in schema.names
            }
            parts.append(Part(path, _size(path), start, stop, tuple(keys.items())))
            models[path] = embedded.model_of(schema)
        if number == 0:
            names = (*schema.names, *keys)
        start = stop
    return Dataset(location.path, tuple(parts), names, listing, one_model(models))


def _partition_columns(listing: folders.Listing) -> dict[str, list[Any]]:
    """Return the columns that folders such as year=2026 give, with a value for each file."""
    import pyarrow as pa

    partitions = [folders.partition(name) for name in listing.names]
    columns = {}
    for key in dict.fromkeys(itertools.chain.from_iterable(partitions)):
        texts = [partition.get(key) for partition in partitions]
        columns[key] = integers(pa.chunked_array([texts], pa.string())).to_pylist()
    return columns


def holds_bytes(kind: pa.DataType) -> bool:
    import pyarrow as pa

    return kind in (pa.binary(), pa.large_binary()) or pa.types.is_fixed_size_binary(kind)


def pandas_index(dataset: Dataset) -> str | range | None:
    """Return the index of a table that pandas saved: its column's name, its range, or None."""
    with reading(dataset.parts[0]):
        metadata = open_file(dataset.parts[0].path).schema_arrow.pandas_metadata or {}
        levels = metadata.get("index_columns", [])
        if len(levels) != 1:
            return None
        index = levels[0]
        if isinstance(index, str):
            return index if index in dataset.names else None
        numbers = range(index["start"], index["stop"], index["step"])
    return numbers if len(numbers) == dataset.rows else None


@dataclass(frozen=True)
class ParquetColumn(Column):
    """One column of a dataset. Its files may store it in different types."""

    dataset: Dataset
    column: str
    kind: pa.DataType | None = None  # if it is set, every run of rows is read in this type
    keeps_bytes: bool = False  # whether bytes stay as they are, and are not read as text

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        whole = self._joined(list(self._pieces(start, stop)))
        return whole if self.kind is None else whole.cast(self.kind)

    def in_one_type(self) -> ParquetColumn:
        """Read the column through, and return it with the type that holds all of its rows."""
        examples = {}
        for path, values in self._pieces(0, self.rows):
            examples[values.type] = (path, values.slice(0, 0))
        return replace(self, kind=self._joined(list(examples.values())).type)

    def _pieces(self, start: int, stop: int) -> Iterator[tuple[str, pa.ChunkedArray]]:
        """Yield the rows in pieces, each with the path of its file."""
        import pyarrow as pa

        for part, _, (values,) in self.dataset.batches((self.column,), start, stop):
            if values.null_count == len(values):  # its type is whatever the writer guessed
                yield part.path, pa.chunked_array([pa.nulls(len(values))])
            elif pa.types.is_nested(values.type) or (self.keeps_bytes and holds_bytes(values.type)):
                yield part.path, pa.chunked_array([values])
            else:
                yield part.path, plain(pa.chunked_array([values]), self.name)

    def _joined(self, pieces: list[tuple[str, pa.ChunkedArray]]) -> pa.ChunkedArray:
        import pyarrow as pa

        tables = [pa.table({"": pa.nulls(0)})]
        tables += [pa.table({"": values}) for _, values in pieces]
        try:  # pandas stores integers as floats in just those files in which some are missing
            whole = pa.concat_tables(tables, promote_options="permissive").column(0)
        except pa.ArrowException:
            paths = {values.type: path for path, values in pieces}
            found = " but ".join(f"{kind} in {path}" for kind, path in paths.items())
            raise InputError(f"{self.name} holds {found}; write all files with one type") from None
        if pa.types.is_null(whole.type):
            return whole.cast(self.kind or pa.large_string())
        return whole
