"""A result as a model: whether new rows can be predicted from it, and the rows it was made from."""

import numpy as np

from l1dist.checks import Checks
from l1dist.errors import InputError, some
from l1dist.io import formats
from l1dist.io.features import Features
from l1dist.store.results import Result

# New rows may lack features that hold this share of the variance.
MOST_LOST = 0.2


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
    """New rows with the features of `model`, by name. One that they lack takes its mean there."""
    check_model(rows.model, model, checks)
    names, fill = model.feature_names() if rows.names else None, None
    if names and rows.names:
        lacks = ~np.isin(names, rows.names)
        usual = model.graph.geometry().arrays if lacks.any() and not lacks.all() else {}
        if "feature_means" in usual:  # not in a graph that was taken over from format 2
            fill, lost = usual["feature_means"], usual["feature_shares"][lacks].sum()
            if lost > MOST_LOST:
                checks.fail(
                    "missing-features",
                    f"{rows.path} lacks {lacks.sum():,} of the {len(names):,} features of "
                    f"{model.path} ({some(np.array(names)[lacks].tolist())}), which hold "
                    f"{lost:.0%} of the variance; add them, or make the result again from the "
                    "shared names",
                )
    rows = rows.select(names, fill)
    if rows.shape[1] != (width := model.record["features"]["shape"][1]):
        raise InputError(
            f"{rows.path} has {rows.shape[1]:,} features, but {model.path} was made from "
            f"{width:,}; give rows of the same kind"
        )
    return rows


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
