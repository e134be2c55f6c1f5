"""The columns that tables share: a row's id, label, confidence, novelty and text."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.errors import InputError
from l1dist.settings import SOLVING
from l1dist.store.results import Result

Array = np.ndarray
Columns = dict[str, Array]
Level = Annotated[int | None, Field(description="A level of --clusters auto; 0 is the coarsest.")]

BATCH_ROWS = 1 << 18
LABELLING_JOBS = (*SOLVING, "predict")


def runs(result: Result, rows: int | None = None) -> Iterator[tuple[int, int]]:
    """The start and stop of each batch of the result's rows, or of `rows` others."""
    rows = result.rows if rows is None else rows
    for start in range(0, max(rows, 1), BATCH_ROWS):
        yield start, min(start + BATCH_ROWS, rows)


def named(codes: Array, classes: list[str] | None) -> Array:
    """Class names, with None for unknown; clusters stay numbers, with −1.

    Several codes a row, padded with −1, give a list of names for each row.
    """
    if classes is None:
        return codes
    if codes.ndim == 1:
        return np.array([*classes, None], object)[codes]
    lists = ([classes[code] for code in row if code >= 0] for row in codes.tolist())
    return np.fromiter(lists, object, len(codes))


def answer_member(result: Result) -> str:
    """The member with the whole answer of each row."""
    return "tags" if result.has("tags") else "labels"


def ids_of(result: Result, rows: Array) -> Array:
    return result.pick("ids", rows) if result.has("ids") else rows.astype(np.int64)


def further(result: Result) -> list[str]:
    """The members that end a table of rows."""
    return [name for name in ("novelty", "text", "nearest", "distance") if result.has(name)]


def describe_rows(result: Result, table: Mapping[str, Array]) -> Columns:
    """The lines of `table`, which has `rows`, as people read them.

    `label` is the model's answer, or the table's own suggestion, and `confidence` is always that
    label's. A graph store has neither, so they are empty.
    """
    rows, classes = table["rows"], result.classes
    if result.has("labels"):
        answer, confidence = (result.pick(n, rows) for n in (answer_member(result), "confidence"))
    else:
        answer, confidence = np.full(len(rows), None), np.full(len(rows), np.nan, np.float32)
    if "confidence" in table:
        confidence = table["confidence"]
    elif "label" in table:
        confidence = np.where(table["label"] == answer, confidence, np.nan)
    columns = {"id": ids_of(result, rows), "label": named(table.get("label", answer), classes)}
    for key, name in (("given", "given"), ("before", "previous")):
        if key in table:
            as_list = table[key].ndim < answer.ndim  # an earlier result had one label a row
            columns[name] = named(table[key][:, None] if as_list else table[key], classes)
    columns |= {name: table[name] for name in ("group", "size") if name in table}
    columns["confidence"] = confidence
    columns |= {name: table[name] for name in ("score", "drawn") if name in table}
    return columns | {name: result.pick(name, rows) for name in further(result)}


def in_batches(result: Result, table: Mapping[str, Array]) -> Iterator[Columns]:
    """`describe_rows`, for a table of any length."""
    for start, stop in runs(result, len(table["rows"])):
        yield describe_rows(result, {key: values[start:stop] for key, values in table.items()})


def stored(result: Result, name: str) -> Columns:
    """A table that the job left in the result."""
    table = result.stored_table(name)
    if table is None:
        raise InputError(
            f"{result.path} has no table {name}, as its release or its method makes none; run its "
            "job again with --method auto and another OUTPUT"
        )
    return table


def given_labels(result: Result) -> tuple[Array, Array] | None:
    """The labelled rows, ascending, and their given codes, if the result stored any.

    With several labels a row, each has a line of codes, padded with −1.
    """
    table = result.stored_table("given")
    if table is None or not len(table["rows"]):
        return None
    if result.has("tags"):
        return by_row(table["rows"], table["given"])
    order = np.argsort(table["rows"])
    return table["rows"][order], table["given"][order]


def given_names(given: tuple[Array, Array], rows: Array, classes: list[str] | None) -> Array:
    """What `given_labels` has for each of `rows`, by name, or None."""
    place = np.searchsorted(given[0], rows).clip(max=len(given[0]) - 1)
    return np.where(given[0][place] == rows, named(given[1][place], classes), np.array(None))


def by_row(rows: Array, codes: Array) -> tuple[Array, Array]:
    """The distinct `rows`, and for each a line of its codes in order, padded with −1."""
    order = np.lexsort((codes, codes < 0, rows))
    found, first, line = np.unique(rows[order], return_index=True, return_inverse=True)
    place = np.arange(len(rows)) - first[line]
    lines = np.full((len(found), place.max(initial=0) + 1), -1, np.int32)
    lines[line, place] = codes[order]
    return found, lines
