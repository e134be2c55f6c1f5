"""`OnDask`, the `Runtime` that submits a job's work to a Dask cluster as named tasks."""

import asyncio
import operator
import sys
import time
import traceback
import uuid
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from typing import Any, TypeVar

import psutil
from distributed import Client, Future, get_worker, span

from l1dist.errors import L1DistError, WorkerLostError
from l1dist.events import Event, JobEnded, Listener, RoundStarted, StageStarted, TasksDone, ignore
from l1dist.runtime import allocator, live_page, monitor, transport
from l1dist.runtime.base import FIRST_ROUND, FitCheck, Program, RoundEnd, TaskCounter, Team, Worker
from l1dist.runtime.connection import Connection
from l1dist.runtime.health import TIMEOUTS_PER_TASK, USABLE_MEMORY, HealthWatch
from l1dist.runtime.teams import TeamChoice
from l1dist.runtime.vetting import Vetting, guarded
from l1dist.runtime.worker_supply import WorkerSupply

T = TypeVar("T")

# How long a job that has ended waits for the scheduler to receive its last event.
LAST_EVENT_SECONDS = 3.0


@dataclass(frozen=True)
class _Failure:
    """A task's exception as a value. Dask would log a raised one, with the task's arguments."""

    error: Exception


def _run_call(function: Callable, arguments: tuple) -> Any:
    """Run a call on a worker, and return its result or a `_Failure`."""
    try:
        return function(*arguments)
    except Exception as error:
        if not isinstance(error, L1DistError):
            frames = "".join(traceback.format_tb(error.__traceback__))
            error.add_note(f"On the worker:\n{frames}")
        return _Failure(error.with_traceback(None))


def _stop_unsafe_profiler() -> None:
    """Stop this worker's sampling profiler on Python 3.11.

    It calls `sys._current_frames`, which can then freeze the process as a thread starts or ends.
    """
    worker = get_worker()
    profiler = worker.periodic_callbacks.get("profile")
    if sys.version_info < (3, 12) and profiler is not None:
        worker.loop.add_callback(profiler.stop)


def _run_call_on_external_worker(function: Callable, arguments: tuple) -> Any:
    """Do as `_run_call`, on a worker that lacks the settings of an embedded one."""
    allocator.configure()
    _stop_unsafe_profiler()
    result = _run_call(function, arguments)
    limit = get_worker().memory_manager.memory_limit
    if limit and psutil.Process().memory_info().rss > USABLE_MEMORY * limit:
        allocator.trim()  # or Dask would keep the worker paused for memory that is free
    return result


