"""Telling texts that are yet to be embedded from rows that have their vectors."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from l1dist.io import formats, frames, vectors
from l1dist.io.feature_columns import FEWEST_DIMENSIONS, SAMPLE_ROWS
from l1dist.io.table_reader import open_table

if TYPE_CHECKING:
    import pyarrow as pa


def held_texts(X: Any) -> list[str] | None:
    """Return the texts of a string, or of a list, Series or 1-D array of them, or else None.

    A missing text is returned as an empty one.
    """
    if isinstance(X, str):
        return [X]
    if hasattr(X, "to_pylist") and not hasattr(X, "column_names"):
        X = X.to_pylist()
    if not isinstance(X, list | tuple) and len(getattr(X, "shape", ())) != 1:
        return None
    import pandas as pd

    texts = []
    for item in X:
        if isinstance(item, str):
            texts.append(item)
        elif pd.isna(item) is True:
            texts.append("")
        else:
            return None
    return texts


def is_table_without_vectors(path: str, width: int) -> bool:
    """Return whether `path` is a table that cannot hold vectors of this width."""
    if not formats.has_columns(path):
        return False
    table = open_table(path, for_copy=True)
    first = next(table.batches(range(len(table.header))))
    return _lacks_vectors(first.columns, width)


def is_frame_without_vectors(X: Any, width: int) -> bool:
    """Return whether `X` is a frame that cannot hold vectors of this width."""
    if not hasattr(X, "columns"):
        return False
    first = X.slice(0, SAMPLE_ROWS) if hasattr(X, "slice") else X.head(SAMPLE_ROWS)
    return _lacks_vectors(frames.to_arrow(first).columns, width)


def _lacks_vectors(columns: Sequence[pa.ChunkedArray], width: int) -> bool:
    """Vectors of another width count too, since they are a mistake that the job must report."""
    if len(columns) >= width:
        return False
    widths = [vectors.width_of(column[:SAMPLE_ROWS].combine_chunks()) for column in columns]
    return max(widths, default=0) < min(width, FEWEST_DIMENSIONS)
