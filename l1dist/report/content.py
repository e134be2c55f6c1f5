"""The data that the report's page shows, gathered from a result.

The dictionaries here are the JSON that the templates and scripts read. In them, a row is named by
its position among the rows that the page holds, and a class by its code.
"""

import dataclasses
from typing import Any

import numpy as np

from l1dist.report.news import news
from l1dist.report.page import as_json
from l1dist.solve.answers import unknown
from l1dist.store import files
from l1dist.store.results import Result
from l1dist.tables import catalogue
from l1dist.tables.class_quality import StoredAudit, held_out_answers
from l1dist.tables.columns import Array, answer_member, ids_of
from l1dist.tables.explanation import SHOWN
from l1dist.tables.index import Index, has_index
from l1dist.tables.kept import kept_columns
from l1dist.tables.kinds.map import layout
from l1dist.tables.kinds.map.anchors import anchors
from l1dist.tables.kinds.map.coarse_graph import MapGraph, coarsen, nearest_by_walks
from l1dist.tables.kinds.map.selection import DESCRIBED_CLASSES, Selection, select, typical_rows
from l1dist.tables.nearest import nearest_labelled
from l1dist.tables.profiles import Profiles
from l1dist.tables.stored_labels import StoredLabels

# Long texts are cut until all of them fit in so many bytes.
TEXT_BYTES = 7_000_000
# The text of a listed row may be this many times as long as the others.
LISTED_LENGTH = 4
# The values of kept columns are cut likewise, but never below a length that holds a number.
KEPT_BYTES = 3_000_000
SHORTEST_KEPT = 40
MOST_CLASSES = 20_000
# Under --multi-label, where −1 means no tag, this is the code of a row without an answer.
UNANSWERED = -2
# The nearest labelled rows are found exactly for up to so many pairs of a row and a labelled row.
MOST_PAIRS = 150_000_000


def gather(result: Result) -> dict[str, Any]:
    """Return all the data of the page."""
    selection = select(result)
    given = StoredLabels.of(result)
    labels = result.read("labels")
    answer = {name: result.read(name) for name in (answer_member(result), "confidence")}
    is_unknown = unknown(answer)
    histogram, _ = np.histogram(answer["confidence"][~is_unknown], bins=20, range=(0, 1))
    sources = None
    if result.stored_table("sources") is not None:
        sources = catalogue.frame(result, "sources").to_dict("list")
    previous = result.previous
    return {
        "job": result.job,
        "path": files.redact(result.path),
        "total": result.rows,
        "unknown": int(is_unknown.sum()),
        "untagged": int((labels[~is_unknown] < 0).sum()),
        "several": result.has("tags"),
        "names": result.classes,
        "former": result.former_classes,
        "rows": _rows(result, selection, given, is_unknown),
        "kept": _kept(result, selection.rows),
        "lists": _lists(selection, given),
        "classes": _classes(selection.classes, selection.rows),
        "levels": _levels(selection),
        "confusions": _confusions(result),
        "histogram": histogram.tolist(),
        "sources": sources,
        "before": previous.sizes if previous else None,
        "sizes": result.summary["sizes"],
        "moves": _moves(result, labels),
        "news": dataclasses.asdict(news(result, selection.classes)),
    }


def _positions(held: Array, rows: Array) -> Array:
    """Return the position of each of `rows` among the `held` ones. The padding −1 stays."""
    return np.where(rows < 0, -1, np.searchsorted(held, rows))


def _rows(
    result: Result, selection: Selection, given: StoredLabels | None, is_unknown: Array
) -> dict[str, Any]:
    """Return the columns of the rows that the page holds."""
    held = selection.rows
    columns: dict[str, Any] = {
        # Ids are text, because JavaScript rounds large integers.
        "id": [str(id) for id in ids_of(result, held).tolist()],
        "label": result.pick(answer_member(result), held),
    }
    if result.has("tags"):
        columns["label"][is_unknown[held], 0] = UNANSWERED
    for name in ("confidence", "novelty", "runner_up", "levels"):
        if result.has(name):
            columns[name] = result.pick(name, held)
    if result.has("text"):
        columns["text"], columns["length"] = _texts(result, selection)
    if result.job != "predict":
        graph = coarsen(result.graph, held)
        z = layout.positions(graph, anchors(result, held)).round(2)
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


