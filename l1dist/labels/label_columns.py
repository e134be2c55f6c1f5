"""Which columns of a label table hold its ids and its labels."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal

import numpy as np

from l1dist.errors import InputError
from l1dist.io import parquet
from l1dist.io.columns import from_any
from l1dist.io.table_reader import Table, key, listed, named
from l1dist.labels.given import ClassTable

if TYPE_CHECKING:
    import pyarrow as pa

Role = Literal["id", "label"]

# A column that is named as its role wins. These count when exactly one of them is present.
_SYNONYMS = {
    "id": ("ids", "row", "row_id", "item_id", "sample_id", "cell_id"),
    "label": ("labels", "class", "class_name", "category"),
}
# pandas saves an index without a name under an empty header, and reads that back as "Unnamed: 0".
_UNNAMED = ("", "unnamed:_0")


@dataclass(frozen=True)
class Reading:
    """The options by which a job reads its label tables."""

    id_column: str | None = None
    label_column: str | None = None
    unlabelled: tuple[str, ...] = ()  # the names that mean "no label"
    several: bool = False  # if there are several tables, each need not have the columns above
    input_ids: str | None = None  # the column of the input that holds its ids
    input: str | None = None  # the input's path: as a label table, it needs no ids
    multi_label: bool = False
    classes: ClassTable | None = None  # the only ones that exist, with their other names

    def chosen_column(self, role: Role) -> str | None:
        """Return the name that the user gave with --id-column or --label-column."""
        return self.id_column if role == "id" else self.label_column


@dataclass(frozen=True)
class PandasIndex:
    """The index that a frame has, or that pandas saved with it."""

    name: str  # empty if it has none
    values: pa.ChunkedArray


def is_form(header: list[str]) -> bool:
    """Return whether l1dist exported the table with this header for someone to fill in."""
    return bool(named(header, "suggested"))


def candidates(header: list[str], role: Role, reading: Reading) -> list[int]:
    """Return the positions of the columns that have the best claim to a role."""
    # The options are meant for the other tables. A form may have kept a column of their name.
    if reading.several and is_form(header) and named(header, role):
        return named(header, role)
    chosen = reading.chosen_column(role)
    if chosen is not None:
        found = named(header, chosen)
        if found or not reading.several:
            return found
    if role == "id" and reading.input_ids:
        found = named(header, reading.input_ids)
        if found:  # This comes before `id`, which may be a labelling tool's own number.
            return found
    keys = [key(name) for name in header]
    found = [at for at, name in enumerate(keys) if name == role]
    return found or [at for at, name in enumerate(keys) if name in _SYNONYMS[role]]


def header_score(reading: Reading, cells: list[str]) -> float:
    """Return how much a line looks like a label table's header: 2 if it names both columns."""
    if len(cells) < 2:
        return -1
    has_id = bool(candidates(cells, "id", reading))
    has_label = bool(candidates(cells, "label", reading))
    if has_label and not has_id and key(cells[0]) in _UNNAMED:
        return 1.5
    return has_id + has_label


def column_for(table: Table, role: Role, reading: Reading) -> int:
    """Return the position of the one column that has a role, or raise an InputError."""
    found = candidates(table.header, role, reading)
    if not found:
        where = "" if table.typed else f" on {table.unit} {table.header_line}"
        raise InputError(
            f'{table.name} has no column "{reading.chosen_column(role) or role}": its columns'
            f"{where} are {listed(table.header)}; give it a header with id and label, or name the "
            "columns with --id-column and --label-column"
        )
    if len(found) > 1:
        raise InputError(
            f"{table.name} has {len(found)} columns that could hold the {role}: "
            f"{listed(table.header[at] for at in found)}; rename one, or pass --{role}-column"
        )
    return found[0]


def other_id_columns(table: Table, id_at: int, reading: Reading) -> list[int]:
    """Return the other columns that are named like ids, unless the user chose the id column."""
    if is_form(table.header):
        return []  # Its other columns were only kept from the input.
    keys = [key(name) for name in table.header]
    chosen = {key(name) for name in (reading.id_column, reading.input_ids) if name}
    if keys[id_at] in chosen:
        return []
    usual = ("id", *_SYNONYMS["id"])
    like_ids = [at for at, name in enumerate(keys) if name in usual or name.endswith("_id")]
    return [at for at in like_ids if at != id_at]


def pandas_index(table: Table, reading: Reading) -> PandasIndex | None:
    """Return the table's index, unless it has none or the user named another column of ids."""
    needs_named_column = reading.id_column is not None and not reading.several
    if hasattr(table.source, "index"):
        name = str(table.source.index.name or "")
        if needs_named_column and reading.id_column != name:
            return None
        return PandasIndex(name, from_any(table.source.index, f"{table.name}'s index"))
    if needs_named_column:
        return None
    if len(table.header) > 1 and key(table.header[0]) in _UNNAMED:
        return PandasIndex("", table.read([0]).columns[0])

    saved = parquet.pandas_index(table.source) if table.source else None
    if saved is None:
        return None
    if isinstance(saved, range):
        numbers = np.arange(saved.start, saved.stop, saved.step)
        return PandasIndex("", from_any(numbers, table.name))
    name = "" if saved.startswith("__index") else saved
    return PandasIndex(name, table.read([table.header.index(saved)]).columns[0])
