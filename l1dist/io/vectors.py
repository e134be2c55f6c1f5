"""Turning a table's columns into a matrix of numbers.

A column of vectors may hold lists, Spark's structs, or text such as "[0.1, 0.2]".
`feature_columns` decides which columns are meant.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import numerals

if TYPE_CHECKING:
    import pyarrow as pa

# The usual names of a column of ids.
ID = re.compile(r"(?i)(.*[_ .-])?(ids?|key)|row|idx|index|unnamed: 0|.*(?-i:[a-z]I[dD])")

_NUMBER = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
# What NumPy and PyTorch print around their numbers.
_WRAPPING = r"np\.\w+\(|array\(|tensor\(|, *dtype=[\w.]+|\)"
# Text that starts with a bracket and two numbers, or that is three or more numbers.
_AS_TEXT = re.compile(rf"[\s\[({{]+{_NUMBER}[,;\s]+{_NUMBER}|({_NUMBER}[,;\s]+){{2,}}{_NUMBER}\s*$")
_SPARK_FIELDS = {"type", "size", "indices", "values"}


def lists(values: pa.Array) -> pa.Array:
    """Return a column of vectors in any form as lists. Other text raises a ValueError."""
    import pyarrow as pa
    import pyarrow.compute as pc

    values = getattr(values, "storage", values)  # of a tensor, or another extension type
    if pa.types.is_struct(values.type):
        return _from_spark(values)
    if pa.types.is_nested(values.type):
        return values
    text = pc.replace_substring_regex(values.cast(pa.large_string()), _WRAPPING, "")
    for separator in ",;":
        text = pc.replace_substring(text, separator, " ")
    text = pc.ascii_trim(text, " \t\r\n[](){}")
    cells = pc.ascii_split_whitespace(pc.if_else(pc.equal(text, ""), None, text))
    try:
        return cells.cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid as error:
        if "'...'" in str(error):
            raise ValueError('NumPy printed "..." for most of a vector') from None
        raise ValueError(error) from None


def _from_spark(values: pa.StructArray) -> pa.Array:
    """Return Spark's vectors as dense lists. Its field `type` is 0 for a sparse vector."""
    import pyarrow as pa

    fields = dict(zip((part.name for part in values.type), values.flatten(), strict=True))
    is_sparse = fields["type"].fill_null(1).to_numpy() == 0
    if not is_sparse.any():
        return fields["values"]
    stored_counts = lengths(fields["values"]).clip(0)
    widths = np.where(is_sparse, fields["size"].fill_null(0).to_numpy(), stored_counts)

    # Find the row and the column of each stored value.
    rows = np.repeat(np.arange(len(widths)), stored_counts)
    first_stored = stored_counts.cumsum() - stored_counts
    columns = np.arange(len(rows)) - first_stored[rows]
    columns[is_sparse[rows]] = fields["indices"].filter(pa.array(is_sparse)).flatten().to_numpy()
    if ((columns < 0) | (columns >= widths[rows])).any():
        raise ValueError("a sparse vector has an index outside its size")

    offsets = np.r_[0, widths.cumsum()]
    dense = np.zeros(offsets[-1])
    dense[offsets[rows] + columns] = fields["values"].flatten().to_numpy(zero_copy_only=False)
    return pa.LargeListArray.from_arrays(offsets, dense)


def lengths(vectors: pa.Array) -> np.ndarray:
    """Return the length of each list, with −1 for a null one."""
    import pyarrow.compute as pc

    return pc.list_value_length(vectors).fill_null(-1).to_numpy()


def _commonest_length(counts: np.ndarray) -> int:
    """Return the commonest of the positive `counts`, or 1 if there is none."""
    return int(np.bincount(counts[counts > 0], minlength=2)[1:].argmax()) + 1


def _row_numbers(rows: np.ndarray) -> str:
    return f"rows {some(rows.tolist())}"


