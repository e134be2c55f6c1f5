"""Clusters that are not all there yet. Their workers are threads of this process."""

import logging
import os

import dask
import pytest
from distributed import Client, LocalCluster

from l1dist.errors import InputError, TemporaryError
from l1dist.runtime import connection, worker_supply
from l1dist.runtime.driver import OnDask

# As on a shared disk that has stalled, for a fork server or a spawned worker.
STUCK = """
import signal, sys
if "multiprocessing.forkserver" in str(sys.orig_argv) or "spawn_main" in str(sys.orig_argv):
    signal.pause()
"""


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(worker_supply, "ARRIVAL_SECONDS", 0)
    where = {"host": "127.0.0.1", "protocol": "tcp://", "dashboard_address": "127.0.0.1:0"}
    size = {"n_workers": 0, "threads_per_worker": 1, "memory_limit": None}
    with (
        LocalCluster(processes=False, silence_logs=logging.ERROR, **where, **size) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def needing(count):
    def check(workers):
        if len(workers) < count:
            raise InputError("the job does not fit")

    return check


def once_logged(monkeypatch, phrase, action):
    def info(line, *values):
        if phrase in line:
            action()

    monkeypatch.setattr(worker_supply.log, "info", info)


def test_a_job_started_before_its_workers_finishes(client, job, tmp_path, monkeypatch):
    once_logged(monkeypatch, "waiting for Dask workers", lambda: client.cluster.scale(1))
    job.call(tmp_path / "out.zarr", client=client)
    job.check(tmp_path / "out.zarr")


def test_a_job_on_an_adaptive_cluster_at_zero_finishes(client, job, tmp_path):
    client.cluster.adapt(minimum=0, maximum=2)
    job.call(tmp_path / "out.zarr", client=client)
    job.check(tmp_path / "out.zarr")


def test_a_job_too_large_for_the_first_worker_waits_for_the_others(client, monkeypatch):
    client.cluster.scale(1)
    once_logged(monkeypatch, "waiting for more", lambda: client.cluster.scale(3))
    assert len(OnDask(client, "job").workers(check=needing(3))) == 3


def test_an_adaptive_cluster_grows_until_the_job_fits(client):
    client.cluster.adapt(minimum=0, maximum=3, interval="100ms", wait_count=30)
    assert len(OnDask(client, "job").workers(check=needing(3))) == 3


def test_workers_that_never_come_are_temporary_unless_no_number_would_do(client):
    client.cluster.scale(1)
    client.wait_for_workers(1)
    with dask.config.set({"l1dist.timeout": "3s"}):
        runtime = OnDask(client, "job")
    with pytest.raises(TemporaryError, match=r"no more workers.*does not fit"):
        runtime.workers(check=needing(2))
    with pytest.raises(InputError):
        runtime.workers(check=needing(10**9))


def test_connecting_waits_for_the_whole_timeout(job, tmp_path, monkeypatch):
    def refuse(address, timeout, **options):
        waits.append(timeout)
        raise OSError

    waits = []
    monkeypatch.setattr(connection, "Client", refuse)
    with dask.config.set({"l1dist.timeout": "300s"}), pytest.raises(TemporaryError):
        job.call(tmp_path / "out.zarr", scheduler="tcp://127.0.0.1:1")
    assert waits == [300]


@pytest.mark.soak
def test_embedded_workers_that_never_start_end_the_job_and_themselves(job, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(STUCK)
    path = os.pathsep.join(filter(None, [str(tmp_path), os.environ.get("PYTHONPATH")]))
    env = {"DASK_L1DIST__TIMEOUT": "1s", "PYTHONPATH": path}
    with job.start(tmp_path / "out.zarr", env=env) as run:
        assert run.wait() == 75
        assert "did not start" in run.stderr
        assert "Traceback" not in run.stderr
