"""Parquet files and folders: vectors, and columns of ids, labels and text."""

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
from l1dist.io import embedded, features, folders, vectors
from l1dist.io.columns import Column, from_codes, integers, plain
from l1dist.io.features import Features
from l1dist.store import arrays, containers, files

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

    def batches(
        self, columns: tuple[str, ...], start: int, stop: int
    ) -> Iterator[tuple[Part, int, list[pa.Array]]]:
        """Rows of columns in small pieces, each with its file and the number of its first row."""
        while start < stop:
            part = self.parts[bisect.bisect_right(self.parts, start, key=lambda part: part.stop)]
            with _reading(part):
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
        _, part, self.columns = self.key = key
        file = _open(part.path)
        self.schema, self.keys = file.schema_arrow, dict(part.keys)
        stored = [name for name in self.columns if name not in self.keys]
        _types(self.schema, part.path, stored)
        ends = list(itertools.accumulate(_group_rows(file), initial=part.start))
        if ends[-1] != part.stop:
            raise _changed(part)
        group = bisect.bisect_right(ends, row) - 1
        self.at, self.end = ends[group : group + 2]
        chunks = _chunks(file, group, stored)
        size = sum(max(chunk.total_uncompressed_size, 4 * chunk.num_values) for chunk in chunks)
        step = max(1, BATCH_BYTES * (self.end - self.at) // max(size, BATCH_BYTES))
        self.reader = file.iter_batches(step, [group], stored, use_threads=False)
        self.batch: Any = []

    def next(self, start: int, stop: int) -> tuple[int, list[pa.Array]]:
        import pyarrow as pa

        while self.at + len(self.batch) <= start:
            self.at += len(self.batch)
            if (batch := next(self.reader, None)) is None:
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
        if behind := [c for c in _cursors if c.key == key and c.at <= row < c.end]:
            _cursors.remove(nearest := max(behind, key=lambda cursor: cursor.at))
            return nearest
    return _Cursor(key, row)


def _leave_cursor(cursor: _Cursor, *, unfinished: bool) -> None:
    if unfinished:
        with _lock:
            _cursors.append(cursor)


def _open(path: str) -> pq.ParquetFile:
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
def _reading(part: Part) -> Iterator[None]:
    try:
        with containers.blamed(part.path, "a Parquet table"):
            yield
    except InputError:
        if _size(part.path) != part.size:
            raise _changed(part) from None
        raise


def _group_rows(file: pq.ParquetFile) -> list[int]:
    return [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]


def _chunks(file: pq.ParquetFile, group: int, columns: Collection[str]) -> list[Any]:
    wanted, chunks = set(columns), file.metadata.row_group(group)
    return [chunks.column(at) for at, p in enumerate(file.reader.column_paths) if p[0] in wanted]


def _types(schema: pa.Schema, path: str, columns: Collection[str]) -> list[pa.DataType]:
    for column in columns:
        if (count := len(schema.get_all_field_indices(column))) != 1:
            listed = some([f'"{field.name}" ({field.type})' for field in schema], 20)
            raise InputError(
                f'{path} has {count or "no"} column{"s" * bool(count)} "{column}": its columns are '
                f"{listed}; check the name, and that the folder holds only this table's files"
            )
    return [schema.field(column).type for column in columns]


def find(path: str) -> Dataset | None:
    """The dataset at `path`, if that is a Parquet file, a folder of them or a pattern."""
    import pyarrow as pa

    listing = None
    # An empty key may only mark a folder.
    if files.is_file(path) and (_size(path) or not files.names(path)):
        # Local paths are resolved, and a link into a cache of downloads loses its suffix.
        named = path.lower().split("?")[0].endswith(SUFFIXES)
        head = b"" if named else files.read(path, 0, 64)
        if not (named or (head.startswith(b"PAR1") and b"\0" in head)):
            return None
    elif (
        arrays.is_node(path)
        or containers.member(path)
        or not (listing := folders.listing(path, SUFFIXES))
    ):
        return None
    keys = [folders.partition(name) for name in listing.names] if listing else [{}]
    typed = {
        key: integers(pa.chunked_array([[of.get(key) for of in keys]], pa.string())).to_pylist()
        for key in dict.fromkeys(key for of in keys for key in of)
    }
    parts: list[Part] = []
    models: dict[bytes, str] = {}
    for at, name in enumerate(listing.paths if listing else [path]):
        with containers.blamed(name, "a Parquet table"):
            file, start = _open(name), parts[-1].stop if parts else 0
            schema, stop = file.schema_arrow, start + sum(_group_rows(file))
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
    with _reading(dataset.parts[0]):
        written = _open(dataset.parts[0].path).schema_arrow.pandas_metadata or {}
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


@dataclass(frozen=True)
class ParquetFeatures(Features):
    """The rows are the `table`'s one column of vectors or, if they have `names`, those columns."""

    columns: tuple[str, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        X = np.empty((stop - start, self.shape[1]), self.dtype)
        for part, row, values in self.table.batches(self.columns, start, stop):
            X[row - start : row - start + len(values[0])] = self._block(part, row, values)
        return X

    def _block(self, part: Part, row: int, values: list[pa.Array]) -> np.ndarray:
        def place(rows: np.ndarray) -> str:
            return f"rows {some((rows + row - part.start).tolist())}"

        width = 0 if self.names else self.shape[1]
        return vectors.block(values, self.columns, part.path, width, place)


def open_features(
    dataset: Dataset, wanted: str | None, taken: Collection[str] = ()
) -> ParquetFeatures:
    """Reads the footers and the first rows. Footers count values, so most faults show here."""
    if not dataset.rows:
        raise InputError(f"{dataset.path} has no rows; check that it was written to the end")
    filled = [part for part in dataset.parts if part.stop > part.start]
    if wanted is None and dataset.model and "embedding" in dataset.names:
        wanted = "embedding"
    with _reading(filled[0]):
        sample = _sample(_open(filled[0].path), wanted)
        index = (sample.schema.pandas_metadata or {}).get("index_columns", [])
        choice = vectors.choose(sample, dataset.path, wanted, [*taken, *index])
    beside = dataset.listing.others if dataset.listing and not (choice.width or wanted) else ()
    if batches := [name for name in beside if name.endswith(".npy")]:
        raise InputError(
            f"{dataset.path} holds both tables and arrays, such as {batches[0]}; name the files of "
            f"its rows, as in '{dataset.path}/*.npy'"
        )
    columns = tuple(sample.column_names[at] for at in choice.columns)
    types, groups, uneven = set(), [], []
    for part in filled:
        with _reading(part):
            file = _open(part.path)
            kinds, sizes = _types(file.schema_arrow, part.path, columns), _group_rows(file)
            starts = itertools.accumulate(sizes, initial=part.start)
            for group, (start, size) in enumerate(zip(starts, sizes, strict=False)):
                counted = choice.width and hasattr(kinds[0], "value_type")
                if counted and _chunks(file, group, columns)[0].num_values != size * choice.width:
                    uneven.append((start, start + size))
        for name, kind in zip(columns, kinds, strict=True):
            if (
                dtype := (vectors.value_type if choice.width else vectors.number_type)(kind)
            ) is None:
                raise InputError(
                    f'{part.path} column "{name}" holds {kind}, unlike {filled[0].path}; write all '
                    "files with one type"
                )
            types.add(dtype)
        groups += [size for size in sizes if size]
    width, listing = choice.width or len(columns), dataset.listing
    # Blocks follow the row groups if those are equal and small enough to be tasks.
    aligned = len(set(groups[:-1])) <= 1 and groups[0] * width * 4 <= 2 * features.BLOCK_BYTES
    rows = ParquetFeatures(
        dataset.path,
        (dataset.rows, width),
        np.result_type(*types),
        groups[0] if aligned else 1,
        columns,
        names=None if choice.width else columns,
        model=dataset.model,
        table=dataset,
        notes=(*choice.notes, *(listing.warnings() if listing else ())),
        doubts=tuple(listing.doubts() if listing else ()),
    )
    for start, stop in uneven[:1]:
        for at in range(start, stop, rows.block_rows):
            rows.read(at, min(at + rows.block_rows, stop))  # which names the rows at fault
    return rows


def _sample(file: pq.ParquetFile, wanted: str | None) -> pa.Table:
    """The first rows of the columns that could hold features. The others are left null."""
    import pyarrow as pa

    schema = file.schema_arrow
    asked = [schema.field(at) for at in schema.get_all_field_indices(wanted or "")] or schema
    read = [f.name for f in asked if vectors.value_type(f.type) or vectors.number_type(f.type)]
    first = next(file.iter_batches(vectors.SAMPLE_ROWS, columns=read, use_threads=False))
    found = dict(zip(first.column_names, first.columns, strict=True))
    columns = [found.get(f.name, pa.nulls(len(first), f.type)) for f in schema]
    return pa.table(columns, schema.names, metadata=schema.metadata)
