"""Opening and checking all that a job names, before any cluster starts or file is written."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from l1dist.errors import InputError, SettingsError, some
from l1dist.io import formats
from l1dist.io import ids as row_ids
from l1dist.io.anndata_reader import SparseFeatures
from l1dist.io.columns import Column
from l1dist.io.features import Features, GivenGraph
from l1dist.io.in_memory import HeldColumn
from l1dist.io.label_tables import Reading
from l1dist.io.labels import GivenLabels, read_labels
from l1dist.io.parquet import ParquetColumn
from l1dist.io.text import Text
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.models.methods import choose
from l1dist.pipeline.inputs import Inputs, labels_digest
from l1dist.pipeline.reference_data import check_width, open_model
from l1dist.pipeline.solve import driver
from l1dist.settings import MAX_CLASSES, OPTIONS, Settings, affecting
from l1dist.store import containers, files, results
from l1dist.store.results import Result
from l1dist.store.work import Work

GRAPH_OPTIONS = [name for name in affecting("graph") if name != "seed"]  # that seeds the solve too


@dataclass(frozen=True)
class Held:
    """Inputs that the caller holds in memory. Their settings are then only names for messages."""

    input: Features | GivenGraph | None = None
    labels: GivenLabels | None = None
    keep: tuple[str, ...] = ()  # dense blocks to store, in the solver's own type
    sources: tuple[Any, ...] = ()  # labels yet to be read: what each source is; None for a path
    ids: Any = None
    text: Any = None


def open_inputs(settings: Settings, held: Held | None = None) -> Inputs:
    held = held or Held()
    if settings.method:
        choose(settings.job, settings.method)
    written = {name: settings.as_written(name) for name in ("ids", "text")}
    settings, paths = _absolute(settings, held)
    work = Work(settings.output, settings.scratch)
    work.check_output(paths)
    if settings.scratch and files.is_file(settings.scratch):
        raise InputError(f"--scratch {settings.scratch} is a file; name a folder")
    source = held.input or _open_source(settings)
    inputs = Inputs(settings, work, source)
    inputs.reached = [] if held.input else [containers.outermost(settings.input)]
    _check_source(inputs)
    id_column = _open_ids(inputs, written["ids"], held.ids)
    _open_text(inputs, written["text"], held.text)
    if settings.labels:
        inputs.given = held.labels or _read_labels(inputs, held.sources, id_column)
        inputs.classes = inputs.given.classes
        inputs.warnings += inputs.given.warnings
        _check_agreement(settings, inputs.given)
    if settings.previous:
        _open_previous(inputs, settings.previous)
    if settings.result:
        _take_model(inputs, open_model(settings.result))
    if settings.job in ("cluster", "label"):
        _keep_method(inputs)
        points = (
            source.graph.has_points if isinstance(source, Result) else isinstance(source, Features)
        )
        problem = driver.pose(inputs.settings, inputs.given, inputs.classes, has_points=points)
        before = len(inputs.previous.summary["sizes"]) if inputs.previous else None
        keep = held.keep or ("scores",) * settings.scores
        inputs.problem = replace(problem, previous_width=before, keep=keep)
    return inputs


def _absolute(settings: Settings, held: Held) -> tuple[Settings, dict[str, str | None]]:
    """The settings with absolute paths, and by role the paths that OUTPUT must not disturb."""
    paths: dict[str, Any] = {
        name: files.absolute(path)
        for name, option in OPTIONS.items()
        if option.path and not option.repeats and getattr(held, name, None) is None
        if (path := getattr(settings, name))
    }
    roles = {name: paths.get(name) for name in ("input", "ids", "text", "result")}
    roles["scratch folder"] = paths.get("scratch")
    sources = list(() if held.labels else settings.label_sources)
    for at, path in enumerate(sources):
        if not held.sources or held.sources[at] is None:
            sources[at] = roles[f"labels {at + 1}" if at else "labels"] = files.absolute(path)
    if sources:
        paths["labels"] = tuple(sources) if len(sources) > 1 else sources[0]
    return settings.model_copy(update=paths), roles


def _open_source(settings: Settings) -> Features | GivenGraph | Result:
    store = Result.find(settings.input)
    if store and store.job == "graph" and settings.vector_column is None:
        return store
    return formats.open_features(settings.input, settings.vector_column)


def _column(inputs: Inputs, role: str, written: str) -> Callable[[], Column]:
    """What opens `ids` or `text`: a column of the input if it has one so called, or else a path."""
    path = getattr(inputs.settings, role)
    if formats.is_input_column(inputs.source, written, path, role):
        inputs.settings = inputs.settings.model_copy(update={role: written})
        return partial(formats.input_column, inputs.settings.input, written)
    return partial(formats.open_column, path, role)


def _open_ids(inputs: Inputs, written: str | None, held: Any) -> str | None:
    """Returns the name of the input's column, if the ids are one."""
    source, rows = inputs.source, inputs.rows
    if held is not None:
        inputs.ids = row_ids.read_ids(HeldColumn.of(held, "ids"), rows)
    elif written:
        column = (reopen := _column(inputs, "ids", written))()
        inputs.ids = ids = row_ids.read_ids(column, rows)
        inputs.rereads[column.name] = lambda: np.array_equal(row_ids.id_values(reopen(), rows), ids)
        return written if isinstance(column, ParquetColumn) else None
    elif isinstance(source, Result) and source.has("ids"):
        inputs.ids = source.read("ids")
    return None


