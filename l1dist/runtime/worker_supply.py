"""Waiting until a cluster has enough workers for a job, and making an adaptive cluster grow."""

import logging
import time
from dataclasses import replace

from distributed import Future

from l1dist.errors import InputError, TemporaryError
from l1dist.runtime.base import FitCheck, Worker, needing_restart
from l1dist.runtime.connection import Connection
from l1dist.runtime.health import HealthWatch
from l1dist.runtime.probes import WAITING_TASK
from l1dist.runtime.vetting import Vetting

# How long to wait for a nanny to replace a dead worker, before going on without it.
REPLACEMENT_SECONDS = 10.0
# While a cluster starts, how long to wait after each new worker for the next.
ARRIVAL_SECONDS = 3.0
# A job that would not fit on this many more workers needs larger ones, so none are waited for.
MOST_WORKERS = 4096
# An adaptive cluster grows until its tasks would take 5 s. So 10 s of tasks a thread double it.
IDLE_TASK_SECONDS = 0.5
IDLE_TASKS_PER_THREAD = 20

log = logging.getLogger("l1dist")


class WorkerSupply:
    """Provides a job's workers. An embedded cluster has no `vetting`, and will not grow."""

    def __init__(
        self, connection: Connection, health: HealthWatch, vetting: Vetting | None
    ) -> None:
        self._connection = connection
        self._health = health
        self._vetting = vetting
        # An adaptive cluster keeps its last worker for as long as this task's result is held.
        self._keep_alive: list[Future] = []

    def wait(self, wanted: int, check: FitCheck | None) -> list[Worker]:
        """Return the workers, as `Runtime.workers` describes."""
        if check is None:
            return self._measured(wanted)
        if self._vetting is None:
            workers = self._wait_for_count(wanted)
            check(workers)
            return workers
        workers = self._vetting.measured(self.ready(wanted))
        swollen = needing_restart(check, workers)
        if swollen:
            self._restart(swollen)
            workers = self._measured(len(workers))
        return self._wait_until_job_fits(workers, check)

    def ready(self, wanted: int = 1) -> list[Worker]:
        """Return the live workers, unmeasured, after restarting any that are paused while idle."""
        if self._vetting is None:
            return self._wait_for_count(wanted)
        running = self._health.check()
        paused = self._health.paused
        self._vetting.admit([*running, *paused])
        stuck = [worker for worker in self._vetting.measured(paused) if worker.is_disposable]
        if stuck:
            self._restart(stuck)
            wanted = max(wanted, len(running) + len(stuck))
        return self._admitted(wanted)

    def _admitted(self, wanted: int) -> list[Worker]:
        """Return the live workers, or raise if one of them runs another l1dist."""
        workers = self._wait_for_count(wanted)
        if self._vetting is not None:
            self._vetting.admit(workers)
        return workers

    def _measured(self, wanted: int) -> list[Worker]:
        workers = self._admitted(wanted)
        if self._vetting is None:
            return workers
        return self._vetting.measured(workers)

    def _restart(self, workers: list[Worker]) -> None:
        """Have nannies replace these workers. Nothing else frees what compiling has left there."""
        for worker in workers:
            log.warning(
                "restarting worker %s: it holds %.0f MB while idle, and the job needs that memory",
                worker.name,
                worker.idle / 1e6,
            )
        client = self._connection.client
        names = [worker.name for worker in workers]
        patience = self._connection.timeout / 2  # so that the scheduler answers within the timeout
        self._connection.ask(lambda: client.restart_workers(names, patience, raise_for_error=False))

    def _wait_for_count(self, wanted: int) -> list[Worker]:
        """Return at least one worker, after a short wait if there are fewer than `wanted`."""
        replacement_deadline = time.monotonic() + REPLACEMENT_SECONDS
        workers = self._health.check()
        if not workers:
            log.info("waiting for Dask workers")
        could_shrink = self._vetting is not None and not self._keep_alive
        if not workers or could_shrink:
            self._keep_alive = self._submit_idle_tasks(1, seconds=0)
        most_seen = len(workers)
        arrival_deadline = 0.0
        while True:
            deadline = replacement_deadline if len(workers) < wanted else arrival_deadline
            if workers and time.monotonic() >= deadline:
                return workers
            time.sleep(0.1)
            workers = self._health.check()
            if len(workers) > most_seen and wanted == 1:
                most_seen = len(workers)
                arrival_deadline = time.monotonic() + ARRIVAL_SECONDS

    def _wait_until_job_fits(self, workers: list[Worker], check: FitCheck) -> list[Worker]:
        timeout = self._connection.timeout
        most_seen = 0
        deadline = 0.0
        idle_tasks: list[Future] = []
        try:
            while True:
                shortage = _shortage(check, workers)
                if shortage is None:
                    return workers
                if len(workers) > most_seen:
                    most_seen = len(workers)
                    deadline = time.monotonic() + timeout
                    log.info("waiting for more Dask workers: the job needs more than %d", most_seen)
                if time.monotonic() > deadline:
                    raise TemporaryError(
                        f"no more workers have come for {timeout:g} s, and {shortage}; then "
                        "run the same command again"
                    )
                idle_tasks = [task for task in idle_tasks if not task.done()]
                threads = sum(worker.threads for worker in workers)
                missing = IDLE_TASKS_PER_THREAD * threads - len(idle_tasks)
                idle_tasks += self._submit_idle_tasks(missing, seconds=IDLE_TASK_SECONDS)
                time.sleep(IDLE_TASK_SECONDS)
                workers = self._measured(1)
        finally:
            for task in idle_tasks:
                task.release()

    def _submit_idle_tasks(self, count: int, *, seconds: float) -> list[Future]:
        """Submit tasks that only sleep, since an adaptive cluster grows only when it has tasks."""
        with self._connection.explained():
            return self._connection.client.map(
                time.sleep, [seconds] * count, key=WAITING_TASK, pure=False, priority=-100
            )


def _shortage(check: FitCheck, workers: list[Worker]) -> InputError | None:
    """Return why the job does not fit yet, or None if it fits.

    That error is raised instead if no number of such workers would be enough.
    """
    try:
        check(workers)
    except InputError as error:
        largest = max(workers, key=lambda worker: worker.memory)
        more = [replace(largest, name=f"{largest.name} ({i})", idle=0) for i in range(MOST_WORKERS)]
        try:
            check([*workers, *more])
        except InputError:
            raise error from None
        return error
    return None
