"""The driver's side of a Dask cluster: submitting named tasks, and never waiting for ever."""

import asyncio
import concurrent.futures
import contextlib
import logging
import queue
import time
import traceback
import uuid
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any, TypeVar

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, span

from l1dist.errors import InputError, L1DistError, TemporaryError, WorkerLostError
from l1dist.events import Event, JobEnded, Listener, RoundStarted, StageStarted, TasksDone, ignore
from l1dist.runtime import monitor, transport
from l1dist.runtime.base import Check, Program, Worker

T = TypeVar("T")

# A task, or a wait for another shard, may take this many timeouts. A cold compile takes two.
PATIENCE = 60
# How long to wait for a nanny to replace a dead worker before going on without it.
REPLACEMENT = 10.0
SETTLING = 3.0
# Dask pauses a worker at this share of its memory limit, and a paused worker starts no task.
USABLE_MEMORY = 0.8
CHECK_EVERY = 1.0
# A job that would not fit on this many more workers needs larger ones, so none are waited for.
MOST_WORKERS = 4096
# An adaptive cluster grows until its tasks would take 5 s. Twice that for each thread doubles it.
NAP, NAPS_PER_THREAD = 0.5, 20
# How long a job that has ended waits for the dashboard to hear of it.
FAREWELL = 3.0

log = logging.getLogger("l1dist")


def timeout() -> float:
    """How long a worker or the scheduler may be silent or absent: Dask's `l1dist.timeout`."""
    return parse_timedelta(dask.config.get("l1dist.timeout", "60s"))


@dataclass(frozen=True)
class _Failure:
    """An exception as a value. Dask would log a raised one, with the task's arguments."""

    error: Exception


@dataclass(frozen=True)
class _Call:
    """A task's work. As an object, its arguments are safe from being taken for Dask keys."""

    function: Callable
    arguments: tuple


def _attempt(call: _Call) -> Any:
    try:
        return call.function(*call.arguments)
    except Exception as error:
        if not isinstance(error, L1DistError):
            error.add_note(f"On the worker:\n{''.join(traceback.format_tb(error.__traceback__))}")
        return _Failure(error.with_traceback(None))


