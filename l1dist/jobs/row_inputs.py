"""Opening the rows of a job, with their ids and text."""

import contextlib
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from l1dist.errors import InputError, SettingsError, some
from l1dist.io import formats, vectors
from l1dist.io import ids as row_ids
from l1dist.io.anndata_reader import SparseFeatures
from l1dist.io.columns import TEXT, Column
from l1dist.io.features import Features, GivenGraph, InputTable
from l1dist.io.formats.anndata_matrices import in_anndata
from l1dist.io.in_memory import HeldColumn
from l1dist.io.text import Text
from l1dist.jobs.inputs import Inputs
from l1dist.jobs.reference_data import check_width
from l1dist.settings import MAX_CLASSES, Settings, affecting
from l1dist.store import containers, files
from l1dist.store.results import Result

GRAPH_OPTIONS = [name for name in affecting("graph") if name != "seed"]  # that seeds the solve too


def open_source(settings: Settings) -> Features | GivenGraph | Result:
    store = None if containers.is_signed(settings.input) else Result.find(settings.input)
    if store and store.job == "graph" and settings.vector_column is None:
        return store
    # By now ids and text are paths, of which a column's name would be the last step.
    roles = (settings.ids, settings.text, settings.id_column, settings.label_column)
    taken = [name.rpartition("/")[2] for name in roles if name]
    return formats.open_features(settings.input, settings.vector_column, taken)


def check_source(inputs: Inputs) -> None:
    settings = inputs.settings
    source = inputs.source
    if not isinstance(source, Result):
        inputs.source = replace(source, checks=inputs.checks)
    check_clusters(settings.cluster_count, inputs.rows, settings.input)
    if isinstance(source, Features):
        if settings.pca and settings.pca > min(source.shape):
            raise InputError(
                f"{source.path} has shape {source.shape}, too small for --pca {settings.pca}; "
                f"ask for at most {min(source.shape)} dimensions"
            )
        if isinstance(source, SparseFeatures) and not (settings.pca or settings.result):
            raise InputError(
                f"{source.path} is sparse, with {source.shape[1]:,} features; add --pca "
                f"{min(50, *source.shape)}, or give a dense array such as obsm/X_pca"
            )
        if source.model and "metric" not in settings.model_fields_set:
            inputs.settings = settings.model_copy(update={"metric": "cosine"})
        for doubt in source.doubts:
            inputs.checks.fail(*doubt)
        inputs.warnings += source.warnings()
        return
    if settings.job == "predict" or (settings.job == "graph" and isinstance(source, Result)):
        raise InputError(f"{source.path} is a graph; a {settings.job} job needs rows of features")
    built = source.record["settings"] if isinstance(source, Result) else {}
    for name in GRAPH_OPTIONS:
        value = getattr(settings, name)
        used = built.get(name, Settings.model_fields[name].default)
        if name in settings.model_fields_set and value not in (used, None):
            raise SettingsError(
                f"{name} = {value!r} cannot apply to {source.path}, which is a graph already; "
                "remove it, or build the graph again with it"
            )
    inputs.settings = settings.model_copy(update={n: built[n] for n in GRAPH_OPTIONS if n in built})


def check_clusters(clusters: int | None, rows: int, name: str) -> None:
    if clusters and clusters > rows:
        raise InputError(
            f"{name} has {rows:,} rows, and {clusters:,} clusters need more; ask for fewer clusters"
        )
    if clusters and clusters > MAX_CLASSES:
        raise InputError(
            f"{clusters:,} clusters are past the limit of {MAX_CLASSES:,}; ask for fewer"
        )


def _column(inputs: Inputs, role: str, written: str) -> Callable[[], Column]:
    """What opens `ids` or `text`: a column of the input if it has one so called, or else a path."""
    path = getattr(inputs.settings, role)
    table = _table(inputs)
    if table and written in table.names:
        inputs.settings = inputs.settings.model_copy(update={role: written})
        return partial(table.current_column, written)
    if table and "/" not in written and not files.exists(path):
        raise InputError(
            f"--{role} {written} is neither a path nor a column of {table.path}; its columns are "
            f"{some(table.names, 20)}"
        )
    return partial(formats.open_column, path, role)


def _table(inputs: Inputs) -> InputTable | None:
    return inputs.source.table if isinstance(inputs.source, Features) else None


def _own_index(inputs: Inputs) -> Column | None:
    """Return the index of the AnnData, the frame or the table of pandas that holds the rows."""
    if inputs.index is not None:
        return HeldColumn.of(inputs.index, "the index")
    if isinstance(inputs.source, Result) or inputs.source.open_index is None:
        return None
    return inputs.source.open_index()


def open_ids(inputs: Inputs, written: str | None, held: Any) -> str | None:
    """Returns the name of the input's column, if the ids are one."""
    source = inputs.source
    rows = inputs.rows
    if held is not None:
        inputs.ids = row_ids.read_ids(HeldColumn.of(held, "ids"), rows)
    elif written:
        reopen = _column(inputs, "ids", written)
        column = reopen()
        ids = row_ids.read_ids(column, rows)
        inputs.ids = ids
        inputs.rereads[column.name] = lambda: row_ids.is_unchanged(reopen(), ids)
        return written if _is_own(inputs, written) else None
    elif isinstance(source, Result) and source.has("ids"):
        inputs.ids = source.read("ids")
    elif isinstance(source, Result):
        inputs.index = source.read("index") if source.has("index") else None
    elif in_anndata(source.path):
        with contextlib.suppress(InputError):  # it has no index, or one with gaps
            index = _own_index(inputs)
            if index:
                inputs.index = row_ids.id_values(index, rows).astype(TEXT)
    return None


def own_ids(inputs: Inputs) -> dict[str, np.ndarray]:
    """What could be the rows' ids, though --ids does not say so: by column, and "" for the index.

    Each is complete and distinct, and differs from the row numbers.
    """
    table = _table(inputs)
    names = [name for name in table.names if vectors.ID.fullmatch(name)] if table else []
    found = {}
    for name in [*names, ""]:
        with contextlib.suppress(InputError):
            column = table.column(name) if table and name else _own_index(inputs)
            if column is None:
                continue
            ids = row_ids.read_ids(column, inputs.rows)
            if not row_ids.are_row_numbers(ids):
                found[name] = ids
    return found


def _is_own(inputs: Inputs, name: str) -> bool:
    table = _table(inputs)
    return table is not None and name in table.names


def open_text(inputs: Inputs, written: str | None, held: Any) -> None:
    source = inputs.source
    rows = inputs.rows
    if held is not None:
        inputs.text = Text.of(HeldColumn.of(held, "text"), rows)
    elif written:
        reopen = _column(inputs, "text", written)
        column = reopen()
        text = Text.of(column, rows)
        inputs.text = text
        inputs.rereads[column.name] = lambda: Text.of(reopen(), rows).digests == text.digests
        if not _is_own(inputs, written):
            inputs.reached.append(containers.outermost(column.name))
    elif isinstance(source, Result) and source.has("text"):
        inputs.text = Text.of(formats.open_column(files.join(source.path, "text"), "text"), rows)


def take_model(inputs: Inputs, model: Result) -> None:
    assert isinstance(inputs.source, Features)
    check_width(inputs.source, model)
    inputs.model, inputs.classes = model, model.classes
    options = {
        name: value for name, value in model.record["settings"].items() if name in GRAPH_OPTIONS
    }
    inputs.settings = inputs.settings.model_copy(update=options)
