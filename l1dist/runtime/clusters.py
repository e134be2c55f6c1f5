"""Choosing where a job runs: a named cluster, an embedded one, or this process."""

import asyncio
import contextlib
import importlib.machinery
import logging
import os
import sys
import warnings
from collections.abc import Iterator
from functools import partial
from typing import Any

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import Client, LocalCluster, default_client
from distributed.system import MEMORY_LIMIT

from l1dist.errors import SettingsError, TemporaryError
from l1dist.events import Listener
from l1dist.runtime import fork_server
from l1dist.runtime.base import InProcess, Runtime, Worker
from l1dist.runtime.driver import USABLE_MEMORY, OnDask, timeout
from l1dist.runtime.limits import memory_limit
from l1dist.settings import Settings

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
        if client is None and self._address is None and settings.workers is None:
            self._client = current_client()
            self._address = None if self._client else dask.config.get("scheduler-address", None)

    @property
    def is_remote(self) -> bool:
        """Whether somebody else started the cluster."""
        return self._client is not None or self._address is not None

    def quick_look(self, listener: Listener) -> Runtime:
        """This machine's cores, for work too short to start a cluster for."""
        return InProcess(min(CPU_COUNT, 8), listener=listener)

    def planned_workers(self, rows: int) -> list[Worker]:
        """The workers that `open` would provide. Connects to a remote cluster, but starts none."""
        if self.is_remote or self._settings.workers == 0:
            with self.open(rows, "plan", lambda event: None) as runtime:
                return runtime.workers()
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
        threads, memory = self._settings.threads or 1, self._settings.memory_limit or _memory()
        with self.client(rows) as client:
            if client is None:
                yield InProcess(threads, memory, listener)
            elif self.is_remote:
                yield OnDask(client, job, listener)
            else:
                yield OnDask(client, job, listener, partial(_kill, client.cluster))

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
            log.info("Dask dashboard: %s (this job: /l1dist)", client.dashboard_link)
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
        stack.callback(_restore_environment, dict(os.environ))
        with fork_server.sigint_blocked(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")
            try:
                cluster = LocalCluster(
                    n_workers=0,
                    threads_per_worker=threads,
                    memory_limit=memory,
                    processes=True,
                    host="127.0.0.1",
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


def _restore_environment(before: dict[str, str]) -> None:
    """Nannies set their workers' thread limits in this process's environment."""
    for name in {*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"}:
        if name not in before:
            os.environ.pop(name, None)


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
