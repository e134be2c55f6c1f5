"""The given labels: each source read by its kind, and all of them merged and checked."""

import re
import shlex
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io import formats, parquet, typed_tables
from l1dist.io.columns import Column, as_strings
from l1dist.io.in_memory import HeldColumn
from l1dist.io.joins import Entries, match_rows
from l1dist.io.label_tables import LabelTable, Reading, named, parse_label_table, whole_number
from l1dist.settings import MAX_CLASSES
from l1dist.store import files

# What libraries and people write for a missing value. Each may also be a real class.
_LIKE_MISSING = {
    *("nan", "none", "null", "nat", "na", "<na>", "n/a", "#n/a"),
    *("?", "-1", "-1.0", "unlabelled", "unlabeled"),
}
# A list, tuple or set of names, or a list of integers, as Python, NumPy and JSON print them.
_LIST = re.compile(r"""[\[({]\s*['"].*['"],?\s*[\])}]|\[[-0-9,\s]*\]""", re.DOTALL)


@dataclass(frozen=True)
class Votes:
    """`sources[source[i]]` says that row `rows[i]` (ascending) has the class `codes[i]`.

    A source has one vote for a row (one for each tag under `--multi-label`). Rows whose label is
    verified, or came later from a table without sources, have none.
    """

    rows: np.ndarray
    codes: np.ndarray
    source: np.ndarray
    sources: list[str]


@dataclass(frozen=True)
class GivenLabels:
    """Row `rows[i]` (ascending) has the class `classes[codes[i]]`. Each class has a row or a vote.

    Under `--multi-label` a row is repeated for each of its labels, and code −1 is "none of them".
    `verified` and `reviewed` are masks like `rows`, or None if they would be false throughout.
    """

    rows: np.ndarray
    codes: np.ndarray
    classes: list[str]
    warnings: list[str] = field(default_factory=list)
    verified: np.ndarray | None = None
    overridden: int = 0  # labels that a later source replaced with another class
    reviewed: np.ndarray | None = None  # from a form, so never a random sample
    votes: Votes | None = None  # for these rows, `codes` has the majority
    made: bool = False  # from class names or clusters


@dataclass(frozen=True)
class Audit:
    """Row `rows[i]` (ascending) truly has the classes `truth[i]`. None: it was left blank."""

    rows: np.ndarray
    truth: list[tuple[str, ...] | None]


@dataclass(frozen=True)
class ClassTable:
    """The classes that exist, in the table's order. `vectors` has a row for each."""

    names: list[str]
    descriptions: list[str] | None = None
    vectors: np.ndarray | None = None


def read_labels(
    sources: Sequence[tuple[str, Any]],
    rows: int,
    ids: np.ndarray | None,
    reading: Reading,
    *,
    skip_missing: bool = False,
) -> GivenLabels:
    """Each source is a path and None, or a name and what a caller holds. The later one wins."""
    opened = [open_source(name, held, rows, ids, reading) for name, held in sources]
    tables = [source for source in opened if isinstance(source, LabelTable)]
    for role in ("id", "label"):
        name = reading.given(role)
        if name and tables and not any(named(table.header, name) for table in tables):
            raise InputError(
                f'none of {some([table.name for table in tables])} has a column "{name}"; check '
                f"--{role}-column"
            )
    return merged(
        [
            match_rows(source, rows, ids, skip_missing=skip_missing)
            if isinstance(source, LabelTable)
            else by_position(source, rows, reading.unlabelled)
            for source in opened
        ]
    )


def open_source(
    name: str, held: Any, rows: int, ids: np.ndarray | None, reading: Reading
) -> LabelTable | Column:
    if held is not None:
        table = typed_tables.from_pandas(held, name, rows, ids, reading)
        return table or HeldColumn.of(held, name)
    if dataset := parquet.find(name):
        return typed_tables.from_parquet(dataset, reading)
    if formats.is_table(name):
        return parse_label_table(files.read(name), name, reading)
    return formats.open_column(name, "labels")


