"""Why a row has its label: the rows, and the labelled rows, that lie nearest to it."""

from typing import Any

import numpy as np

from l1dist.errors import InputError, brief
from l1dist.store import snapshots
from l1dist.store.results import Result
from l1dist.tables.columns import Array, describe_rows, given_labels, given_names, named, runs
from l1dist.tables.index import Index, squares_between

SHOWN = 5
# Distances to labelled rows are computed in blocks of this many rows by as many labels.
BLOCK = 2048


def explain(result: Result, id: object) -> dict[str, Any]:
    """The row, with its `nearest` and `nearest_labelled` rows, in types that JSON has.

    `nearest_labelled` is None if the result stores no given labels.
    """
    with snapshots.unchanged(result):
        index, row = Index(result, "explain"), row_of(result, id)
        given, own = given_labels(result), np.array([row])
        near, labelled = _nearest(index, row), (own[:0], np.zeros(0))
        if given is not None:
            found, distances = nearest_labelled(index, own, given[0], SHOWN)
            labelled = found[found >= 0], distances[found >= 0]
        rows = np.concatenate([own, near[0], labelled[0]])
        columns = describe_rows(result, {"rows": rows})
        runner_up = result.pick("runner_up", own) if result.has("runner_up") else np.array([-1])
        [second] = named(runner_up, result.classes).tolist()
        if given is not None:
            columns["given"] = given_names(given, rows, result.classes)
    values = zip(*(column.tolist() for column in columns.values()), strict=True)
    first, *others = [dict(zip(columns, map(_plain, line), strict=True)) for line in values]
    for line, distance in zip(others, [*near[1].tolist(), *labelled[1].tolist()], strict=True):
        line["distance"] = distance
    return first | {
        "runner_up": None if runner_up[0] < 0 else second,
        "nearest": others[: len(near[0])],
        "nearest_labelled": None if given is None else others[len(near[0]) :],
    }


def in_words(found: dict[str, Any]) -> str:
    """An explanation for a terminal."""
    lines = [f"{key.replace('_', '-'):<12}{_shown(found[key])}" for key in _facts(found)]
    if not found["nearest"]:
        lines.append("This row is all zeros, or another stand-in for a failed item.")
    for key, title in ("nearest", "nearest rows"), ("nearest_labelled", "nearest labelled rows"):
        if found[key]:
            keys = ["distance", "id", "given" if key == "nearest_labelled" else "label", "text"]
            keys = [name for name in keys if name in _facts(found) or name in keys[:3]]
            cells = [keys, *([brief(_shown(row[name])) for name in keys] for row in found[key])]
            widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
            table = ("  ".join(map(str.ljust, line, widths)).rstrip() for line in cells)
            lines += ["", f"{title}:", *(f"  {line}" for line in table)]
    return "\n".join(lines)


def _facts(found: dict[str, Any]) -> list[str]:
    keys = ("id", "text", "label", "given", "runner_up", "confidence", "novelty")
    has_answer = found["confidence"] is not None
    return [key for key in keys if found.get(key) is not None or (key == "label" and has_answer)]


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return " | ".join(map(_shown, value)) or "(none)"
    if isinstance(value, float):
        return f"{value:.3g}"
    return "(none)" if value is None else " ".join(str(value).split())


def row_of(result: Result, id: object) -> int:
    """The row with this id. Whole numbers may be given as text, and text as a number."""
    text = str(id)
    number = int(text) if text.removeprefix("-").isdecimal() and len(text) < 22 else None
    if not result.has("ids"):
        if number is not None and 0 <= number < result.rows:
            return number
        remedy = f"it was made without --ids, so give a row number from 0 to {result.rows - 1}"
    else:
        for start, stop in runs(result):
            ids = result.read("ids", start, stop)
            if (found := np.flatnonzero(ids == (number if ids.dtype.kind in "iu" else text))).size:
                return start + int(found[0])
        remedy = f"give one of its ids, such as {brief(repr(ids[:1].tolist()[0]))}"
    raise InputError(f"{result.path} has no row with the id {brief(repr(text))}; {remedy}")


def nearest_labelled(index: Index, rows: Array, labelled: Array, count: int) -> tuple[Array, Array]:
    """For each of `rows`, the nearest other rows among `labelled`, and their distances.

    The search is exact. Lines are padded with −1, at an infinite distance.
    """
    labelled = labelled[index.node_of[labelled] >= 0]
    nodes = index.node_of[np.append(rows, labelled)]
    points, hosts = np.split(index.points(nodes.clip(0)), [len(rows)])
    found, squares = np.full((len(rows), count), -1), np.full((len(rows), count), np.inf)
    for top in range(0, len(rows), BLOCK):
        run = slice(top, top + BLOCK)
        for left in range(0, len(labelled), BLOCK):
            offered = labelled[left : left + BLOCK]
            apart = squares_between(points[run], hosts[left : left + BLOCK])
            apart[rows[run, None] == offered] = np.inf
            names = np.hstack([found[run], np.broadcast_to(offered, apart.shape)])
            apart = np.hstack([squares[run], apart])
            best = np.argpartition(apart, count - 1, axis=1)[:, :count]
            found[run], squares[run] = (np.take_along_axis(v, best, 1) for v in (names, apart))
    squares[nodes[: len(rows)] < 0] = np.inf
    order = np.lexsort((found, squares))
    found, squares = (np.take_along_axis(values, order, 1) for values in (found, squares))
    return np.where(np.isfinite(squares), found, -1), index.distances(squares)


def _nearest(index: Index, row: int) -> tuple[Array, Array]:
    """The row's copies, and then the rows of its stored list, with their distances."""
    node = index.node_of[[row]]
    if node[0] < 0:
        return node[:0], np.zeros(0)
    nodes = np.append(node, index.graph.take("lists", "nodes", node))
    squares = np.append(0, index.graph.take("lists", "distances", node))
    _, place, rows = index.rows_of(nodes[None], SHOWN + 1)
    others = np.flatnonzero(rows != row)[:SHOWN]
    return rows[others], index.distances(squares[place[others]])


def _plain(value: Any) -> Any:
    return None if isinstance(value, float) and np.isnan(value) else value
