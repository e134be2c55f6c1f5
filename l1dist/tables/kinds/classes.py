"""Each class's or cluster's figures and typical rows."""

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, ids_of, named, runs

# Between the typical rows of a class, in one cell.
SEPARATOR = " | "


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


def table(result: Result) -> Columns:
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