def by_position(column: Column, rows: int, unlabelled: tuple[str, ...] = ()) -> Entries:
    """One label a row. Missing values, −1 and the empty string are none."""
    import pyarrow as pa
    import pyarrow.compute as pc

    column.check(rows, "labels")
    values = column.plain()
    distinct = values.unique().drop_null()
    names = as_strings(pa.chunked_array([distinct]), column.name)
    if pa.types.is_floating(values.type) and any("." in name or "e" in name for name in names):
        raise InputError(
            f"{column.name} holds continuous values, which are not classes; use integers"
        )
    codes = pc.index_in(values, distinct).fill_null(-1).to_numpy()
    blank = [code for code, name in enumerate(names) if name in ("", "-1", *unlabelled)]
    labelled = np.flatnonzero((codes >= 0) & ~np.isin(codes, blank))
    unverified = np.zeros(len(labelled), bool)
    return Entries(column.name, labelled, codes[labelled], names, unverified, column.warnings())


def merged(sources: list[Entries]) -> GivenLabels:
    """For one row the later source wins, with its own `verified`."""
    latest = sources[::-1]
    names = [name for source in latest for name in source.names]
    offsets = np.cumsum([0, *(len(source.names) for source in latest[:-1])])
    rows, first = np.unique(np.concatenate([s.rows for s in latest]), return_index=True)
    codes = np.concatenate([s.codes + at for s, at in zip(latest, offsets, strict=True)])[first]
    verified = np.concatenate([source.verified for source in latest])[first]

    classes = in_order({names[code] for code in np.unique(codes)})
    notes = [note for source in sources for note in source.warnings]
    where = " + ".join(source.name for source in sources)
    _refuse_lists(classes, where)
    check_class_count(classes, where, notes)
    place = {name: index for index, name in enumerate(classes)}
    codes = np.array([place.get(name, -1) for name in names], np.int32)[codes]
    notes += _doubts(classes, np.bincount(codes), where)
    flags = verified if verified.any() else None
    return GivenLabels(rows.astype(np.int32), codes, classes, notes, flags)


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted as text, or by value if all are integers."""
    names = sorted(names)
    whole = all(re.fullmatch(r"[-+]?[0-9]{1,100}", name) for name in names)
    return sorted(names, key=int) if whole else names


def _refuse_lists(classes: list[str], source: str) -> None:
    if lists := [name[:60] for name in classes if _LIST.fullmatch(name)]:
        raise InputError(
            f"{source} has lists for labels, such as {lists[0]}; a row has one class, so write one "
            "name in each cell"
        )


def _doubts(classes: list[str], counts: np.ndarray, source: str) -> list[str]:
    """Warnings about classes that may not be meant as classes."""
    notes, known, spellings = [], set(classes), defaultdict(list)
    for name, count in zip(classes, counts, strict=True):
        plain = unicodedata.normalize("NFKC", name).strip().casefold()
        spellings[str(int(number)) if (number := whole_number(plain)) else plain].append(name)
        if plain in _LIKE_MISSING:
            notes.append(
                f"{source} gives {count:,} rows the class {name!r}; if that means no label, leave "
                f"those empty or pass --unlabelled={shlex.quote(name)}"
            )
    parts = ((name, {part.strip() for part in re.split("[,;|]", name)}) for name in classes)
    if joined := [repr(name) for name, split in parts if len(split) > 1 and split <= known]:
        notes.append(
            f"{source} has labels that join other classes ({some(joined)}), and each was taken as "
            "a class of its own; a row has one class, so write one name in each cell"
        )
    if alike := [" and ".join(map(repr, group)) for group in spellings.values() if len(group) > 1]:
        notes.append(
            f"the classes {some(alike, 10)} differ only in case, spaces, zeros or Unicode form and "
            f"were kept apart; correct {source} if they are one class"
        )
    return notes


def check_class_count(classes: list[str], source: str, notes: Sequence[str] = ()) -> None:
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "no labels"
        found += "".join(f" ({note})" for note in notes)
        raise InputError(f"{source} has {found}; label rows of at least two classes")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} classes ({some(classes)}), past the limit of "
            f"{MAX_CLASSES:,}; merge some, or check --label-column"
        )
