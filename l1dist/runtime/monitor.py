"""The scheduler's part: a live page, Prometheus gauges, and clearing up after a lost driver."""

import asyncio
import contextlib
import json
import math
import re
import time
from collections.abc import Iterator
from importlib import resources
from typing import Any

from distributed import SchedulerPlugin
from tornado.web import RedirectHandler, RequestHandler

from l1dist.events import TimeLeft
from l1dist.runtime.transport import ABANDON

TOPIC = "l1dist"
KEPT_JOBS = 20
REFRESH = 0.5  # seconds between two updates of the page, and so between two counts of tasks
GAUGES = {
    "step": "Full-size IRLS steps finished.",
    "objective": "The smoothed objective after the last IRLS step.",
    "residual": "The relative residual of the last inner solve.",
    "changing": "The share of labels that the last IRLS step changed.",
}


class Monitor(SchedulerPlugin):
    """Keeps the latest state of each job, from the events that its driver logs."""

    name = "l1dist"
    idempotent = True

    def start(self, scheduler: Any) -> None:
        self.jobs: dict[str, dict[str, Any]] = {}
        self._scheduler = scheduler
        self._drivers: set[str] = set()
        self._clearing: set[asyncio.Task] = set()
        self.watchers: set[_Events] = set()
        # Only the dashboard, which needs Bokeh, remembers the scheduler's --dashboard-prefix.
        apps = [app for app in scheduler.http_application.applications if hasattr(app, "prefix")]
        page = f"{apps[0].prefix if apps else ''}/l1dist"
        routes = [
            (f"{re.escape(page)}/?", _Page),
            (re.escape(f"{page}/jobs.json"), _Jobs, {"monitor": self}),
            (re.escape(f"{page}/events"), _Events, {"monitor": self}),
            ("/l1dist/?", RedirectHandler, {"url": page, "permanent": False}),
        ]
        scheduler.http_application.add_handlers(".*$", routes)
        with contextlib.suppress(ImportError):  # a scheduler may run without these two
            from prometheus_client import REGISTRY

            REGISTRY.register(self)  # type: ignore[arg-type]
        if apps:
            from distributed.dashboard.scheduler import template_variables

            pages: Any = template_variables(scheduler)["pages"]
            if "l1dist" not in pages:
                pages.append("l1dist")

    async def close(self) -> None:
        for watcher in list(self.watchers):
            watcher.on_connection_close()
        with contextlib.suppress(ImportError, KeyError):
            from prometheus_client import REGISTRY

            REGISTRY.unregister(self)  # type: ignore[arg-type]

    def log_event(self, topic: str, msg: Any) -> None:
        if topic != TOPIC:
            return
        self._drivers.add(msg["client"])
        job = self.jobs.pop(msg["job"], None)
        if job is None or job["run"] != msg["run"]:
            job = {"run": msg["run"], "client": msg["client"], "stage": "start"}
            job |= {"ended": False, "seconds": {}, "steps": [], "stages": {}}
        if msg["event"] == "StageStarted":
            job["stage"] = msg["stage"]
            job["stages"][job["stage"]] = {"began": time.time(), "running": True, "parts": {}}
        elif msg["event"] in ("TasksDone", "RoundStarted") and job["stage"] in job["stages"]:
            parts = job["stages"][job["stage"]]["parts"]
            if msg["event"] == "RoundStarted":  # rounds are many, and have no count
                parts.clear()
            parts[msg["name"]] = [msg.get("done"), msg.get("total")]
        elif msg["event"] == "StageFinished":
            job["seconds"][msg["stage"]] = msg["seconds"]
            job["stages"].setdefault(msg["stage"], {"parts": {}})["running"] = False
        elif msg["event"] == "IrlsStep" and all(math.isfinite(msg[name]) for name in GAUGES):
            earlier = [step for step in job["steps"] if step["step"] < msg["step"]]
            job["steps"] = [*earlier, {name: msg[name] for name in GAUGES}]
        elif msg["event"] == "JobEnded":
            job |= {"stage": msg["status"], "ended": True, "message": msg.get("message")}
        self.jobs[msg["job"]] = job | {"updated": time.time(), "left": msg.get("left")}
        if job["ended"]:  # an embedded scheduler is about to close
            for watcher in self.watchers:
                watcher.send()
        if len(self.jobs) > KEPT_JOBS:
            del self.jobs[next(iter(self.jobs))]

    def state(self) -> str:
        """The jobs as JSON, the latest first."""
        now, jobs = time.time(), []
        for output, job in reversed(self.jobs.items()):
            left = "estimating"
            if job["left"] is not None:
                seconds = job["left"] - (now - job["updated"])
                left = str(TimeLeft(seconds)) if seconds > -5 else "longer than estimated"
            jobs.append(job | {"output": output, "now": now, "left": left})
        return json.dumps(jobs)

    def remove_client(self, scheduler: Any, client: str) -> None:
        """A killed driver cannot free its shards, which Dask does not know about."""
        for job in self.jobs.values():
            if job["client"] == client and not job["ended"]:
                job |= {"stage": "interrupted", "ended": True}
        # Whatever the page shows: it keeps few jobs, and one for each name.
        if client in self._drivers:
            self._drivers.remove(client)
            message = {"op": ABANDON, "owner": client}
            task = asyncio.create_task(scheduler.broadcast(msg=message, on_error="ignore"))
            self._clearing.add(task)
            task.add_done_callback(self._clearing.discard)

    def describe(self) -> list:
        """No names up front, so that two schedulers in one process do not collide."""
        return []

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import GaugeMetricFamily

        # Prometheus keeps the label `job` for itself.
        stage = GaugeMetricFamily(
            "l1dist_stage", "1 for the job's stage.", labels=["output", "stage"]
        )
        for output, job in self.jobs.items():
            stage.add_metric([output, job["stage"]], 1)
        yield stage
        for name, meaning in GAUGES.items():
            gauge = GaugeMetricFamily(f"l1dist_{name}", meaning, labels=["output"])
            for output, job in self.jobs.items():
                if job["steps"]:
                    gauge.add_metric([output], job["steps"][-1][name])
            yield gauge


class _Page(RequestHandler):
    def get(self) -> None:
        self.write(resources.files(__package__).joinpath("monitor.html").read_text("utf-8"))


class _Jobs(RequestHandler):
    def initialize(self, monitor: Monitor) -> None:
        self.monitor = monitor

    def get(self) -> Any:
        self.set_header("Content-Type", "application/json")
        self.write(self.monitor.state())


class _Events(_Jobs):
    """Server-sent events. A page that asked now and then would miss an embedded cluster's end."""

    async def get(self) -> None:
        self.set_header("Content-Type", "text/event-stream")
        self.set_header("X-Accel-Buffering", "no")  # or nginx would hold them back
        self.monitor.watchers.add(self)
        while self in self.monitor.watchers:
            self.send()
            await asyncio.sleep(REFRESH)

    def send(self) -> None:
        self.write(f"data: {self.monitor.state()}\n\n")
        self.flush().add_done_callback(lambda sent: sent.exception())  # the page may have closed

    def on_connection_close(self) -> None:
        self.monitor.watchers.discard(self)
