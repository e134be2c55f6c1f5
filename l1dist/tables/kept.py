"""The kept columns with which every table of rows ends, and the headers that they get there."""

import math
from typing import Any

import numpy as np

from l1dist.io.table_reader import key
from l1dist.store.results import Result

PREFIX = "kept_"
# The columns that tables of rows have, or that a job reads when such a table comes back as labels.
RESERVED = frozenset(
    {
        *("id", "label", "suggested", "given", "previous", "verified", "source", "drawn", "score"),
        *("text", "confidence", "novelty", "accepted", "nearest", "distance", "similarity"),
        *("group", "size", "keep", "conflict", "x", "y", "runner_up", "nearest_labelled"),
    }
)


def headers(result: Result) -> list[str]:
    """Return the header of each kept column. It gets a prefix if it would pass for l1dist's own."""
    label_column = result.settings.get("label_column") or "label"
    reserved = RESERVED | {key(label_column)}
    found: list[str] = []
    for name in result.kept_names:
        header = name
        if key(name) in reserved:
            header = PREFIX + name
            while header in result.kept_names:
                header = PREFIX + header
        found.append(header)
    return found


def kept_columns(result: Result, rows: np.ndarray) -> dict[str, Any]:
    """Return the kept values of some rows by their headers, as Arrow's chunked arrays."""
    if not result.kept_names:
        return {}
    return dict(zip(headers(result), result.kept.pick(rows).columns, strict=True))


def json_values(column: Any) -> list[Any]:
    """Return a kept column's values, with text for those that JSON has no type for."""
    values = []
    for value in column.to_pylist():
        is_plain = isinstance(value, str | int | float | None)
        is_infinite = isinstance(value, float) and math.isinf(value)
        values.append(value if is_plain and not is_infinite else str(value))
    return values


def moved_last(result: Result, columns: dict[str, Any]) -> dict[str, Any]:
    """Return a table of rows with its kept columns after all others."""
    last = headers(result)
    others = {name: values for name, values in columns.items() if name not in last}
    return others | {name: columns[name] for name in last}
