"""The one runner: it opens any job, claims its output, runs it, and records how it ended."""

import contextlib
import time

from l1dist.errors import DamagedError, RejectedError
from l1dist.events import JobEnded, Listener
from l1dist.jobs import job_kinds
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.context import Context
from l1dist.jobs.job import Job
from l1dist.jobs.summaries import Summary
from l1dist.runtime.clusters import Site
from l1dist.settings import Settings
from l1dist.store import files
from l1dist.store.work import Work


def open_job(settings: Settings, data: CallerData | None = None) -> Job:
    """Return the opened job, with a step that embeds its texts if it needs one."""
    data = data or CallerData()
    if not job_kinds.embeds_first(settings, data.input):
        return job_kinds.open_on_vectors(settings, data)
    from l1dist.jobs.from_texts import FromTextsJob  # other jobs need not load its libraries

    return FromTextsJob.open(settings, data)


def run_job(
    settings: Settings, site: Site, listener: Listener, data: CallerData | None = None
) -> Summary:
    """Run a job at `site`, tell `listener` of its progress, and return its summary."""
    began = time.perf_counter()
    data = data or CallerData()
    with files.explained():
        # An earlier run may have been killed while it published, and `previous` may name OUTPUT.
        Work(files.absolute(settings.output)).recover()
        job = open_job(settings, data)
        with job.work.claimed(), contextlib.ExitStack() as cleanup:
            context = Context(
                job.work, site, listener, cleanup, began=began, quiet=data.is_estimator
            )
            try:
                summary = _run_despite_damage(job, context)
            except RejectedError as error:
                job.work.keep()
                job.work.record("rejected", summary=error.summary, reason=str(error))
                raise
            context.run.runtime.emit(JobEnded(summary["status"], job.headline(summary)))
            return summary


def _run_despite_damage(job: Job, context: Context) -> Summary:
    """Run the job. If the work that an earlier run saved proves damaged, start again without it."""
    run = context.run
    try:
        return job.run(context)
    except DamagedError as error:
        if not files.holds(run.scratch, error.path):
            raise
    run.warn(["saved work was damaged, so the job started again"])
    run.clear()
    run.resumed = False
    return job.run(context)
