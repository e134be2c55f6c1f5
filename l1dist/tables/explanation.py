"""`explain`: why a row has its label, shown by the rows and the labelled rows nearest to it."""

from typing import Any

import numpy as np

from l1dist.errors import InputError, brief
from l1dist.store import snapshots
from l1dist.store.results import Result
from l1dist.tables import kept
from l1dist.tables.columns import Array, batch_bounds, describe_rows, named
from l1dist.tables.index import Index
from l1dist.tables.nearest import NearRows, nearest_labelled, nearest_rows
from l1dist.tables.stored_labels import StoredLabels

# An explanation shows so many rows, and so many labelled rows.
SHOWN = 5
# No 64-bit integer is written with more characters.
LONGEST_NUMBER = 21


def explain(result: Result, id: object) -> dict[str, Any]:
    """Return what `explain --json` prints: the row, with `nearest` and `nearest_labelled` rows.

    `nearest_labelled` is None if the result stores no given labels.
    """
    with snapshots.unchanged(result):
        index = Index(result, "explain")
        row = _row_with_id(result, id)
        given = StoredLabels.of(result)
        near = nearest_rows(index, row, SHOWN)
        labelled = _labelled_near(index, row, given)
        # All are described at once, so that each stored chunk is read once.
        lines = _described(result, np.concatenate([[row], near.rows, labelled.rows]), given)
        runner_up = _runner_up(result, row)

    explanation, *others = lines
    distances = np.concatenate([near.distances, labelled.distances])
    for line, distance in zip(others, distances.tolist(), strict=True):
        line["distance"] = distance
    explanation["runner_up"] = runner_up
    explanation["nearest"] = others[: len(near.rows)]
    explanation["nearest_labelled"] = None if given is None else others[len(near.rows) :]
    return explanation


def _row_with_id(result: Result, id: object) -> int:
    """Return the row with this id. A whole number may be given as text, and text as a number."""
    text = str(id)
    is_number = text.removeprefix("-").isdecimal() and len(text) <= LONGEST_NUMBER
    number = int(text) if is_number else None
    if result.has("ids"):
        for start, stop in batch_bounds(result.rows):
            ids = result.read("ids", start, stop)
            wanted = number if ids.dtype.kind in "iu" else text
            matches = np.flatnonzero(ids == wanted)
            if len(matches):
                return start + int(matches[0])
        example = ids[:1].tolist()[0]
        remedy = f"give one of its ids, such as {brief(repr(example))}"
    else:
        if number is not None and 0 <= number < result.rows:
            return number
        remedy = f"it was made without --ids, so give a row number from 0 to {result.rows - 1}"
    raise InputError(f"{result.path} has no row with the id {brief(repr(text))}; {remedy}")


def _labelled_near(index: Index, row: int, given: StoredLabels | None) -> NearRows:
    """Return the labelled rows that lie nearest to `row`, of which there may be none."""
    if given is None:
        return NearRows(np.zeros(0, int), np.zeros(0))
    found = nearest_labelled(index, np.array([row]), given.rows, SHOWN)
    exists = found.rows >= 0
    return NearRows(found.rows[exists], found.distances[exists])


def _described(result: Result, rows: Array, given: StoredLabels | None) -> list[dict[str, Any]]:
    """Return each row's values by column, in types that JSON has."""
    columns = describe_rows(result, {"rows": rows})
    if given is not None:
        columns["given"] = given.names(rows, result.classes)
    lines: list[dict[str, Any]] = [{} for _ in rows]
    for name, values in columns.items():
        for line, value in zip(lines, _as_list(values), strict=True):
            is_missing = isinstance(value, float) and np.isnan(value)
            line[name] = None if is_missing else value
    return lines


def _as_list(values: Any) -> list[Any]:
    return values.tolist() if isinstance(values, np.ndarray) else kept.json_values(values)


def _runner_up(result: Result, row: int) -> str | int | None:
    """Return the row's second most likely class or cluster, or None if it has none."""
    if not result.has("runner_up"):
        return None
    codes = result.pick("runner_up", np.array([row]))
    if codes[0] < 0:
        return None
    return named(codes, result.classes).tolist()[0]


def in_words(explanation: dict[str, Any]) -> str:
    """Return what `explain` returned as text for a terminal."""
    keys = _known_keys(explanation)
    lines = [f"{key.replace('_', '-'):<12}{_as_text(explanation[key])}" for key in keys]
    text_column = ["text"] if "text" in keys else []
    if explanation["nearest"]:
        lines += ["", "nearest rows:"]
        lines += _aligned(explanation["nearest"], ["distance", "id", "label", *text_column])
    else:
        lines.append("This row is all zeros, or another stand-in for a failed item.")
    labelled = explanation["nearest_labelled"]
    if labelled:
        lines += ["", "nearest labelled rows:"]
        lines += _aligned(labelled, ["distance", "id", "given", *text_column])
    return "\n".join(lines)


def _known_keys(explanation: dict[str, Any]) -> list[str]:
    """Return the keys that have something to say about the row itself, in the order of printing."""
    known = {key for key, value in explanation.items() if value is not None}
    if "confidence" in known:  # the row was judged, so having no label is an answer too
        known.add("label")
    order = ("id", "text", "label", "given", "runner_up", "confidence", "novelty")
    return [key for key in order if key in known]


def _aligned(rows: list[dict[str, Any]], columns: list[str]) -> list[str]:
    """Return the indented lines of a table with a heading."""
    table = [columns]
    for row in rows:
        table.append([brief(_as_text(row[name])) for name in columns])
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append("  " + "  ".join(padded).rstrip())
    return lines


def _as_text(value: Any) -> str:
    """Return a value as one line of text."""
    if value is None:
        return "(none)"
    if isinstance(value, list):
        return " | ".join(map(_as_text, value)) or "(none)"
    if isinstance(value, float):
        return f"{value:.3g}"
    return " ".join(str(value).split())
