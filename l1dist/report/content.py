"""The data that the report's page shows, gathered from a result.

The dictionaries here are the JSON that the templates and scripts read. In them, a row is named by
its position among the rows that the page holds, and a class by its code.
"""

from typing import Any

import numpy as np

from l1dist.report.page import as_json
from l1dist.store import files
from l1dist.store.results import Result
from l1dist.tables import catalogue
from l1dist.tables.columns import Array, answer_member, ids_of
from l1dist.tables.explanation import SHOWN
from l1dist.tables.index import Index, has_index
from l1dist.tables.kinds.map import layout
from l1dist.tables.kinds.map.coarse_graph import MapGraph, coarsen, nearest_by_walks
from l1dist.tables.kinds.map.selection import DESCRIBED_CLASSES, Selection, select
from l1dist.tables.nearest import nearest_labelled
from l1dist.tables.stored_labels import StoredLabels

# Long texts are cut until all of them fit in so many bytes.
TEXT_BYTES = 7_000_000
# The text of a listed row may be this many times as long as the others.
LISTED_LENGTH = 4
MOST_CLASSES = 20_000
# The nearest labelled rows are found exactly for up to so many pairs of a row and a labelled row.
MOST_PAIRS = 150_000_000


def gather(result: Result) -> dict[str, Any]:
    """Return all the data of the page."""
    selection = select(result)
    given = StoredLabels.of(result)
    labels = result.read("labels")
    histogram, _ = np.histogram(result.read("confidence")[labels >= 0], bins=20, range=(0, 1))
    sources = None
    if result.stored_table("sources") is not None:
        sources = catalogue.frame(result, "sources").to_dict("list")
    previous = result.previous
    return {
        "job": result.job,
        "path": files.redact(result.path),
        "total": result.rows,
        "unknown": int((labels < 0).sum()),
        "several": result.has("tags"),
        "names": result.classes,
        "former": result.former_classes,
        "rows": _rows(result, selection, given),
        "lists": _lists(selection, given),
        "classes": _classes(selection),
        "histogram": histogram.tolist(),
        "sources": sources,
        "before": previous.sizes if previous else None,
        "sizes": result.summary["sizes"],
        "moves": _moves(result, labels),
    }


def _positions(held: Array, rows: Array) -> Array:
    """Return the position of each of `rows` among the `held` ones. The padding −1 stays."""
    return np.where(rows < 0, -1, np.searchsorted(held, rows))


def _rows(result: Result, selection: Selection, given: StoredLabels | None) -> dict[str, Any]:
    """Return the columns of the rows that the page holds."""
    held = selection.rows
    columns: dict[str, Any] = {
        # Ids are text, because JavaScript rounds large integers.
        "id": [str(id) for id in ids_of(result, held).tolist()],
        "label": result.pick(answer_member(result), held),
    }
    for name in ("confidence", "novelty", "runner_up"):
        if result.has(name):
            columns[name] = result.pick(name, held)
    if result.has("text"):
        columns["text"], columns["length"] = _texts(result, selection)
    if result.job != "predict":
        graph = coarsen(result.graph, held)
        z = layout.positions(graph).round(2)
        columns["x"] = z.real
        columns["y"] = z.imag
        if given is not None:
            columns["near"] = _near_labelled(result, held, given, graph)
    return columns


def _texts(result: Result, selection: Selection) -> tuple[list[str], Array]:
    """Return the texts as far as they fit, and the whole length of each that was cut, or else 0."""
    texts = result.pick("text", selection.rows)
    lengths = np.strings.str_len(texts)
    allowance = np.ones(len(texts))
    for listing in selection.lists.values():
        allowance[_positions(selection.rows, listing.head["rows"])] = LISTED_LENGTH
    limit = float(lengths.max())
    while True:
        ends = np.minimum(lengths, limit * allowance).astype(int)
        if ends.sum() <= TEXT_BYTES:
            cut = [text[:end] for text, end in zip(texts, ends.tolist(), strict=True)]
            if len(as_json(cut).encode()) <= TEXT_BYTES:
                return cut, np.where(ends < lengths, lengths, 0)
        limit *= 0.8


def _near_labelled(result: Result, held: Array, given: StoredLabels, graph: MapGraph) -> Array:
    """Return the nearest labelled rows of each held row: by points, or else along the graph."""
    labelled = given.rows[np.isin(given.rows, held)]
    if has_index(result) and len(held) * len(labelled) <= MOST_PAIRS:
        near = nearest_labelled(Index(result, "the report"), held, labelled, SHOWN)
        return _positions(held, near.rows)
    return nearest_by_walks(graph, _positions(held, labelled), SHOWN)


def _lists(selection: Selection, given: StoredLabels | None) -> dict[str, Any]:
    """Return each list of rows by its name, with the `total` length of the whole list."""
    held = selection.rows
    lists = {}
    for name, listing in selection.lists.items():
        rows = _positions(held, listing.head["rows"])
        lists[name] = {**listing.head, "rows": rows, "total": listing.total}
    if given is not None:
        is_held = np.isin(given.rows, held)
        lists["given"] = {
            "rows": _positions(held, given.rows[is_held]),
            "given": given.codes[is_held],
            "total": len(given.rows),
        }
    return lists


def _classes(selection: Selection) -> dict[str, Any]:
    """Return the columns of the table of classes. Only the first have examples and keywords."""
    classes = selection.classes
    return {
        "code": classes.code[:MOST_CLASSES],
        "size": classes.size[:MOST_CLASSES],
        "confidence": classes.confidence[:MOST_CLASSES],
        "agreement": classes.agreement[:MOST_CLASSES],
        **{name: values[:MOST_CLASSES] for name, values in classes.quality.items()},
        "confused": classes.confused[:MOST_CLASSES],
        "typical": _positions(selection.rows, selection.typical),
        "keywords": [] if classes.keywords is None else classes.keywords[:DESCRIBED_CLASSES],
        "total": len(classes.code),
    }


def _moves(result: Result, labels: Array) -> list[list[int]]:
    """Return the commonest changes since the previous result: old class, new class, and rows."""
    changed = result.stored_table("changed")
    if not changed or result.has("tags"):
        return []
    pairs = np.column_stack([changed["before"], labels[changed["rows"]]])
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_CLASSES]
    return np.column_stack([distinct, counts])[commonest].tolist()
