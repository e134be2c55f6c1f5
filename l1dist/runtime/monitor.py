"""The scheduler plugin that follows jobs, for the live page and for Prometheus.

It also frees the workers' shards when a job's driver is lost.
"""

import asyncio
import contextlib
import json
import time
import typing
from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields
from typing import Any

from distributed import SchedulerPlugin

from l1dist.events import Event, JobEnded
from l1dist.runtime import plain_names
from l1dist.runtime.live_page import LivePage
from l1dist.runtime.progress import Progress, StageProgress
from l1dist.runtime.transport import ABANDON

TOPIC = "l1dist"
KEPT_JOBS = 20
# The fields of `IrlsStep` that Prometheus gets, with their descriptions.
GAUGES = {
    "step": "Full-size IRLS steps finished.",
    "objective": "The smoothed objective after the last IRLS step.",
    "residual": "The relative residual of the last inner solve.",
    "changing": "The share of labels that the last IRLS step changed.",
}
_EVENT_TYPES = {event_type.__name__: event_type for event_type in typing.get_args(Event)}


@dataclass
class _WatchedJob:
    """The latest run that was aimed at one output."""

    run: str  # the run's random id
    client: str  # the id of its driver's Dask client
    progress: Progress
    updated: float = 0.0  # when its last event came

    @property
    def stage(self) -> str:
        """The current stage, or the status with which the job has ended."""
        if self.progress.ending is not None:
            return self.progress.ending.status
        return self.progress.stage or "start"


class Monitor(SchedulerPlugin):
    """Keeps the state of each job, from the messages that `OnDask.emit` logs."""

    name = "l1dist"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        self._jobs: dict[str, _WatchedJob] = {}  # by output, with the latest last
        self._drivers: set[str] = set()
        self._broadcasts: set[asyncio.Task] = set()
        self._page = LivePage(scheduler, self._jobs_json)
        with contextlib.suppress(ImportError):  # a scheduler may run without Prometheus
            from prometheus_client import REGISTRY

            REGISTRY.register(self)  # type: ignore[arg-type]

    async def close(self) -> None:
        self._page.close()
        with contextlib.suppress(ImportError, KeyError):
            from prometheus_client import REGISTRY

            REGISTRY.unregister(self)  # type: ignore[arg-type]

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        self._drivers.add(msg["client"])
        job = self._jobs.pop(msg["job"], None)
        if job is None or job.run != msg["run"]:
            job = _WatchedJob(msg["run"], msg["client"], Progress(time.time))
        job.progress.hear(_event_of(msg))
        job.updated = time.time()
        self._jobs[msg["job"]] = job
        if job.progress.ending is not None:
            self._page.refresh()  # an embedded scheduler is about to close
        if len(self._jobs) > KEPT_JOBS:
            oldest = next(iter(self._jobs))
            del self._jobs[oldest]

    def remove_client(self, scheduler: Any, client: str) -> None:
        """Free the shards that a killed driver has left on the workers, unknown to Dask."""
        for job in self._jobs.values():
            if job.client == client and job.progress.ending is None:
                job.progress.hear(JobEnded("interrupted"))
        # Drivers are listed apart from jobs, because a running job can drop out of that list.
        if client in self._drivers:
            self._drivers.remove(client)
            message = {"op": ABANDON, "owner": client}
            task = asyncio.create_task(scheduler.broadcast(msg=message, on_error="ignore"))
            self._broadcasts.add(task)  # asyncio itself holds only a weak reference
            task.add_done_callback(self._broadcasts.discard)

    def describe(self) -> list:
        """Declare no metrics to Prometheus, so that two schedulers can share a process."""
        return []

    def collect(self) -> Iterator[Any]:
        """Yield the gauges for Prometheus, which keeps the label `job` for itself."""
        from prometheus_client.core import GaugeMetricFamily

        stage = GaugeMetricFamily(
            "l1dist_stage", "1 for the job's stage.", labels=["output", "stage"]
        )
        for output, job in self._jobs.items():
            stage.add_metric([output, job.stage], 1)
        yield stage
        for name, meaning in GAUGES.items():
            gauge = GaugeMetricFamily(f"l1dist_{name}", meaning, labels=["output"])
            for output, job in self._jobs.items():
                if job.progress.irls_steps:
                    gauge.add_metric([output], getattr(job.progress.irls_steps[-1], name))
            yield gauge

    def _jobs_json(self) -> str:
        """Return the jobs as the live page reads them, with the latest first."""
        now = time.time()
        latest_first = reversed(self._jobs.items())
        return json.dumps([_job_for_page(output, job, now) for output, job in latest_first])


def _event_of(message: dict[str, Any]) -> Event:
    event_type = _EVENT_TYPES[message["event"]]
    return event_type(**{field.name: message[field.name] for field in fields(event_type)})


def _job_for_page(output: str, job: _WatchedJob, now: float) -> dict[str, Any]:
    progress = job.progress
    ending = progress.ending
    tasks = progress.tasks
    last_seen = job.updated if ending else now
    return {
        "output": output,
        "stage": job.stage,
        "title": plain_names.of_stage(job.stage),
        "ended": ending is not None,
        "message": ending.message if ending else None,
        "stages": [
            _stage_for_page(name, stage, last_seen) for name, stage in progress.stages.items()
        ],
        "activity": progress.activity(),
        "share_done": tasks.share_done if tasks and tasks.total > 1 else None,
        "left": progress.time_left(),
        "spending": asdict(progress.spending) if progress.spending else None,
        "steps": [asdict(step) for step in progress.irls_steps],
        "updated": job.updated,
    }


def _stage_for_page(name: str, stage: StageProgress, now: float) -> dict[str, Any]:
    seconds = stage.seconds
    if stage.began is not None:
        seconds += now - stage.began
    return {
        "name": name,
        "title": plain_names.of_stage(name),
        "running": stage.began is not None,
        "seconds": seconds,
    }
