"""Opening and checking all that a job names, before any cluster starts or file is written."""

import hashlib
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from l1dist.errors import InputError, SettingsError
from l1dist.inputs import ids as row_ids
from l1dist.inputs.features import Features, GivenGraph, open_features
from l1dist.inputs.labels import GivenLabels, read_labels
from l1dist.jobs import memory
from l1dist.models.methods import choose
from l1dist.models.problem import Problem
from l1dist.runtime.base import Worker
from l1dist.settings import MAX_CLASSES, OPTIONS, Settings, affecting
from l1dist.solve import sizing, solving
from l1dist.store import files, results
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Result
from l1dist.store.work import Work

Array = np.ndarray

GRAPH_OPTIONS = [name for name in affecting("graph") if name != "seed"]  # that seeds the solve too


@dataclass
class Inputs:
    settings: Settings  # with absolute paths, and `previous` resolved
    work: Work
    source: Features | GivenGraph | Result  # a Result here is a graph store
    ids: Array | None = None
    given: GivenLabels | None = None
    previous: Result | None = None
    model: Result | None = None  # what `predict` predicts from
    classes: list[str] | None = None
    problem: Problem | None = None
    text: Any = None  # has `read(start, stop)`
    keeps_method: bool = False  # the method is that of a result from before there was `auto`
    warnings: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return self.source.shape[0] if isinstance(self.source, Features) else self.source.rows

    def memory(self, workers: list[Worker], graph: StoredGraph | None = None) -> dict[str, int]:
        """The projected peak of each worker, given the graph if it need not be built."""
        if isinstance(self.source, Result):
            graph = self.source.graph
        source = None if graph or isinstance(self.source, Result) else self.source
        solve, problem = None, self.problem
        if problem and graph:
            solve = sizing.Solve.of(graph, problem)
        elif problem and source:
            solve = sizing.Solve.expected(source, self.settings, problem)
        return memory.project(workers, self.settings, source, solve)

    def previous_labels(self) -> tuple[Array, Array]:
        """The rows that `previous` also has, and their labels there."""
        assert self.previous is not None
        labels = self.previous.read("labels")
        if self.ids is None:
            return np.arange(min(self.rows, len(labels))), labels[: self.rows]
        before = row_ids.find(self.ids, self.previous.read("ids"))
        if (before < 0).all():
            raise InputError(
                f"{self.previous.path} has none of this input's ids; check --ids and --previous"
            )
        return np.flatnonzero(before >= 0), labels[before[before >= 0]]

    def fingerprints(self) -> dict[str, str | None]:
        """Of the ids and the labels as read, so that saving a table another way changes nothing."""
        given = self.given
        return {
            "ids": None if self.ids is None else _digest(self.ids),
            "labels": None
            if given is None
            else _digest(given.rows, given.codes, np.array(given.classes, row_ids.TEXT)),
        }


def _digest(*vectors: Array) -> str:
    content = hashlib.sha256()
    for vector in vectors:
        for start in range(0, len(vector), 1 << 18):
            part = vector[start : start + (1 << 18)]
            content.update(
                ascii(part.tolist()).encode() if part.dtype.kind == "T" else part.tobytes()
            )
        content.update(vector.dtype.kind.encode())
    return content.hexdigest()[:32]


@dataclass(frozen=True)
class Held:
    """Inputs that the caller holds in memory. Their settings are then only names for messages."""

    input: Features | GivenGraph | None = None
    labels: GivenLabels | None = None
    keep: tuple[str, ...] = ()  # dense blocks to store, in the solver's own type


def open_inputs(settings: Settings, held: Held | None = None) -> Inputs:
    held = held or Held()
    if settings.method:
        choose(settings.job, settings.method)
    paths = [
        name for name, option in OPTIONS.items() if option.path and not getattr(held, name, None)
    ]
    named = {name: files.absolute(path) for name in paths if (path := getattr(settings, name))}
    settings = settings.model_copy(update=named)
    work = Work(settings.output, settings.scratch)
    sources = {"input": settings.input, "labels": settings.labels, "ids": settings.ids}
    work.check_output(sources | {"result": settings.result, "scratch folder": settings.scratch})
    if settings.scratch and files.is_file(settings.scratch):
        raise InputError(f"--scratch {settings.scratch} is a file; name a folder")
    store = None if held.input else Result.find(settings.input)
    source = held.input or (
        store if store and store.job == "graph" else open_features(settings.input)
    )
    inputs = Inputs(settings, work, source)
    _check_source(inputs)
    if settings.ids:
        inputs.ids = row_ids.read_ids(settings.ids, inputs.rows)
    elif isinstance(source, Result) and source.has("ids"):
        inputs.ids = source.read("ids")
    if settings.labels:
        columns: dict[str, Any] = settings.model_dump(include={"id_column", "label_column"})
        inputs.given = held.labels or read_labels(
            settings.labels, inputs.rows, inputs.ids, **columns
        )
        inputs.classes = inputs.given.classes
        inputs.warnings += inputs.given.warnings
        _check_agreement(settings, inputs.given)
    if settings.previous:
        _open_previous(inputs, settings.previous)
    if settings.result:
        _open_model(inputs, Result.open(settings.result, ("cluster", "label")))
    if settings.job in ("cluster", "label"):
        _keep_method(inputs)
        points = (
            source.graph.has_points if isinstance(source, Result) else isinstance(source, Features)
        )
        problem = solving.pose(inputs.settings, inputs.given, inputs.classes, has_points=points)
        before = len(inputs.previous.summary["sizes"]) if inputs.previous else None
        keep = held.keep or ("scores",) * settings.scores
        inputs.problem = replace(problem, previous_width=before, keep=keep)
    return inputs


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
    if settings.min_agreement is not None and not len(solving.held_out(given, settings.seed)):
        raise InputError(
            f"{settings.labels} has {len(given.rows):,} labels, too few for --min-agreement: it "
            f"holds out one in {solving.HOLD_ONE_IN} of each class and needs {solving.FEWEST_HELD} "
            "such; add labels, or remove the option"
        )


def _open_previous(inputs: Inputs, path: str) -> None:
    settings = inputs.settings
    if pattern := results.as_pattern(path):
        previous = results.newest(pattern, settings.job, other_than=settings.output)
    elif path == settings.output and not Result.find(path):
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
        inputs.classes = [*old, *(name for name in inputs.classes if name not in old)]


def _open_model(inputs: Inputs, model: Result) -> None:
    made_from = model.record["features"]
    if made_from is None:
        raise InputError(
            f"{model.path} was made from a given graph, which has no features to compare new rows "
            "with; add the rows to the graph and run the job again"
        )
    assert isinstance(inputs.source, Features)
    if inputs.source.shape[1] != made_from["shape"][1]:
        raise InputError(
            f"{inputs.source.path} has {inputs.source.shape[1]:,} features, but {model.path} was "
            f"made from {made_from['shape'][1]:,}; give rows of the same kind"
        )
    inputs.model, inputs.classes = model, model.classes
    options = {
        name: value for name, value in model.record["settings"].items() if name in GRAPH_OPTIONS
    }
    inputs.settings = inputs.settings.model_copy(update=options)


def reference_rows(model: Result) -> Features:
    """The rows that `model` was made from, without any that have been appended."""
    made_from = model.record["features"]
    try:
        found = open_features(made_from["path"])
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
