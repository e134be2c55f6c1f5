"""The note in a Parquet file from which pandas, and the other jobs, restore a table's index."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from l1dist.io import frames, parquet
from l1dist.io.columns import plain
from l1dist.io.table_reader import Table

if TYPE_CHECKING:
    import pandas as pd

_KEY = b"pandas"


def frame_with_index(frame: pd.DataFrame) -> pa.Table:
    """Return a frame's columns and its index, as pandas would store them."""
    import pandas as pd

    table = _plain_table(frame)
    described = [
        _entry(field.name, str(dtype))
        for field, dtype in zip(table.schema, frame.dtypes, strict=True)
        if _needs_its_dtype(field.type) and dtype != "category"
    ]
    index = frame.index
    if isinstance(index, pd.RangeIndex):
        bounds = {"start": index.start, "stop": index.stop, "step": index.step}
        name = None if index.name is None else str(index.name)
        note = _note([{"kind": "range", "name": name, **bounds}], described)
        return table.replace_schema_metadata(note)
    by_level = {level: index.get_level_values(level) for level in range(index.nlevels)}
    levels = _plain_table(pd.DataFrame(by_level))
    stored_names = []
    for level, values in enumerate(levels.columns):
        name = None if index.names[level] is None else str(index.names[level])
        stored = name
        if stored is None or stored in table.column_names:
            stored = f"__index_level_{level}__"
        table = table.append_column(stored, values)
        stored_names.append(stored)
        described.append(_entry(stored) | {"name": name})
    return table.replace_schema_metadata(_note(stored_names, described))


def of_file(table: Table, schema: pa.Schema) -> dict[bytes, bytes] | None:
    """Return the metadata that keeps the index of a stored table, which was read as `schema`."""
    dataset = table.source
    if not isinstance(dataset, parquet.Dataset):
        has_index = table.header[0] == ""  # as pandas and R write it to a CSV file
        return _note([""], [_entry("") | {"name": None}]) if has_index else None
    with parquet.reading(dataset.parts[0]):
        written = parquet.open_file(dataset.parts[0].path).schema_arrow.pandas_metadata
    if not written:
        return None
    index = [level for level in written.get("index_columns", []) if level in schema.names]
    if isinstance(parquet.pandas_index(dataset), range):
        index = written["index_columns"]
    # The reader turns some types into plain ones, so most of what pandas noted no longer holds.
    described = []
    for entry in written.get("columns", []):
        stored = entry.get("field_name", entry["name"])
        if stored not in schema.names:
            continue
        is_kept = _needs_its_dtype(schema.field(stored).type)
        if is_kept and entry["pandas_type"] != "categorical":
            described.append(entry)
        elif stored in index:
            described.append(_entry(stored) | {"name": entry["name"]})
    return _note(index, described)


def _plain_table(frame: pd.DataFrame) -> pa.Table:
    """Return a frame's columns in the types that they get when they are read from Parquet."""
    categorical = frame.select_dtypes("category").columns
    table = frames.to_arrow(frame.astype(dict.fromkeys(categorical, object)))
    columns = [
        values if pa.types.is_nested(values.type) else _plain(values, name)
        for name, values in zip(table.column_names, table.columns, strict=True)
    ]
    return pa.table(columns, table.column_names)


def _plain(values: pa.ChunkedArray, name: str) -> pa.ChunkedArray:
    if parquet.holds_bytes(values.type):  # such as a thumbnail, which is no text
        return values
    return plain(values, f'the input column "{name}"')


def _needs_its_dtype(kind: pa.DataType) -> bool:
    """Return whether pandas reads such a column as another type if some of its rows are empty."""
    return pa.types.is_integer(kind) or pa.types.is_boolean(kind)


def _entry(stored_name: str, dtype: str = "object") -> dict[str, Any]:
    return {
        "name": stored_name,
        "field_name": stored_name,
        "pandas_type": "object",
        "numpy_type": dtype,
        "metadata": None,
    }


def _note(index: list[Any], described: list[dict[str, Any]]) -> dict[bytes, bytes]:
    note = {"index_columns": index, "column_indexes": [], "columns": described}
    return {_KEY: json.dumps(note).encode()}
