"""A result as a model: whether new rows can be predicted from it, and the rows it was made from."""

import warnings
from typing import Any

import numpy as np

from l1dist.checks.new_rows import MOST_LOST, ComparedModels, LackingFeatures
from l1dist.checks.verdicts import Verdicts
from l1dist.errors import InputError
from l1dist.io import formats
from l1dist.io.features import Features
from l1dist.io.frames import held_rows, with_known_model
from l1dist.io.held_anndata import held_matrix, is_anndata
from l1dist.store.model_identity import ModelIdentity
from l1dist.store.records import InputRecord
from l1dist.store.results import Result


def open_model(path: str) -> Result:
    """Open the result at `path`, and refuse it if new rows cannot be predicted from it."""
    model = Result.open(path, ("cluster", "label"))
    made_from(model)
    return model


def made_from(model: Result) -> InputRecord:
    """Return the record of the rows that `model` was made from. Raise if it had only a graph."""
    if model.input is None:
        raise InputError(
            f"{model.path} was made from a given graph, which has no features to compare new rows "
            "with; add the rows to the graph and run the job again"
        )
    return model.input


def model_for_texts(result: Result) -> ModelIdentity:
    """Return the model by which new texts must be embedded for `result`."""
    if result.embedding_model is None:
        raise InputError(
            f"{result.path} does not know which model embedded its rows, so it cannot embed new "
            "texts; give their vectors, or make the result with --embed"
        )
    return result.embedding_model


def check_width(rows: Features, model: Result) -> None:
    """Refuse at once the rows that no `--allow` would let `matched` take."""
    matched(rows, model, Verdicts(lenient=True))


def matched(rows: Features, model: Result, verdicts: Verdicts) -> Features:
    """Return new rows with the features of `model`, by name.

    A feature that they lack takes its mean in `model`, and `verdicts.warnings` then says so.
    """
    verdicts.run(ComparedModels(rows.model, model))
    names = model.feature_names() if rows.names else None
    fill = _fill_values(rows, names, model, verdicts) if names else None
    rows = rows.select(names, fill)
    width = made_from(model).width
    if rows.shape[1] != width:
        raise InputError(
            f"{rows.path} has {rows.shape[1]:,} features, but {model.path} was made from "
            f"{width:,}; give rows of the same kind"
        )
    return rows


def matched_in_memory(X: Any, model: Result) -> Features:
    """As `matched`, for rows that the caller holds. It raises Python's warnings."""
    verdicts = Verdicts()
    rows = matched(_held(X, model), model, verdicts)
    for message in verdicts.warnings:
        warnings.warn(message, stacklevel=2)
    return rows


def _held(X: Any, model: Result) -> Features:
    """Return the caller's rows. Of an AnnData, that is the matrix which `model` was made from."""
    if is_anndata(X):
        inside = formats.IN_ANNDATA.fullmatch(made_from(model).path)
        if inside:
            return held_matrix(X, inside[2])
        if model.feature_names():
            return held_matrix(X, "X")
    return with_known_model(held_rows(X), X)


def _fill_values(
    rows: Features, names: list[str], model: Result, verdicts: Verdicts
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
    evidence = LackingFeatures(rows.path, model, lacking, len(names), share)
    verdicts.run(evidence)
    if share <= MOST_LOST:
        verdicts.warn(f"{evidence.describe()}; they were filled with their means")
    return statistics["feature_means"]


def reference_rows(model: Result) -> Features:
    """Return the rows that `model` was made from, without any that have been appended since."""
    record = made_from(model)
    try:
        found = formats.open_features(record.path, record.vector_column)
    except InputError as error:
        raise InputError(
            f"predict needs the rows that {model.path} was made from: {error}"
        ) from None
    if not isinstance(found, Features):
        raise rows_changed(model)
    found = found.select(model.feature_names())  # `--ids` may have set a table's column aside
    if found.shape[0] < record.rows or found.shape[1] != record.width:
        raise rows_changed(model)
    return found.head(record.rows)


def rows_changed(model: Result) -> InputError:
    return InputError(
        f"{made_from(model).path} has changed since {model.path} was made from it; "
        "restore those rows, or make the result again"
    )
