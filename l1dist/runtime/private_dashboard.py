"""A local cluster whose web pages are served only under a secret path.

Every user of the machine can connect to the scheduler's HTTP port, and many of its pages can quote
labels and ids: the live page, the logs, the events and the errors of tasks. So one gate stands
before them all, and works like a reverse proxy that strips the secret from the path.
"""

import secrets
from typing import Any

from distributed import LocalCluster, Scheduler
from tornado.httputil import HTTPMessageDelegate, HTTPServerRequest
from tornado.routing import Router
from tornado.web import Application, RequestHandler

# Monitoring needs fixed addresses. These two give numbers, and the names of stages and outputs.
PUBLIC_PATHS = ("/metrics", "/health")


class PrivateCluster(LocalCluster):
    """A `LocalCluster` whose dashboard answers only at its `dashboard_link`."""

    def __init__(self, **options: Any) -> None:
        self._secret = secrets.token_hex(16)
        super().__init__(scheduler_kwargs={"secret": self._secret}, **options)

    async def _start(self) -> None:
        # `LocalCluster` has no option for the class. A plugin would start after the port opens.
        self.scheduler_spec["cls"] = _GatedScheduler
        await super()._start()

    @property
    def dashboard_link(self) -> str:
        root = super().dashboard_link.rstrip("/").removesuffix("/status")
        return f"{root}/{self._secret}/status"


class _GatedScheduler(Scheduler):
    def __init__(self, *, secret: str, **options: Any) -> None:
        self._secret = secret
        super().__init__(**options)

    def start_http_server(self, *arguments: Any, **options: Any) -> None:
        super().start_http_server(*arguments, **options)
        self.http_server.request_callback = _Gate(self.http_application, self._secret)


class _Gate(Router):
    """Passes on requests for a public path or under the secret, and refuses all others."""

    def __init__(self, application: Application, secret: str) -> None:
        self._application = application
        self._prefix = f"/{secret}"

    def find_handler(self, request: HTTPServerRequest, **options: Any) -> HTTPMessageDelegate:
        start = request.path[: len(self._prefix)]
        if secrets.compare_digest(start.encode(), self._prefix.encode()):
            request.path = request.path.removeprefix(self._prefix)
        elif request.path not in PUBLIC_PATHS:
            return self._application.get_handler_delegate(request, _Refusal)
        return self._application.find_handler(request, **options)


class _Refusal(RequestHandler):
    def prepare(self) -> None:
        self.set_status(404)
        self.set_header("Content-Type", "text/plain")
        self.finish("This dashboard is private. Open the address that the l1dist job printed.\n")
