"""`plan` and `status`: looking at a job or a result without computing or writing anything."""

from typing import Any

from l1dist.cli.console import describe
from l1dist.errors import InputError
from l1dist.settings import Settings
from l1dist.store import claims, files, results
from l1dist.store.results import Result
from l1dist.store.work import Work


def plan(settings: Settings) -> tuple[dict[str, Any], str]:
    """The plan as data and as text. Raises what the job would raise before its first task."""
    from l1dist.pipeline.preflight import open_inputs
    from l1dist.pipeline.reference_data import reference_rows
    from l1dist.pipeline.solve import footprint
    from l1dist.runtime.clusters import Site
    from l1dist.runtime.limits import memory_limit

    inputs = open_inputs(settings)
    if inputs.model and not inputs.model.graph.has_points:
        reference_rows(inputs.model)
    workers = Site(settings).planned_workers(inputs.rows)
    needs = inputs.memory(workers)
    footprint.check(workers, needs)
    driver = inputs.driver_memory()
    footprint.check_driver(driver)
    settings = inputs.settings
    facts = {
        "job": settings.job,
        "input": files.redact(settings.input),
        "rows": inputs.rows,
        "labels": inputs.given and len(inputs.given.rows),
        "classes": inputs.classes and len(inputs.classes),
        "clusters": settings.clusters,
        "previous": settings.previous and files.redact(settings.previous),
        "output": files.redact(settings.output),
        "scratch": files.redact(inputs.work.scratch),
    }
    notes = [files.redact(note) for note in inputs.warnings]
    if Result.find(settings.output):
        fate = "replaces it" if settings.overwrite else "exits 3, as overwrite is off"
        notes.append(f"the output holds a result: unless it is up to date, the job {fate}")
    lines = [f"{name}: {value}" for name, value in facts.items() if value is not None]
    lines.append("memory per worker:")
    for worker in workers:
        limit = footprint.size(worker.memory) if worker.memory else "no limit"
        lines.append(f"  {worker.name}: about {footprint.size(needs[worker.name])} of {limit}")
    limit = footprint.size(memory_limit())
    lines.append(f"memory of the driver: about {footprint.size(driver)} of {limit}")
    lines += [f"warning: {note}" for note in notes]
    listed = [{**vars(worker), "projected": needs[worker.name]} for worker in workers]
    own = {"memory": memory_limit(), "projected": driver}
    return facts | {"workers": listed, "driver": own, "warnings": notes}, "\n".join(lines)


def status(path: str) -> tuple[dict[str, Any], str]:
    """The `state` of the latest run aimed at `path`, with the summary of the result there."""
    work = Work(results.resolved(files.absolute(path)))
    claim, left, result = claims.holder(work.folder), work.state(), Result.find(work.output)
    details: dict[str, Any] = {}
    if claim:
        state, details = "running", {"stage": claim["stage"], "pid": claim["pid"]}
        line = f"running: stage {claim['stage']}, process {claim['pid']} on {claim['machine'][0]}"
    elif left and left["status"] == "rejected":
        state, details = "rejected", {"rejected": left["summary"]}
        line = f"rejected: {left['reason']}"
    elif left and not (result and result.record["finished"] > left.get("time", "")):
        state, details = "interrupted", {"stage": left.get("stage")}
        line = f"interrupted in stage {left.get('stage', 'start')}: the same command resumes"
    elif result:
        state, line = "finished", f"finished at {result.record['finished'][:19]} UTC"
    else:
        raise InputError(
            f"{path} is not an l1dist result, and no job is making one; check the path"
        )
    text = f"{line}\n{describe(result.summary)}" if result else line
    text += "".join(f"\nwarning: {note}" for note in (result.summary["warnings"] if result else []))
    return (result.summary if result else {"status": state}) | {"state": state, **details}, text
