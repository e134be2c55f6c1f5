"""Real commands and Dask clusters on loopback, and ways to catch a job in a given stage."""

import contextlib
import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import psutil
from distributed import Client

import l1dist
from tests.samples import blobs, few_labels, read, save

HANG = 180  # seconds after which a wait counts as a hang
# A stage is held once this much of its work is saved, so that there is something to resume from.
HELD_AFTER = {
    "scan": "",
    "cells": "**/layout/*.pack",
    "search": "**/probe/*.pack",
    "weights": "**/weigh/*.pack",
    "solve": "**/checkpoint.pack",
    "write": "",
    "publish": "",
}


def until(condition, what="the condition"):
    deadline = time.monotonic() + HANG
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited in vain for {what}"
        time.sleep(0.05)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def fetch(url):
    with build_opener(ProxyHandler({})).open(url, timeout=HANG) as response:
        return response.read().decode()


def work_folder(output):
    return Path(f"{output}.l1dist-work")


class Process:
    """`python WORDS` as the leader of a process group, all of which ends with the `with` block.

    `prefix` is a command that runs it, such as `ip netns exec NAME`.
    """

    def __init__(self, *words, env=None, cwd=None, prefix=()):
        self._files = [tempfile.TemporaryFile() for _ in range(2)]  # noqa: SIM115
        self._process = subprocess.Popen(
            [*prefix, sys.executable, *map(str, words)],
            stdin=subprocess.DEVNULL,
            stdout=self._files[0],
            stderr=self._files[1],
            env=os.environ | (env or {}),
            cwd=cwd,
            start_new_session=True,  # so that a Ctrl-C meant for pytest is no fault of a job
        )
        self.pid = self._process.pid

    def __enter__(self):
        return self

    def __exit__(self, *error):
        if self.group():
            with contextlib.suppress(ProcessLookupError):
                os.killpg(self.pid, signal.SIGKILL)
        self._process.wait()
        print(self.stderr)  # pytest shows it if the test fails
        for file in self._files:
            file.close()

    @property
    def stdout(self):
        return os.pread(self._files[0].fileno(), 1 << 24, 0).decode()

    @property
    def stderr(self):
        return os.pread(self._files[1].fileno(), 1 << 24, 0).decode(errors="replace")

    @property
    def running(self):
        return self._process.poll() is None

    def group(self):
        """The live processes that this one started, and itself."""
        found = []
        for pid in psutil.pids():
            with contextlib.suppress(OSError, psutil.Error):
                if os.getpgid(pid) == self.pid and psutil.Process(pid).status() != "zombie":
                    found.append(psutil.Process(pid))
        return found

    def workers(self):
        """The ids of the worker processes that this one's nannies have spawned or forked."""
        found = []
        for process in self.group():
            with contextlib.suppress(psutil.Error):
                words = " ".join(process.cmdline())
                forked = "forkserver" in words and process.ppid() != self.pid
                found += [process.pid] * (forked or "spawn_main" in words)
        return found

    def send(self, number):
        self._process.send_signal(number)

    def wait(self):
        """The exit status, once no process of the command is left."""
        status = self._process.wait(HANG)
        until(lambda: not self.group(), "the command's other processes to end")
        return status

    def summary(self):
        assert self.wait() == 0
        return json.loads(self.stdout)


def command(*words, **options):
    return Process("-m", "l1dist", *words, **options)


def older_l1dist(folder):
    """Returns a folder in which `python -m` finds an empty l1dist 1.1.0 before the real one."""
    (folder / "l1dist").mkdir(parents=True)
    (folder / "l1dist/__init__.py").touch()
    (folder / "l1dist-1.1.0.dist-info").mkdir()
    (folder / "l1dist-1.1.0.dist-info/METADATA").write_text("Name: l1dist\nVersion: 1.1.0\n")
    return folder


