"""Gathering what the report shows from a result."""

from collections.abc import Mapping
from itertools import chain, repeat
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from l1dist.cli.report.page import Group, Point, ReportData, render
from l1dist.errors import SettingsError
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables import catalogue, export

Array = np.ndarray

# The page stays small: exports have the rest.
LISTED_ROWS = 100
TYPICAL_ROWS = 3
CLASSES_WITH_EXAMPLES = 1_000


def write_report(path: str, target: str) -> None:
    if not target.lower().endswith((".html", ".htm")):
        raise SettingsError(f"{target} is not the name of a web page; end it with .html")
    result = snapshots.open_result(files.absolute(path), catalogue.LABELLING_JOBS)
    target = files.absolute(target)
    export.check_target(result, target)
    with snapshots.unchanged(result):
        data = _gather(result)
    files.write(target, [render(data).encode()])


def _gather(result: Result) -> ReportData:
    histogram = np.zeros(20, np.int64)
    for run in catalogue.runs(result):
        known = result.read("confidence", *run)[result.read("labels", *run) >= 0]
        histogram += np.histogram(known, len(histogram), (0, 1))[0]
    previous = result.record["previous"]
    stored = {name: result.stored_table(name) for name in ("suspects", "next", "novel", "changed")}
    count = max(len(result.summary["sizes"]), len(previous["sizes"]) if previous else 0)
    return ReportData(
        name=files.redact(result.path).rsplit("/", 1)[-1],
        job=result.job,
        summary=result.summary,
        settings={n: value for n, value in result.record["settings"].items() if value is not None},
        names=result.classes or [str(index) for index in range(count)],
        groups=_groups(result),
        confidence_histogram=histogram,
        points=[] if result.job == "predict" else _points(result),
        rows={name: _first(result, table) for name, table in stored.items() if table is not None},
        moves=_moves(result, stored["changed"]) if stored["changed"] else [],
        previous_sizes=previous and previous["sizes"],
    )


def _first(result: Result, table: Mapping[str, Array]) -> list[dict[str, Any]]:
    if "group" in table:  # a few rows of many groups, and not all rows of the first
        order = np.argsort(table["group"], kind="stable")
        group = table["group"][order]
        kept = order[np.arange(len(group)) - np.searchsorted(group, group) < TYPICAL_ROWS]
        table = {name: values[kept] for name, values in table.items()}
    lines = catalogue.describe_rows(
        result, {n: values[:LISTED_ROWS] for n, values in table.items()}
    )
    values = zip(*(column.tolist() for column in lines.values()), strict=True)
    return [dict(zip(lines, line, strict=True)) for line in values]


def _examples(result: Result, rows: Array) -> list[str]:
    """Each row's text, or else its id."""
    ids = catalogue.ids_of(result, rows).tolist()
    texts = result.pick("text", rows).tolist() if result.has("text") else [""] * len(ids)
    return [text or f"id {id_}" for id_, text in zip(ids, texts, strict=True)]


def _groups(result: Result) -> list[Group]:
    """Those that agree least with their held-out labels first, and then the largest."""
    figures = catalogue.class_figures(result)
    order = np.lexsort((-figures["size"], figures["agreement"]))
    typical = figures["typical"][order[:CLASSES_WITH_EXAMPLES], :TYPICAL_ROWS]
    examples, counts = iter(_examples(result, typical[typical >= 0])), (typical >= 0).sum(axis=1)
    names = ("code", "size", "confidence", "agreement", "confused")
    shown = [[next(examples) for _ in range(count)] for count in counts]
    columns = [figures[name][order].tolist() for name in names]
    return list(map(Group, *columns, chain(shown, repeat([]))))


def _moves(result: Result, changed: Mapping[str, Array]) -> list[tuple[int, int, int]]:
    pairs = np.column_stack([changed["before"], result.pick("labels", changed["rows"])])
    found, counts = np.unique(pairs, axis=0, return_counts=True)
    most = np.argsort(-counts, kind="stable")[:LISTED_ROWS]
    return [(int(found[i, 0]), int(found[i, 1]), int(counts[i])) for i in most]


def _points(result: Result) -> list[Point]:
    sample = result.graph.geometry().arrays
    if not len(sample.get("sample_rows", ())):
        return []
    # A sample often comes sorted by label, and the last label would then cover the others.
    order = np.random.default_rng(0).permutation(len(sample["sample_rows"]))
    rows, flat = sample["sample_rows"][order], _flatten(sample["sample_points"])[order]
    spread = np.ptp(flat, axis=0)
    flat = 0.5 + (flat - flat.min(axis=0) - spread / 2) / np.where(spread > 0, spread, 1)
    columns = (*flat.T.tolist(), result.pick("labels", rows).tolist(), _examples(result, rows))
    return [Point(*point) for point in zip(*columns, strict=True)]


def _flatten(points: Array) -> Array:
    """Two coordinates for each point: its own if it has no more, and else by t-SNE."""
    if points.shape[1] <= 2 or len(points) < 10 or not np.ptp(points, axis=0).any():
        return np.pad(points, ((0, 0), (0, 1)))[:, :2].astype(np.float64)
    from sklearn.manifold import TSNE

    perplexity = min(30, len(points) // 4)
    with threadpool_limits(1):  # its threads spin, which on a busy machine takes far longer
        return TSNE(perplexity=perplexity, max_iter=400, random_state=0).fit_transform(points)