def _kept(result: Result, held: Array) -> list[dict[str, Any]]:
    """Return each kept column's `name` and `values`, as text that is cut until it all fits."""
    columns = []
    for name, column in zip(result.kept_names, kept_columns(result, held).values(), strict=True):
        columns.append({"name": name, "values": _as_texts(column)})
    limit = max((len(value) for column in columns for value in column["values"]), default=0)
    while limit > SHORTEST_KEPT and len(as_json(columns).encode()) > KEPT_BYTES:
        limit = max(limit // 2, SHORTEST_KEPT)
        for column in columns:
            column["values"] = [_cut(value, limit) for value in column["values"]]
    return columns


def _as_texts(column: Any) -> list[str]:
    """Return the values of an Arrow column as text, which is empty for a missing one."""
    import pyarrow as pa

    if pa.types.is_floating(column.type):  # NumPy prints no more digits than the type has
        return ["" if np.isnan(value) else str(value) for value in column.to_numpy()]
    return ["" if value is None else str(value) for value in column.to_pylist()]


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}…"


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


def _classes(classes: Profiles, held: Array) -> dict[str, Any]:
    """Return the columns of the table of classes. Only the first have examples and keywords."""
    return {
        "code": classes.code[:MOST_CLASSES],
        "size": classes.size[:MOST_CLASSES],
        "confidence": classes.confidence[:MOST_CLASSES],
        "agreement": classes.agreement[:MOST_CLASSES],
        **{name: values[:MOST_CLASSES] for name, values in classes.quality.items()},
        "confused": classes.confused[:MOST_CLASSES],
        "typical": _positions(held, typical_rows(classes)),
        "keywords": [] if classes.keywords is None else classes.keywords[:DESCRIBED_CLASSES],
        "total": len(classes.code),
        "with_rows": int((classes.size > 0).sum()),
    }


def _levels(selection: Selection) -> list[dict[str, Any]]:
    """Return the clusters of each level, and whether it is the result's `own`."""
    return [
        {"own": level is None, "classes": _classes(level or selection.classes, selection.rows)}
        for level in selection.levels
    ]


def _confusions(result: Result) -> dict[str, Any] | None:
    """Return the mistakes of the table `confusion`, commonest first, or None if there is no table.

    Each pair has the number of checked rows `of` its true class. Codes past the result's classes
    stand for `names` that only the audit has.
    """
    if result.job != "label":
        return None
    audit = StoredAudit.of(result)
    answers = audit.answers if audit else held_out_answers(result)
    if answers is None or not len(answers.rows):
        return None
    pairs = answers.confusions()
    mistakes = np.flatnonzero(pairs.true != pairs.label)
    commonest = mistakes[np.argsort(-pairs.rows[mistakes], kind="stable")][:MOST_CLASSES]
    names = audit.names if audit else result.classes or []
    # The last count stays 0, for the true class −1.
    checked = np.bincount(answers.truth[answers.truth >= 0], minlength=len(names) + 1)
    return {
        "pairs": {
            "truth": pairs.true[commonest],
            "answer": pairs.label[commonest],
            "count": pairs.rows[commonest],
            "of": checked[pairs.true[commonest]],
        },
        "total": len(mistakes),
        "checked": len(answers.rows),
        "audited": audit is not None,
        "names": names,
    }


def _moves(result: Result, labels: Array) -> list[list[int]]:
    """Return the commonest changes since the previous result: old class, new class, and rows."""
    changed = result.stored_table("changed")
    if not changed or result.has("tags"):
        return []
    audited = result.stored_table("audited")
    if audited is not None:  # the job compared the model's answers, and not the auditor's
        labels = labels.copy()
        labels[audited["rows"]] = audited["labels"]
    pairs = np.column_stack([changed["before"], labels[changed["rows"]]])
    distinct, counts = np.unique(pairs, axis=0, return_counts=True)
    commonest = np.argsort(-counts, kind="stable")[:MOST_CLASSES]
    return np.column_stack([distinct, counts])[commonest].tolist()
