"""The HTTP routes of the live page, which shows the jobs on a scheduler. See `live_page.html`."""

import asyncio
import re
from collections.abc import Callable
from importlib import resources
from typing import Any

from tornado.web import RedirectHandler, RequestHandler

REFRESH_SECONDS = 0.5


class LivePage:
    """Adds the page to a scheduler's HTTP server. `jobs_json` returns what the page shows."""

    def __init__(self, scheduler: Any, jobs_json: Callable[[], str]) -> None:
        self.jobs_json = jobs_json
        self.streams: set[_StreamHandler] = set()  # one for each browser that has the page open
        server = scheduler.http_application
        # Only Dask's dashboard, which needs Bokeh, remembers the scheduler's --dashboard-prefix.
        dashboards = [app for app in server.applications if hasattr(app, "prefix")]
        prefix = dashboards[0].prefix if dashboards else ""
        path = f"{prefix}/l1dist"
        routes = [
            (f"{re.escape(path)}/?", _PageHandler),
            (re.escape(f"{path}/jobs.json"), _JobsHandler, {"page": self}),
            (re.escape(f"{path}/events"), _StreamHandler, {"page": self}),
            ("/l1dist/?", RedirectHandler, {"url": path, "permanent": False}),
        ]
        server.add_handlers(".*$", routes)
        if dashboards:
            _add_to_dashboard_menu(scheduler)

    def refresh(self) -> None:
        """Update every open page at once."""
        for stream in self.streams:
            stream.send()

    def close(self) -> None:
        """End the updates of every open page."""
        self.streams.clear()


def _add_to_dashboard_menu(scheduler: Any) -> None:
    from distributed.dashboard.scheduler import template_variables

    pages = template_variables(scheduler)["pages"]
    if "l1dist" not in pages:
        pages.append("l1dist")


class _PageHandler(RequestHandler):
    def get(self) -> None:
        self.write(resources.files(__package__).joinpath("live_page.html").read_text("utf-8"))


class _JobsHandler(RequestHandler):
    def initialize(self, page: LivePage) -> None:
        self.page = page

    def get(self) -> None:
        self.set_header("Content-Type", "application/json")
        self.write(self.page.jobs_json())


class _StreamHandler(RequestHandler):
    """Sends server-sent events. A page that polled would miss the end of an embedded cluster."""

    def initialize(self, page: LivePage) -> None:
        self.page = page

    async def get(self) -> None:
        self.set_header("Content-Type", "text/event-stream")
        self.set_header("X-Accel-Buffering", "no")  # or nginx would hold the events back
        self.page.streams.add(self)
        while self in self.page.streams:
            self.send()
            await asyncio.sleep(REFRESH_SECONDS)

    def send(self) -> None:
        self.write(f"data: {self.page.jobs_json()}\n\n")
        # The browser may have gone. Reading that error keeps asyncio from logging it.
        self.flush().add_done_callback(lambda sent: sent.exception())

    def on_connection_close(self) -> None:
        self.page.streams.discard(self)
