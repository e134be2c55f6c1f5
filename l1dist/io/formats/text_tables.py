"""Features in a CSV, a workbook or JSON Lines. No row can be sought, so the driver reads all."""

from __future__ import annotations

import itertools
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import feature_columns, numerals, parquet, table_reader, typed_rows, vectors
from l1dist.io.columns import Column, typed_cells
from l1dist.io.features import ArrayFeatures
from l1dist.io.format import ColumnRoles, Format, Location
from l1dist.io.in_memory import HeldColumn
from l1dist.io.table_reader import Cells, Table, open_table, quoted

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True)
class TextColumns:
    """The cells beside the features, which were read with them."""

    table: Table
    lines: np.ndarray
    cells: dict[int, pa.ChunkedArray]  # by position in the table
    positions: dict[str, int]  # "" is the first column without a name, as pandas' index is

    @property
    def path(self) -> str:
        return self.table.name

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.positions)

    def column(self, name: str) -> Column:
        at = self.positions[name]
        self.table.check_intact(at, self.lines, self.cells[at])
        values = typed_cells(self.cells[at])
        return HeldColumn(f'{self.path} column "{name}"', len(values), values)

    def current_column(self, name: str) -> Column:
        return self.column(name)  # it was read together with the rows


def _matches(location: Location) -> bool:
    return location.is_file_called(*table_reader.SUFFIXES) and not parquet.is_file(location)


def _features(location: Location, roles: ColumnRoles) -> ArrayFeatures:
    """Read the whole file, and return its features with the other columns beside them."""
    import pyarrow as pa

    path = location.path
    table = open_table(path)
    every = range(len(table.header))
    if table.typed:
        cells = table.read(every)
        whole = pa.table(cells.columns, table.header)
        return typed_rows.open_features(
            path, whole, roles.features, roles.taken, partial(_lines, table, cells)
        )
    batches = table.batches(every)
    first = next(batches)
    header = [name.removeprefix("# ").strip() for name in table.header]  # as NumPy writes one
    sample = _sample(first)
    headless = _is_a_row(path, header, sample)
    if headless:
        first = _with_first_row(first, header, table.header_line)
        header = [""] * len(header)
        sample = _sample(first)
    if not len(first.lines):
        raise InputError(f"{path} has no rows; check that it was written to the end")
    choice = feature_columns.choose(pa.table(sample, header), path, roles.features, roles.taken)
    X, others = _read(table, header, itertools.chain([first], batches), choice)
    if choice.takes_all_numbers:
        _check_no_late_feature(others, roles.taken)
    names = None if headless or choice.width else tuple(header[at] for at in choice.columns)
    open_index = partial(others.column, "") if "" in others.names else None
    return ArrayFeatures(
        path,
        X.shape,
        X.dtype,
        1,
        X,
        names=names,
        table=others,
        open_index=open_index,
        notes=choice.notes,
    )


def _with_first_row(batch: Cells, row: list[str], line: int) -> Cells:
    import pyarrow as pa

    columns = [
        pa.chunked_array([[top], *rest.chunks], rest.type)
        for top, rest in zip(row, batch.columns, strict=True)
    ]
    return Cells(np.r_[line, batch.lines], columns)


def _read(
    table: Table,
    header: list[str],
    batches: Iterable[Cells],
    choice: feature_columns.FeatureColumns,
) -> tuple[np.ndarray, TextColumns]:
    """Return the features of all the batches, and their other columns."""
    import pyarrow as pa

    others = sorted(set(range(len(header))) - set(choice.columns))
    chunks: dict[int, list[pa.Array]] = {at: [] for at in others}
    blocks = []
    lines = []
    for batch in batches:
        blocks.append(_block(table, batch, choice))
        lines.append(batch.lines)
        for at in others:
            chunks[at] += batch.columns[at].chunks
    positions: dict[str, int] = {}
    for at in others:
        positions.setdefault(header[at], at)
    cells = {at: pa.chunked_array(chunks[at]) for at in others}
    return np.concatenate(blocks), TextColumns(table, np.concatenate(lines), cells, positions)


