"""Label tables whose columns have types: Parquet, and pandas' frames and series."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.io import parquet
from l1dist.io.columns import Column, as_strings, to_text
from l1dist.io.ids import find
from l1dist.io.in_memory import HeldColumn
from l1dist.io.label_tables import (
    LabelTable,
    Reading,
    candidates,
    counting,
    find_columns,
    has_index,
    tidy,
)

# The made-up id column of a table that is the input itself.
_OWN_ROW = "(row number)"


def from_parquet(dataset: parquet.Dataset, reading: Reading) -> LabelTable:
    """Only the columns that are needed are read, so this may be the input itself."""
    header, index = list(dataset.names), parquet.pandas_index(dataset)
    if own := dataset.path == reading.input:
        index, reading = range(dataset.rows), replace(reading, id_column=_OWN_ROW)

    def column(name: str) -> Column:
        if name not in ("", _OWN_ROW) or not index:
            return dataset.column(name)
        if isinstance(index, range):
            return HeldColumn.of(np.arange(index.start, index.stop, index.step), dataset.path)
        return dataset.column(index)

    if own:
        return replace(_table(dataset.path, [_OWN_ROW, *header], column, reading), numbered=True)
    indexed = index and not candidates(header, "id", reading)
    return _table(dataset.path, ["", *header] if indexed else header, column, reading)


def from_pandas(
    held: Any, name: str, rows: int, ids: np.ndarray | None, reading: Reading
) -> LabelTable | None:
    """A frame, a dictionary, or a series whose index holds ids. None for one label a row."""
    import pandas as pd

    if isinstance(held, dict):
        held = pd.DataFrame({"id": list(held), "label": list(held.values())}, dtype=object)
    elif isinstance(held, pd.Series) and _indexed_by_id(held.index, name, rows, ids):
        held = pd.DataFrame({"id": held.index, "label": held.array})
        reading = Reading(unlabelled=reading.unlabelled)
    if not isinstance(held, pd.DataFrame):
        return None
    header = [str(column) for column in held.columns]

    def column(key: str) -> Column:
        values = held.iloc[:, header.index(key)] if key in header else held.index
        return HeldColumn.of(values, f'{name} column "{key}"')

    index = [] if candidates(header, "id", reading) else [str(held.index.name or "")]
    if index and not candidates(index, "id", reading):
        index = [""]
    return _table(name, [*index, *header], column, reading)


def _indexed_by_id(index: Any, name: str, rows: int, ids: np.ndarray | None) -> bool:
    """A series as long as the input goes by position, unless its index plainly holds the ids."""
    import pandas as pd

    if len(index) != rows:
        return not index.equals(pd.RangeIndex(len(index)))  # that is a column of the wrong length
    if ids is None or index.nlevels > 1:
        return False
    if index.dtype.kind in "iu":
        # Small numbers are as likely to be left over from shuffling a frame.
        left_over = index.name is None and index.min() >= 0 and index.max() < rows
        return not left_over and bool((find(index.to_numpy(), ids) >= 0).all())
    keys = HeldColumn.of(index, name).plain().cast("large_string")
    return bool((find(to_text(keys), ids) >= 0).all())


def _table(
    name: str, header: list[str], column: Callable[[str], Column], reading: Reading
) -> LabelTable:
    id_at, label_at, verified_at = find_columns(header, name, reading)
    labels = column(header[label_at]).plain()
    filled = np.flatnonzero(labels.is_valid())

    def cells(at: int) -> list[str]:
        found = column(header[at])
        return as_strings((labels if at == label_at else found.plain()).take(filled), found.name)

    counted = None
    if has_index(header, reading):
        counted = counting(as_strings(column(header[0]).plain(), name))
    flags = None if verified_at is None else cells(verified_at)
    lines = (filled + 1).tolist()
    table = LabelTable(
        name, cells(id_at), cells(label_at), lines, [], "row", flags, tuple(header), counted
    )
    return tidy(table.only([bool(label) for label in table.labels]), reading)
