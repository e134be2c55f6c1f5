"""A mock of S3 on loopback, behind a proxy that records each request and can delay it."""

import contextlib
import http.client
import http.server
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass

import psutil

HOST = "127.0.0.1"
# These describe one connection, so a proxy does not pass them on.
_HOP_HEADERS = ("connection", "expect", "transfer-encoding")


@dataclass(frozen=True)
class Request:
    """One request, as the proxy saw it."""

    method: str
    path: str  # with its query
    process: int  # the id of the process that made it, or 0 if that was not looked up
    began: float
    ended: float
    moved: int  # the bytes of its body and of its reply
    copied: int  # the bytes that it had the server copy


class Proxy(http.server.ThreadingHTTPServer):
    """Passes requests on to the mock at the port `upstream`, each after `delay` seconds."""

    request_queue_size = 256

    def __init__(self, upstream: int) -> None:
        super().__init__((HOST, 0), _Handler)
        self.upstream = upstream
        self.delay = 0.0
        self.traces_processes = False  # looking up who connects takes time, so it is optional
        self.requests: list[Request] = []

    def environment(self) -> dict[str, str]:
        """Return this process's environment, changed so that S3 is this proxy, with dummy keys."""
        kept = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith(("AWS_", "FSSPEC_"))
        }
        return kept | {
            "AWS_ENDPOINT_URL": f"http://{HOST}:{self.server_port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": HOST,
        }

    def ask(
        self, method: str, path: str, body: bytes = b"", headers: dict[str, str] | None = None
    ) -> tuple[http.client.HTTPResponse, bytes]:
        """Return the mock's reply and its body. The request is neither recorded nor delayed."""
        with contextlib.closing(http.client.HTTPConnection(HOST, self.upstream)) as connection:
            connection.request(method, path, body, headers or {})
            reply = connection.getresponse()
            return reply, reply.read()


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Proxy

    def setup(self) -> None:
        super().setup()
        self.process = 0
        if self.server.traces_processes:
            self.process = _child_at(self.client_address[1])

    def forward(self) -> None:
        began = time.monotonic()
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        headers = {
            name: value for name, value in self.headers.items() if name.lower() not in _HOP_HEADERS
        }
        time.sleep(self.server.delay)
        reply, content = self.server.ask(self.command, self.path, body, headers)
        copied = 0
        if "x-amz-copy-source" in self.headers:
            source = "/" + self.headers["x-amz-copy-source"].lstrip("/")
            signature = {"Authorization": self.headers["Authorization"]}
            head, _ = self.server.ask("HEAD", source, headers=signature)
            copied = int(head.getheader("Content-Length", 0))
        moved = len(body) + len(content)
        self.server.requests.append(
            Request(self.command, self.path, self.process, began, time.monotonic(), moved, copied)
        )
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.lower() not in _HOP_HEADERS:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = forward

    def log_message(self, *_: object) -> None:
        """Print nothing."""


def _child_at(port: int) -> int:
    """Return the id of the descendant of this process that has connected from `port`, or 0."""
    for child in psutil.Process().children(recursive=True):
        with contextlib.suppress(psutil.Error):
            if any(each.laddr.port == port for each in child.net_connections("tcp4")):
                return child.pid
    return 0


@contextlib.contextmanager
def mock_s3() -> Iterator[Proxy]:
    """Start moto's mock of S3 and a proxy before it, and yield the proxy."""
    with socket.create_server((HOST, 0)) as probe:
        port = probe.getsockname()[1]
    command = [sys.executable, "-m", "moto.server", "-H", HOST, "-p", str(port)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as moto:
        try:
            while not _is_listening(port):
                if moto.poll() is not None:
                    raise RuntimeError("moto's server did not start; install moto[server]")
                time.sleep(0.1)
            with Proxy(port) as proxy:
                threading.Thread(target=proxy.serve_forever, daemon=True).start()
                yield proxy
                proxy.shutdown()
        finally:
            moto.terminate()


def _is_listening(port: int) -> bool:
    with contextlib.suppress(OSError), socket.create_connection((HOST, port)):
        return True
    return False