def _check_no_late_feature(others: TextColumns, taken: Collection[str]) -> None:
    """Refuse a column of numbers that was passed over because its first rows have none."""
    for name, at in others.positions.items():
        if name in taken or feature_columns.is_id_or_label(name):
            continue
        cells = others.cells[at].combine_chunks()
        first_numbers = np.isfinite(numerals.parse(cells[: feature_columns.SAMPLE_ROWS]))
        if first_numbers.mean() > 0.5:
            continue  # it was seen, and found to describe the rows
        are_numbers = np.isfinite(numerals.parse(cells))
        if are_numbers.mean() > 0.5:
            row = int(are_numbers.argmin())
            raise _no_number(others.table, others.lines[row], at, cells[row].as_py())


def _no_number(table: Table, line: int, at: int, cell: str) -> InputError:
    name = "" if numerals.is_number(table.header[at]) else f" ({quoted(table.header[at])})"
    return InputError(
        f"{table.at(line)} has {quoted(cell)} in column {at + 1}{name}, which is no plain number; "
        "repair or remove such rows, or name the features with --vector-column"
    )


def _sample(batch: Cells) -> list[pa.Array]:
    return [
        _typed(cells[: feature_columns.SAMPLE_ROWS].combine_chunks()) for cells in batch.columns
    ]


def _typed(cells: pa.Array) -> pa.Array:
    """As numbers, if most of the cells that are not missing are numbers."""
    import pyarrow as pa

    numbers = numerals.parse(cells)
    filled = sum(cell.strip().lower() not in numerals.MISSING for cell in cells.to_pylist())
    return pa.array(numbers, from_pandas=True) if 2 * np.isfinite(numbers).sum() > filled else cells


def _is_a_row(path: str, header: list[str], sample: list[pa.Array]) -> bool:
    """Whether the first line holds data. A header may be numbers too: 0, 1, … or wavelengths."""
    import pyarrow as pa

    if any(vectors.width_of(pa.array([cell])) for cell in header):
        return True
    if not len(sample[0]):
        return bool((numerals.parse(pa.array(header)) % 1 > 0).any())
    numeric = [at for at, cells in enumerate(sample) if pa.types.is_floating(cells.type)]
    top = numerals.parse(pa.array([header[at] for at in numeric], pa.string()))
    below = np.array([sample[at][0].as_py() for at in numeric], float)[np.isfinite(top)]
    top = top[np.isfinite(top)]
    if 2 * len(top) <= len(numeric):
        return False

    def numbered(row: np.ndarray) -> bool:
        counts = row.min() in (0, 1) and (np.diff(np.sort(row)) == 1).all()
        steps = set(np.sign(np.diff(row)).tolist())
        return bool(
            counts or (len(row) >= feature_columns.FEWEST_DIMENSIONS and steps in ({1}, {-1}))
        )

    if not numbered(top) or (numbered(below) and (top % 1).any()):
        return True
    body = np.concatenate([sample[at].to_numpy(zero_copy_only=False) for at in numeric])
    if numbered(below) or (len(top) < 4 and np.isin(body, top).mean() > 0.2):
        raise InputError(
            f"the first line of {path} may be a header or a row; give it a header of names, such "
            "as x0, x1"
        )
    return False


def _block(table: Table, batch: Cells, choice: feature_columns.FeatureColumns) -> np.ndarray:
    if choice.width:
        place = partial(_lines, table, batch)
        return vectors.matrix(batch.columns[choice.columns[0]], table.name, choice.width, place)
    X = np.column_stack(
        [numerals.parse(batch.columns[at].combine_chunks()) for at in choice.columns]
    )
    holes = np.argwhere(np.isnan(X))
    if len(holes):
        row = int(holes[0, 0])
        at = choice.columns[holes[0, 1]]
        raise _no_number(table, batch.lines[row], at, batch.columns[at][row].as_py())
    return X


def _lines(table: Table, batch: Cells, rows: np.ndarray) -> str:
    return f"{table.unit}s {some(batch.lines[rows].tolist())}"


FORMAT = Format("a table called .csv, .tsv, .jsonl or .xlsx", _matches, _features, is_table=True)
