"""The tables of a result, for `export` and the report."""

from collections.abc import Iterator

import numpy as np

from l1dist.errors import InputError
from l1dist.review.export import write_table
from l1dist.store import files, results
from l1dist.store.results import Result

Array = np.ndarray
BATCH_ROWS = 1 << 20


def export(path: str, target: str, table: str) -> int:
    """Write one table of the result at `path`, and return its number of rows."""
    result = Result.open(files.absolute(path), ("cluster", "label", "predict"))
    target = files.absolute(target)
    check_target(result, target)
    if table != "labels" and result.job != "label":
        raise InputError(f"only a label job has the table {table}; use --table labels")
    return write_table(target, _labels(result) if table == "labels" else [ranked(result, table)])


def check_target(result: Result, target: str) -> None:
    """Refuse to write into the result, or over the labels that it was made from."""
    if files.holds(result.path, target) or target == result.record["settings"]["labels"]:
        what = "inside" if files.holds(result.path, target) else "the label table of"
        raise InputError(f"{target} is {what} {result.path}; choose another file")


def _names(codes: Array, classes: list[str] | None) -> Array:
    """Class names, with nothing for unknown; clusters stay numbers, with −1."""
    return codes if classes is None else np.array([*classes, None], object)[codes]


def _labels(result: Result) -> Iterator[dict[str, Array]]:
    classes = result.classes
    for start in range(0, result.rows, BATCH_ROWS):
        run = start, min(start + BATCH_ROWS, result.rows)
        yield {
            "id": result.read("ids", *run) if result.has("ids") else np.arange(*run),
            "label": _names(result.read("labels", *run), classes),
            "confidence": result.read("confidence", *run),
        }


def ranked(result: Result, table: str, limit: int | None = None) -> dict[str, Array]:
    """`suspects` or `next`, most urgent first. `label` is the model's answer."""
    review = result.review(results.SUSPECTS if table == "suspects" else results.NEXT)
    rows, classes = review["rows"][:limit], result.classes
    columns = {
        "id": result.pick("ids", rows) if result.has("ids") else rows.astype(np.int64),
        "label": _names(result.pick("labels", rows), classes),
    }
    if table == "suspects":
        columns["given"] = _names(review["given"][:limit], classes)
    return columns | {
        "confidence": result.pick("confidence", rows),
        "score": review["score"][:limit],
    }
