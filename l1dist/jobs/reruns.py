"""What a run may take from finished results: all of one that is up to date, or its graph."""

import importlib.metadata
import logging
import posixpath
from typing import Any

import numpy as np

from l1dist.errors import DamagedError, InputError
from l1dist.io.features import counts
from l1dist.io.ids import are_row_numbers
from l1dist.jobs.inputs import Inputs
from l1dist.runtime.run import Run, key_of
from l1dist.settings import Settings, affecting
from l1dist.store import files
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import FEATURES, Result

# The options that a method fills in when they are left out.
BY_METHOD = ("method", "max_iter", "tol")

log = logging.getLogger("l1dist")


def shaping(inputs: Inputs) -> dict[str, Any]:
    """The settings that shape the result, as its record has them."""
    names = {"job", "method", "class_shares", *affecting("graph"), *affecting("answer")}
    values, problem = inputs.settings.model_dump(include=names), inputs.problem
    return values | ({"method": problem.method, **vars(problem.stopping)} if problem else {})


def defaults(inputs: Inputs) -> list[str]:
    """The options left to the method. A release that changes those leaves the result up to date."""
    return [name for name in BY_METHOD if getattr(inputs.settings, name) is None]


def result_key(inputs: Inputs, fingerprints: dict[str, Any]) -> str:
    """Names the result and its saved work: everything that shapes it, apart from `previous`."""
    model = inputs.model and identity(inputs.model)
    return key_of(fingerprints, shaping(inputs), model, importlib.metadata.version("l1dist"))


def previous_record(inputs: Inputs) -> dict[str, Any] | None:
    if inputs.previous is None:
        return None
    return {"identity": identity(inputs.previous), "sizes": inputs.previous.summary["sizes"]}


def differences(inputs: Inputs, existing: Result, fingerprints: dict[str, Any]) -> list[str]:
    """The inputs and settings in which the job differs from the one that made `existing`."""
    settings, record = inputs.settings, existing.record
    before, stored = record["fingerprint"], record["settings"]
    found = [name for name in before | fingerprints if before.get(name) != fingerprints.get(name)]
    left = set(record["defaults"]) & set(defaults(inputs))
    for name, value in shaping(inputs).items():
        if name not in left and stored.get(name, Settings.model_fields[name].default) != value:
            found.append(name)
    follows_itself = files.same(settings.previous or "", settings.output)
    if not follows_itself and record["previous"] != previous_record(inputs):
        found.append("previous")
    if inputs.model and existing.job == "predict" and not _predicted_from(existing, inputs.model):
        found.append("result")
    return sorted(set(found))


def _predicted_from(prediction: Result, model: Result) -> bool:
    record, settings = prediction.record, prediction.record["settings"]
    if prediction.format >= 3:
        return record["predicted_from"] == identity(model)
    # Earlier formats tell only where the result stood, and when. The two may have moved together.
    then = posixpath.relpath(settings["result"], settings["output"])
    same = files.same(settings["result"], model.path)
    same = same or then == posixpath.relpath(model.path, prediction.path)
    return same and model.record["finished"] < record["finished"]


def is_up_to_date(inputs: Inputs, existing: Result | None, fingerprints: dict[str, Any]) -> bool:
    """Whether `existing`, the result at OUTPUT, is this job's. Raises if it is in the way."""
    if existing is None:
        return False
    settings = inputs.settings
    try:
        differing = differences(inputs, existing, fingerprints)
        if not differing:
            existing.verify()
            differing = _renamed(inputs, existing)
        if not differing:
            return True
        problem = f"a result of other inputs or settings ({', '.join(differing)})"
    except InputError as error:
        problem = f"a damaged result ({error})"
    if not settings.overwrite:
        raise InputError(
            f"OUTPUT {settings.output} holds {problem}; add --overwrite to replace it, or "
            "choose another OUTPUT"
        )
    inputs.work.check_replaceable()
    return False


def _renamed(inputs: Inputs, existing: Result) -> list[str]:
    """Return which names differ from the stored ones: those of the rows, or of the features.

    No fingerprint covers them, since they change nothing that is computed.
    """
    if existing.format < 3:  # it stores neither
        return []
    found = []
    stored_index = existing.read("index") if existing.has("index") else None
    if not np.array_equal(_real_index(inputs.index), _real_index(stored_index)):
        found.append("row names")
    names = inputs.feature_names()
    stored_names = existing.feature_names()
    if _real_names(names) != _real_names(stored_names):
        if stored_names is None and "has_feature_names" not in existing.record:
            found.append(f"feature names; or it is damaged, and has lost model/{FEATURES}")
        else:
            found.append("feature names")
    return found


def _real_index(index: np.ndarray | None) -> np.ndarray:
    """Return the rows' names, or an empty array if they are only numbered."""
    if index is None or are_row_numbers(index):
        return np.empty(0)
    return index


def _real_names(names: list[str] | None) -> list[str]:
    """Return the features' names, or an empty list if they are only numbered."""
    if names is None or counts(names):
        return []
    return names


def earlier_graph(
    run: Run, key: str, results: list[Result | None], *, points: bool
) -> StoredGraph | None:
    """The graph named `key` in one of `results`, if it is whole and has any wanted `points`."""
    for result in results:
        graph = graph_of(run, result)
        if result and graph and graph.meta["key"] == key and (graph.has_points or not points):
            try:
                graph.verify_whole()
                cells = [(graph.kinds, cell) for cell in range(graph.cells)]
                run.runtime.map("verify", graph.parts.verify, cells)
            except DamagedError as error:
                _unread(run, error)
            else:
                log.info("the rows have not changed: reusing the graph of %s", result.path)
                return graph
    return None


def graph_of(run: Run, result: Result | None) -> StoredGraph | None:
    try:
        return result.graph if result and result.job != "predict" else None
    except DamagedError as error:
        _unread(run, error)
        return None


def _unread(run: Run, error: DamagedError) -> None:
    run.warn([f"{error.path} could not be read, so the graph was built again"])


def identity(result: Result) -> str:
    return key_of(result.record["key"], result.record["previous"])
