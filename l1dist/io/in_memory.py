"""Rows and columns that a Python caller holds in memory."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy import sparse

from l1dist.errors import InputError, some
from l1dist.io.columns import Column, from_any
from l1dist.io.features import ArrayFeatures, GivenGraph

if TYPE_CHECKING:
    import pyarrow as pa


_TO_EMBED = "give a job texts with embed='vectors.parquet', which is its option --embed"


class NotNumbersError(InputError):
    """Rows that cannot be taken as a matrix, because some cells are no numbers."""


@dataclass(frozen=True)
class HeldColumn(Column):
    """A column that is held in memory."""

    values: pa.ChunkedArray

    @classmethod
    def of(cls, values: Any, name: str) -> Self:
        column = from_any(values, name)
        return cls(name, len(column), column)

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        return self.values[start:stop]


def plain_rows(X: Any, name: str = "X") -> Any:
    """Return `X` without what NumPy would misread: masks, NA, a column of vectors, or bfloat16.

    Anything else is returned as it is, so that scikit-learn can still see a frame's names.
    """
    if hasattr(X, "obsm") and hasattr(X, "obs"):
        keys = [f"{name}.obsm[{key!r}]" for key in X.obsm]
        raise InputError(
            f"{name} is an AnnData object; pass {some([*keys, f'{name}.to_df()'])} instead"
        )
    if hasattr(X, "dask") and hasattr(X, "map_blocks") and hasattr(X, "_meta"):
        return X.map_blocks(_unmasked, meta=np.empty((0, 0))) if np.ma.isMA(X._meta) else X
    if np.ma.isMA(X) and np.ma.is_masked(X):
        rows = np.flatnonzero(np.ma.getmaskarray(X).reshape(len(X), -1).any(axis=1))
        raise InputError(
            f"{len(rows):,} rows of {name} hold masked (missing) values, first "
            f"{some(rows[:5].tolist())}; remove or repair them"
        )
    if str(getattr(X, "dtype", "")) == "bfloat16":
        return X.astype(np.float32)
    if hasattr(X, "columns") and hasattr(X, "iloc"):
        return _plain_frame(X, name)
    is_column = len(getattr(X, "shape", ())) == 1 and not sparse.issparse(X)
    if (is_column or isinstance(X, list | tuple)) and any(np.ndim(row) for row in X):
        return _stacked(X, name)
    return X


def _plain_frame(frame: Any, name: str) -> Any:
    """Return a frame's single column of vectors as a matrix, or the frame with NaN for NA."""
    if frame.shape[1] == 1 and len(frame) and np.ndim(frame.iloc[0, 0]):
        return _stacked(frame.iloc[:, 0], name)
    nullable = {
        column: float
        for column, kind in frame.dtypes.items()
        if kind.kind in "biuf" and not isinstance(kind, np.dtype)
    }
    return frame.astype(nullable) if nullable else frame


def _unmasked(block: np.ndarray) -> np.ndarray:
    return np.ma.filled(block.astype(float), np.nan)


def _stacked(vectors: Any, name: str) -> np.ndarray:
    """Return a sequence of vectors as a matrix. They must all have one length."""
    rows = list(vectors)
    lengths = np.array([len(row) if np.ndim(row) else -1 for row in rows])
    usual = np.bincount(lengths[lengths >= 0]).argmax()
    odd = np.flatnonzero(lengths != usual)
    if len(odd):
        others = some(["null" if n < 0 else n for n in np.unique(lengths[odd]).tolist()])
        raise InputError(
            f"{name} has vectors of length {others}, first in rows {some(odd[:5].tolist())}, where "
            f"most have length {usual}; remove those rows, or embed all rows with one model"
        )
    matrix = np.ma.array(rows) if any(map(np.ma.isMA, rows)) else np.array(rows)
    return plain_rows(matrix, name)


def held_features(X: Any, name: str = "X") -> ArrayFeatures:
    """Return a 2-D array, frame, list or column of vectors as features. Dask's stay lazy."""
    if sparse.issparse(X):
        raise InputError(f"{name} is sparse, but features must be dense; convert it with toarray()")
    open_index = index_opener(X)
    X = plain_rows(X, name)
    names = _feature_names(X)
    if not (hasattr(X, "dask") and hasattr(X, "compute_chunk_sizes")):
        X = plain_rows(np.asarray(X), name)  # Arrow's lists show their vectors only now
        if X.dtype.kind in "UT":
            raise NotNumbersError(f"{name} holds text; convert it to numbers, or {_TO_EMBED}")
        if X.dtype.kind == "O":
            try:
                X = X.astype(float)
            except (TypeError, ValueError) as error:
                message = f"{name} is not all numbers ({error}); pass only those, or {_TO_EMBED}"
                raise NotNumbersError(message) from None
    elif np.isnan(X.shape).any():
        X = X.copy().compute_chunk_sizes()
    if X.ndim != 2:
        raise InputError(
            f"{name} is {X.ndim}-D, with shape {X.shape}; give a 2-D array of rows, which for one "
            f"row is {name}[None]"
        )
    named = names is not None and len(names) == X.shape[1]  # not a column of vectors
    return ArrayFeatures(
        name, X.shape, X.dtype, 1, X, names=names if named else None, open_index=open_index
    )


def index_opener(frame: Any) -> Callable[[], Column] | None:
    """Return what opens the index of a pandas frame or Series, or None for anything else."""
    if not hasattr(frame, "iloc") or hasattr(frame, "dask"):
        return None
    return partial(HeldColumn.of, frame.index, "the index")


def _feature_names(X: Any) -> tuple[str, ...] | None:
    """Return the columns' names in a table of Arrow, pandas, Polars or Dask, or in xarray."""
    names = getattr(X, "column_names", getattr(X, "columns", None))
    if names is None and hasattr(X, "indexes"):
        names = X.indexes.get(X.dims[-1])
    return None if names is None else tuple(map(str, names))


def held_input(X: Any, name: str = "X") -> ArrayFeatures | GivenGraph:
    """Return `X` as features or, if it is a sparse matrix, as a graph's edge weights."""
    return GivenGraph(name, X.shape[0], X.nnz, X) if sparse.issparse(X) else held_features(X, name)
