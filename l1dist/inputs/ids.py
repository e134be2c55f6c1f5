"""Row ids: reading them, and finding the same rows in an earlier result."""

from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.store import arrays

TEXT = np.dtypes.StringDType()


def as_text(values: np.ndarray, path: str) -> np.ndarray:
    """Any kind of string array as NumPy's variable-length text."""
    try:
        if values.dtype.kind == "O":
            values = np.array(
                [v.decode() if isinstance(v, bytes) else v or "" for v in values], "O"
            )
        return (np.char.decode(values) if values.dtype.kind == "S" else values).astype(TEXT)
    except UnicodeError as error:
        raise InputError(f"{path} holds bytes that are not UTF-8 ({error}); store text") from None


def read_ids(path: str, rows: int) -> np.ndarray:
    """The distinct id of each of the input's rows, as integers or text."""
    ids = arrays.read_vector(path, rows, "ids")
    if ids.dtype.kind in "SUOT":
        ids = as_text(ids, path)
    elif ids.dtype.kind not in "iu":
        raise InputError(f"{path} holds {ids.dtype}; store ids as integers or strings")
    if len(missing := np.flatnonzero(arrays.missing_entries(path, rows, "ids"))):
        raise InputError(f"{path} has no id in rows {some(missing.tolist())}; give every row one")
    first = find(ids, ids)
    repeats = np.flatnonzero(first != np.arange(rows))
    if len(repeats):
        named = [
            f"{ids[row : row + 1].item()!r} (rows {first[row]} and {row})" for row in repeats[:5]
        ]
        raise InputError(
            f"{path} repeats {len(repeats):,} ids: {some(named)}; give every row its own id"
        )
    return ids


def find(ids: np.ndarray, among: np.ndarray) -> np.ndarray:
    """The first position of each id in `among`, or −1. The integer 12 matches the text `12`."""
    import pyarrow.compute as pc

    left, right = to_arrow(ids), to_arrow(among)
    if left.type != right.type:
        left, right = left.cast("large_string"), right.cast("large_string")
    return pc.index_in(left, value_set=right).fill_null(-1).to_numpy()


def to_arrow(ids: np.ndarray) -> Any:
    import pyarrow as pa

    if ids.dtype.kind in "iu":
        return pa.chunked_array([ids.astype(ids.dtype.newbyteorder("="), copy=False)])
    step = 1 << 18  # Python strings are several times the size, so only so many exist at once
    chunks = [
        pa.array(ids[i : i + step].tolist(), pa.large_string()) for i in range(0, len(ids), step)
    ]
    return pa.chunked_array(chunks, pa.large_string())