def matrix(
    values: pa.Array | pa.ChunkedArray,
    name: str,
    width: int | None = None,
    place: Callable[[np.ndarray], str] = _row_numbers,
) -> np.ndarray:
    """Return a column of vectors as a matrix with a row for each.

    All must have the length `width`, which by default is the commonest. For errors, `name` names
    the column, and `place` turns positions in it into words such as "lines 3, 8".
    """
    import pyarrow as pa

    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if value_type(values.type) is None:
        raise InputError(f"{name} holds {values.type}, not lists of numbers; convert it")
    try:
        vectors = lists(values)
    except ValueError as error:
        raise InputError(f"{name} has a broken vector ({error}); save every number") from None
    counts = lengths(vectors)
    width = width or _commonest_length(counts)
    odd = np.flatnonzero(counts != width)
    if len(odd):
        others = some(["null" if n < 0 else n for n in np.unique(counts[odd]).tolist()])
        raise InputError(
            f"{name} has vectors of length {others}, first in {place(odd[:5])}, where the others "
            f"have length {width}; remove those rows, or embed all rows with one model"
        )
    flat = vectors.flatten()
    if flat.null_count:
        holes = place(np.unique(np.flatnonzero(flat.is_null()) // width))
        raise InputError(f"{name} has null or NaN inside its vectors, in {holes}; repair those")
    return flat.to_numpy(zero_copy_only=False).reshape(len(counts), width)


def block(
    columns: Sequence[pa.Array | pa.ChunkedArray],
    names: Sequence[str],
    path: str,
    width: int,
    place: Callable[[np.ndarray], str],
) -> np.ndarray:
    """Return a run of a table's features as a matrix.

    If `width` is 0, each of `columns` is one feature. Otherwise there is a single column, which
    holds vectors of that length. `place` is as in `matrix`.
    """
    if width:
        return matrix(columns[0], f'{path} column "{names[0]}"', width, place)
    for name, column in zip(names, columns, strict=True):
        if column.null_count:
            holes = place(np.flatnonzero(column.is_null()))
            raise InputError(f'{path} has no "{name}" in {holes}; remove or repair those')
    return np.column_stack([column.to_numpy(zero_copy_only=False) for column in columns])


def value_type(kind: pa.DataType) -> np.dtype | None:
    """Return the type of a vector's numbers, or None if `kind` cannot hold vectors."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    if pa.types.is_struct(kind):
        is_spark = {part.name for part in kind} == _SPARK_FIELDS
        return np.dtype(float) if is_spark else None
    if pa.types.is_nested(kind) and hasattr(kind, "value_type"):
        return number_type(kind.value_type)
    return np.dtype(float) if is_text(kind) else None


def is_text(kind: pa.DataType) -> bool:
    """Return whether `kind` is one of Arrow's types of string."""
    import pyarrow as pa

    kind = getattr(kind, "storage_type", kind)
    return "string" in str(kind) and not pa.types.is_nested(kind)


def number_type(kind: pa.DataType) -> np.dtype | None:
    """Return NumPy's type for a column of single numbers, or None for any other column."""
    import pyarrow as pa

    if pa.types.is_decimal(kind):
        return np.dtype(float)
    if pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind):
        return pa.array([], kind).to_numpy(zero_copy_only=False).dtype
    return None


def width_of(values: pa.Array) -> int:
    """Return the length of the vectors in a sample of a column, or 0 if it holds none."""
    if not value_type(values.type):
        return 0
    if not is_text(values.type):
        return _commonest_length(lengths(lists(values)))
    if numerals.formatted_example(values.to_pylist()):
        return 0  # 1,250,000 is one number
    cells = [re.sub(_WRAPPING, "", cell) for cell in values.to_pylist() if cell]
    found = [len(re.findall(_NUMBER, cell)) for cell in cells if _AS_TEXT.match(cell)]
    most_are_vectors = 2 * len(found) > len(cells)
    return _commonest_length(np.array(found)) if most_are_vectors else 0
