"""The features of a table that the driver holds in Arrow: a DataFrame, or a file of JSON Lines."""

from __future__ import annotations

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError
from l1dist.io import feature_columns, vectors
from l1dist.io.columns import Column
from l1dist.io.features import ArrayFeatures
from l1dist.io.in_memory import HeldColumn

if TYPE_CHECKING:
    import pyarrow as pa

# Vectors are converted this many at a time, so that the rows are copied only once.
_BLOCK_ROWS = 1 << 14

Place = Callable[[np.ndarray], str]  # words some rows' positions for a message


@dataclass(frozen=True)
class TypedColumns:
    """The columns beside the features."""

    path: str
    cells: dict[str, pa.ChunkedArray]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.cells)

    def column(self, name: str) -> Column:
        return HeldColumn.of(self.cells[name], f'{self.path} column "{name}"')

    def current_column(self, name: str) -> Column:
        return self.column(name)  # it was read together with the rows


def open_features(
    name: str, table: pa.Table, wanted: str | None, taken: Collection[str], place: Place
) -> ArrayFeatures:
    """Return the features of `table`, chosen as those of a Parquet file are."""
    if not len(table):
        raise InputError(f"{name} has no rows; check that it was written to the end")
    choice = feature_columns.choose(
        table.slice(0, feature_columns.SAMPLE_ROWS), name, wanted, taken
    )
    chosen = table.select(choice.columns)
    number_type = vectors.value_type if choice.width else vectors.number_type
    dtype = np.result_type(*{number_type(kind) for kind in chosen.schema.types})
    X = np.empty((len(table), choice.width or chosen.num_columns), dtype)
    for start in range(0, len(table), _BLOCK_ROWS):
        block = chosen.slice(start, _BLOCK_ROWS)
        place_in_block = partial(_shifted, place, start)
        X[start : start + len(block)] = vectors.block(
            block.columns, block.column_names, name, choice.width, place_in_block
        )
    others = {
        column: table[at]
        for at, column in enumerate(table.column_names)
        if at not in choice.columns
    }
    names = None if choice.width else tuple(chosen.column_names)
    beside = TypedColumns(name, others)
    return ArrayFeatures(name, X.shape, dtype, 1, X, names=names, table=beside, notes=choice.notes)


def _shifted(place: Place, start: int, rows: np.ndarray) -> str:
    return place(start + rows)
