"""Vectors in a CSV, a TSV or a workbook. No row can be sought, so the driver reads them all."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import vectors
from l1dist.io.columns import Column, integers
from l1dist.io.features import ArrayFeatures
from l1dist.io.in_memory import HeldColumn
from l1dist.io.table_reader import Cells, Table, open_table, quoted

if TYPE_CHECKING:
    import pyarrow as pa

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".xlsx")
_MISSING = {"", "na", "nan", "n/a", "null", "none", "?"}


@dataclass(frozen=True)
class OtherColumns:
    """The cells beside the features, which were read with them."""

    path: str
    cells: dict[str, pa.ChunkedArray]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.cells)

    def column(self, name: str) -> Column:
        import pyarrow.compute as pc

        cells = pc.utf8_trim_whitespace(self.cells[name])
        values = integers(pc.if_else(pc.equal(cells, ""), None, cells))
        return HeldColumn(f'{self.path} column "{name}"', len(values), values)


def open_features(path: str, wanted: str | None, taken: Collection[str]) -> ArrayFeatures:
    import pyarrow as pa

    table = open_table(path)
    every = range(len(table.header))
    batches = table.batches(every)
    first = next(batches)
    header = [name.removeprefix("# ").strip() for name in table.header]  # as NumPy writes one
    if headless := _is_a_row(path, header, typed := _sample(first)):
        cells = zip(header, first.columns, strict=True)
        joined = [pa.chunked_array([[top], *rest.chunks], rest.type) for top, rest in cells]
        first, header = Cells(np.r_[table.header_line, first.lines], joined), [""] * len(header)
        typed = _sample(first)
    if not len(first.lines):
        raise InputError(f"{path} has no rows; check that it was written to the end")
    choice = vectors.choose(pa.table(typed, header), path, wanted, taken)
    beside: dict[int, list[pa.Array]] = {at: [] for at in sorted({*every} - {*choice.columns})}
    blocks = []
    batch: Cells | None = first
    while batch is not None:
        blocks.append(_block(table, batch, choice))
        for at, chunks in beside.items():
            chunks += batch.columns[at].chunks
        batch = next(batches, None)
    X = np.concatenate(blocks)
    names = None if headless or choice.width else tuple(header[at] for at in choice.columns)
    # The first column without a name is "", as the index that pandas saves.
    others = {header[at]: pa.chunked_array(beside[at]) for at in reversed(beside)}
    beside_them = OtherColumns(path, dict(reversed(others.items())))
    return ArrayFeatures(
        path, X.shape, X.dtype, 1, X, names=names, table=beside_them, notes=choice.notes
    )


def _numbers(cells: pa.Array) -> np.ndarray:
    """NaN where a cell is no number."""
    import pandas as pd

    try:
        return cells.cast("float64").to_numpy()
    except ValueError:
        text = cells.to_pandas().str.strip().str.strip("[]{}")  # of a vector without quotes
    text = text.str.lower().replace({"true": "1", "false": "0"})
    if not text[text.str.contains(",")].str.fullmatch(r"-?[1-9]\d{0,2}(,\d{3})+(\.\d*)?").all():
        text = text.str.replace(",", ".")  # they mark decimals, not thousands
    return pd.to_numeric(text, errors="coerce").to_numpy(float)


def _sample(batch: Cells) -> list[pa.Array]:
    return [_typed(cells[: vectors.SAMPLE_ROWS].combine_chunks()) for cells in batch.columns]


def _typed(cells: pa.Array) -> pa.Array:
    """As numbers, if most of the cells that are not missing are numbers."""
    import pyarrow as pa

    numbers = _numbers(cells)
    filled = sum(cell.strip().lower() not in _MISSING for cell in cells.to_pylist())
    return pa.array(numbers, from_pandas=True) if 2 * np.isfinite(numbers).sum() > filled else cells


def _is_a_row(path: str, header: list[str], sample: list[pa.Array]) -> bool:
    """Whether the first line holds data. A header may be numbers too: 0, 1, … or wavelengths."""
    import pyarrow as pa

    if any(vectors.width_of(pa.array([cell])) for cell in header):
        return True
    if not len(sample[0]):
        return bool((_numbers(pa.array(header)) % 1 > 0).any())
    numeric = [at for at, cells in enumerate(sample) if pa.types.is_floating(cells.type)]
    top = _numbers(pa.array([header[at] for at in numeric], pa.string()))
    below = np.array([sample[at][0].as_py() for at in numeric], float)[np.isfinite(top)]
    if 2 * len(top := top[np.isfinite(top)]) <= len(numeric):
        return False

    def numbered(row: np.ndarray) -> bool:
        counts = row.min() in (0, 1) and (np.diff(np.sort(row)) == 1).all()
        steps = set(np.sign(np.diff(row)).tolist())
        return bool(counts or (len(row) >= vectors.FEWEST_DIMENSIONS and steps in ({1}, {-1})))

    if not numbered(top) or (numbered(below) and (top % 1).any()):
        return True
    body = np.concatenate([sample[at].to_numpy(zero_copy_only=False) for at in numeric])
    if numbered(below) or (len(top) < 4 and np.isin(body, top).mean() > 0.2):
        raise InputError(
            f"the first line of {path} may be a header or a row; give it a header of names, such "
            "as x0, x1"
        )
    return False


def _block(table: Table, batch: Cells, choice: vectors.Choice) -> np.ndarray:
    if choice.width:
        place = partial(_lines, table, batch)
        return vectors.matrix(batch.columns[choice.columns[0]], table.name, choice.width, place)
    X = np.column_stack([_numbers(batch.columns[at].combine_chunks()) for at in choice.columns])
    if len(holes := np.argwhere(np.isnan(X))):
        row, at = int(holes[0, 0]), choice.columns[holes[0, 1]]
        raise InputError(
            f"{table.at(batch.lines[row])} has {quoted(batch.columns[at][row].as_py())} in column "
            f"{at + 1}, which is no number; repair or remove such rows, or name the features with "
            "--vector-column"
        )
    return X


def _lines(table: Table, batch: Cells, rows: np.ndarray) -> str:
    return f"{table.unit}s {some(batch.lines[rows].tolist())}"
