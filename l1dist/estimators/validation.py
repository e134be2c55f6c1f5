"""The reading and checking of the `X` and `y` that users give to the estimators."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import column_or_1d
from sklearn.utils.validation import validate_data

from l1dist.errors import InputError, L1DistError, SettingsError, some
from l1dist.io.in_memory import HeldColumn, plain_rows
from l1dist.labels.given import Entries
from l1dist.labels.label_sources import by_position
from l1dist.runtime.collections import is_dask_array, with_known_shape
from l1dist.setting_values import unlabelled_words

Array = np.ndarray


class _WrongTypeError(InputError, TypeError):
    """The input has the wrong type, for which scikit-learn's callers expect a TypeError."""


class _NotFittedError(L1DistError, NotFittedError):
    """An estimator was used before `fit`."""


@dataclass(frozen=True)
class ClassTargets:
    """The labelled rows of a `y` that has one class for each row."""

    entries: Entries  # the rows and their labels, as a job reads them
    values: Array  # the same labels, in the caller's type


@dataclass(frozen=True)
class IndicatorTargets:
    """The labelled rows of a `y` that has a column of 0 and 1 for each label."""

    rows: Array
    values: Array  # (rows, labels), boolean


@contextlib.contextmanager
def as_input_errors() -> Iterator[None]:
    """Turn scikit-learn's errors about input into errors that are also l1dist's."""
    try:
        yield
    except L1DistError:
        raise
    except NotFittedError as error:
        raise _NotFittedError(str(error)) from None
    except TypeError as error:
        raise _WrongTypeError(str(error)) from None
    except ValueError as error:
        raise InputError(str(error)) from None


def checked_input(estimator: BaseEstimator, X: Any, *, fitting: bool) -> Any:
    """Return X as a NumPy or Dask array of rows, or as a CSR array for a precomputed affinity.

    When `fitting`, the estimator records X's features. Otherwise they are compared with those.
    """
    affinity = estimator.affinity
    if affinity not in ("nearest_neighbors", "precomputed"):
        raise SettingsError(f"affinity = {affinity!r}: use nearest_neighbors or precomputed")
    fewest_rows = 2 if fitting else 1
    with as_input_errors():
        X = plain_rows(X)
        if affinity == "precomputed":
            weights = validate_data(
                estimator, X, reset=fitting, accept_sparse="csr", ensure_min_samples=fewest_rows
            )
            return sparse.csr_array(weights)
        if is_dask_array(X):
            if X.ndim != 2:
                raise InputError(f"X is {X.ndim}-D; give a 2-D array of rows")
            X = with_known_shape(X)
            return validate_data(estimator, X, reset=fitting, skip_check_array=True)
        # NaN and infinity are left to the job's scan, which can name their rows.
        return validate_data(
            estimator, X, reset=fitting, ensure_min_samples=fewest_rows, ensure_all_finite=False
        )


def class_targets(y: Any, rows: int, unlabelled: Any) -> ClassTargets:
    """Return the labelled rows of a 1-D `y`. The labels in `unlabelled` mean no label."""
    with as_input_errors():
        column = _as_column(y)
        entries = by_position(HeldColumn.of(column, "y"), rows, unlabelled_words(unlabelled))
        values = np.asarray(column.take(entries.rows))
        if values.dtype.kind == "O" and not all(isinstance(value, str) for value in values):
            values = np.array(values.tolist())  # without the missing ones, they may be numbers
        return ClassTargets(entries, values)


def _as_column(y: Any) -> Any:
    """Return `y` as a 1-D array or Series in which missing values are still missing."""
    import pandas as pd

    if isinstance(y, pd.Series | pd.Categorical) or np.ma.isMA(y):
        return y
    if isinstance(y, list | tuple):
        is_nested = len(y) > 0 and np.ndim(y[0]) > 0
        if not is_nested:
            return pd.Series(y, dtype=object)  # NumPy would turn NaN among strings into "nan"
    array = np.asarray(y)
    if array.dtype.kind == "T":  # scikit-learn does not take NumPy's variable-length strings
        array = array.astype(object)
    return column_or_1d(array, warn=True)


def indicator_targets(y: Any, rows: int) -> IndicatorTargets | None:
    """Return the labelled rows of a `y` of indicators, or None if `y` has only one column."""
    with as_input_errors():
        shape = np.shape(y) if hasattr(y, "shape") else np.asarray(y, object).shape
        if len(shape) != 2 or shape[1] < 2:
            return None
        dense = y.toarray() if sparse.issparse(y) else plain_rows(y, "y")
        Y = np.nan_to_num(np.asarray(dense, np.float32), nan=-1)
    if len(Y) != rows:
        raise InputError(f"y has {len(Y):,} rows but X has {rows:,}; give it one for each")
    is_labelled = np.isin(Y, (0, 1)).all(axis=1)
    is_unlabelled = (Y == -1).all(axis=1)
    invalid_rows = np.flatnonzero(~is_labelled & ~is_unlabelled)
    if len(invalid_rows):
        raise InputError(
            f"y is 2-D, but its rows {some(invalid_rows.tolist())} are not indicators; write 0 or "
            "1 in every column of a labelled row, and -1 in every column of the others"
        )
    return IndicatorTargets(np.flatnonzero(is_labelled), Y[is_labelled] == 1)
