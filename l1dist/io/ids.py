"""Row ids: reading them, and finding the same rows in an earlier result."""

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.columns import Column, from_numpy, to_text


def id_values(column: Column, rows: int) -> np.ndarray:
    """The id of each of the input's rows, as integers or text."""
    import pyarrow as pa

    column.check(rows, "ids")
    values = column.plain()
    if values.null_count:
        missing = np.flatnonzero(values.is_null()).tolist()
        raise InputError(f"{column.name} has no id in rows {some(missing)}; give every row one")
    if pa.types.is_large_string(values.type):
        return to_text(values)
    if not pa.types.is_integer(values.type):
        kind = f"float{values.type.bit_width}" if pa.types.is_floating(values.type) else values.type
        raise InputError(f"{column.name} holds {kind}; store ids as integers or strings")
    return values.to_numpy()


def read_ids(column: Column, rows: int) -> np.ndarray:
    """As `id_values`, and they must be distinct."""
    ids = id_values(column, rows)
    first = find(ids, ids)
    repeats = np.flatnonzero(first != np.arange(rows))
    if len(repeats):
        named = [
            f"{ids[row : row + 1].item()!r} (rows {first[row]} and {row})" for row in repeats[:5]
        ]
        raise InputError(
            f"{column.name} repeats {len(repeats):,} ids: {some(named)}; give every row its own id"
        )
    return ids


def are_row_numbers(ids: np.ndarray) -> bool:
    """Whether they are 0, 1, …, also as text, which pandas and AnnData make up for an index."""
    return str(ids[-1]) == str(len(ids) - 1) and np.array_equal(
        ids, np.arange(len(ids)).astype(ids.dtype)
    )


def find(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The first position of each id in `among`, or −1. The integer 12 matches the text `12`."""
    import pyarrow.compute as pc

    left = from_numpy(ids, "ids")
    right = left if among is ids else from_numpy(among, "ids")
    if left.type != right.type:
        left, right = left.cast("large_string"), right.cast("large_string")
    return pc.index_in(left, value_set=right).fill_null(-1).to_numpy()
