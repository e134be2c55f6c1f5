"""Checks of a cluster's health, so that the driver never waits for a dead or frozen worker."""

import concurrent.futures
import logging
import queue
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from l1dist.errors import TemporaryError, WorkerLostError
from l1dist.runtime.base import Worker
from l1dist.runtime.connection import HOW_TO_RESUME, Connection

# A task, or a wait for another shard, may take this many timeouts. A first compilation takes two.
TIMEOUTS_PER_TASK = 60
SECONDS_BETWEEN_CHECKS = 1.0
# Dask pauses a worker at this share of its memory limit, and a paused worker starts no task.
USABLE_MEMORY = 0.8

log = logging.getLogger("l1dist")


class HealthWatch:
    """Notices workers that are gone, frozen or paused.

    `kill` ends the process of the worker with a given address. Only an embedded cluster has one.
    """

    def __init__(self, connection: Connection, kill: Callable[[str], None] | None) -> None:
        self._connection = connection
        self._timeout = connection.timeout
        self._kill = kill
        self.paused: list[Worker] = []  # as of the last check
        self._last_check = 0.0
        self._values: dict[Hashable, Any] = {}
        self._changed_at: dict[Hashable, float] = {}

    def as_completed(
        self, futures: Sequence[concurrent.futures.Future], needed: Sequence[str]
    ) -> Iterator[concurrent.futures.Future]:
        """Yield each future as it finishes, and call `check(needed)` about once a second."""
        completed: queue.SimpleQueue[concurrent.futures.Future] = queue.SimpleQueue()
        for future in futures:
            future.add_done_callback(completed.put)
        remaining = len(futures)
        last_completion = time.monotonic()
        while remaining:
            try:
                future = completed.get(timeout=SECONDS_BETWEEN_CHECKS)
            except queue.Empty:
                idle = time.monotonic() - last_completion
                if idle > TIMEOUTS_PER_TASK * self._timeout:
                    raise TemporaryError(
                        f"no task has finished for {idle:.0f} s; {HOW_TO_RESUME}"
                    ) from None
            else:
                yield future
                remaining -= 1
                last_completion = time.monotonic()
            if remaining and time.monotonic() - self._last_check > SECONDS_BETWEEN_CHECKS:
                self.check(needed)

    def check(self, needed: Sequence[str] = ()) -> list[Worker]:
        """Drop frozen workers, and return the running ones in order of address.

        Raises if one of the `needed` addresses is lost, or if no worker has run for a timeout.
        """
        workers = self._responsive_workers()
        running = {
            address: info for address, info in workers.items() if info["status"] == "running"
        }
        self.paused = [
            _worker(address, info)
            for address, info in workers.items()
            if info["status"] == "paused"
        ]
        for address in needed:
            if address not in workers:
                raise WorkerLostError(f"worker {address} is gone")
            is_paused = address not in running
            has_lasted = self._is_unchanged((address, "paused"), is_paused)
            if is_paused and has_lasted:
                raise WorkerLostError(f"worker {address} stays paused for lack of memory")
        has_lasted = self._is_unchanged("any worker runs", bool(running))
        if not running and has_lasted:
            raise TemporaryError(
                f"no worker has been available for {self._timeout:g} s; {HOW_TO_RESUME}"
            )
        return [_worker(address, running[address]) for address in sorted(running)]

    def _responsive_workers(self) -> dict[str, Any]:
        """Return the scheduler's record of each worker, after dropping the silent ones."""
        client = self._connection.client
        identity = self._connection.ask(lambda: client.scheduler.identity(n_workers=-1))
        unwatched = time.monotonic() - self._last_check
        if unwatched > max(self._timeout / 2, 4 * SECONDS_BETWEEN_CHECKS):
            self._values.clear()  # they may have changed, and changed back, in the meantime
        self._last_check = time.monotonic()
        responsive = {}
        for address, info in identity["workers"].items():
            if self._is_unchanged((address, "heartbeat"), info["last_seen"]):
                self._drop(address)
            else:
                responsive[address] = info
        return responsive

    def _drop(self, address: str) -> None:
        log.warning("worker %s has been silent for %g s; dropping it", address, self._timeout)
        if self._kill is not None:
            self._kill(address)
        client = self._connection.client
        self._connection.ask(
            lambda: client.scheduler.unregister(address=address, stimulus_id="l1dist-silent-worker")
        )

    def _is_unchanged(self, key: Hashable, value: Any) -> bool:
        """Record a value, and return whether `key` has had it for longer than the timeout."""
        if key not in self._values or self._values[key] != value:
            self._values[key] = value
            self._changed_at[key] = time.monotonic()
        return time.monotonic() - self._changed_at[key] > self._timeout


def _worker(address: str, info: dict[str, Any]) -> Worker:
    limit = info["memory_limit"] or 0
    return Worker(address, info["nthreads"], int(limit * USABLE_MEMORY))
