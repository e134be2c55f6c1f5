"""Jobs on an S3 server on loopback, with dummy keys."""

import collections
import contextlib
import csv
import functools
import http.server
import io
import json
import os
import socket
import threading
import types
import uuid

import numpy as np
import pytest
import s3fs
import zarr
from aiobotocore.httpsession import AIOHTTPSession
from botocore.exceptions import EndpointConnectionError

import l1dist
from l1dist.cli.inspection import status
from l1dist.errors import InputError, TemporaryError
from l1dist.jobs import drafts
from l1dist.neighbors import cells
from l1dist.store import arrays, files, publication
from l1dist.store.results import Result
from l1dist.store.s3 import PatientS3
from l1dist.store.work import Work
from l1dist.tables.export import export
from tests.processes import Process, command, free_port, until
from tests.samples import blobs, few_labels

X, Y = blobs(900)
SECRET = "dummy-s3cr3t"


def listening(port):
    with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", port)):
        return True


@pytest.fixture(scope="module")
def s3():
    port = free_port()
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            patch.delenv(name)
        for name, value in {
            "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": "127.0.0.1",
        }.items():
            patch.setenv(name, value)
        PatientS3.clear_instance_cache()
        s3fs.S3FileSystem.clear_instance_cache()
        with Process("-m", "moto.server", "-H", "127.0.0.1", "-p", port):
            until(lambda: listening(port), "the S3 server")
            yield s3fs.S3FileSystem(use_listings_cache=False)
        PatientS3.clear_instance_cache()
        s3fs.S3FileSystem.clear_instance_cache()


@pytest.fixture
def bucket(s3):
    """Holds rows.zarr and given.csv."""
    url = f"s3://{uuid.uuid4().hex}"
    s3.mkdir(url)
    zarr.create_array(f"{url}/rows.zarr", data=X, chunks=(450, 5))
    lines = [f"{row},{y}\n" for row, y in enumerate(few_labels(Y)) if y >= 0]
    s3.pipe(f"{url}/given.csv", "".join(["id,label\n", *lines]).encode())
    return url


def label(bucket, **options):
    paths = [f"{bucket}/{name}" for name in ("rows.zarr", "out.zarr", "given.csv")]
    return l1dist.label(*paths, workers=0, **options)


def labels(url):
    return zarr.open_group(url, mode="r")["labels"][:]


def test_a_result_is_made_checked_used_and_replaced_on_s3(s3, bucket, tmp_path):
    output = f"{bucket}/out.zarr"
    assert label(bucket, scores=True, scratch=tmp_path / "scratch")["status"] == "done"
    assert (labels(output) == Y).all()
    assert label(bucket, scores=True)["status"] == "up-to-date"
    assert status(output)[0]["state"] == "finished"

    zarr.create_array(f"{bucket}/new.zarr", data=X[:50] + 0.01)
    l1dist.predict(output, f"{bucket}/new.zarr", tmp_path / "new.zarr", workers=0)
    assert (labels(str(tmp_path / "new.zarr")) == Y[:50]).all()
    export(output, f"{bucket}/labels.csv", "labels")
    table = csv.DictReader(io.StringIO(s3.cat(f"{bucket}/labels.csv").decode("utf-8-sig")))
    assert [int(row["label"]) for row in table] == Y.tolist()

    with pytest.raises(InputError, match="--overwrite"):
        label(bucket)
    assert label(bucket, overwrite=True, lean=True)["status"] == "done"
    assert (labels(output) == Y).all()
    assert "scores" not in files.names(output)
    visible = [name for name in files.names(bucket) if name[0] != "."]
    assert visible == ["given.csv", "labels.csv", "new.zarr", "out.zarr", "rows.zarr"]


