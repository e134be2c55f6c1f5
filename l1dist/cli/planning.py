"""`l1dist plan`, which checks a job and projects its memory without running it."""

from dataclasses import asdict

from l1dist.cli.console import Printout, printable
from l1dist.jobs.runner import open_job
from l1dist.runtime.base import needing_restart
from l1dist.runtime.clusters import Site
from l1dist.runtime.limits import memory_limit
from l1dist.settings import Settings
from l1dist.solve import footprint


def plan(settings: Settings) -> Printout:
    """Return a job's plan, or raise what the job would raise before its first task."""
    job = open_job(settings)
    planned = job.plan()
    data = dict(planned.facts)
    lines = [
        f"{name}: {printable(str(value))}" for name, value in data.items() if value is not None
    ]
    if planned.rows is None:
        return Printout(data, "\n".join(lines))

    workers = Site(settings).planned_workers(planned.rows)
    swollen = needing_restart(lambda some: footprint.check(some, job.memory(some)), workers)
    warnings = list(planned.warnings)
    for worker in swollen:
        held = footprint.size(worker.idle)
        warnings.append(f"worker {worker.name} holds {held} while idle, so the job will restart it")
    workers = [worker.restarted() if worker in swollen else worker for worker in workers]
    worker_needs = job.memory(workers)
    footprint.check(workers, worker_needs)
    driver_need = job.driver_memory()
    footprint.check_driver(driver_need)

    lines.append("memory per worker:")
    for worker in workers:
        lines.append(f"  {worker.name}: {_usage(worker_needs[worker.name], worker.memory)}")
    lines.append(f"memory of the driver: {_usage(driver_need, memory_limit())}")
    lines += [f"warning: {warning}" for warning in warnings]
    data["workers"] = [asdict(each) | {"projected": worker_needs[each.name]} for each in workers]
    data["driver"] = {"memory": memory_limit(), "projected": driver_need}
    data["warnings"] = warnings
    return Printout(data, "\n".join(lines))


def _usage(needed: int, limit: int) -> str:
    available = footprint.size(limit) if limit else "no limit"
    return f"about {footprint.size(needed)} of {available}"
