"""Columns with one value for each row, such as ids, labels and text.

Whatever holds a column, it is read as an Arrow array in which a missing value is null.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from l1dist.errors import Finding, InputError

if TYPE_CHECKING:
    import pyarrow as pa

TEXT = np.dtypes.StringDType()
# Strings pass between NumPy and Arrow as Python objects, so only this many exist at once.
STRINGS_AT_ONCE = 1 << 18


@dataclass(frozen=True)
class Column:
    """A 1-D array that can be read in runs of rows. `name` is for messages."""

    name: str
    rows: int

    def read(self, start: int, stop: int) -> pa.ChunkedArray:
        """Return the rows from `start` up to `stop`, in the type in which they are stored."""
        raise NotImplementedError

    def findings(self) -> list[Finding]:
        """Return a finding if labels were lost from the store, and would be read as a class."""
        return []

    def check(self, rows: int, role: str) -> None:
        """Raise unless the column has `rows` entries. `role` is its use, such as "ids"."""
        if self.rows != rows:
            raise InputError(
                f"{self.name} has {self.rows:,} entries but the input has {rows:,} rows; {role} "
                "need one entry for each row"
            )

    def plain(self, start: int = 0, stop: int | None = None) -> pa.ChunkedArray:
        """Return a run of rows, by default all, converted as the function `plain` does."""
        return plain(self.read(start, self.rows if stop is None else stop), self.name)


def plain(values: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Return the values as numbers, booleans, dates or large strings, with null for NaN.

    Lists are refused. `name` is for messages.
    """
    import pyarrow as pa
    import pyarrow.compute as pc

    is_dictionary = pa.types.is_dictionary(values.type)
    kind = values.type.value_type if is_dictionary else values.type
    if pa.types.is_nested(kind):
        raise InputError(
            f"{name} holds {kind}; it needs one string or integer a row, so convert it or name "
            "another column"
        )
    if isinstance(kind, pa.BaseExtensionType):  # UUIDs, or the intervals of pandas.cut
        cells = values.to_pandas() if "pandas" in kind.extension_name else values.to_pylist()
        return from_numpy(np.array(cells, object), name)
    if is_dictionary:
        values = pa.chunked_array([part.dictionary_decode() for part in values.chunks], kind)
    if kind == pa.float16():
        values = values.cast(pa.float32())
    if pa.types.is_floating(kind):
        return pc.if_else(pc.is_nan(values), None, values)
    if any(word in str(kind) for word in ("string", "binary", "null")):
        return _as_large_strings(values, name)
    return values


