"""Parquet files and folders: a list column of vectors, and columns of ids, labels and text."""

from __future__ import annotations

import bisect
import collections
import contextlib
import itertools
import os
import threading
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import InputError, TemporaryError, some
from l1dist.io import features
from l1dist.io.columns import Column, plain
from l1dist.io.features import Features
from l1dist.store import arrays, containers, files

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

SUFFIXES = (".parquet", ".parq", ".pq")
# A row group can be gigabytes, so it is fetched and decoded about this much at a time.
BATCH_BYTES = 4 << 20
# Arrow cannot seek within a row group. So a process keeps this many readers where they stopped,
# and a later block goes on from there instead of decoding the group from its start.
OPEN_CURSORS = 8


@dataclass(frozen=True)
class Part:
    """One file, with the input's rows `start` to `stop`."""

    path: str
    size: int
    start: int
    stop: int


@dataclass(frozen=True)
class Dataset:
    """A file, or a folder's files in name order. `names` are the first file's columns."""

    path: str
    parts: tuple[Part, ...]
    names: tuple[str, ...]
    notes: tuple[str, ...] = ()
    model: str | None = None
    # No cursor outlives the opening that made it: the file may since have been replaced.
    opening: str = field(default_factory=lambda: uuid.uuid4().hex, compare=False)

    @property
    def rows(self) -> int:
        return self.parts[-1].stop

    def column(self, name: str) -> ParquetColumn:
        return ParquetColumn(f'{self.path} column "{name}"', self.rows, self, name)

    def batches(self, column: str, start: int, stop: int) -> Iterator[tuple[Part, int, pa.Array]]:
        """Rows of a column in small pieces, each with its file and the number of its first row."""
        while start < stop:
            part = self.parts[bisect.bisect_right(self.parts, start, key=lambda part: part.stop)]
            with _reading(part):
                cursor = _take_cursor((self.opening, part, column), start)
                while start < min(stop, cursor.end):
                    values = cursor.next(start, stop)
                    yield part, start, values
                    start += len(values)
            _leave_cursor(cursor, unfinished=start < cursor.end)


