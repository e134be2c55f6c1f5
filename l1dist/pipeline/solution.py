"""From a graph to a draft of the result: solve, judge, and write."""

from collections.abc import Callable

from l1dist.pipeline import drafts, reruns, summaries
from l1dist.pipeline.inputs import Inputs
from l1dist.pipeline.solve import driver, problems
from l1dist.pipeline.solve.ranks import Before
from l1dist.pipeline.summaries import Summary
from l1dist.runtime.run import Run, key_of
from l1dist.store import results
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Draft


def solve(
    run: Run,
    inputs: Inputs,
    graph: StoredGraph,
    key: str,
    summary: Summary,
    finished: Callable[[Summary], Summary],
    *,
    own_types: bool,
) -> Draft:
    """Adds to `summary`, which `finished` completes for a result that is rejected."""
    settings, answer = inputs.settings, None
    if inputs.problem:
        labels = problems.labels_for(inputs.given)
        if inputs.previous:
            labels["previous"] = inputs.previous_labels()
        name = key_of(key, graph.meta, reruns.previous_record(inputs), drafts.version())
        before, durable = _model_before(run, inputs, graph), not run.scratch.startswith("memory://")
        answer = driver.solve(run, name, graph, inputs.problem, labels, before, checkpoints=durable)
        summary |= summaries.of_solve(settings.job, answer.outcome, inputs.rows)
        summaries.check_gates(settings, finished(summary))
    inputs.work.keep()
    with run.stage("write"):
        draft = drafts.start_draft(run, inputs, answer.chunk_rows if answer else driver.CHUNK_ROWS)
        drafts.write_model(run, draft, graph, answer.folder if answer else None, lean=settings.lean)
        if answer:
            members = answer.outcome["members"]
            drafts.write_answer(run, draft, answer.chunks, members, own_types=own_types)
    return draft


def _model_before(run: Run, inputs: Inputs, graph: StoredGraph) -> Before | None:
    previous = inputs.previous
    if previous is None or not previous.has_fitted:
        return None
    old = reruns.graph_of(run, previous)
    same_space = (
        old is not None and "space" in old.meta and old.meta["space"] == graph.meta.get("space")
    )
    return Before(previous.model(results.FITTED), same_space)
