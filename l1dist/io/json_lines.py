"""JSON Lines: a table with one object on each line, whose keys are the columns.

Python's `json` parses the lines. Arrow's reader takes ids that look like dates for timestamps,
and refuses a column in which numbers and text, or labels and lists of them, are mixed.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from l1dist.errors import InputError
from l1dist.io.decoding import open_text

if TYPE_CHECKING:
    import pyarrow as pa

SUFFIXES = (".jsonl", ".ndjson", ".json")

_START = re.compile(r'\s*(\[\s*)?\{\s*["}]')
_REMEDY = (
    "save it as JSON Lines in UTF-8, with one object on each line, as pandas does with "
    "to_json(orient='records', lines=True)"
)


def is_json(path: str, remedy: str) -> bool:
    """Whether the text file starts with a JSON object, or with an array of them."""
    with open_text(path, remedy) as text:
        return _START.match(text.read(1024)) is not None


def records(path: str) -> Iterator[tuple[int, dict[str, Any], int]]:
    """Yield the number, the object and the length of each line that is not blank."""
    decoder = json.JSONDecoder(parse_constant=lambda _: None)  # NaN is a missing value
    with open_text(path, _REMEDY) as text:
        for number, line in enumerate(text, 1):
            if not line.strip():
                continue
            try:
                record = decoder.decode(line)
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise InputError(f"{path} line {number} is not one whole JSON object; {_REMEDY}")
            yield number, record, len(line)


@dataclass
class _ValueTypes:
    """The Python types that one key's values have in the whole file."""

    scalars: set[type] = field(default_factory=set)  # also of the items in its lists
    has_lists: bool = False

    def add(self, value: Any) -> None:
        if isinstance(value, list):
            self.has_lists = True
            self.scalars.update(map(type, value))
        elif type(value) is int and not -(2**63) <= value < 2**63:
            self.scalars.add(str)
        else:
            self.scalars.add(type(value))

    def arrow_type(self) -> pa.DataType:
        import pyarrow as pa

        found = self.scalars - {type(None)}
        if found & {dict, list}:
            return pa.large_string()  # such a cell is kept as JSON
        if found == {bool}:
            kind = pa.bool_()
        elif found == {int}:
            kind = pa.int64()
        elif found in ({float}, {int, float}):
            kind = pa.float64()
        else:
            kind = pa.large_string()
        return pa.list_(kind) if self.has_lists else kind


def column_types(path: str) -> dict[str, pa.DataType]:
    """Read the whole file, and return for each key the type that holds all of its values."""
    contents: dict[str, _ValueTypes] = {}
    rows = 0
    for _, record, _ in records(path):
        rows += 1
        for name, value in record.items():
            contents.setdefault(name, _ValueTypes()).add(value)
    if rows == 1 and all(dict in column.scalars for column in contents.values()):
        raise InputError(f"{path} is one JSON document; {_REMEDY}")
    return {name: column.arrow_type() for name, column in contents.items()}


def to_arrow(values: list[Any], kind: pa.DataType) -> pa.Array:
    """Return values of one key as an array of the type that `column_types` found for it."""
    import pyarrow as pa

    if pa.types.is_list(kind):
        values = [_as_list(value) for value in values]
        if pa.types.is_large_string(kind.value_type):
            values = [None if items is None else list(map(_as_text, items)) for items in values]
    elif pa.types.is_large_string(kind):
        values = [_as_text(value) for value in values]
    return pa.array(values, kind)


def _as_list(value: Any) -> list[Any] | None:
    if value is None or value == "":
        return None
    return value if isinstance(value, list) else [value]


def _as_text(value: Any) -> str | None:
    if value is None or isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False)
