"""The table of the classes that exist: their names, and perhaps descriptions or vectors."""

from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import vectors
from l1dist.io.table_reader import Table, key, listed, open_table, quoted
from l1dist.labels.given import ClassTable, check_class_count
from l1dist.labels.label_cells import LONGEST_NAME, as_integers, cleaned, essence

_VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors")


def read_class_table(name: str, held: Any = None) -> ClassTable:
    """`held` is a frame, a list of names, or a dictionary of descriptions or vectors by name."""
    table = open_table(name, ["name"], held=None if held is None else _as_columns(held))
    wanted = [table.position("name"), table.optional("description"), _vector_column(table)]
    cells = table.read([at for at in wanted if at is not None])
    names, lines = cleaned(table, cells.columns[0]), cells.lines
    numbers = as_integers(names)
    seen: dict[str, int] = {}
    names = [numbers.get(name, name) for name in names]
    for text, line in zip(names, lines, strict=True):
        if not 0 < len(text) <= LONGEST_NAME or "\n" in text:
            raise InputError(
                f"{table.at(line)}: {quoted(text)} is no name for a class; write one, or remove "
                f"the {table.unit}"
            )
        if (first := seen.setdefault(essence(text), line)) != line:
            raise InputError(
                f"{table.at(line)}: the class {quoted(text)} is also on {table.unit} {first}; "
                "keep one of them"
            )
    if len(names) < 2:
        raise InputError(
            f"{name} names {len(names)} classes; list at least two, one a {table.unit}"
        )
    check_class_count(names, name)
    said = [] if wanted[1] is None else cleaned(table, cells.columns[1])
    described = (
        [text or name for text, name in zip(said, names, strict=True)] if any(said) else None
    )
    points = None if wanted[2] is None else _matrix(table, cells.columns[-1], lines)
    return ClassTable(names, described, points)


def _as_columns(held: Any) -> Any:
    if hasattr(held, "columns") or (isinstance(held, dict) and "name" in held):
        return held
    if not isinstance(held, dict):
        return {"name": list(held)}
    described = all(isinstance(value, str) for value in held.values())
    return {"name": list(held), "description" if described else "vector": list(held.values())}


def _vector_column(table: Table) -> int | None:
    """By its name, or else the one that holds lists of floats."""
    found = [at for at, column in enumerate(table.header) if key(column) in _VECTOR_NAMES]
    if not found and table.typed:
        columns = table.read(range(len(table.header))).columns
        kinds = [str(getattr(column.type, "value_type", "")) for column in columns]
        found = [at for at, kind in enumerate(kinds) if kind in ("halffloat", "float", "double")]
    if len(found) > 1:
        raise InputError(
            f"{table.name} has vectors in the columns {listed(table.header[at] for at in found)}; "
            'keep one, or call it "embedding"'
        )
    return found[0] if found else None


def _matrix(table: Table, column: Any, lines: np.ndarray) -> np.ndarray:
    def place(rows: np.ndarray) -> str:
        return f"{table.unit} {some(lines[rows].tolist())}"

    try:
        found = vectors.matrix(column, table.name, place=place).astype(np.float32)
    except InputError:
        for at, line in enumerate(lines):  # a broken one is named by its line
            vectors.matrix(column.slice(at, 1), table.at(line), place=lambda _: "it")
        raise
    if len(bad := np.flatnonzero(~np.isfinite(found).all(1) | ~found.any(1))):
        raise InputError(f"{table.name} {place(bad)} has no usable vector; embed that class again")
    return found
