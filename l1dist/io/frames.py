"""The rows that a Python caller passes, which may be a frame with ids or texts beside them."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import some
from l1dist.io import embedded, typed_rows
from l1dist.io.features import ArrayFeatures, Features
from l1dist.io.in_memory import NotNumbersError, held_features, index_opener

if TYPE_CHECKING:
    import pyarrow as pa


def held_rows(
    X: Any, name: str = "X", wanted: str | None = None, taken: Collection[str] = ()
) -> ArrayFeatures:
    """Return the features of an array, or of a frame of pandas, Polars, Arrow or Dask.

    A frame of numbers alone is a matrix. One that also has ids, text or a column of vectors is
    read as the same table in Parquet is: `wanted` names its features, and the columns `taken`
    have other roles.
    """
    columns = getattr(X, "column_names", getattr(X, "columns", None))
    if columns is None:
        return held_features(X, name)
    has_roles = any(column in taken or str(column).lower() == "id" for column in columns)
    if wanted is None and not has_roles:
        try:
            return held_features(X, name)
        except NotNumbersError:
            pass
    frame = X.compute() if hasattr(X, "compute") else X
    rows = typed_rows.open_features(name, to_arrow(frame), wanted, taken, _place)
    return replace(rows, open_index=index_opener(frame))


def with_known_model(rows: Features, frame: Any) -> Features:
    """Return the rows with their model, if `frame` was read from a file that `embed` wrote."""
    return replace(rows, model=embedded.model_of_frame(frame))


def to_arrow(frame: Any) -> pa.Table:
    """Return the columns of a frame, without its index. Mixed types become text."""
    import pyarrow as pa

    if not hasattr(frame, "iloc"):
        return frame.to_arrow() if hasattr(frame, "to_arrow") else pa.table(frame)
    columns = []
    for _, values in frame.items():
        try:
            columns.append(pa.array(values, from_pandas=True))
        except (pa.ArrowException, OverflowError):  # mixed types, or objects of other libraries
            columns.append(pa.array(values.map(_as_text, na_action="ignore"), from_pandas=True))
    return pa.table(columns, [str(column) for column in frame.columns])


def _as_text(value: Any) -> str:
    return str(value.tolist() if hasattr(value, "tolist") else value)


def _place(rows: np.ndarray) -> str:
    return f"rows {some(rows.tolist())}"
