"""Failures of stores, from a web server on loopback and from stand-ins for the cloud drivers."""

import http.server
import os
import threading

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from l1dist.errors import InputError, some
from l1dist.store import files
from tests.processes import free_port


@pytest.fixture
def answering():
    """The URL of a server that answers with the status that the path starts with."""

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            status = self.path.split("/")[1]
            self.send_error(int(status) if status.isdigit() else 404)

        do_HEAD = do_GET

        def log_message(self, *words):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("name", ["rows.zarr", "rows.npy"])
def test_a_web_servers_outage_is_not_a_missing_file(answering, command, tmp_path, name):
    for server, exits, phrase in [
        (f"{answering}/503", 75, "reachable"),
        (f"{answering}/429", 75, "reachable"),
        (f"http://127.0.0.1:{free_port()}", 75, "reachable"),
        (f"{answering}/404", 3, "does not exist"),
        (f"{answering}/401", 3, "credentials"),
    ]:
        words = ["graph", f"{server}/{name}", tmp_path / "out", "--workers=0"]
        assert phrase in command(*words, exits=exits).err
    assert not os.listdir(tmp_path)


def failure(name, **attributes):
    """An error with the name and the attributes that the real library gives it."""
    module, _, name = name.rpartition(".")
    return type(name, (Exception,), {"__module__": module, **attributes})("it failed")


def wrapped(outer, cause):
    outer.__cause__ = cause
    return outer


AZURE = "azure.core.exceptions"


@pytest.mark.parametrize(
    ("error", "exits"),
    [
        (failure("gcsfs.retry.HttpError", code=503), 75),
        (failure("gcsfs.retry.HttpError", code=401), 3),
        (failure("gcsfs.retry.ChecksumError"), 75),
        (OSError("Forbidden: b/data"), 3),
        (failure("google.auth.exceptions.TransportError"), 75),
        (failure("google.auth.exceptions.DefaultCredentialsError"), 3),
        (failure(f"{AZURE}.ServiceRequestError"), 75),
        (failure(f"{AZURE}.HttpResponseError", status_code=500), 75),
        (failure(f"{AZURE}.ClientAuthenticationError"), 3),
        (wrapped(RuntimeError("no"), failure(f"{AZURE}.ServiceResponseError")), 75),
        (wrapped(ValueError("no"), failure(f"{AZURE}.ServiceRequestError")), 75),
        (wrapped(FileNotFoundError(), failure(f"{AZURE}.HttpResponseError", status_code=503)), 75),
        (wrapped(FileNotFoundError(), failure(f"{AZURE}.ResourceNotFoundError")), 3),
    ],
)
def test_cloud_outages_exit_75_and_refusals_3(error, exits, command, tmp_path, monkeypatch):
    class Failing(MemoryFileSystem):
        def info(self, *words, **options):
            raise error

        cat_file = ls = info

    monkeypatch.setattr(fsspec.core, "url_to_fs", lambda url, **options: (Failing(), "/data"))
    command("graph", "memory://data/rows.zarr", tmp_path / "out", "--workers=0", exits=exits)


def test_s3s_refusal_names_the_right_to_list_without_which_absent_keys_are_refused():
    with pytest.raises(InputError, match="s3:ListBucket"), files.explained():
        raise wrapped(PermissionError("Forbidden"), failure("botocore.exceptions.ClientError"))


def test_a_huge_value_is_cut_short_in_an_error():
    assert len(some(["x" * 10**7, "y"])) < 300


def test_a_bug_is_not_an_outage():
    with pytest.raises(KeyError), files.explained():
        raise wrapped(KeyError(), ValueError())