class OnDask:
    """A `Runtime` on the cluster of a Dask client.

    `job` is the job's name on the live page. `kill` ends a frozen worker's process, and is given
    only for an embedded cluster.
    """

    def __init__(
        self,
        client: Client,
        job: str,
        listener: Listener = ignore,
        kill: Callable[[str], None] | None = None,
    ) -> None:
        self.has_ended = False
        self._client = client
        self._job = job
        self._listener = listener
        self._connection = Connection(client)
        self._health = HealthWatch(self._connection, kill)
        self._vetting: Vetting | None = None
        self._teams: TeamChoice | None = None
        if kill is None:  # embedded workers are alike, and share one machine
            self._vetting = Vetting(self._connection, self._health)
            self._vetting.admit_scheduler()
            self._teams = TeamChoice(self._vetting, patience=self._connection.timeout / 4)
        self._supply = WorkerSupply(self._connection, self._health, self._vetting)
        self._run_id = uuid.uuid4().hex
        self._stage = "start"
        self._count_sent_at = 0.0
        self._event_order = asyncio.Lock()
        self._connection.ask(lambda: client.register_plugin(monitor.Monitor()))

    @property
    def page(self) -> str:
        """The address of the live page, which lies beside Dask's dashboard."""
        dashboard = self._client.dashboard_link or ""
        root = dashboard.rstrip("/").removesuffix("/status")
        return f"{root}/l1dist"

    def emit(self, event: Event) -> None:
        self._listener(event)
        if isinstance(event, StageStarted):
            self._stage = event.stage
        if isinstance(event, TasksDone) and 0 < event.done < event.total:
            if time.monotonic() - self._count_sent_at < live_page.REFRESH_SECONDS:
                return
            self._count_sent_at = time.monotonic()
        message = {
            "job": self._job,
            "run": self._run_id,
            "client": self._client.id,
            "event": type(event).__name__,
            **asdict(event),
        }
        wait = 0.0
        if isinstance(event, JobEnded):
            self.has_ended = True
            wait = LAST_EVENT_SECONDS  # because the client may be closed next
        self._connection.send(lambda: self._log_event(message), wait=wait)

    async def _log_event(self, message: dict[str, Any]) -> None:
        # Requests use several connections, so without the lock one could overtake another.
        async with self._event_order:
            await self._client.log_event(monitor.TOPIC, message)

    def workers(self, wanted: int = 1, check: FitCheck | None = None) -> list[Worker]:
        return self._supply.wait(wanted, check)

    def team(self, workers: list[Worker], check: FitCheck) -> Team:
        if self._teams is None:
            return Team(workers)
        return self._teams.choose(workers, check)

    def map(
        self,
        name: str,
        function: Callable[..., T],
        arguments: Sequence[tuple],
        sizes: Sequence[int] | None = None,
    ) -> list[T]:
        if not arguments:
            return []
        total = len(arguments)
        counter = TaskCounter(name, total, sizes, self.emit)
        tasks = self._tasks(function, arguments)
        with span("l1dist", self._stage, name), self._connection.explained():
            futures = self._client.map(
                operator.call, tasks, key=_task_keys(name, total), pure=False
            )
        return self._gather(futures, on_done=counter.finish)

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> dict[str, T]:
        places = [worker.name for worker in self._supply.ready()]
        tasks = self._tasks(function, [arguments] * len(places))
        results = self._run_pinned("check", tasks, places)
        return dict(zip(places, results, strict=True))

    def lockstep(
        self, program: Program[T], places: Sequence[str], heard: Callable[[Any], None]
    ) -> list[T]:
        token = uuid.uuid4().hex
        try:
            self._open_attempt(token, places)
            ends = self._run_round(FIRST_ROUND, token, places, program)
            while not ends[0].finished:
                report = ends[0].value
                heard(report)
                ends = self._run_round(report.coming, token, places, None)
            return [end.value for end in ends]
        except WorkerLostError:
            if self._teams is not None:
                self._teams.doubt_links()
            raise
        finally:
            self._abandon_attempt(token, places)

    def _open_attempt(self, token: str, places: Sequence[str]) -> None:
        """Prepare the workers at `places` to run ranks and to exchange their messages."""
        addresses = sorted(set(places))
        longest_wait = TIMEOUTS_PER_TASK * self._connection.timeout
        arguments = (token, self._client.id, list(places), longest_wait)
        opening = self._connection.start(
            lambda: self._client.run(
                transport.open_attempt, *arguments, workers=addresses, on_error="return"
            )
        )
        next(self._health.as_completed([opening], addresses))
        with self._connection.explained():
            replies = opening.result()
        for address, reply in replies.items():
            if isinstance(reply, Exception):
                raise WorkerLostError(f"worker {address} cannot join the solve ({reply})")

    def _run_round(
        self, name: str, token: str, places: Sequence[str], program: Program | None
    ) -> list[RoundEnd]:
        """Run one round of every rank. Only the first round sends the `program`."""
        self.emit(RoundStarted(name))
        arguments = [(token, rank, program) for rank in range(len(places))]
        return self._run_pinned(name, self._tasks(transport.run_round, arguments), places)

    def _abandon_attempt(self, token: str, places: Sequence[str]) -> None:
        """Tell the workers to free the ranks' memory and threads."""
        message = {"op": transport.ABANDON, "owner": self._client.id, "token": token}
        addresses = sorted(set(places))
        self._connection.send(
            lambda: self._client.scheduler.broadcast(
                msg=message, workers=addresses, on_error="ignore"
            )
        )

    def _run_pinned(self, name: str, tasks: Sequence[Callable], places: Sequence[str]) -> list:
        """Run `tasks[i]` on the worker `places[i]`, and return the results in order."""
        keys = _task_keys(name, len(tasks))
        with span("l1dist", self._stage, name), self._connection.explained():
            futures = [
                self._client.submit(operator.call, task, key=key, workers=[place], pure=False)
                for task, key, place in zip(tasks, keys, places, strict=True)
            ]
        return self._gather(futures, needed=places)

    def _tasks(self, function: Callable, arguments: Sequence[tuple]) -> list[Callable[[], Any]]:
        """Return a call for each tuple of arguments, in which Dask cannot take them for keys."""
        if self._vetting is None:
            return [partial(_run_call, function, values) for values in arguments]
        return guarded(_run_call_on_external_worker, [(function, values) for values in arguments])

    def _gather(
        self,
        futures: list[Future],
        *,
        needed: Sequence[str] = (),
        on_done: Callable[[int], None] = lambda index: None,
    ) -> list:
        """Return the futures' values in order, or raise the first failure as soon as it is known.

        The tasks depend on the workers in `needed`. `on_done` gets the index of each that ends.
        """
        future_of = {self._connection.start(future.result): future for future in futures}
        fetches = list(future_of)
        index_of = {fetch: index for index, fetch in enumerate(fetches)}
        try:
            for fetch in self._health.as_completed(fetches, needed):
                with self._connection.explained():
                    value = fetch.result()
                # While its future is held, Dask would run a finished task again if its worker died.
                future_of[fetch].release()
                if value is NotImplemented:
                    self._supply.ready()  # this names the worker, if it is still there
                    raise WorkerLostError("a worker with another version of l1dist came and went")
                if isinstance(value, _Failure):
                    raise value.error
                on_done(index_of[fetch])
            return [fetch.result() for fetch in fetches]
        finally:
            for fetch, future in future_of.items():
                fetch.cancel()
                future.release()


def _task_keys(name: str, count: int) -> list[tuple[str, int]]:
    """Return new keys for one group of tasks. Dask groups keys by their first part."""
    group = f"{name}-{uuid.uuid4().hex[:8]}"
    return [(group, index) for index in range(count)]