class _Cursor:
    """A forward reader of the row group that holds `row`. It has decoded `batch`, from row `at`."""

    def __init__(self, key: tuple[str, Part, str], row: int) -> None:
        _, part, self.column = self.key = key
        file = _open(part.path)
        _field(file, part.path, self.column)
        ends = list(itertools.accumulate(_group_rows(file), initial=part.start))
        if ends[-1] != part.stop:
            raise _changed(part)
        group = bisect.bisect_right(ends, row) - 1
        self.at, self.end = ends[group : group + 2]
        chunk = _chunk(file, group, self.column)
        size = max(chunk.total_uncompressed_size, 4 * chunk.num_values, 1)
        step = max(1, BATCH_BYTES * (self.end - self.at) // size)
        self.reader = file.iter_batches(step, [group], [self.column], use_threads=False)
        self.batch: Any = []

    def next(self, start: int, stop: int) -> pa.Array:
        while self.at + len(self.batch) <= start:
            self.at += len(self.batch)
            if (batch := next(self.reader, None)) is None:
                raise ValueError("a row group has fewer rows than its footer says")
            self.batch = batch.column(self.column)
        return self.batch.slice(start - self.at, min(stop, self.end) - start)


_cursors: collections.deque[_Cursor] = collections.deque(maxlen=OPEN_CURSORS)
_lock = threading.Lock()


def _take_cursor(key: tuple[str, Part, str], row: int) -> _Cursor:
    with _lock:
        if behind := [c for c in _cursors if c.key == key and c.at <= row < c.end]:
            _cursors.remove(nearest := max(behind, key=lambda cursor: cursor.at))
            return nearest
    return _Cursor(key, row)


def _leave_cursor(cursor: _Cursor, *, unfinished: bool) -> None:
    if unfinished:
        with _lock:
            _cursors.append(cursor)


def _drop_cursors(dataset: Dataset) -> None:
    with _lock:
        for cursor in [cursor for cursor in _cursors if cursor.key[0] == dataset.opening]:
            _cursors.remove(cursor)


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


def _chunk(file: pq.ParquetFile, group: int, column: str) -> Any:
    leaf = [path[0] for path in file.reader.column_paths].index(column)
    return file.metadata.row_group(group).column(leaf)


def _field(file: pq.ParquetFile, path: str, column: str) -> pa.DataType:
    schema = file.schema_arrow
    if (count := schema.names.count(column)) != 1:
        raise InputError(
            f'{path} has {count or "no"} column{"s" * bool(count)} "{column}": its columns are '
            f"{_listed(schema)}; check the name, and that the folder holds only this table's files"
        )
    return schema.field(column).type


def _listed(schema: pa.Schema) -> str:
    return some([f'"{column.name}" ({column.type})' for column in schema], 20)


def find(path: str) -> Dataset | None:
    """The dataset at `path`, if that is a Parquet file or a folder of them."""
    named = path.lower().split("?")[0].endswith(SUFFIXES)
    notes: list[str] = []
    if files.is_file(path):
        # Local paths are resolved, and a link into a cache of downloads loses its suffix.
        head = b"" if named else files.read(path, 0, 64)
        paths = [path] if named or (head.startswith(b"PAR1") and b"\0" in head) else []
    elif arrays.is_node(path) or containers.member(path):
        return None
    else:
        paths, notes = _folder(path, named=named)
    if not paths:
        return None
    parts: list[Part] = []
    for name in paths:
        with containers.blamed(name, "a Parquet table"):
            file, start = _open(name), parts[-1].stop if parts else 0
            if not parts:
                names = tuple(file.schema_arrow.names)
                model = (file.schema_arrow.metadata or {}).get(b"l1dist.model", b"").decode()
            parts.append(Part(name, _size(name), start, start + sum(_group_rows(file))))
    return Dataset(path, tuple(parts), names, tuple(notes), model or None)


def _folder(path: str, *, named: bool) -> tuple[list[str], list[str]]:
    """The data files, also in `key=value` folders, and warnings. Markers start with _ or a dot."""
    top = files.names(path)
    if not (top and (named or any(n.lower().endswith(SUFFIXES) or "=" in n for n in top))):
        return [], []
    if "_delta_log" in top:
        raise InputError(
            f"{path} is a Delta table, whose folder also keeps deleted rows; write its current "
            "rows to plain Parquet"
        )
    found = sorted(n for n in files.walk(path) if all(p[0] not in "_." for p in n.split("/")))
    data = [name for name in found if name.lower().endswith(SUFFIXES)]
    if named and not data:  # Hive and Trino give their files no suffix
        data = [name for name in found if not os.path.splitext(name)[1]]
    if named and not data:
        raise InputError(f"{path} holds no Parquet files; check that it was written to the end")
    others = sorted(set(found) - set(data))
    notes = [f"{path} also holds {some(others)}, which were skipped: they do not end in .parquet"]
    return [files.join(path, name) for name in data], notes if others else []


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

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        import pyarrow as pa

        batches = self.dataset.batches(self.column, start, stop)
        pieces = [(part, plain(pa.chunked_array([v]), self.name)) for part, _, v in batches]
        typed = [(part, v.type) for part, v in pieces if v.null_count < len(v)]
        kind = typed[0][1] if typed else pa.large_string()
        for part, other in typed:
            if other == kind:
                continue
            # pandas stores integers as floats in just those files in which some are missing.
            if not all(pa.types.is_integer(t) or pa.types.is_floating(t) for t in (kind, other)):
                raise InputError(
                    f"{self.name} holds {kind} in {typed[0][0].path} but {other} in {part.path}; "
                    "write all files with one type"
                )
            kind = pa.float64() if any(map(pa.types.is_floating, (kind, other))) else pa.int64()
        with containers.blamed(self.name, f"one column of {kind}"):
            return pa.chunked_array([c for _, v in pieces for c in v.cast(kind).chunks], kind)


@dataclass(frozen=True)
class ParquetFeatures(Features):
    dataset: Dataset
    column: str

    def read(self, start: int, stop: int) -> np.ndarray:
        X = np.empty((stop - start, self.shape[1]), self.dtype)
        for part, row, vectors in self.dataset.batches(self.column, start, stop):
            values = _storage(vectors).flatten()
            if (_lengths(vectors) != self.shape[1]).any():
                raise _uneven(self.dataset, self.column, part, row, self.shape[1])
            if values.null_count:
                holes = row + np.unique(np.flatnonzero(values.is_null()) // self.shape[1])
                raise InputError(
                    f'{part.path} has null or NaN inside the vectors of "{self.column}", in rows '
                    f"{some((holes - part.start).tolist())}; remove or repair those rows"
                )
            block = values.to_numpy(zero_copy_only=False).reshape(len(vectors), -1)
            X[row - start : row - start + len(block)] = block
        return X

    def warnings(self) -> list[str]:
        return list(self.dataset.notes)


def _storage(vectors: pa.Array) -> pa.Array:
    return getattr(vectors, "storage", vectors)  # of a tensor, or another extension type


def _lengths(vectors: pa.Array) -> np.ndarray:
    """−1 for a null vector."""
    import pyarrow.compute as pc

    return pc.list_value_length(_storage(vectors)).fill_null(-1).to_numpy()


def _value_type(kind: pa.DataType) -> np.dtype | None:
    """The type of the numbers, if `kind` is any list of them."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if not (pa.types.is_nested(kind) and hasattr(kind, "value_type")):
        return None
    numeric = (pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean)
    if not any(test(kind.value_type) for test in numeric):
        return None
    return pa.array([], kind.value_type).to_numpy(zero_copy_only=False).dtype


def _vector_column(file: pq.ParquetFile, path: str) -> str:
    lists = [column.name for column in file.schema_arrow if _value_type(column.type) is not None]
    if len(lists) > 1:
        raise InputError(
            f"{path} has {len(lists)} list columns of numbers, {some(list(map(repr, lists)))}; "
            "choose one with --vector-column"
        )
    if not lists:
        raise InputError(
            f"{path} has no column that holds a list of numbers in each row: its columns are "
            f"{_listed(file.schema_arrow)}; store each row's vector in one list column"
        )
    return lists[0]


def open_features(dataset: Dataset, column: str | None) -> ParquetFeatures:
    """Reads the footers and the first vectors. Footers count values, so most faults show here."""
    if not dataset.rows:
        raise InputError(f"{dataset.path} has no rows; check that it was written to the end")
    types, groups, width = set(), [], 0
    for part in (part for part in dataset.parts if part.stop > part.start):
        with _reading(part):
            file = _open(part.path)
            column = column or _vector_column(file, part.path)
            kind, sizes = _field(file, part.path, column), _group_rows(file)
            counts = [_chunk(file, group, column).num_values for group in range(len(sizes))]
        if (dtype := _value_type(kind)) is None:
            raise InputError(
                f'{part.path} column "{column}" holds {kind}, not lists of numbers; convert it, '
                "or name another with --vector-column"
            )
        if not width:
            lengths = np.concatenate(
                [_lengths(v) for *_, v in dataset.batches(column, 0, min(part.stop, 100))]
            )
            _drop_cursors(dataset)  # this process may never read on
            width = int(np.bincount(lengths[lengths > 0], minlength=2)[1:].argmax()) + 1
        starts = itertools.accumulate(sizes, initial=part.start)
        for start, size, count in zip(starts, sizes, counts, strict=False):
            if count != size * width:
                raise _uneven(dataset, column, part, start, width)
        types.add(dtype)
        groups += [size for size in sizes if size]
    assert column is not None
    dtype = np.result_type(*types)
    # Blocks follow the row groups if those are equal and small enough to be tasks.
    aligned = len(set(groups[:-1])) <= 1 and groups[0] * width * 4 <= 2 * features.BLOCK_BYTES
    chunk_rows = groups[0] if aligned else 1
    shape, model = (dataset.rows, width), dataset.model
    return ParquetFeatures(dataset.path, shape, dtype, chunk_rows, dataset, column, model=model)


def _uneven(dataset: Dataset, column: str, part: Part, start: int, width: int) -> InputError:
    """The error for a file that, from row `start` on, has vectors not `width` long."""
    found: collections.Counter[int] = collections.Counter()
    odd: list[int] = []
    for _, row, vectors in dataset.batches(column, start, part.stop):
        lengths = _lengths(vectors)
        found.update(lengths.tolist())
        odd += (row - part.start + np.flatnonzero(lengths != width)[:5]).tolist()
        if len(odd) >= 5:
            break
    others = some(["null" if n < 0 else n for n in sorted(set(found) - {width})])
    if not odd:
        return InputError(f"{part.path} has a footer that miscounts its values; write it again")
    first = next(other for other in dataset.parts if other.stop)
    usual = "the first rows have" if part == first else f"{first.path} has"
    return InputError(
        f'{part.path} has vectors of length {others} in "{column}", first in rows {some(odd[:5])}, '
        f"where {usual} length {width}; remove those rows, or embed all rows with one model"
    )
