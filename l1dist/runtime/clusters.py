"""The choice of where a job runs: on an existing cluster, an embedded one, or in this process."""

import contextlib
import logging
from collections.abc import Iterator
from functools import partial

import dask
from dask.system import CPU_COUNT
from distributed import Client

from l1dist.errors import L1DistError, RejectedError, brief
from l1dist.events import JobEnded, Listener, ignore
from l1dist.runtime import embedded
from l1dist.runtime.base import InProcess, Runtime, Worker
from l1dist.runtime.connection import connect, current_client
from l1dist.runtime.driver import OnDask
from l1dist.runtime.health import USABLE_MEMORY
from l1dist.settings import Settings
from l1dist.store import files

log = logging.getLogger("l1dist")


class Site:
    """The place where a job will run. Making one starts nothing and connects to nothing.

    The first of these decides: `client`, the settings `scheduler` and `workers`, Dask's current
    client, and Dask's configured scheduler. Without any of them, the job embeds a cluster.
    """

    def __init__(self, settings: Settings, client: Client | None = None) -> None:
        self._settings = settings
        self._client = client
        self._address = settings.scheduler
        if client is None and settings.scheduler is None and settings.workers is None:
            self._client = current_client()
            if self._client is None:
                self._address = dask.config.get("scheduler-address", None)

    @property
    def is_remote(self) -> bool:
        """Whether the job runs on a cluster that somebody else started."""
        return self._client is not None or self._address is not None

    def quick_look(self, listener: Listener) -> Runtime:
        """Return a runtime on this machine's cores, for work too short to start a cluster for."""
        return InProcess(min(CPU_COUNT, 8), listener=listener)

    def planned_workers(self, rows: int) -> list[Worker]:
        """Return the workers that `open` would provide, without starting a cluster."""
        if self.is_remote or self._settings.workers == 0:
            with self.client(rows) as client:
                return self._runtime(client, "plan", ignore).workers()
        size = embedded.choose_size(self._settings, rows)
        usable = int(size.memory * USABLE_MEMORY)
        return [Worker(f"worker {i}", size.threads, usable) for i in range(size.workers)]

    @contextlib.contextmanager
    def client(self, rows: int) -> Iterator[Client | None]:
        """Yield a client of the cluster, or None if the job is to stay in this process."""
        if self._client is not None:
            yield self._client
        elif self._address is not None:
            with connect(self._address) as client:
                yield client
        elif self._settings.workers == 0:
            yield None
        else:
            size = embedded.choose_size(self._settings, rows)
            with (
                embedded.running_cluster(size, self._settings.dashboard) as cluster,
                connect(cluster) as client,
            ):
                yield client

    @contextlib.contextmanager
    def open(self, rows: int, job: str, listener: Listener) -> Iterator[Runtime]:
        """Yield the runtime for a job of this many rows.

        On a cluster, the live page lists it under the name `job`, and shows how the block ended.
        """
        with self.client(rows) as client:
            runtime = self._runtime(client, job, listener)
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
            threads = self._settings.threads or 1
            memory = self._settings.memory_limit or embedded.available_memory()
            return InProcess(threads, memory, listener)
        kill = None if self.is_remote else partial(embedded.kill_worker, client.cluster)
        return OnDask(client, job, listener, kill)


def _ending(error: BaseException) -> JobEnded:
    """Return the event that tells the live page of the error that ended a job."""
    if not isinstance(error, Exception):
        return JobEnded("interrupted")
    text = str(error) if isinstance(error, L1DistError) else f"{type(error).__name__}: {error}"
    status = "rejected" if isinstance(error, RejectedError) else "failed"
    return JobEnded(status, brief(files.redact(text), 2000))