class Gates:
    """Processes started with `env` stop inside a stage for as long as it is held."""

    def __init__(self, folder):
        self.folder = Path(tempfile.mkdtemp(prefix="gates-", dir=folder))
        path = filter(None, [Path(__file__).parent / "gates", os.environ.get("PYTHONPATH")])
        self.env = {
            "PYTHONPATH": os.pathsep.join(map(str, path)),
            "L1DIST_TEST_GATES": str(self.folder),
        }

    def hold(self, stage, output, after=None):
        self.release()
        (self.folder / stage).write_text(f"{work_folder(output)}/{after or HELD_AFTER[stage]}")

    def held(self):
        return sorted(int(path.name.removeprefix("held-")) for path in self.folder.glob("held-*"))

    def reached(self, run):
        """The id of a process that is held, once there is one."""
        until(lambda: self.held() or not run.running, "the stage")
        assert run.running, "the command ended before the stage"
        return self.held()[0]

    def release(self):
        for path in self.folder.iterdir():
            path.unlink()


class Cluster(contextlib.ExitStack):
    """`dask scheduler` and `dask worker` as separate commands, with gates, and a client."""

    def __init__(self, folder, workers=2, protocol="tcp", env=None, security=None):
        super().__init__()
        self.gates, port = Gates(folder), free_port()
        self.address = f"{protocol}://127.0.0.1:{port}"
        self.dashboard = f"http://127.0.0.1:{free_port()}"
        env = self.gates.env | {"DASK_TEMPORARY_DIRECTORY": str(folder)} | (env or {})

        def dask(*words):
            words = [*words, "--host", "127.0.0.1", "--protocol", protocol]
            return self.enter_context(Process("-m", "dask", *words, env=env))

        try:
            page = self.dashboard.removeprefix("http://")
            self.scheduler = dask("scheduler", "--port", port, "--dashboard-address", page)
            self.nannies = dask(
                *("worker", self.address, "--nworkers", workers, "--nthreads", 1),
                *("--memory-limit", "2GB", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"),
            )
            self.client = Client(
                self.address, timeout=HANG, set_as_default=False, security=security
            )
            self.callback(self.client.close, timeout=2)
            self.client.wait_for_workers(workers, HANG)
        except BaseException:
            self.close()
            raise

    def shards(self):
        """How many tries at a solve the workers still hold."""
        held = self.client.run(lambda dask_worker: len(dask_worker.extensions.get("l1dist", ())))
        return sum(held.values())

    def jobs(self):
        """What the live page shows, by output."""
        jobs = json.loads(fetch(f"{self.dashboard}/l1dist/jobs.json"))
        return {job["output"]: job for job in jobs}


class Job:
    """A small `cluster` or `label` job on blobs that touch, with its undisturbed labels."""

    def __init__(self, kind, folder):
        X, y = blobs(3000, centres=4, features=6, spread=2.6)
        self.kind, self.input = kind, save(folder / "rows.zarr", X, chunks=(500, 6))
        if kind == "cluster":
            self.options = {"clusters": 4}
        else:
            self.options = {"labels": save(folder / "given.zarr", few_labels(y, 15))}
        self.call(folder / "undisturbed.zarr")
        self.labels = read(folder / "undisturbed.zarr")

    def call(self, output, **options):
        """Run it from this process; without a client, in this process too."""
        options = options if "client" in options else {"workers": 0} | options
        return getattr(l1dist, self.kind)(self.input, output, **self.options, **options)

    def start(self, output, *flags, env=None, **options):
        if "scheduler" not in options:
            options = {"workers": 2, "dashboard": "127.0.0.1:0"} | options
        named = [f"--{name}={value}" for name, value in (self.options | options).items()]
        return command(self.kind, self.input, output, "--json", *named, *flags, env=env)

    def check(self, output):
        """The labels are those of an undisturbed run, and no saved work is left."""
        assert (read(output) == self.labels).mean() >= 0.995
        assert not work_folder(output).exists()
