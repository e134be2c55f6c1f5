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
    """One file, with the input's rows `start` to `stop`."""

    path: str
    size: int
    start: int
    stop: int
    keys: tuple[tuple[str, Any], ...] = ()  # the columns that its folders give, as in year=2026


@dataclass(frozen=True)
class Dataset:
    """A file, or a folder's files. `names` are the first file's columns."""

    path: str
    parts: tuple[Part, ...]
    names: tuple[str, ...]
    listing: folders.Listing | None = None
    model: str | None = None
    # No cursor outlives the opening that made it: the file may since have been replaced.
    opening: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)

    @property
    def rows(self) -> int:
        return self.parts[-1].stop

    def column(self, name: str) -> ParquetColumn:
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
        """Rows of columns in small pieces, each with its file and the number of its first row."""
        while start < stop:
            part = self.parts[bisect.bisect_right(self.parts, start, key=lambda part: part.stop)]
            with reading(part):
                cursor = _take_cursor((self.opening, part, columns), start)
                while start < min(stop, cursor.end):
                    count, values = cursor.next(start, stop)
                    yield part, start, values
                    start += count
            _leave_cursor(cursor, unfinished=start < cursor.end)


_Key = tuple[str, Part, tuple[str, ...]]


class _Cursor:
    """A forward reader of the row group that holds `row`. It has decoded `batch`, from row `at`."""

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
        self.at, self.end = ends[group : group + 2]
        chunks = column_chunks(file, group, stored)
        size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
        step = max(1, BATCH_BYTES * (self.end - self.at) // max(size, BATCH_BYTES))
        self.reader = file.iter_batches(step, [group], stored, use_threads=False)
        self.batch: Any = []

    def next(self, start: int, stop: int) -> tuple[int, list[pa.Array]]:
        import pyarrow as pa

        while self.at + len(self.batch) <= start:
            self.at += len(self.batch)
            batch = next(self.reader, None)
            if batch is None:
                raise ValueError("a row group has fewer rows than its footer says")
            self.batch = batch
        count = min(stop, self.end, self.at + len(self.batch)) - start
        return count, [
            pa.repeat(self.keys[name], count)
            if name in self.keys
            else _with_names(
                self.batch.column(name).slice(start - self.at, count), self.schema, name
            )
            for name in self.columns
        ]


def _with_names(values: pa.Array, schema: pa.Schema, column: str) -> pa.Array:
    """Hugging Face stores a ClassLabel as a number, and the classes' names in the schema."""
    import pyarrow as pa

    about = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    kind = (about.get("info", {}).get("features") or {}).get(column) or {}
    kind = kind[0] if isinstance(kind, list) else kind.get("feature", kind)
    several = pa.types.is_nested(values.type)
    if not isinstance(kind, dict) or kind.get("_type") != "ClassLabel":
        return values
    codes = values.flatten() if several else values
    if not pa.types.is_integer(codes.type):  # it was converted since, and the schema kept
        return values
    classes = pa.chunked_array([kind["names"]])
    names = from_codes(codes.fill_null(-1).to_numpy(), classes, column).combine_chunks()
    if not several:
        return names
    ends = np.r_[0, vectors.lengths(values).clip(0).cumsum()]
    return pa.LargeListArray.from_arrays(ends, names, mask=values.is_null())


_cursors: collections.deque[_Cursor] = collections.deque(maxlen=OPEN_CURSORS)
_lock = threading.Lock()


def _take_cursor(key: _Key, row: int) -> _Cursor:
    with _lock:
        behind = [c for c in _cursors if c.key == key and c.at <= row < c.end]
        if behind:
            nearest = max(behind, key=lambda cursor: cursor.at)
            _cursors.remove(nearest)
            return nearest
    return _Cursor(key, row)


def _leave_cursor(cursor: _Cursor, *, unfinished: bool) -> None:
    if unfinished:
        with _lock:
            _cursors.append(cursor)


def open_file(path: str) -> pq.ParquetFile:
    import pyarrow.parquet as pq

    fs, inner = files.filesystem(path)
    # Arrow buffers by itself. The file closes with the last reference to it.
    file = fs.open(inner, "rb", **({} if files.is_local(path) else {"cache_type": "none"}))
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
    try:
        with containers.blamed(part.path, "a Parquet table"):
            yield
    except InputError:
        if _size(part.path) != part.size:
            raise _changed(part) from None
        raise


def group_rows(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def column_chunks(file: pq.ParquetFile, group: int, columns: Collection[str]) -> list[Any]:
    wanted, chunks = set(columns), file.metadata.row_group(group)
    return [chunks.column(at) for at, p in enumerate(file.reader.column_paths) if p[0] in wanted]


def column_types(schema: pa.Schema, path: str, columns: Collection[str]) -> list[pa.DataType]:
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
    """Read the footer of each file, and return the files with their rows."""
    import pyarrow as pa

    path = location.path
    listing = location.listing(SUFFIXES)
    keys = [folders.partition(name) for name in listing.names] if listing else [{}]
    typed = {
        key: integers(pa.chunked_array([[of.get(key) for of in keys]], pa.string())).to_pylist()
        for key in dict.fromkeys(key for of in keys for key in of)
    }
    parts: list[Part] = []
    models: dict[bytes, str] = {}
    for at, name in enumerate(listing.paths if listing else [path]):
        with containers.blamed(name, "a Parquet table"):
            file = open_file(name)
            schema = file.schema_arrow
            start = parts[-1].stop if parts else 0
            stop = start + sum(group_rows(file))
            own = {key: values[at] for key, values in typed.items() if key not in schema.names}
            if not parts:
                names = (*schema.names, *own)
            models.setdefault((schema.metadata or {}).get(embedded.MODEL_KEY, b""), name)
            parts.append(Part(name, _size(name), start, stop, tuple(own.items())))
    made = [(model.decode(errors="replace"), name) for model, name in models.items() if model]
    if len(made) > 1:
        raise InputError(
            f"{made[0][1]} was embedded by {made[0][0]}, but {made[1][1]} by {made[1][0]}; embed "
            "all rows with one model"
        )
    return Dataset(path, tuple(parts), names, listing, made[0][0] if made else None)


def pandas_index(dataset: Dataset) -> str | range | None:
    """The column that holds the index of a table saved by pandas, or its range of numbers."""
    with reading(dataset.parts[0]):
        written = open_file(dataset.parts[0].path).schema_arrow.pandas_metadata or {}
        index = written.get("index_columns", [])
        if len(index) != 1 or isinstance(index[0], str):
            return index[0] if len(index) == 1 and index[0] in dataset.names else None
        numbers = range(index[0]["start"], index[0]["stop"], index[0]["step"])
    return numbers if len(numbers) == dataset.rows else None


@dataclass(frozen=True)
class ParquetColumn(Column):
    dataset: Dataset
    column: str
    kind: pa.DataType | None = None  # if it is set, every run of rows is read in this type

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
            elif pa.types.is_nested(values.type):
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
