"""A result as a model: whether new rows can be predicted from it, and the rows it was made from."""

import warnings
from typing import Any

import numpy as np

from l1dist.checks.verdicts import Checks
from l1dist.errors import InputError, some
from l1dist.io import formats
from l1dist.io.features import Features
from l1dist.io.frames import held_rows
from l1dist.store.results import Result

# New rows may lack features that hold this share of the variance. On six sets of images, cells and
# texts, filling in 1% cost at most 1 point of accuracy, 2% up to 5 points, and 5% up to 13.
MOST_LOST = 0.01


def open_model(path: str) -> Result:
    """A result that new rows can be predicted from."""
    model = Result.open(path, ("cluster", "label"))
    if model.record["features"] is None:
        raise InputError(
            f"{model.path} was made from a given graph, which has no features to compare new rows "
            "with; add the rows to the graph and run the job again"
        )
    return model


def check_model(name: str | None, result: Result, checks: Checks) -> None:
    """Rows that the embedding model `name` made must not be compared with another model's."""
    known = (result.record["features"] or {}).get("model")
    if name and known and name != known:
        checks.fail(
            "embedding-model",
            f"the rows were embedded by the model {name!r}, but those of {result.path} by "
            f"{known!r}; embed them with that model, or make a new result without the old one",
        )


def check_width(rows: Features, model: Result) -> None:
    """Refuse at once the rows that no `--allow` would let `matched` take."""
    matched(rows, model, Checks(lenient=True))


def matched(rows: Features, model: Result, checks: Checks) -> Features:
    """Return new rows with the features of `model`, by name.

    A feature that they lack takes its mean in `model`, and `checks.warnings` then says so.
    """
    check_model(rows.model, model, checks)
    names = model.feature_names() if rows.names else None
    fill = _fill_values(rows, names, model, checks) if names else None
    rows = rows.select(names, fill)
    width = model.record["features"]["shape"][1]
    if rows.shape[1] != width:
        raise InputError(
            f"{rows.path} has {rows.shape[1]:,} features, but {model.path} was made from "
            f"{width:,}; give rows of the same kind"
        )
    return rows


def matched_in_memory(X: Any, model: Result) -> Features:
    """As `matched`, for rows that the caller holds. It raises Python's warnings."""
    checks = Checks()
    rows = matched(held_rows(X), model, checks)
    for message in checks.warnings:
        warnings.warn(message, stacklevel=2)
    return rows


def _fill_values(
    rows: Features, names: list[str], model: Result, checks: Checks
) -> np.ndarray | None:
    """Return the means of the features `names`, if the rows lack some and they can be filled."""
    is_lacking = ~np.isin(names, rows.names or ())
    if is_lacking.all() or not is_lacking.any():
        return None
    statistics = model.graph.geometry().arrays
    if "feature_means" not in statistics:  # as in a graph that was taken over from format 2
        return None
    lacking = np.array(names)[is_lacking].tolist()
    share = statistics["feature_shares"][is_lacking].sum()
    finding = (
        f"{rows.path} lacks {len(lacking):,} of the {len(names):,} features of {model.path} "
        f"({some(lacking)}), which hold {share:.1%} of the variance"
    )
    if share > MOST_LOST:
        checks.fail(
            "missing-features",
            f"{finding}, so filling them with their means would change predictions; add them, or "
            "make the result again from the shared names",
        )
    else:
        note = f"{finding}; they were filled with their means"
        if note not in checks.warnings:  # a job may start again
            checks.warnings.append(note)
    return statistics["feature_means"]


def reference_rows(model: Result) -> Features:
    """The rows that `model` was made from, without any that have been appended."""
    made_from = model.record["features"]
    try:
        column = made_from.get("column") or model.record["settings"].get("vector_column")
        found = formats.open_features(made_from["path"], column)
    except InputError as error:
        raise InputError(
            f"predict needs the rows that {model.path} was made from: {error}"
        ) from None
    rows, columns = made_from["shape"]
    if isinstance(found, Features):  # `--ids` may have set one of a table's columns aside
        found = found.select(model.feature_names())
    if not isinstance(found, Features) or found.shape[0] < rows or found.shape[1] != columns:
        raise rows_changed(model)
    return found.head(rows)


def rows_changed(model: Result) -> InputError:
    return InputError(
        f"{model.record['features']['path']} has changed since {model.path} was made from it; "
        "restore those rows, or make the result again"
    )
