"""Jobs on separate hosts, one of which is at fault, over a shared folder or over S3 alone."""

import contextlib
import json
import os
import signal
import threading
import time
import uuid

import numpy as np
import pytest

from l1dist.runtime.code_version import running_version
from tests.faults.hosts import Network
from tests.processes import HANG, older_l1dist, until

pytestmark = pytest.mark.soak

WORKERS = 3
BUCKET = "s3://hosts"
# Scripts for the first host, since this process has no route to the others.
UPLOAD = """
import s3fs, sys
store = s3fs.S3FileSystem()
store.mkdir(sys.argv[1])
for path in sys.argv[2:]:
    store.put(path, sys.argv[1] + "/", recursive=True)
"""
READ_LABELS = """
import sys, zarr
print(zarr.open_array(sys.argv[1] + "/labels", mode="r")[:].tolist())
"""
WITH_CLIENT = """
import json, resource, sys, time
from distributed import Client
client = Client(sys.argv[1], timeout=180)
client.wait_for_workers(int(sys.argv[2]), 180)
"""
COUNT_PAGE_FAULTS = """
def page_faults():
    before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
    for _ in range(100):
        bytearray(3 << 20)
    return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before
print(max(client.run(page_faults).values()))
"""
# Ballast stands in for what compiling leaves behind, since that takes minutes.
SWELL = """
def swell(dask_worker):
    import psutil
    room = 0.82 * dask_worker.memory_manager.memory_limit - psutil.Process().memory_info().rss
    dask_worker.ballast = b"x" * int(room)
worker = min(client.nthreads())
client.run(swell, workers=[worker])
while client.run(lambda dask_worker: dask_worker.status.name)[worker] != "paused":
    time.sleep(0.1)
print(json.dumps(worker))
"""


class Hosts:
    """The first host has the scheduler, the driver and the mock of S3. Each other has a worker."""

    def __init__(self, network, folder):
        self.network = network
        self.folder = folder
        self.first = network.add_host()
        self.scheduler = f"tcp://{self.first.address}:8786"
        self.env = {
            "DASK_TEMPORARY_DIRECTORY": str(folder),
            "AWS_ENDPOINT_URL": f"http://{self.first.address}:9000",
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "no_proxy": self.first.address,
        }
        network.enter_context(self.dask(self.first, "scheduler", "--port", 8786))
        self.others = [network.add_host() for _ in range(WORKERS)]
        self.nannies = [network.enter_context(self.worker(host)) for host in self.others]
        self.on_cluster("print(0)")

    def dask(self, host, *words, cwd=None):
        where = ["--host", host.address, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
        return host.python("-m", "dask", *words, *where, env=self.env, cwd=cwd)

    def worker(self, host, cwd=None):
        size = ["--nthreads", 1, "--memory-limit", "2GB"]
        return self.dask(host, "worker", self.scheduler, *size, cwd=cwd)

    def script(self, text, *arguments):
        """Runs a script on the first host, and returns the JSON that it prints, if any."""
        with self.first.python("-c", text, *arguments, env=self.env) as run:
            assert run.wait() == 0
            return json.loads(run.stdout or "null")

    def on_cluster(self, text, workers=WORKERS):
        return self.script(WITH_CLIENT + text, self.scheduler, workers)


class LabelJob:
    """The label job, with its input and its output in one place."""

    def __init__(self, hosts, job, place):
        self.hosts = hosts
        self.job = job
        self.place = place
        self.output = f"{place}/{uuid.uuid4().hex}.zarr"

    def start(self):
        words = ["label", f"{self.place}/rows.zarr", self.output, "--json"]
        words += ["--labels", f"{self.place}/given.zarr", "--scheduler", self.hosts.scheduler]
        return self.hosts.first.python("-m", "l1dist", *words, env=self.hosts.env)

    def finish(self):
        """Runs it, checks that it gives the labels of one process, and returns what it said."""
        with self.start() as run:
            until(lambda: "solve: started" in run.stderr or not run.running, "the solve")
            summary = run.summary()
            log = run.stderr
        labels = np.array(self.hosts.script(READ_LABELS, self.output))
        np.testing.assert_array_equal(labels, self.job.labels)
        return summary, log


@pytest.fixture(scope="module")
def hosts(tmp_path_factory):
    with Network() as network:
        yield Hosts(network, tmp_path_factory.mktemp("hosts"))


@pytest.fixture(scope="module", params=["folder", "s3"])
def place(request, hosts, jobs):
    """Where the job's rows.zarr and given.zarr are."""
    job = jobs["label"]
    if request.param == "folder":
        yield os.path.dirname(job.input)
        return
    with hosts.first.python("-m", "moto.server", "-H", hosts.first.address, "-p", 9000) as server:
        until(lambda: "Running on" in server.stderr, "the mock of S3")
        hosts.script(UPLOAD, BUCKET, job.input, job.options["labels"])
        yield BUCKET


@pytest.fixture
def job(hosts, jobs, place):
    return LabelJob(hosts, jobs["label"], place)


@contextlib.contextmanager
def at_a_tenth_of_the_speed(pid):
    """Lets a process run for a tenth of the time, as a CPU quota would."""
    done = threading.Event()

    def throttle():
        while not done.is_set():
            os.kill(pid, signal.SIGSTOP)
            time.sleep(0.09)
            os.kill(pid, signal.SIGCONT)
            time.sleep(0.01)

    thread = threading.Thread(target=throttle)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(HANG)


def test_sound_workers_all_solve_and_get_the_allocators_settings(hosts, job):
    summary, _ = job.finish()
    assert len(summary["shards"]) == WORKERS
    assert "worker" not in " ".join(summary["warnings"])
    # With Dask's own settings, each of the 100 arrays faults on all of its 768 pages.
    assert hosts.on_cluster(COUNT_PAGE_FAULTS) < 5 * 768


def test_a_worker_of_another_version_is_named(hosts, job, tmp_path):
    host = hosts.network.add_host()
    with hosts.worker(host, cwd=older_l1dist(tmp_path / "old")):
        hosts.on_cluster("", workers=WORKERS + 1)
        with job.start() as run:
            assert run.wait() == 3
            assert f"worker tcp://{host.address}:" in run.stderr
            assert "runs l1dist 1.1.0" in run.stderr
            assert running_version() in run.stderr
    job.finish()


def test_the_solve_goes_on_without_one_of_two_hosts_that_have_no_link(hosts, job):
    with hosts.network.separating(*hosts.others[:2]):
        summary, _ = job.finish()
    (warning,) = [text for text in summary["warnings"] if "cannot reach each other" in text]
    assert all(f"//{host.address}:" in warning for host in hosts.others[:2])
    assert len(summary["shards"]) == WORKERS - 1


def test_a_worker_at_a_tenth_of_the_speed_is_left_out(hosts, job):
    (pid,) = hosts.nannies[1].workers()
    with at_a_tenth_of_the_speed(pid):
        summary, _ = job.finish()
    (warning,) = [text for text in summary["warnings"] if "speed" in text]
    assert f"worker tcp://{hosts.others[1].address}:" in warning
    assert len(summary["shards"]) == WORKERS - 1


def test_a_worker_that_has_kept_too_much_memory_is_restarted(hosts, job):
    swollen = hosts.on_cluster(SWELL)
    summary, log = job.finish()
    assert f"restarting worker {swollen}" in log
    assert len(summary["shards"]) == WORKERS
