"""What a model that cannot be fetched means for a job. The hub is a server on this machine."""

import http.server
import threading
from functools import partial

import huggingface_hub
import pytest

from l1dist.embedding import hub
from l1dist.errors import L1DistError


class Refusing(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(self.server.status)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    with http.server.HTTPServer(("127.0.0.1", 0), Refusing) as running:
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        endpoint = f"http://127.0.0.1:{running.server_port}"
        options = {"endpoint": endpoint, "cache_dir": tmp_path, "token": False}
        download = partial(huggingface_hub.hf_hub_download, **options)
        monkeypatch.setattr(hub, "hf_hub_download", download)
        monkeypatch.setattr("time.sleep", lambda _: None)  # between the library's retries
        yield running
        running.shutdown()


def failure():
    with pytest.raises(L1DistError, match="hf download some/model") as raised:
        hub.download("some/model", "main", "tokenizer.json")
    return raised.value


@pytest.mark.parametrize(("status", "exit_code"), [(503, 75), (429, 75), (403, 3), (404, 3)])
def test_only_an_outage_is_temporary(server, status, exit_code):
    server.status = status
    assert failure().exit_code == exit_code


def test_a_hub_that_cannot_be_reached_is_temporary(server):
    server.shutdown()
    server.server_close()
    assert failure().exit_code == 75


def test_offline_mode_without_a_cached_model_says_how_to_get_it(server, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    assert failure().exit_code == 3


def test_a_cache_that_cannot_be_written_names_its_variable():
    error = PermissionError(13, "Permission denied", "/home/l1dist/.cache")
    assert "HF_HOME" in str(hub.explained(error, "some/model", ""))
