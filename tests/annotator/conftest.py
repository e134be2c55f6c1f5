import contextlib

import pytest

from tests.annotator.chat_server import KEY, ChatServer


@pytest.fixture
def serve(monkeypatch):
    """Starts a `ChatServer` for the length of the test, with a dummy key in the environment."""
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    with contextlib.ExitStack() as servers:
        yield lambda respond: servers.enter_context(ChatServer(respond))
