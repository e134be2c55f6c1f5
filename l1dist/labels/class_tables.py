"""The table of the classes that exist, with any other names, descriptions and vectors."""

from collections.abc import Collection
from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import vectors
from l1dist.io.table_reader import Table, key, listed, open_table, quoted
from l1dist.labels.given import ClassTable, check_class_count
from l1dist.labels.label_cells import LONGEST_NAME, as_integers, clean, cleaned, essence, name_lists

_VECTOR_NAMES = ("embedding", "embeddings", "vector", "vectors")


def read_class_table(name: str, held: Any = None) -> ClassTable:
    """Read the table at the path `name`, or else `held`.

    That is a frame, a list of names, or a dictionary of descriptions or vectors by name.
    """
    table = open_table(name, ["name"], held=None if held is None else _as_columns(held))
    positions = {
        "name": table.position("name"),
        "also": table.optional("also"),
        "description": table.optional("description"),
        "vector": _vector_column(table),
    }
    present = {role: position for role, position in positions.items() if position is not None}
    cells = table.read(list(present.values()))
    columns = dict(zip(present, cells.columns, strict=True))

    names = _names(table, columns["name"], cells.lines)
    also = {}
    if "also" in columns:
        also = _other_names(table, name_lists(table, columns["also"]), names, cells.lines)
    descriptions = None
    if "description" in columns:
        texts = cleaned(table, columns["description"])
        if any(texts):
            descriptions = [text or own for text, own in zip(texts, names, strict=True)]
    points = None
    if "vector" in columns:
        points = _matrix(table, columns["vector"], cells.lines)
    return ClassTable(names, descriptions, points, also)


def unlabelled_names(table: ClassTable, unlabelled: tuple[str, ...], path: str) -> tuple[str, ...]:
    """Return the names of --unlabelled, with the other names of the classes that it retires."""
    blank = {clean(name) for name in unlabelled}
    for other, name in table.also.items():
        if other in blank and name not in blank:
            raise InputError(
                f"{path} says that {quoted(other)} is another name of {quoted(name)}, and "
                "--unlabelled says that it means no label; remove it from one of the two, or pass "
                f"{quoted(name)} to --unlabelled to retire the whole class"
            )
    return (*sorted(blank), *(other for other, name in table.also.items() if name in blank))


def without_retired(table: ClassTable, unlabelled: Collection[str]) -> ClassTable:
    """Return the table without the classes that --unlabelled names."""
    kept = [at for at, name in enumerate(table.names) if name not in unlabelled]
    descriptions = None
    if table.descriptions is not None:
        descriptions = [table.descriptions[at] for at in kept]
    return ClassTable(
        names=[table.names[at] for at in kept],
        descriptions=descriptions,
        vectors=None if table.vectors is None else table.vectors[kept],
        also={other: name for other, name in table.also.items() if name not in unlabelled},
        retired=frozenset(name for name in (*table.names, *table.also) if name in unlabelled),
    )


def _names(table: Table, column: Any, lines: np.ndarray) -> list[str]:
    """Return the classes' names, and raise unless they are distinct and usable."""
    names = cleaned(table, column)
    integers = as_integers(names)
    names = [integers.get(name, name) for name in names]
    first_line: dict[str, int] = {}
    for name, line in zip(names, lines, strict=True):
        if not 0 < len(name) <= LONGEST_NAME or "\n" in name:
            raise InputError(
                f"{table.at(line)}: {quoted(name)} is no name for a class; write one, or remove "
                f"the {table.unit}"
            )
        first = first_line.setdefault(essence(name), line)
        if first != line:
            raise InputError(
                f"{table.at(line)}: the class {quoted(name)} is also on {table.unit} {first}; "
                "keep one of them"
            )
    if len(names) < 2:
        raise InputError(
            f"{table.name} names {len(names)} classes; list at least two, one a {table.unit}"
        )
    check_class_count(names, table.name)
    return names


def _other_names(
    table: Table, cells: list[list[str]], names: list[str], lines: np.ndarray
) -> dict[str, str]:
    """Return the class of each name in the column `also`, and raise if one could mean two."""
    integers = as_integers(other for cell in cells for other in cell)
    class_at = {essence(name): at for at, name in enumerate(names)}
    claimed_at: dict[str, int] = {}
    also = {}
    for at, cell in enumerate(cells):
        for written in cell:
            other = integers.get(written, written)
            claim = f"{table.at(lines[at])}: {quoted(other)} is another name of {quoted(names[at])}"
            own = class_at.get(essence(other))
            if own == at:
                continue
            if own is not None:
                raise InputError(
                    f"{claim}, but also a class of its own on {table.unit} {lines[own]}; remove "
                    f"that {table.unit} to merge the two, or take the name out of the column also"
                )
            first = claimed_at.setdefault(essence(other), at)
            if first != at:
                raise InputError(
                    f"{claim}, and also of {quoted(names[first])} on {table.unit} {lines[first]}; "
                    "keep it for one class. To split a class, pass its name to --unlabelled and "
                    "label some rows of each part"
                )
            also[other] = names[at]
    return also


def _as_columns(held: Any) -> Any:
    """Return a caller's classes as a frame, or as a dictionary of columns."""
    if hasattr(held, "columns") or (isinstance(held, dict) and "name" in held):
        return held
    if not isinstance(held, dict):
        return {"name": list(held)}
    described = all(isinstance(value, str) for value in held.values())
    return {"name": list(held), "description" if described else "vector": list(held.values())}


def _vector_column(table: Table) -> int | None:
    """Return the column of vectors: by its name, or else the one that holds lists of floats."""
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
    bad = np.flatnonzero(~np.isfinite(found).all(axis=1) | ~found.any(axis=1))
    if len(bad):
        raise InputError(f"{table.name} {place(bad)} has no usable vector; embed that class again")
    return found
