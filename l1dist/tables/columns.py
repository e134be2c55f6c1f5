"""The columns that tables share: a row's id, label, confidence, novelty and text."""

from collections.abc import Iterator, Mapping
from typing import Annotated

import numpy as np
from pydantic import Field

from l1dist.errors import InputError
from l1dist.settings import SOLVING
from l1dist.store.results import Result
from l1dist.tables.kept import kept_columns

Array = np.ndarray
Columns = dict[str, Array]  # but a kept column is one of Arrow's chunked arrays
Level = Annotated[int | None, Field(description="A level of --clusters auto; 0 is the coarsest.")]

BATCH_ROWS = 1 << 18
# The jobs whose results give each row a class or a cluster.
LABELLING_JOBS = (*SOLVING, "predict")


def batch_bounds(rows: int) -> Iterator[tuple[int, int]]:
    """Yield the start and stop of each batch of so many rows. No rows make one empty batch."""
    for start in range(0, max(rows, 1), BATCH_ROWS):
        yield start, min(start + BATCH_ROWS, rows)


def named(codes: Array, classes: list[str] | None) -> Array:
    """Return the class name of each code, or None for −1. Clusters have no names, and stay codes.

    A line of codes for each row, padded with −1, gives a list of names for each row.
    """
    if classes is None:
        return codes
    if codes.ndim == 1:
        return np.array([*classes, None], object)[codes]
    lists = ([classes[code] for code in row if code >= 0] for row in codes.tolist())
    return np.fromiter(lists, object, len(codes))


def answer_member(result: Result) -> str:
    """Return the name of the stored array that holds all the labels of each row."""
    return "tags" if result.has("tags") else "labels"


def ids_of(result: Result, rows: Array) -> Array:
    """Return the ids of `rows`, which are their numbers if the job was given no ids."""
    return result.pick("ids", rows) if result.has("ids") else rows.astype(np.int64)


def last_columns(result: Result) -> list[str]:
    """Return the names of the stored arrays that end a table of rows, before any kept columns."""
    return [name for name in ("novelty", "text", "nearest", "distance") if result.has(name)]


def describe_rows(result: Result, table: Mapping[str, Array]) -> Columns:
    """Return a table of row numbers and class codes as people read it, with ids, names and texts.

    `table` has the column `rows`. The `label` that is returned is the table's own suggestion if it
    has one, and otherwise the model's answer. `confidence` is always that label's.
    """
    rows = table["rows"]
    classes = result.classes
    if result.has("labels"):
        answer = result.pick(answer_member(result), rows)
        confidence = result.pick("confidence", rows)
    else:  # a graph job labels nothing
        answer = np.full(len(rows), None)
        confidence = np.full(len(rows), np.nan, np.float32)
    if "confidence" in table:
        confidence = table["confidence"]
    elif "label" in table:
        confidence = np.where(table["label"] == answer, confidence, np.nan)

    columns = {"id": ids_of(result, rows), "label": named(table.get("label", answer), classes)}
    for stored_name, name in (("given", "given"), ("before", "previous")):
        if stored_name in table:
            codes = table[stored_name]
            if codes.ndim < answer.ndim:  # an earlier result had one label a row
                codes = codes[:, None]
            columns[name] = named(codes, classes)
    columns |= {name: table[name] for name in ("group", "size") if name in table}
    columns["confidence"] = confidence
    columns |= {name: table[name] for name in ("score", "drawn") if name in table}
    columns |= {name: result.pick(name, rows) for name in last_columns(result)}
    return columns | kept_columns(result, rows)


def in_batches(result: Result, table: Mapping[str, Array]) -> Iterator[Columns]:
    """Yield what `describe_rows` returns in batches, so that a table of any length fits."""
    for start, stop in batch_bounds(len(table["rows"])):
        yield describe_rows(result, take_lines(table, slice(start, stop)))


def take_lines(table: Mapping[str, Array], lines: Array | slice) -> Columns:
    """Return some lines of a table, chosen by positions, a mask or a slice."""
    return {name: values[lines] for name, values in table.items()}


def stored(result: Result, name: str) -> Columns:
    """Return a table that the job left in the result, or raise an error if it left none."""
    table = result.stored_table(name)
    if table is None:
        raise InputError(
            f"{result.path} has no table {name}, because the release or the method that made it "
            "writes none; run its job again with --method auto and another OUTPUT"
        )
    return table
