"""The tables of a result, for `export`, the report and `l1dist.load`."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from l1dist.errors import InputError, SettingsError
from l1dist.io.table_writer import as_arrow
from l1dist.settings import SOLVING
from l1dist.store import files, snapshots
from l1dist.store.results import Result

if TYPE_CHECKING:
    import pandas as pd

Array = np.ndarray
Columns = dict[str, Array]

BATCH_ROWS = 1 << 18
LABELLING_JOBS = (*SOLVING, "predict")
TABLES = ("labels", "suspects", "next", "classes", "novel", "changed")
# Between the typical rows of a class, in one cell.
SEPARATOR = " | "


def frame(
    result: Result, name: str = "labels", *, level: int | None = None, for_review: bool = False
) -> pd.DataFrame:
    """A whole table."""
    import pyarrow as pa

    with files.explained():
        parts = as_arrow(batches(result, name, level=level, for_review=for_review))
        return pa.concat_tables(list(parts)).to_pandas()


def batches(
    result: Result, name: str, *, level: int | None = None, for_review: bool = False
) -> Iterator[Columns]:
    """A table in at least one batch. It ends in an error if the result was replaced meanwhile."""
    if name not in TABLES:
        raise SettingsError(f"there is no table {name!r}; the tables are {', '.join(TABLES)}")
    if for_review and name == "classes":
        raise SettingsError("--for-review needs a table of rows; use suspects, next or novel")
    if level is not None and name != "labels":
        raise SettingsError(f"--level does not apply to the table {name}; use --table labels")
    with snapshots.unchanged(result):
        if name == "labels":
            parts = _labels(result, level)
        else:
            parts = iter([_classes(result)] if name == "classes" else _listed(result, name))
        yield from map(_form, parts) if for_review else parts


def runs(result: Result, rows: int | None = None) -> Iterator[tuple[int, int]]:
    """The start and stop of each batch of the result's rows, or of `rows` others."""
    rows = result.rows if rows is None else rows
    for start in range(0, max(rows, 1), BATCH_ROWS):
        yield start, min(start + BATCH_ROWS, rows)


def named(codes: Array, classes: list[str] | None) -> Array:
    """Class names, with nothing for unknown; clusters stay numbers, with −1."""
    return codes if classes is None else np.array([*classes, None], object)[codes]


def ids_of(result: Result, rows: Array) -> Array:
    return result.pick("ids", rows) if result.has("ids") else rows.astype(np.int64)


def codes(result: Result, level: int | None, start: int, stop: int) -> Array:
    """A run of the labels, or of one of the levels."""
    if level is None:
        return result.read("labels", start, stop)
    if not result.has("levels"):
        raise InputError(f"{result.path} has no levels; run its job with --clusters auto")
    levels = result.read("levels", start, stop)
    if not 0 <= level < levels.shape[1]:
        raise InputError(
            f"{result.path} has no level {level}; ask for one from 0, the coarsest, to "
            f"{levels.shape[1] - 1}"
        )
    return levels[:, level]


def _further(result: Result) -> list[str]:
    return [name for name in ("novelty", "text") if result.has(name)]


def _labels(result: Result, level: int | None) -> Iterator[Columns]:
    classes = result.classes
    for run in runs(result):
        yield {
            "id": result.read("ids", *run) if result.has("ids") else np.arange(*run),
            "label": named(codes(result, level, *run), classes),
            **{name: result.read(name, *run) for name in ("confidence", *_further(result))},
        }


def _listed(result: Result, name: str) -> Iterator[Columns]:
    table = result.stored_table(name)
    if table is None:
        raise InputError(_why_not(result, name))
    for start, stop in runs(result, len(table["rows"])):
        yield describe_rows(result, {key: values[start:stop] for key, values in table.items()})


def _why_not(result: Result, name: str) -> str:
    if name == "changed" and result.record["previous"] is None:
        return f"{result.path} was compared with no earlier result; run its job with --previous"
    if name != "changed" and result.job != "label":
        return f"only a label job has the table {name}; use --table labels"
    return (
        f"{result.path} has no table {name}, as its release or its method makes none; run its "
        "job again with --method auto and another OUTPUT"
    )


def describe_rows(result: Result, table: Mapping[str, Array]) -> Columns:
    """Some lines of a stored table of rows, as people read them. `label` is the model's answer."""
    rows, classes = table["rows"], result.classes
    answer = table["label"] if "label" in table else result.pick("labels", rows)
    columns = {"id": ids_of(result, rows), "label": named(answer, classes)}
    for key, name in (("given", "given"), ("before", "previous")):
        if key in table:
            columns[name] = named(table[key], classes)
    columns |= {name: table[name] for name in ("group", "size") if name in table}
    columns["confidence"] = result.pick("confidence", rows)
    if "score" in table:
        columns["score"] = table["score"]
    return columns | {name: result.pick(name, rows) for name in _further(result)}


def _form(columns: Columns) -> Columns:
    """For a person to fill in: passed back as labels, a row counts only if it was given one."""
    count = len(columns["id"])
    form = {"id": columns["id"], "label": np.full(count, None), "suggested": columns["label"]}
    form |= {name: columns[name] for name in ("given", "text") if name in columns}
    form |= {name: values for name, values in columns.items() if name not in form}
    return form | {"verified": np.ones(count, bool)}


def class_figures(result: Result) -> Columns:
    """By class: `code`, `size`, `confidence`, `agreement`, `confused` and `typical` rows.

    What was not measured is NaN or −1. The id of a cluster that has vanished gets no line.
    """
    size = np.array(result.summary["sizes"], np.int64)
    figures = {
        "code": np.arange(len(size)),
        "agreement": np.full(len(size), np.nan),
        "confused": np.full(len(size), -1),
        "typical": np.full((len(size), 0), -1),
        **(result.stored_table("classes") or {}),
        "size": size,
    }
    if "confidence" not in figures:
        total = np.zeros(len(size) + 1)
        for run in runs(result):
            labels, confidence = result.read("labels", *run), result.read("confidence", *run)
            total += np.bincount(labels + 1, confidence, len(total))
        figures["confidence"] = total[1:] / size.clip(1)
    figures["confidence"] = np.where(size > 0, figures["confidence"], np.nan)
    shown = (size > 0) | result.has("classes")
    return {name: values[shown] for name, values in figures.items()}


def _classes(result: Result) -> Columns:
    figures, classes = class_figures(result), result.classes
    typical = figures["typical"]
    rows, ends = typical[typical >= 0], np.cumsum((typical >= 0).sum(axis=1))[:-1]

    def joined(values: Array) -> Array:
        cells = [SEPARATOR.join(map(str, part)) or None for part in np.split(values, ends)]
        return np.array(cells[: len(typical)], object)

    columns = {
        "label": named(figures["code"], classes),
        "size": figures["size"],
        "confidence": figures["confidence"].astype(np.float32),
        "agreement": figures["agreement"].astype(np.float32),
        "confused_with": named(figures["confused"], classes),
        "typical_ids": joined(ids_of(result, rows)),
    }
    return columns | ({"text": joined(result.pick("text", rows))} if result.has("text") else {})
