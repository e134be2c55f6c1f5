"""The given labels, from a table, a 1-D array or an AnnData categorical."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from l1dist.errors import InputError, some
from l1dist.inputs.ids import as_text
from l1dist.inputs.matching import match_rows
from l1dist.inputs.tables import parse_label_table
from l1dist.settings import MAX_CLASSES
from l1dist.store import arrays, files


@dataclass(frozen=True)
class GivenLabels:
    """Row `rows[i]` (ascending) has the class `classes[codes[i]]`. Every class has a row."""

    rows: np.ndarray
    codes: np.ndarray
    classes: list[str]
    warnings: list[str] = field(default_factory=list)


def read_labels(
    path: str,
    rows: int,
    ids: np.ndarray | None,
    *,
    id_column: str | None = None,
    label_column: str | None = None,
) -> GivenLabels:
    if files.is_file(path) and not path.lower().endswith(".npy"):
        data = files.read(path)
        table = parse_label_table(data, path, id_column=id_column, label_column=label_column)
        labelled, labels = match_rows(table, rows, ids)
        places: dict[str, int] = {}
        codes: np.ndarray = np.array(
            [places.setdefault(label, len(places)) for label in labels], np.int32
        )
        return _checked(path, labelled, codes, list(places), table.warnings)
    notes = []
    if arrays.is_node(files.join(path, "codes")) and arrays.is_node(files.join(path, "categories")):
        codes = arrays.read_vector(files.join(path, "codes"), rows, "labels")
        where = files.join(path, "categories")
        names = _names(arrays.read_rows(arrays.open_array(where, 1, "categories"), where), path)
        if codes.dtype.kind not in "iu" or codes.max() >= len(names):
            raise InputError(f"{path} has codes that are not among its categories; write it again")
    else:
        values = arrays.read_vector(path, rows, "labels")
        values = as_text(values, path) if values.dtype.kind in "SUOT" else values
        distinct, codes = np.unique(values, return_inverse=True)
        codes[arrays.missing_entries(path, rows, "labels")] = -1
        names = _names(distinct, path)
        if arrays.is_node(path) and getattr(node := arrays.open_node(path), "fill_value", -1) == 0:
            notes = arrays.absent_chunks(node, path)  # they would read as class 0
    blank = [code for code, name in enumerate(names) if name in ("", "-1")]
    labelled = np.flatnonzero((codes >= 0) & ~np.isin(codes, blank))
    return _checked(path, labelled, codes[labelled], names, notes)


def _names(values: np.ndarray, path: str) -> list[str]:
    if values.dtype.kind in "SUOT":
        return as_text(values, path).tolist()
    if values.dtype.kind in "biu":
        return [str(value) for value in values.tolist()]
    if values.dtype.kind != "f" or any(
        not v.is_integer() for v in values[values == values].tolist()
    ):
        raise InputError(f"{path} holds {values.dtype} values that are not classes; use integers")
    return ["" if value != value else str(int(value)) for value in values.tolist()]


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted as text, or by value if all are integers."""
    names = sorted(names)
    whole = all(re.fullmatch(r"[-+]?[0-9]{1,100}", name) for name in names)
    return sorted(names, key=int) if whole else names


def _checked(
    path: str, rows: np.ndarray, codes: np.ndarray, names: list[str], notes: list[str]
) -> GivenLabels:
    classes = in_order({names[code] for code in np.unique(codes)})
    check_class_count(classes, path)
    place = {name: index for index, name in enumerate(classes)}
    codes = np.array([place.get(name, -1) for name in names], np.int32)[codes]
    spellings = defaultdict(list)
    for name in classes:
        spellings[unicodedata.normalize("NFKC", name).strip().casefold()].append(name)
    alike = [
        f"the classes {' and '.join(map(repr, group))} differ only in case, spaces or Unicode "
        f"form and were kept apart; correct {path} if they are one class"
        for group in spellings.values()
        if len(group) > 1
    ]
    return GivenLabels(rows.astype(np.int32), codes, classes, [*notes, *alike])


def check_class_count(classes: list[str], source: str) -> None:
    if len(classes) < 2:
        found = f"only one class, {classes[0]!r}" if classes else "no labels"
        raise InputError(f"{source} has {found}; label rows of at least two classes")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} classes ({some(classes)}), past the limit of "
            f"{MAX_CLASSES:,}; merge some, or check --label-column"
        )