def test_the_same_job_finishes_a_publication_that_was_cut_off(bucket, tmp_path, monkeypatch):
    output, write = f"{bucket}/out.zarr", files.write

    def cut(path, pieces):
        if path == f"{output}/labels/zarr.json":
            raise KeyboardInterrupt
        write(path, pieces)

    with monkeypatch.context() as patch:
        patch.setattr(files, "write", cut)
        with pytest.raises(KeyboardInterrupt):
            label(bucket, scratch=tmp_path, lean=True)
    assert status(output)[0]["state"] == "interrupted"
    label(bucket, scratch=tmp_path, lean=True)
    assert (labels(output) == Y).all()
    assert files.names(bucket) == ["given.csv", "out.zarr", "rows.zarr"]
    assert not os.listdir(tmp_path)


@pytest.fixture
def requests(monkeypatch):
    """The requests that this process sends, other than those for its claim."""
    sent = []
    send = AIOHTTPSession.send

    async def recording(session, request):
        if "/claim-" not in request.url:
            sent.append(request)
        return await send(session, request)

    monkeypatch.setattr(AIOHTTPSession, "send", recording)
    return sent


def test_a_job_makes_few_requests_and_copies_its_graph_once(bucket, requests, monkeypatch):
    monkeypatch.setattr(cells, "CELL_ROWS", 300)
    monkeypatch.setattr(cells, "is_small", lambda *_: False)
    assert label(bucket)["graph"]["cells"] == 3
    assert len(requests) < 900
    of_points = [request for request in requests if request.url.endswith("00001/points/c.0.0")]
    assert [request.method for request in of_points] == ["PUT", "PUT"]
    assert "x-amz-copy-source" in of_points[1].headers
    assert collections.Counter(request.method for request in requests)["DELETE"] < 5

    output = f"{bucket}/out.zarr"
    Result.open(output).verify()
    assert (labels(output) == Y).all()
    points = zarr.open_group(f"{output}/model/graph/points/00001", mode="r")["points"]
    assert np.array_equal(points[:], Result.open(output).graph.parts.read("points", 1)["points"])


