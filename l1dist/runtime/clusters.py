"""Choosing where a job runs: a named cluster, an embedded one, or this process."""

import asyncio
import contextlib
import importlib.machinery
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, default_client
from distributed.system import MEMORY_LIMIT

from l1dist.errors import L1DistError, RejectedError, SettingsError, TemporaryError, brief
from l1dist.events import Event, JobEnded, Listener, TimeLeft, ignore
from l1dist.runtime import fork_server
from l1dist.runtime.base import InProcess, Runtime, Worker
from l1dist.runtime.driver import USABLE_MEMORY, OnDask, timeout
from l1dist.runtime.forecast import Forecast
from l1dist.runtime.limits import memory_limit
from l1dist.runtime.private_dashboard import PrivateCluster
from l1dist.settings import Settings
from l1dist.store import files

# A worker costs half a gigabyte and seconds of imports, so small jobs and machines get fewer.
MEMORY_PER_WORKER = 1_500_000_000
ROWS_PER_WORKER = 20_000
# Starting may take this many timeouts: every worker loads its libraries, on a cold disk.
STARTING = 2

EMBEDDED_CONFIG = {
    # Shards cannot be spilled, and pausing would only stall the other shards.
    "distributed.worker.memory.target": False,
    "distributed.worker.memory.spill": False,
    "distributed.worker.memory.pause": False,
    # Dask's sampling profiler takes the GIL a hundred times a second.
    "distributed.worker.profile.enabled": False,
    "distributed.admin.system-monitor.gil.enabled": False,
    # At their usual rates, these checks cost a seventh of a core.
    "distributed.admin.tick.interval": "500ms",
    "distributed.admin.system-monitor.interval": "1s",
    "distributed.worker.memory.monitor-interval": "250ms",
    # The HTTP ports have no login, so whatever Dask's configuration says they only show things.
    "distributed.scheduler.http.routes": [
        f"distributed.http.{name}"
        for name in (
            "scheduler.prometheus",
            "scheduler.info",
            "scheduler.json",
            "health",
            "statics",
        )
    ],
    "distributed.worker.http.routes": [],
    **{
        f"distributed.nanny.pre-spawn-environ.{k}": value for k, value in fork_server.MALLOC.items()
    },
}
# A quarter of the time that imports and numba's start take goes to collecting no garbage. And
# numba, if it thinks that this process may fork, makes a semaphore that a killed worker would leak.
WORKER_PRELOAD = """
import gc, multiprocessing
gc.set_threshold(50_000)
multiprocessing.set_start_method("spawn", force=True)
"""

log = logging.getLogger("l1dist")


def current_client() -> Client | None:
    try:
        return default_client()
    except ValueError:
        return None


def _memory() -> int:
    return min(MEMORY_LIMIT, memory_limit())


