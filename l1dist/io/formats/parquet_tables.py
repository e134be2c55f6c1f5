"""Features in Parquet files, which workers read in blocks of rows."""

from __future__ import annotations

from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import feature_columns, features, parquet, table_reader, vectors
from l1dist.io.columns import Column
from l1dist.io.features import Features
from l1dist.io.format import ColumnRoles, Format, Location
from l1dist.io.in_memory import HeldColumn

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq


@dataclass(frozen=True)
class ParquetFeatures(Features):
    """The rows are one column of vectors or, if the features have `names`, those columns."""

    dataset: parquet.Dataset
    columns: tuple[str, ...]

    def read(self, start: int, stop: int) -> np.ndarray:
        X = np.empty((stop - start, self.shape[1]), self.dtype)
        width = 0 if self.names else self.shape[1]
        for part, row, values in self.dataset.batches(self.columns, start, stop):
            place = partial(_rows_of_file, row - part.start)
            block = vectors.block(values, self.columns, part.path, width, place)
            X[row - start : row - start + len(block)] = block
        return X


def _rows_of_file(first: int, rows: np.ndarray) -> str:
    return f"rows {some((first + rows).tolist())}"


@dataclass(frozen=True)
class _Footers:
    """What the footers of all files say about the features."""

    dtype: np.dtype
    group_rows: list[int]  # of each row group that is not empty
    uneven: list[range]  # the rows of each group whose vectors cannot all have the usual length


def _features(location: Location, roles: ColumnRoles) -> Features:
    """Read the footers and the first rows. Footers count values, so most faults show here."""
    dataset = parquet.open_dataset(location)
    if not dataset.rows:
        raise InputError(f"{dataset.path} has no rows; check that it was written to the end")
    filled = [part for part in dataset.parts if part.stop > part.start]
    wanted = roles.features
    if wanted is None and dataset.model and "embedding" in dataset.names:
        wanted = "embedding"
    with parquet.reading(filled[0]):
        sample = _sample(parquet.open_file(filled[0].path), wanted)
        index = (sample.schema.pandas_metadata or {}).get("index_columns", [])
        choice = feature_columns.choose(sample, dataset.path, wanted, [*roles.taken, *index])
    if not (choice.width or wanted):
        _check_no_arrays_beside(dataset)
    columns = tuple(sample.column_names[at] for at in choice.columns)
    table_reader.check_no_rows_beside(dataset, columns)
    footers = _read_footers(filled, columns, choice.width)
    width = choice.width or len(columns)
    listing = dataset.listing
    rows = ParquetFeatures(
        dataset.path,
        (dataset.rows, width),
        footers.dtype,
        _chunk_rows(footers.group_rows, width),
        dataset,
        columns,
        names=None if choice.width else columns,
        model=dataset.model,
        table=dataset,
        open_index=partial(open_index, dataset),
        notes=(*choice.notes, *(listing.warnings() if listing else ())),
        doubts=tuple(listing.doubts() if listing else ()),
    )
    for group in footers.uneven[:1]:
        for start in group[:: rows.block_rows]:
            rows.read(start, min(start + rows.block_rows, group.stop))  # it names the rows at fault
    return rows


def _sample(file: pq.ParquetFile, wanted: str | None) -> pa.Table:
    """Return the first rows of the columns that could hold features. The others are left null."""
    import pyarrow as pa

    schema = file.schema_arrow
    asked = [schema.field(at) for at in schema.get_all_field_indices(wanted or "")] or schema
    read = [f.name for f in asked if vectors.value_type(f.type) or vectors.number_type(f.type)]
    first = next(file.iter_batches(feature_columns.SAMPLE_ROWS, columns=read, use_threads=False))
    found = dict(zip(first.column_names, first.columns, strict=True))
    columns = [found.get(f.name, pa.nulls(len(first), f.type)) for f in schema]
    return pa.table(columns, schema.names, metadata=schema.metadata)


def _check_no_arrays_beside(dataset: parquet.Dataset) -> None:
    others = dataset.listing.others if dataset.listing else ()
    arrays = [name for name in others if name.endswith(".npy")]
    if arrays:
        raise InputError(
            f"{dataset.path} holds both tables and arrays, such as {arrays[0]}; name the files of "
            f"its rows, as in '{dataset.path}/*.npy'"
        )


def _read_footers(parts: list[parquet.Part], columns: tuple[str, ...], width: int) -> _Footers:
    """`width` is the length of the vectors, or 0 if each column holds one feature."""
    number_type = vectors.value_type if width else vectors.number_type
    dtypes = set()
    group_rows = []
    uneven = []
    for part in parts:
        with parquet.reading(part):
            file = parquet.open_file(part.path)
            kinds = parquet.column_types(file.schema_arrow, part.path, columns)
            group_rows += [rows for rows in parquet.group_rows(file) if rows]
            if width and hasattr(kinds[0], "value_type"):
                uneven += _uneven_groups(file, part.start, columns, width)
        for name, kind in zip(columns, kinds, strict=True):
            dtype = number_type(kind)
            if dtype is None:
                raise InputError(
                    f'{part.path} column "{name}" holds {kind}, unlike {parts[0].path}; write all '
                    "files with one type"
                )
            dtypes.add(dtype)
    return _Footers(np.result_type(*dtypes), group_rows, uneven)


def _uneven_groups(
    file: pq.ParquetFile, start: int, columns: tuple[str, ...], width: int
) -> list[range]:
    uneven = []
    for group, rows in enumerate(parquet.group_rows(file)):
        if parquet.column_chunks(file, group, columns)[0].num_values != rows * width:
            uneven.append(range(start, start + rows))
        start += rows
    return uneven


def _chunk_rows(group_rows: list[int], width: int) -> int:
    """Return the rows of a row group, if the groups are equal and small enough to be tasks."""
    are_equal = len(set(group_rows[:-1])) <= 1
    are_small = group_rows[0] * width * 4 <= 2 * features.BLOCK_BYTES
    return group_rows[0] if are_equal and are_small else 1


def open_index(dataset: parquet.Dataset) -> Column | None:
    """Return the index that pandas saved with the table, or None."""
    index = parquet.pandas_index(dataset)
    if isinstance(index, range):
        return HeldColumn.of(np.asarray(index), "the index")
    return None if index is None else dataset.column(index)


FORMAT = Format("Parquet", parquet.is_dataset, _features, is_table=True)