def test_damaged_work_in_s3_is_never_published(s3, bucket, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(drafts, "write_answer", interrupt)
        with pytest.raises(KeyboardInterrupt):
            l1dist.cluster(f"{bucket}/rows.zarr", f"{bucket}/out.zarr", 3, workers=0)
    (chunk,) = [path for path in s3.find(bucket) if path.endswith("lists/00000/nodes/c.0.0")]
    s3.pipe(chunk, s3.cat(chunk)[::-1])
    summary = l1dist.cluster(f"{bucket}/rows.zarr", f"{bucket}/out.zarr", 3, workers=0)
    assert "saved work was damaged, so the job started again" in summary["warnings"]
    Result.open(f"{bucket}/out.zarr").verify()


def test_a_store_that_cannot_delete_in_batches_deletes_each_file(s3, bucket, monkeypatch):
    fs, _ = files.filesystem(bucket)
    call = fs.call_s3

    def without_batches(method, **options):
        if method == "delete_objects":
            raise OSError("not implemented")
        return call(method, **options)

    monkeypatch.setattr(fs, "call_s3", without_batches)
    files.remove(f"{bucket}/rows.zarr")
    assert files.names(bucket) == ["given.csv"]


def test_workers_share_their_work_through_s3_and_no_key_is_shown(s3, bucket):
    words = ["label", f"{bucket}/rows.zarr", f"{bucket}/out.zarr", "--json", "--workers=2"]
    options = [f"--labels={bucket}/given.csv", f"--scratch={bucket}/scratch"]
    with command(*words, *options, "--dashboard=127.0.0.1:0") as run:
        assert run.summary()["status"] == "done"
        assert SECRET not in run.stdout + run.stderr
        assert "Traceback" not in run.stderr
    assert (labels(f"{bucket}/out.zarr") == Y).all()
    assert files.names(bucket) == ["given.csv", "out.zarr", "rows.zarr"]
    assert not any(SECRET.encode() in s3.cat(path) for path in s3.find(bucket))


def test_an_unreachable_store_exits_75(s3, tmp_path):
    env = {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{free_port()}", "AWS_MAX_ATTEMPTS": "2"}
    with command("graph", "s3://data/rows.zarr", tmp_path / "out", "--workers=0", env=env) as run:
        assert run.wait() == 75
        assert "Traceback" not in run.stderr
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("seconds", [60, 600])
def test_an_outage_of_a_minute_is_ridden_out_and_a_longer_one_is_waited_for_once(
    seconds, bucket, monkeypatch
):
    clock, send = types.SimpleNamespace(now=0.0), AIOHTTPSession.send

    async def sleep(endpoint, pause):
        clock.now += pause

    async def refusing(session, request):
        if clock.now < seconds:
            raise EndpointConnectionError(endpoint_url=request.url)
        return await send(session, request)

    monkeypatch.setattr(AIOHTTPSession, "send", refusing)
    monkeypatch.setattr("aiobotocore.endpoint.AioEndpoint._sleep", sleep)
    monkeypatch.setattr("l1dist.store.s3.time", types.SimpleNamespace(monotonic=lambda: clock.now))
    if seconds == 60:
        assert arrays.open_node(f"{bucket}/rows.zarr").shape == X.shape
        return
    for _ in range(3):
        with pytest.raises(TemporaryError, match="reachable"), files.explained():
            files.read(f"{bucket}/given.csv")
    assert 60 < clock.now < 90
    seconds = 0
    assert files.exists(f"{bucket}/given.csv")


def test_a_folder_made_in_the_console_is_an_empty_output(s3, bucket):
    s3.call_s3("put_object", Bucket=bucket.removeprefix("s3://"), Key="out.zarr/")
    Work(f"{bucket}/out.zarr").check_output({})
    files.write(f"{bucket}/staged/zarr.json", [b"{}"])
    publication.publish(f"{bucket}/staged", f"{bucket}/work", f"{bucket}/out.zarr")
    assert files.names(f"{bucket}/out.zarr") == ["zarr.json"]


@pytest.mark.parametrize("role", ["input", "output", "scratch"])
def test_a_missing_bucket_is_bad_input(bucket, tmp_path, role):
    paths = {"input": f"{bucket}/rows.zarr", "output": tmp_path / "out"}
    with pytest.raises(InputError, match="does not exist"):
        l1dist.build_graph(**paths | {role: "s3://no-such-bucket/x"}, workers=0)
    assert not os.listdir(tmp_path)


@pytest.mark.parametrize("role", ["input", "output", "scratch", "labels", "previous"])
@pytest.mark.parametrize(
    "url",
    [f"s3://user:{SECRET}@data/x", f"s3://user:a/{SECRET}@data/x", f"s3://data/x?Sig={SECRET}"],
)
def test_a_secret_in_an_s3_url_is_refused_and_not_repeated(bucket, tmp_path, role, url):
    paths = {"input": f"{bucket}/rows.zarr", "labels": f"{bucket}/given.csv"}
    with pytest.raises(InputError) as caught:
        l1dist.label(**paths | {"output": tmp_path / "out", role: url}, workers=0)
    assert SECRET not in str(caught.value)
    assert "AWS_SECRET_ACCESS_KEY" in str(caught.value)


@pytest.fixture
def web(tmp_path):
    """The host and port of a web server for `tmp_path`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,)).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_secrets_in_web_urls_reach_neither_logs_nor_settings(web, tmp_path, caplog):
    caplog.set_level("DEBUG", "l1dist")
    zarr.create_array(tmp_path / "rows.zarr", data=X)
    lines = [f"{row},{Y[row]}\n" for row in np.flatnonzero(few_labels(Y) >= 0)]
    (tmp_path / "given.csv").write_text("".join(["id,label\n", *lines]))
    rows, output = f"http://user:{SECRET}@{web}/rows.zarr", tmp_path / "out"
    summary = l1dist.label(rows, output, f"http://{web}/given.csv?Signature={SECRET}", workers=0)
    with pytest.raises(InputError) as caught:
        l1dist.label(rows, output, f"http://{web}/gone.csv?Signature={SECRET}", workers=0)
    assert SECRET not in json.dumps(summary) + caplog.text + str(caught.value)
    assert not any(SECRET.encode() in p.read_bytes() for p in output.rglob("*") if p.is_file())
