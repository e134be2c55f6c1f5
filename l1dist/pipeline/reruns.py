"""What a run may take from finished results: all of one that is up to date, or its graph."""

import logging
from typing import Any

from l1dist.errors import DamagedError, InputError
from l1dist.pipeline.inputs import Inputs
from l1dist.runtime.run import Run, key_of
from l1dist.settings import Settings, affecting
from l1dist.store import files
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Result

# Format 1's keys hold these at any value. Later options count only when they are used, so that a
# new option leaves every stored result up to date.
ALWAYS_KEYED = {
    *("clusters", "neighbors", "metric", "scale", "pca"),
    *("max_iter", "tol", "fidelity", "scores", "seed"),
}

log = logging.getLogger("l1dist")


def result_key(inputs: Inputs, fingerprints: dict[str, Any]) -> str:
    """Names the result: everything that shapes it, apart from `previous`."""
    settings, fields = inputs.settings, Settings.model_fields
    options = {"job": settings.job} | {
        name: getattr(settings, name)
        for name in affecting("graph") + affecting("answer")
        if name in ALWAYS_KEYED or getattr(settings, name) != fields[name].default
    }
    problem, model = inputs.problem, inputs.model
    posed = problem and [problem.method, problem.shares]
    return key_of(fingerprints, options, posed, model and _identity(model))


def previous_record(inputs: Inputs) -> dict[str, Any] | None:
    if inputs.previous is None:
        return None
    return {"identity": _identity(inputs.previous), "sizes": inputs.previous.summary["sizes"]}


def is_up_to_date(inputs: Inputs, existing: Result | None, key: str) -> bool:
    """Whether `existing`, the result at OUTPUT, is this job's. Raises if it is in the way."""
    if existing is None:
        return False
    settings, record = inputs.settings, existing.record
    follows = files.same(settings.previous or "", settings.output) or record[
        "previous"
    ] == previous_record(inputs)
    problem = "a result of other inputs or settings"
    if record["key"] == key and follows:
        try:
            existing.verify()
        except InputError as error:
            problem = f"a damaged result ({error})"
        else:
            return True
    if not settings.overwrite:
        raise InputError(
            f"OUTPUT {settings.output} holds {problem}; add --overwrite to replace it, or "
            "choose another OUTPUT"
        )
    inputs.work.check_replaceable()
    return False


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


def _identity(result: Result) -> str:
    return key_of(result.record["key"], result.record["previous"])
