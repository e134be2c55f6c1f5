"""Stream a table to a CSV or Parquet file."""

from __future__ import annotations

import contextlib
import csv
import io
import uuid
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import IO, TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, SettingsError
from l1dist.io.formulas import guard
from l1dist.store import files

if TYPE_CHECKING:
    import pyarrow as pa


def write_table(path: str, batches: Iterable[dict[str, np.ndarray]]) -> int:
    """Write at least one batch of columns to a local path or URL, and return the row count.

    The first batch fixes the columns and their types. An object array holds text, unless its
    first batch shows otherwise, and None in it is an empty cell. A file already at `path` is
    replaced only when the new one is whole.
    """
    shown = files.redact(path)
    suffix = path.rpartition(".")[2].lower()
    if suffix not in ("csv", "parquet"):
        raise SettingsError(f"cannot tell the format of {shown}; end its name in .csv or .parquet")
    try:
        fs, target = files.filesystem(path)
    except InputError as error:
        raise SettingsError(str(error)) from None
    write = _write_csv if suffix == "csv" else _write_parquet
    ending = f".l1dist-{uuid.uuid4().hex[:8]}"
    try:
        if fs.isdir(target):
            raise InputError(f"{shown} is a folder; choose another name for the table")
        with fs.open(target + ending, "wb") as file:
            rows = write(file, as_arrow(batches))
        files.rename(path + ending, path)
    except BaseException as error:
        with contextlib.suppress(Exception):  # the store may be what failed
            fs.rm_file(target + ending)
        if isinstance(error, OSError) and files.is_local(path):
            raise InputError(
                f"cannot write {shown} ({error.strerror or error}); "
                "check that its folder exists, is writable and has room"
            ) from error
        raise
    return rows


def as_arrow(batches: Iterable[dict[str, np.ndarray]]) -> Iterator[pa.Table]:
    """The batches with one schema. NaN is an empty cell."""
    import pyarrow as pa

    def column(values: np.ndarray) -> pa.Array:
        if values.dtype.kind in "biuf":
            native = values.astype(values.dtype.newbyteorder("="), copy=False)
            return pa.array(native, from_pandas=True)
        array = pa.array(values.astype(object, copy=False))
        textual = pa.types.is_null(array.type) or pa.types.is_binary(array.type)
        return array.cast(pa.string()) if textual else array

    schema = None
    for batch in batches:
        table = pa.table({name: column(values) for name, values in batch.items()})
        schema = schema or table.schema
        yield table.cast(schema)


def _write_csv(file: IO[bytes], tables: Iterator[pa.Table]) -> int:
    import pyarrow as pa
    from pyarrow.csv import WriteOptions, write_csv

    first, rows = next(tables), 0
    # Arrow would quote every name, and scripts expect a first line that starts `id,label`.
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(
        guard(pa.array(first.column_names)).to_pylist()
    )
    file.write(header.getvalue().encode())
    for table in chain([first], tables):
        columns = [guard(c) if pa.types.is_string(c.type) else c for c in table.columns]
        write_csv(pa.table(columns, table.column_names), file, WriteOptions(include_header=False))
        rows += len(table)
    return rows


def _write_parquet(file: IO[bytes], tables: Iterator[pa.Table]) -> int:
    import pyarrow.parquet as pq

    first, rows = next(tables), 0
    with pq.ParquetWriter(file, first.schema) as writer:
        for table in chain([first], tables):
            writer.write_table(table)
            rows += len(table)
    return rows