def _open_text(inputs: Inputs, written: str | None, held: Any) -> None:
    source, rows = inputs.source, inputs.rows
    if held is not None:
        inputs.text = Text.of(HeldColumn.of(held, "text"), rows)
    elif written:
        column = (reopen := _column(inputs, "text", written))()
        inputs.text = text = Text.of(column, rows)
        inputs.rereads[column.name] = lambda: Text.of(reopen(), rows).digests == text.digests
        if not isinstance(column, ParquetColumn):
            inputs.reached.append(containers.outermost(column.name))
    elif isinstance(source, Result) and source.has("text"):
        inputs.text = Text.of(formats.open_column(files.join(source.path, "text"), "text"), rows)


def _read_labels(inputs: Inputs, held: tuple[Any, ...], input_ids: str | None) -> GivenLabels:
    settings, names = inputs.settings, inputs.settings.label_sources
    columns = settings.id_column, settings.label_column
    reading = Reading(
        *columns, settings.unlabelled or (), len(names) > 1, input_ids, settings.input
    )
    sources = list(zip(names, held or [None] * len(names), strict=True))
    skip = settings.missing_labels == "warn"
    read = partial(read_labels, sources, inputs.rows, inputs.ids, reading, skip_missing=skip)
    given = read()
    if paths := [name for name, value in sources if value is None]:
        inputs.rereads[" or ".join(paths)] = lambda: labels_digest(read()) == labels_digest(given)
    if len(names) > 1:  # results record them, and no URL's secrets with them
        inputs.settings = settings.model_copy(update={"labels": tuple(map(files.redact, names))})
    return given


def _keep_method(inputs: Inputs) -> None:
    """An upgrade must not change a running nightly job's answers, on the first night or later."""
    settings = inputs.settings
    if settings.method or settings.clusters == "auto":
        return
    for result in (Result.find(settings.output), inputs.previous):
        if result and result.job == settings.job and result.keeps_method:
            method = result.record["settings"]["method"]
            inputs.settings, inputs.keeps_method = (
                settings.model_copy(update={"method": method}),
                True,
            )
            return


def _check_source(inputs: Inputs) -> None:
    settings, source = inputs.settings, inputs.source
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
        inputs.warnings += source.warnings()
        return
    if settings.job == "predict" or (settings.job == "graph" and isinstance(source, Result)):
        raise InputError(f"{source.path} is a graph; a {settings.job} job needs rows of features")
    built = source.record["settings"] if isinstance(source, Result) else {}
    for name in GRAPH_OPTIONS:
        value, used = getattr(settings, name), built.get(name, Settings.model_fields[name].default)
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


def _check_agreement(settings: Settings, given: GivenLabels) -> None:
    counts = np.bincount(given.codes)
    if settings.min_agreement is not None and counts[counts > 1].sum() < FEWEST_HELD:
        raise InputError(
            f"{' + '.join(settings.label_sources)} has {len(given.rows):,} labels, too few for "
            f"--min-agreement: it needs {FEWEST_HELD} in classes that have several; add labels, or "
            "remove the option"
        )


def _open_previous(inputs: Inputs, path: str) -> None:
    settings = inputs.settings
    if pattern := results.as_pattern(path):
        previous = results.newest(pattern, settings.job, other_than=settings.output)
    elif files.same(path, settings.output) and not Result.find(path):
        previous = None  # a job that follows its own output has to start somewhere
    else:
        previous = Result.open(path, (settings.job,))
    inputs.previous = previous
    inputs.settings = settings.model_copy(update={"previous": previous and previous.path})
    if previous is None:
        return
    if previous.has("ids") != (inputs.ids is not None):
        state = "was made with --ids" if previous.has("ids") else "has no ids"
        raise InputError(
            f"{previous.path} {state}, so its rows cannot be matched with this job's; use --ids "
            "in both runs or in neither"
        )
    if inputs.classes and (old := previous.classes):
        tonight = set(inputs.classes)
        sizes = zip(old, previous.summary["sizes"], strict=False)
        if lost := [repr(name) for name, size in sizes if size and name not in tonight]:
            inputs.warnings.append(
                f"no label names {some(lost, 20)} any more, so the rows that had such a class in "
                f"{previous.path} get another; if that is not meant, restore those labels"
            )
        inputs.classes = list(dict.fromkeys([*old, *inputs.classes]))


def _take_model(inputs: Inputs, model: Result) -> None:
    assert isinstance(inputs.source, Features)
    check_width(inputs.source, model)
    inputs.model, inputs.classes = model, model.classes
    options = {
        name: value for name, value in model.record["settings"].items() if name in GRAPH_OPTIONS
    }
    inputs.settings = inputs.settings.model_copy(update=options)
