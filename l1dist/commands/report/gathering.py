"""Gathering what the report shows from a result."""

from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from l1dist.commands.report.page import ReportData, render
from l1dist.errors import SettingsError
from l1dist.review import export, tables
from l1dist.store import files
from l1dist.store.results import Result

SHOWN_SUSPECTS = 50


def write_report(path: str, target: str) -> None:
    if not target.lower().endswith((".html", ".htm")):
        raise SettingsError(f"{target} is not the name of a web page; end it with .html")
    result = Result.open(files.absolute(path), ("cluster", "label", "predict"))
    target = files.absolute(target)
    export.check_target(result, target)
    files.write(target, [render(_gather(result)).encode()])


def _gather(result: Result) -> ReportData:
    histogram = np.zeros(20, np.int64)
    for start in range(0, result.rows, tables.BATCH_ROWS):
        run = start, min(start + tables.BATCH_ROWS, result.rows)
        known = result.read("confidence", *run)[result.read("labels", *run) >= 0]
        histogram += np.histogram(known, len(histogram), (0, 1))[0]
    suspects: list[dict[str, Any]] = []
    if result.job == "label":
        first = {
            n: c[:SHOWN_SUSPECTS] for n, c in (tables.stored(result, "suspects") or {}).items()
        }
        columns = {n: c.tolist() for n, c in tables.describe_rows(result, first).items()}
        suspects = [
            dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)
        ]
    sample = {} if result.job == "predict" else result.graph.geometry().arrays
    previous, job = result.record["previous"], result.record["settings"]["job"]
    return ReportData(
        name=files.redact(result.path).rsplit("/", 1)[-1],
        job=job,
        summary=result.summary,
        settings={n: value for n, value in result.record["settings"].items() if value is not None},
        names=result.classes or [str(index) for index in range(len(result.summary["sizes"]))],
        confidence_histogram=histogram,
        points=_flatten(sample["sample_points"]) if sample else None,
        point_labels=result.pick("labels", sample.get("sample_rows", np.zeros(0, int))),
        suspects=suspects,
        suspect_count=result.summary.get("suspects", 0),
        previous_sizes=previous and previous["sizes"],
    )


def _flatten(points: np.ndarray) -> np.ndarray:
    """Two coordinates for each point: its own if it has no more, and else by t-SNE."""
    if points.shape[1] <= 2 or len(points) < 10:
        return np.pad(points, ((0, 0), (0, 1)))[:, :2]
    from sklearn.manifold import TSNE

    perplexity = min(30, len(points) // 4)
    with threadpool_limits(1):  # its threads spin, which on a busy machine takes far longer
        return TSNE(perplexity=perplexity, max_iter=400, random_state=0).fit_transform(points)
