"""The embedded cluster: a Dask cluster on this machine that lives as long as one job."""

import asyncio
import contextlib
import importlib.machinery
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import dataclass

import dask
import psutil
from dask.system import CPU_COUNT
from distributed import LocalCluster
from distributed.system import MEMORY_LIMIT

from l1dist.errors import TemporaryError
from l1dist.runtime import allocator, fork_server, spool
from l1dist.runtime.connection import no_tracebacks, timeout
from l1dist.runtime.limits import memory_limit
from l1dist.runtime.private_dashboard import PrivateCluster
from l1dist.settings import Settings

DEFAULT_DASHBOARD = "127.0.0.1:8787"
# A worker costs half a gigabyte and seconds of imports, so small jobs and machines get fewer.
MEMORY_PER_WORKER = 1_500_000_000
ROWS_PER_WORKER = 20_000
MOST_THREADS_PER_WORKER = 4
# Starting may take this many timeouts, since every worker may load its libraries from a cold disk.
TIMEOUTS_TO_START = 2

DASK_CONFIG = {
    # Shards cannot be spilled, and pausing one would only stall the others.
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
    # Whatever the user's configuration says, no HTTP route may command the cluster.
    "distributed.scheduler.http.routes": [
        "distributed.http.scheduler.prometheus",
        "distributed.http.scheduler.info",
        "distributed.http.scheduler.json",
        "distributed.http.health",
        "distributed.http.statics",
    ],
    "distributed.worker.http.routes": [],
    **{
        f"distributed.nanny.pre-spawn-environ.{name}": value
        for name, value in allocator.ENVIRONMENT.items()
    },
}
# Each worker runs this first. Garbage collection would take a quarter of the time of its imports.
# And if numba thinks that the process may fork, it makes a semaphore that a killed worker leaks.
WORKER_PRELOAD = """
import gc, multiprocessing
gc.set_threshold(50_000)
multiprocessing.set_start_method("spawn", force=True)
"""


@dataclass(frozen=True)
class ClusterSize:
    workers: int
    threads: int  # of each worker
    memory: int  # the bytes of each worker


def available_memory() -> int:
    """Return the bytes that this process and its workers may use together."""
    return min(MEMORY_LIMIT, memory_limit())


def choose_size(settings: Settings, rows: int) -> ClusterSize:
    """Return the size of the cluster for a job, choosing whatever the settings leave open.

    Processes are preferred to threads, because pynndescent holds the GIL.
    """
    workers = settings.workers
    if not workers:
        by_cores = CPU_COUNT // (settings.threads or 1)
        by_memory = available_memory() // (settings.memory_limit or MEMORY_PER_WORKER)
        by_rows = max(2, rows // ROWS_PER_WORKER)
        workers = max(1, min(by_cores, by_memory, by_rows))
    cores_each = max(1, CPU_COUNT // workers)
    threads = settings.threads or min(cores_each, MOST_THREADS_PER_WORKER)
    memory = settings.memory_limit or available_memory() // workers
    return ClusterSize(workers, threads, memory)


@contextlib.contextmanager
def running_cluster(size: ClusterSize, dashboard: str | None) -> Iterator[LocalCluster]:
    """Start a cluster, yield it once all of its workers are there, and stop it afterwards."""
    start_method = {"distributed.worker.multiprocessing-method": fork_server.start_method()}
    with contextlib.ExitStack() as stack:
        stack.enter_context(dask.config.set(DASK_CONFIG | start_method))
        stack.enter_context(_main_script_hidden())
        # Nannies set their workers' thread limits in this process's environment.
        variables = [*dask.config.get("distributed.nanny.pre-spawn-environ"), "PYTHONHASHSEED"]
        stack.enter_context(fork_server.restoring(variables))
        stack.enter_context(_private_temporary_folder())
        longest_wait = TIMEOUTS_TO_START * timeout()
        with fork_server.sigint_blocked(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Port .* is already in use")
            try:
                cluster = _start_scheduler(size, dashboard or DEFAULT_DASHBOARD)
                stack.callback(_stop, cluster)
                cluster.scale(size.workers)
                cluster.sync(asyncio.wait_for, cluster, longest_wait)
            except (RuntimeError, OSError) as error:
                cause = str(error) or f"no answer in {longest_wait:g} s"
                raise TemporaryError(
                    f"the embedded Dask cluster did not start ({cause}); check --dashboard and "
                    "--memory-limit, raise DASK_L1DIST__TIMEOUT, or use --workers 0"
                ) from None
        yield cluster


def kill_worker(cluster: LocalCluster, address: str | None) -> None:
    """End the process of the worker at `address`, or of every worker if that is None."""
    for nanny in list(cluster._created):  # `cluster.workers` lacks those that are still starting
        if address in (None, nanny.worker_address) and nanny.pid:
            with contextlib.suppress(psutil.Error):
                psutil.Process(nanny.pid).kill()


def _start_scheduler(size: ClusterSize, dashboard: str) -> LocalCluster:
    """Return a cluster that has no workers yet."""
    return PrivateCluster(
        n_workers=0,
        threads_per_worker=size.threads,
        memory_limit=size.memory,
        processes=True,
        host="127.0.0.1",
        security=True,  # makes a TLS key for this job, so that other users cannot send it code
        dashboard_address=dashboard,
        silence_logs=logging.CRITICAL,
        preload=[WORKER_PRELOAD],
    )


def _stop(cluster: LocalCluster) -> None:
    """Kill the workers, which hold nothing worth saving and may be frozen, and close the rest."""
    for nanny in list(cluster._created):
        nanny.close_gracefully()  # or it would start a new worker
    # The scheduler may still have a message on its way to a worker.
    with no_tracebacks("distributed.batched"):
        kill_worker(cluster, None)
        with contextlib.suppress(Exception):
            cluster.close(timeout=10)


@contextlib.contextmanager
def _private_temporary_folder() -> Iterator[None]:
    """Give Dask a temporary folder that only this user can write to.

    Workers import modules from that folder, and any user could create Dask's usual one first.
    """
    parent = dask.config.get("temporary-directory", None)
    if parent:
        os.makedirs(parent, exist_ok=True)
    private = tempfile.TemporaryDirectory(
        prefix="l1dist-dask-", dir=parent, ignore_cleanup_errors=True
    )
    with (
        private as folder,
        dask.config.set({"temporary-directory": folder, spool.FOLDER_KEY: folder}),
    ):
        yield


@contextlib.contextmanager
def _main_script_hidden() -> Iterator[None]:
    """Keep new workers from running the user's script again, since they need nothing from it.

    Without this, a script that lacks an `if __name__ == "__main__"` guard would fail.
    """
    main = sys.modules["__main__"]
    original_spec = getattr(main, "__spec__", None)
    main.__spec__ = importlib.machinery.ModuleSpec("__main__", None)
    try:
        yield
    finally:
        main.__spec__ = original_spec