class OnDask:
    """A `Runtime` on a client's cluster. `kill` ends a frozen worker of an embedded one."""

    def __init__(
        self,
        client: Client,
        job: str,
        listener: Listener = ignore,
        kill: Callable[[str], None] | None = None,
        time_left: Callable[[], float | None] = lambda: None,
    ) -> None:
        self._time_left, self.has_ended = time_left, False
        self._client, self._job, self._listener, self._kill = client, job, listener, kill
        self._timeout = timeout()
        self._stage, self._run = "start", uuid.uuid4().hex
        self._since: dict[Any, tuple[Any, float]] = {}
        self._checked = self._told = 0.0
        self._anchor: list = []
        self._in_order = asyncio.Lock()
        self._ask(lambda: client.register_plugin(monitor.Monitor()))

    @property
    def page(self) -> str:
        """The address of the live page, beside Dask's own."""
        return f"{(self._client.dashboard_link or '').rstrip('/').removesuffix('/status')}/l1dist"

    def emit(self, event: Event) -> None:
        self._listener(event)
        if isinstance(event, StageStarted):
            self._stage = event.stage
        if isinstance(event, TasksDone) and 0 < event.done < event.total:
            if time.monotonic() - self._told < monitor.REFRESH:
                return
            self._told = time.monotonic()
        message = {"job": self._job, "run": self._run, "client": self._client.id}
        message |= {"event": type(event).__name__, "left": self._time_left(), **asdict(event)}
        told = self._tell(lambda: self._log(message))
        if isinstance(event, JobEnded):  # the client may be closed next
            self.has_ended = True
            concurrent.futures.wait(told, FAREWELL)

    async def _log(self, message: dict[str, Any]) -> None:
        async with self._in_order:  # requests use several connections, and could overtake
            await self._client.log_event(monitor.TOPIC, message)

    def workers(self, wanted: int = 1, check: Check | None = None) -> list[Worker]:
        workers = self._present(wanted)
        if check is None:
            return workers
        if self._kill:  # an embedded cluster has all that it will get
            check(workers)
        most, deadline = 0, 0.0
        backlog: list = []
        try:
            while shortage := _shortage(check, workers):
                if len(workers) > most:
                    log.info(
                        "waiting for more Dask workers: the job needs more than %d", len(workers)
                    )
                    most, deadline = len(workers), time.monotonic() + self._timeout
                if time.monotonic() > deadline:
                    raise TemporaryError(
                        f"no more workers have come for {self._timeout:g} s, and {shortage}; then "
                        "run the same command again"
                    )
                backlog = [future for future in backlog if not future.done()]
                naps = NAPS_PER_THREAD * sum(worker.threads for worker in workers)
                backlog += self._demand([NAP] * (naps - len(backlog)))
                time.sleep(NAP)
                workers = self._present(1)
        finally:
            for future in backlog:
                future.release()
        return workers

    def _demand(self, naps: list[float]) -> list:
        """Idle tasks that yield to all others: an adaptive cluster grows only for tasks."""
        with self._connected():
            return self._client.map(
                time.sleep, naps, key="wait-for-workers", pure=False, priority=-100
            )

    def _present(self, wanted: int) -> list[Worker]:
        deadline = time.monotonic() + REPLACEMENT
        running = self._check()
        if not running:  # a cluster that is still starting: its workers will arrive one by one
            log.info("waiting for Dask workers")
        if not (running and (self._anchor or self._kill)):
            # Its result is held, so that an adaptive cluster also keeps its last worker.
            self._anchor = self._demand([0])
        seen, settled = len(running), 0.0
        while not running or time.monotonic() < (deadline if len(running) < wanted else settled):
            time.sleep(0.1)
            running = self._check()
            if len(running) > seen and wanted == 1:
                seen, settled = len(running), time.monotonic() + SETTLING
        return [
            Worker(address, info["nthreads"], int((info["memory_limit"] or 0) * USABLE_MEMORY))
            for address, info in sorted(running.items())
        ]

    def map(self, name: str, function: Callable[..., T], arguments: Sequence[tuple]) -> list[T]:
        if not arguments:
            return []
        self.emit(TasksDone(name, 0, len(arguments)))
        token = uuid.uuid4().hex[:8]
        # Dask groups tuple keys by their first part, and gives a whole group one span.
        keys = [(f"{name}-{token}", index) for index in range(len(arguments))]
        calls = [_Call(function, values) for values in arguments]
        with span("l1dist", self._stage, name), self._connected():
            futures = self._client.map(_attempt, calls, key=keys, pure=False)
        return self._collect(futures, lambda done: self.emit(TasksDone(name, done, len(keys))))

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> dict[str, T]:
        places = [worker.name for worker in self.workers()]
        calls = [_Call(function, arguments)] * len(places)
        return dict(zip(places, self._pinned("check", calls, places), strict=True))

    def lockstep(
        self, program: Program[T], places: Sequence[str], heard: Callable[[Any], None]
    ) -> list[T]:
        token, owner, team = uuid.uuid4().hex, self._client.id, sorted(set(places))
        arguments = (token, owner, list(places), PATIENCE * self._timeout)
        try:
            opening = self._start(
                lambda: self._client.run(
                    transport.open_attempt, *arguments, workers=team, on_error="return"
                )
            )
            next(self._finished([opening], team))
            with self._connected():
                joined = opening.result()
            for worker, outcome in joined.items():
                if isinstance(outcome, Exception):
                    raise WorkerLostError(f"worker {worker} cannot join the solve ({outcome})")
            name, first = "load", True
            while True:
                self.emit(RoundStarted(name))
                given = program if first else None
                calls = [_Call(transport.run_round, (token, r, given)) for r in range(len(places))]
                outcomes = self._pinned(name, calls, places)
                finished, pause = outcomes[0]
                if finished:
                    return [value for _, value in outcomes]
                heard(pause)
                name, first = pause.coming, False
        finally:
            message = {"op": transport.ABANDON, "owner": owner, "token": token}
            self._tell(
                lambda: self._client.scheduler.broadcast(
                    msg=message, workers=team, on_error="ignore"
                )
            )

    def _pinned(self, name: str, calls: Sequence[_Call], places: Sequence[str]) -> list:
        token = uuid.uuid4().hex[:8]
        with span("l1dist", self._stage, name), self._connected():
            futures = [
                self._client.submit(
                    _attempt, call, key=(f"{name}-{token}", rank), workers=[place], pure=False
                )
                for rank, (call, place) in enumerate(zip(calls, places, strict=True))
            ]
        return self._collect(futures, lambda done: None, places)

    def _collect(
        self, futures: list, progress: Callable[[int], None], needed: Sequence[str] = ()
    ) -> list:
        """The futures' values. The first failure is raised at once, and the rest are released."""
        pending = {self._start(future.result): future for future in futures}
        try:
            for done, finished in enumerate(self._finished(list(pending), needed), 1):
                with self._connected():
                    value = finished.result()
                # While it is held, Dask would run a finished task again if its worker died.
                pending[finished].release()
                if isinstance(value, _Failure):
                    raise value.error
                progress(done)
            return [finished.result() for finished in pending]
        finally:
            for waiting, future in pending.items():
                waiting.cancel()
                future.release()

    def _finished(
        self, pending: Sequence[concurrent.futures.Future], needed: Sequence[str]
    ) -> Iterator[concurrent.futures.Future]:
        """Yield each as it finishes, checking the cluster's health in between."""
        done: queue.SimpleQueue[concurrent.futures.Future] = queue.SimpleQueue()
        for future in pending:
            future.add_done_callback(done.put)
        left, moved = len(pending), time.monotonic()
        while left:
            try:
                finished = done.get(timeout=CHECK_EVERY)
            except queue.Empty:
                if (idle := time.monotonic() - moved) > PATIENCE * self._timeout:
                    cause = f"no task has finished for {idle:.0f} s"
                    raise TemporaryError(_resume(cause)) from None
            else:
                yield finished
                left, moved = left - 1, time.monotonic()
            if left and time.monotonic() - self._checked > CHECK_EVERY:
                self._check(needed)

    def _check(self, needed: Sequence[str] = ()) -> dict[str, Any]:
        """The running workers. Evicts frozen ones, and raises if the job cannot go on."""
        workers = self._ask(lambda: self._client.scheduler.identity(n_workers=-1))["workers"]
        if time.monotonic() - self._checked > max(self._timeout / 2, 4 * CHECK_EVERY):
            self._since.clear()  # nobody was watching, so nothing is known of that time
        self._checked = time.monotonic()
        for address, info in list(workers.items()):
            if self._unchanged(address, info["last_seen"]):
                log.warning(
                    "worker %s has been silent for %g s; dropping it", address, self._timeout
                )
                if self._kill:
                    self._kill(address)
                stimulus = {"address": address, "stimulus_id": "l1dist-silent-worker"}
                self._ask(lambda: self._client.scheduler.unregister(**stimulus))  # noqa: B023
                del workers[address]
        running = {a: info for a, info in workers.items() if info["status"] == "running"}
        for address in needed:
            if address not in workers:
                raise WorkerLostError(f"worker {address} is gone")
            if self._unchanged((address, "runs"), address in running) and address not in running:
                raise WorkerLostError(f"worker {address} stays paused, short of memory")
        if self._unchanged("any", bool(running)) and not running:
            raise TemporaryError(_resume(f"no worker has been available for {self._timeout:g} s"))
        return running

    def _unchanged(self, key: Any, value: Any) -> bool:
        """Whether `key` has had this same value for longer than the timeout."""
        if key not in self._since or self._since[key][0] != value:
            self._since[key] = (value, time.monotonic())
        return time.monotonic() - self._since[key][1] > self._timeout

    def _start(self, request: Callable[[], Awaitable | None]) -> concurrent.futures.Future:
        """Make a request on the client's event loop, where its methods return awaitables."""

        async def run() -> Any:
            answer = request()
            return answer and await answer

        return asyncio.run_coroutine_threadsafe(run(), self._client.loop.asyncio_loop)

    def _ask(self, request: Callable[[], Awaitable]) -> Any:
        with self._connected():
            return self._start(request).result(self._timeout)

    def _tell(self, request: Callable[[], Any]) -> list[concurrent.futures.Future]:
        """Send without waiting. If the cluster is lost, the next wait will say so."""
        with contextlib.suppress(RuntimeError):
            return [self._start(request)]
        return []

    @contextlib.contextmanager
    def _connected(self) -> Iterator[None]:
        """Word the many ways in which Dask reports a lost scheduler or worker."""
        try:
            yield
        except KilledWorker as error:
            cause = f"task {error.task} lost {error.allowed_failures + 1} workers in a row"
            raise WorkerLostError(_resume(f"{cause}, which may lack memory")) from None
        except ModuleNotFoundError as error:
            raise InputError(f"{error}; install l1dist on the scheduler and workers") from None
        except Exception as error:
            lost = isinstance(error, OSError | concurrent.futures.CancelledError)
            if lost or self._client.status != "running" or self._client.scheduler is None:
                raise TemporaryError(_resume("lost contact with the Dask scheduler")) from None
            raise


def _shortage(check: Check, workers: list[Worker]) -> InputError | None:
    """Why the job does not fit yet. Raises if no number of such workers would do."""
    try:
        check(workers)
    except InputError as error:
        largest = max(workers, key=lambda worker: worker.memory)
        more = [replace(largest, name=f"{largest.name} ({i})") for i in range(MOST_WORKERS)]
        try:
            check([*workers, *more])
        except InputError:
            raise error from None
        return error
    return None


def _resume(cause: str) -> str:
    return f"{cause}; check the cluster, then run the same command to resume"