class Site:
    """Where a job will run. Nothing starts or connects until `open`."""

    def __init__(self, settings: Settings, client: Client | None = None) -> None:
        self._settings, self._client, self._address = settings, client, settings.scheduler
        self._forecast = Forecast(settings.job)
        if client is None and self._address is None and settings.workers is None:
            self._client = current_client()
            self._address = None if self._client else dask.config.get("scheduler-address", None)

    @property
    def is_remote(self) -> bool:
        """Whether somebody else started the cluster."""
        return self._client is not None or self._address is not None

    def quick_look(self, listener: Listener) -> Runtime:
        """This machine's cores, for work too short to start a cluster for."""
        return InProcess(min(CPU_COUNT, 8), listener=self._forecasting(listener))

    def _forecasting(self, listener: Listener) -> Listener:
        def hear(event: Event) -> None:
            listener(event)
            self._forecast.hear(event)
            if not isinstance(event, JobEnded) and (left := self._forecast.left()) is not None:
                listener(TimeLeft(left))

        return hear

    def planned_workers(self, rows: int) -> list[Worker]:
        """The workers that `open` would provide. Connects to a remote cluster, but starts none."""
        if self.is_remote or self._settings.workers == 0:
            with self.client(rows) as client:
                return self._runtime(client, "plan", ignore).workers()
        count, threads, memory = self._embedded_size(rows)
        return [Worker(f"worker {i}", threads, int(memory * USABLE_MEMORY)) for i in range(count)]

    @contextlib.contextmanager
    def client(self, rows: int) -> Iterator[Client | None]:
        """A client of the cluster, or None if the job is to stay in this process."""
        if self._client is not None or (self._settings.workers == 0 and self._address is None):
            yield self._client
        elif self._address is not None:
            with _connect(self._address) as client:
                yield client
        else:
            size, dashboard = (
                self._embedded_size(rows),
                self._settings.dashboard or "127.0.0.1:8787",
            )
            with _embedded(*size, dashboard) as cluster, _connect(cluster) as client:
                yield client

    @contextlib.contextmanager
    def open(self, rows: int, job: str, listener: Listener) -> Iterator[Runtime]:
        """The runtime of the job whose output is `job`. Its live page hears how the block ends."""
        with self.client(rows) as client:
            runtime = self._runtime(client, job, self._forecasting(listener))
            if not isinstance(runtime, OnDask):
                yield runtime
                return
            log.info("live page: %s", runtime.page)
            try:
                with files.explained():
                    yield runtime
            except BaseException as error:
                runtime.emit(_ending(error))
                raise
            if not runtime.has_ended:
                runtime.emit(JobEnded("done"))

    def _runtime(self, client: Client | None, job: str, listener: Listener) -> Runtime:
        if client is None:
            settings = self._settings
            return InProcess(settings.threads or 1, settings.memory_limit or _memory(), listener)
        kill = None if self.is_remote else partial(_kill, client.cluster)
        return OnDask(client, job, listener, kill, self._forecast.left)

    def _embedded_size(self, rows: int) -> tuple[int, int, int]:
        """Workers, and the threads and memory of each.

        pynndescent holds the GIL, so processes speed up the search where threads do not.
        """
        settings = self._settings
        count = settings.workers or max(
            1,
            min(
                CPU_COUNT // (settings.threads or 1),
                _memory() // (settings.memory_limit or MEMORY_PER_WORKER),
                max(2, rows // ROWS_PER_WORKER),
            ),
        )
        threads = settings.threads or min(max(1, CPU_COUNT // count), 4)
        return count, threads, settings.memory_limit or _memory() // count


def _ending(error: BaseException) -> JobEnded:
    if not isinstance(error, Exception):
        return JobEnded("interrupted")
    text = str(error) if isinstance(error, L1DistError) else f"{type(error).__name__}: {error}"
    status = "rejected" if isinstance(error, RejectedError) else "failed"
    return JobEnded(status, brief(files.redact(text), 2000))


@contextlib.contextmanager
def _connect(cluster: Any) -> Iterator[Client]:
    try:
        client = Client(cluster, timeout=timeout(), set_as_default=False)
    except OSError:
        raise TemporaryError(
            f"cannot reach the Dask scheduler at {cluster}; check the address, then run the "
            "same command again"
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise SettingsError(
            f"cannot use the scheduler {cluster} ({error}); write an address such as "
            "tcp://host:8786, and check Dask's TLS settings"
        ) from None
    # The driver words a lost scheduler in one line; Dask would add tracebacks of its reconnecting.
    with _no_tracebacks("distributed.client"):
        try:
            yield client
        finally:
            with contextlib.suppress(Exception):
                client.close(timeout=5)


@contextlib.contextmanager
def _no_tracebacks(logger: str) -> Iterator[None]:
    def plain(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logging.getLogger(logger).addFilter(plain)
    try:
        yield
    finally:
        logging.getLogger(logger).removeFilter(plain)


@contextlib.contextmanager
def _embedded(workers: int, threads: int, memory: int, dashboard: str) -> Iterator[LocalCluster]:
    config = EMBEDDED_CONFIG | {
        "distributed.worker.multiprocessing-method": fork_server.start_method()
    }
    with dask.config.set(config), _main_hidden(), contextlib.ExitStack() as stack:
        # Nannies set their workers' thread limits in this process's environment.
        changed = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
        stack.enter_context(fork_server.restoring(changed))
        # Workers import from their folder, and Dask's usual one has a name that anybody can take.
        parent = dask.config.get("temporary-directory", None)
        if parent:
            os.makedirs(parent, exist_ok=True)
        private = tempfile.TemporaryDirectory(
            prefix="l1dist-dask-", dir=parent, ignore_cleanup_errors=True
        )
        stack.enter_context(dask.config.set(temporary_directory=stack.enter_context(private)))
        with fork_server.sigint_blocked(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")
            try:
                cluster = PrivateCluster(
                    n_workers=0,
                    threads_per_worker=threads,
                    memory_limit=memory,
                    processes=True,
                    host="127.0.0.1",
                    security=True,  # a key made for this job, so other users cannot send it code
                    dashboard_address=dashboard,
                    silence_logs=logging.CRITICAL,
                    preload=[WORKER_PRELOAD],
                )
                stack.callback(_stop, cluster)
                cluster.scale(workers)
                cluster.sync(asyncio.wait_for, cluster, STARTING * timeout())
            except (RuntimeError, OSError) as error:
                cause = str(error) or f"no answer in {STARTING * timeout():g} s"
                raise TemporaryError(
                    f"the embedded Dask cluster did not start ({cause}); check --dashboard and "
                    "--memory-limit, raise DASK_L1DIST__TIMEOUT, or use --workers 0"
                ) from None
        yield cluster


def _kill(cluster: LocalCluster, address: str | None) -> None:
    """End the process of one of the cluster's workers, or of all."""
    for nanny in list(cluster._created):  # `workers` lacks those that are still starting
        if address in (None, nanny.worker_address) and nanny.pid:
            with contextlib.suppress(psutil.Error):
                psutil.Process(nanny.pid).kill()


def _stop(cluster: LocalCluster) -> None:
    """Workers hold nothing worth saving, and may be frozen or deep in a kernel: end them now."""
    for nanny in list(cluster._created):
        nanny.close_gracefully()  # or it would start a new worker
    # The scheduler may still have a message on its way to a worker.
    with _no_tracebacks("distributed.batched"):
        _kill(cluster, None)
        with contextlib.suppress(Exception):
            cluster.close(timeout=10)


@contextlib.contextmanager
def _main_hidden() -> Iterator[None]:
    """Keep new workers from running the user's script again: they need nothing from it.

    Without this, a script that lacks an `if __name__ == "__main__"` guard would fail.
    """
    main = sys.modules["__main__"]
    before = getattr(main, "__spec__", None)
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = before