def _as_large_strings(values: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    import pyarrow as pa

    try:
        values = values.cast(pa.large_string())
        values.validate(full=True)
    except pa.ArrowInvalid:
        raise InputError(f"{name} holds bytes that are not UTF-8; store text") from None
    return values


def from_numpy(values: np.ndarray, name: str, missing: Any = None) -> pa.ChunkedArray:
    """Return a NumPy array as a column. None, NA and the rows that `missing` marks become null."""
    import pyarrow as pa
    import pyarrow.compute as pc

    try:
        if values.dtype.kind == "O":
            parts = [_from_objects(values, name)]
        elif values.dtype.kind in "SUT":
            kind = pa.large_binary() if values.dtype.kind == "S" else pa.large_string()
            runs = range(0, max(len(values), 1), STRINGS_AT_ONCE)
            cells = (values[at : at + STRINGS_AT_ONCE].tolist() for at in runs)
            parts = [pa.array(run, kind, from_pandas=True) for run in cells]
        else:
            parts = [pa.array(values.astype(values.dtype.newbyteorder("="), copy=False))]
    except (pa.ArrowException, UnicodeError) as error:
        raise InputError(f"{name} holds {values.dtype} ({error}); store numbers or text") from None
    column = pa.chunked_array(parts)
    if missing is None or not np.any(missing):
        return column
    return pc.if_else(np.asarray(missing, bool), None, plain(column, name))


def _from_objects(values: np.ndarray, name: str) -> pa.Array:
    """Return Python objects as bytes or as numbers if they all are such, and otherwise as text."""
    import pandas as pd
    import pyarrow as pa

    missing = pd.isna(values)
    kinds = set(map(type, values[~missing]))
    if any(issubclass(kind, list | tuple | set | dict | np.ndarray) for kind in kinds):
        raise InputError(f"{name} holds lists; it needs one string or integer a row, so pick one")
    if kinds and all(issubclass(kind, bytes) for kind in kinds):
        return pa.array(values, pa.large_binary(), missing)
    if kinds and all(issubclass(kind, int | float | np.number) for kind in kinds):
        # A real value stands in for the missing ones, so that they do not change the type.
        stand_in = values[missing.argmin()]
        numbers = np.array(np.where(missing, stand_in, values).tolist())
        has_floats = any(issubclass(kind, float | np.floating) for kind in kinds)
        # Integers that fit no integer type would be rounded, so they become text instead.
        if has_floats or numbers.dtype.kind in "biu":
            return pa.array(numbers, mask=missing)
    return pa.array([str(value) for value in values], pa.large_string(), missing)


def from_codes(codes: np.ndarray, categories: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    """Return the category that each code stands for, or null for a negative code."""
    import pyarrow as pa

    if codes.dtype.kind not in "iu" or (codes >= len(categories)).any():
        raise InputError(f"{name} has codes that are not among its categories; write it again")
    return plain(categories, name).take(pa.array(codes.astype(np.int64), mask=codes < 0))


def from_any(values: Any, name: str) -> pa.ChunkedArray:
    """Return a list, or a 1-D array of NumPy, pandas, Polars, Arrow or Dask, as a column."""
    import pandas as pd
    import pyarrow as pa

    if hasattr(values, "compute"):
        values = values.compute()
    if hasattr(values, "to_arrow"):
        values = values.to_arrow()
    if isinstance(values, pa.ChunkedArray):
        return values
    if isinstance(values, pa.Array):
        return pa.chunked_array([values])
    if isinstance(values, list | tuple):  # NumPy would turn NaN among strings into "nan"
        values = np.fromiter(values, object, len(values))
    if np.ndim(values) != 1:
        raise InputError(f"{name} is {np.ndim(values)}-D; give a 1-D array, with one entry a row")
    dtype = getattr(values, "dtype", None)
    if isinstance(dtype, pd.CategoricalDtype):
        values = pd.Categorical(values)
        return from_codes(values.codes, from_any(values.categories, name), name)
    if isinstance(dtype, pd.api.extensions.ExtensionDtype):  # else integers with NA become floats
        values = values.to_numpy(object)
    missing = np.ma.getmaskarray(values) if np.ma.isMaskedArray(values) else None
    return from_numpy(np.asarray(values), name, missing)


def integers(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return text as integers if that loses nothing, and otherwise unchanged. `007` stays text."""
    try:
        numbers = cells.cast("int64")
    except ValueError:
        return cells
    return numbers if numbers.cast(cells.type).equals(cells) else cells


def typed_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Return the cells of a CSV's column without padding, with null for empty ones.

    They become integers if that loses nothing.
    """
    import pyarrow.compute as pc

    trimmed = pc.utf8_trim_whitespace(cells)
    return integers(pc.if_else(pc.equal(trimmed, ""), None, trimmed))


def to_text(values: pa.ChunkedArray) -> np.ndarray:
    """Return Arrow's strings as NumPy's, with the empty string for null."""
    text = np.empty(len(values), TEXT)
    for at in range(0, len(values), STRINGS_AT_ONCE):
        run = values.slice(at, STRINGS_AT_ONCE).fill_null("")
        text[at : at + len(run)] = run.to_numpy(zero_copy_only=False)
    return text


def as_strings(values: pa.ChunkedArray, name: str) -> list[str]:
    """Return a plain column as ids or labels are written: "3" for 3.0, and "" for null."""
    import pyarrow as pa

    if not pa.types.is_floating(values.type):
        return ["" if value is None else str(value) for value in values.to_pylist()]
    numbers = values.to_numpy(zero_copy_only=False)
    inexact = np.abs(numbers) >= 2.0 ** (np.finfo(numbers.dtype).nmant + 1)
    if inexact.any():
        raise InputError(
            f"{name}: {numbers[inexact][0]} is too large to be exact in {numbers.dtype}; store "
            "the column as integers or strings"
        )
    return [_float_as_string(number) for number in numbers]


def _float_as_string(number: np.floating) -> str:
    if math.isnan(number):
        return ""
    return str(int(number)) if number.is_integer() else str(number)
