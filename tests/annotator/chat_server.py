"""A server on loopback that speaks as much of OpenAI's chat protocol as the tests need."""

import contextlib
import json
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-dummy-key-for-tests"


@dataclass(frozen=True)
class Failure:
    """A response that is no success."""

    status: int
    error: dict = field(default_factory=dict)
    headers: dict = field(default_factory=dict)


class ChatServer(contextlib.ExitStack):
    """`respond(text, request)` returns a message, a `Failure`, or None to hang until the end."""

    def __init__(self, respond):
        super().__init__()
        self.respond = respond
        self.requests = []
        self.keys = set()
        self._ended = threading.Event()
        server = ThreadingHTTPServer(("127.0.0.1", 0), self._handler(), bind_and_activate=False)
        server.request_queue_size = 64
        server.server_bind()
        server.server_activate()
        self.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        self.callback(server.server_close)
        self.callback(server.shutdown)
        self.callback(self._ended.set)

    @property
    def texts(self):
        """The text of each request so far."""
        return [request["messages"][-1]["content"] for request in self.requests]

    def _handler(self):
        server = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                server.requests.append(request)
                server.keys.add(self.headers["Authorization"].removeprefix("Bearer "))
                reply = server.respond(request["messages"][-1]["content"], request)
                if reply is None:
                    server._ended.wait()
                elif isinstance(reply, Failure):
                    # The client heeds this header, so its retries take no time.
                    headers = {"retry-after-ms": "1"} | reply.headers
                    self.send(reply.status, {"error": reply.error}, headers)
                else:
                    self.send(200, {"choices": [{"message": {"content": reply}}]}, {})

            def send(self, status, body, headers):
                content = json.dumps(body).encode()
                with contextlib.suppress(ConnectionError):  # the client may have been killed
                    self.send_response(status)
                    for name, value in headers.items():
                        self.send_header(name, value)
                    self.send_header("Content-Type", "application/json")
                    self.send_header("Content-Length", str(len(content)))
                    self.end_headers()
                    self.wfile.write(content)

            def log_message(self, *words):
                pass

        return Handler
