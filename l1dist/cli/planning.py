"""`l1dist plan`, which checks a job and projects its memory without running it."""

from dataclasses import asdict
from typing import Any

from l1dist.cli.console import Printout, printable
from l1dist.jobs import embed as embedding
from l1dist.jobs.inputs import Inputs
from l1dist.jobs.preflight import open_inputs
from l1dist.jobs.reference_data import reference_rows
from l1dist.runtime.clusters import Site
from l1dist.runtime.limits import memory_limit
from l1dist.settings import Settings
from l1dist.solve import footprint
from l1dist.store import files
from l1dist.store.results import Result


def plan(settings: Settings) -> Printout:
    """Return a job's plan, or raise what the job would raise before its first task."""
    if settings.job == "embed":
        return _plan_embedding(settings)
    inputs = open_inputs(settings)
    if inputs.model and not inputs.model.graph.has_points:
        reference_rows(inputs.model)  # raises if the rows of a lean result are gone
    workers = Site(settings).planned_workers(inputs.rows)
    worker_needs = inputs.memory(workers)
    footprint.check(workers, worker_needs)
    driver_need = inputs.driver_memory()
    footprint.check_driver(driver_need)

    facts = _facts(inputs)
    warnings = _warnings(inputs)
    lines = _fact_lines(facts)
    lines.append("memory per worker:")
    for worker in workers:
        lines.append(f"  {worker.name}: {_usage(worker_needs[worker.name], worker.memory)}")
    lines.append(f"memory of the driver: {_usage(driver_need, memory_limit())}")
    lines += [f"warning: {warning}" for warning in warnings]
    data = facts | {
        "workers": [asdict(each) | {"projected": worker_needs[each.name]} for each in workers],
        "driver": {"memory": memory_limit(), "projected": driver_need},
        "warnings": warnings,
    }
    return Printout(data, "\n".join(lines))


def _plan_embedding(settings: Settings) -> Printout:
    job = embedding.plan(settings)
    facts = {
        "job": "embed",
        "input": printable(job.source.name),
        "model": printable(job.encoder.identity.name),
        "output": printable(job.destination.path),
    }
    return Printout(facts, "\n".join(_fact_lines(facts)))


def _facts(inputs: Inputs) -> dict[str, Any]:
    """Return what the job reads and writes, with None for what does not apply to it."""
    settings = inputs.settings
    return {
        "job": settings.job,
        "input": files.redact(settings.input),
        "rows": inputs.rows,
        "labels": len(inputs.given.rows) if inputs.given else None,
        "classes": len(inputs.classes) if inputs.classes else None,
        "clusters": settings.clusters,
        "previous": files.redact(settings.previous) if settings.previous else None,
        "output": files.redact(settings.output),
        "scratch": files.redact(inputs.work.scratch),
    }


def _warnings(inputs: Inputs) -> list[str]:
    warnings = [files.redact(warning) for warning in inputs.warnings]
    if Result.find(inputs.settings.output):
        fate = "replaces it" if inputs.settings.overwrite else "exits 3, as overwrite is off"
        warnings.append(f"the output holds a result: unless it is up to date, the job {fate}")
    return warnings


def _fact_lines(facts: dict[str, Any]) -> list[str]:
    return [f"{name}: {value}" for name, value in facts.items() if value is not None]


def _usage(needed: int, limit: int) -> str:
    available = footprint.size(limit) if limit else "no limit"
    return f"about {footprint.size(needed)} of {available}"
