"""A result as a model: whether new rows can be predicted from it, and the rows it was made from."""

from l1dist.errors import InputError
from l1dist.io import formats
from l1dist.io.features import Features
from l1dist.store.results import Result


def open_model(path: str) -> Result:
    """A result that new rows can be predicted from."""
    model = Result.open(path, ("cluster", "label"))
    if model.record["features"] is None:
        raise InputError(
            f"{model.path} was made from a given graph, which has no features to compare new rows "
            "with; add the rows to the graph and run the job again"
        )
    return model


def check_width(rows: Features, model: Result) -> None:
    if rows.shape[1] != (width := model.record["features"]["shape"][1]):
        raise InputError(
            f"{rows.path} has {rows.shape[1]:,} features, but {model.path} was made from "
            f"{width:,}; give rows of the same kind"
        )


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
    if not isinstance(found, Features) or found.shape[0] < rows or found.shape[1] != columns:
        raise rows_changed(model)
    return found.head(rows)


def rows_changed(model: Result) -> InputError:
    return InputError(
        f"{model.record['features']['path']} has changed since {model.path} was made from it; "
        "restore those rows, or make the result again"
    )
