"""The `Runtime` protocol, through which jobs run their work, and its in-process implementation."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Protocol, TypeVar

from threadpoolctl import threadpool_limits

from l1dist.errors import InputError
from l1dist.events import Event, Listener, RoundStarted, TasksDone, ignore
from l1dist.linalg.comm import Comm
from l1dist.linalg.threads import run_ranks
from l1dist.runtime.limits import memory_limit

T = TypeVar("T")

# A program is what every rank of a solve runs, as in MPI. It is a generator, and the work between
# two of its yields is a round. It yields a report, whose attribute `coming` names the next round.
Program = Callable[[Comm], Generator[Any, None, T]]
FIRST_ROUND = "load"


@dataclass(frozen=True)
class Worker:
    """A process that runs tasks."""

    name: str  # on a Dask cluster, its address
    threads: int
    memory: int  # the bytes that it may use, or 0 if there is no limit
    idle: int = 0  # the bytes that it was found to hold while idle, or 0 if that was not measured
    is_disposable: bool = False  # whether it can be restarted, and nothing would be lost

    def restarted(self) -> "Worker":
        """Return the worker as it would be after a restart, if it is disposable."""
        return replace(self, idle=0) if self.is_disposable else self


@dataclass(frozen=True)
class Team:
    """The workers that are to run a solve."""

    workers: list[Worker]
    warnings: tuple[str, ...] = ()  # these name the workers that are slow or were left out


# A function that raises an `InputError` unless the job fits on these workers.
FitCheck = Callable[[list[Worker]], None]


def fits(check: FitCheck, workers: list[Worker]) -> bool:
    """Return whether the workers pass the check."""
    try:
        check(workers)
    except InputError:
        return False
    return True


def needing_restart(check: FitCheck, workers: list[Worker]) -> list[Worker]:
    """Return the workers whose restart would make a job fit that does not fit now."""
    fresh = [worker.restarted() for worker in workers]
    if fits(check, workers) or not fits(check, fresh):
        return []
    return [
        worker
        for index, worker in enumerate(workers)
        if not fits(check, [*fresh[:index], worker, *fresh[index + 1 :]])
    ]


class RoundEnd(NamedTuple):
    """How a round of a program ended."""

    finished: bool  # whether the whole program has ended
    value: Any  # the program's result if it has, and otherwise the report that it yielded


def advance(steps: Generator[Any, None, Any]) -> RoundEnd:
    """Run one round of a program, and return how it ended."""
    try:
        return RoundEnd(finished=False, value=next(steps))
    except StopIteration as end:
        return RoundEnd(finished=True, value=end.value)


class TaskCounter:
    """Tells `emit` that a group of tasks has begun, and then of each task that finishes."""

    def __init__(self, name: str, total: int, sizes: Sequence[int] | None, emit: Listener) -> None:
        self._name = name
        self._emit = emit
        if sizes is None:
            sizes = [1] * total
        self._sizes = [max(int(size), 1) for size in sizes]
        self._whole_size = sum(self._sizes)
        self._done = 0
        self._done_size = 0
        emit(TasksDone(name, 0, total))

    def finish(self, index: int) -> None:
        """Count the task with this index as done."""
        self._done += 1
        self._done_size += self._sizes[index]
        share = self._done_size / self._whole_size
        self._emit(TasksDone(self._name, self._done, len(self._sizes), share))


class Runtime(Protocol):
    """A place where independent tasks and the ranks of a solve can run."""

    def emit(self, event: Event) -> None:
        """Pass an event to the job's listener and, on a cluster, to the live page."""

    def workers(self, wanted: int = 1, check: FitCheck | None = None) -> list[Worker]:
        """Return the live workers, after a short wait if there are fewer than `wanted`.

        If they fail `check`, but more workers would pass it and may still come, wait for those.
        If they fail it only for the memory that they hold while idle, restart the disposable ones.
        """

    def team(self, workers: list[Worker], check: FitCheck) -> Team:
        """Return those of the workers that should run a solve together.

        They all reach each other, as far as is known. Slow ones stay only if `check` needs them.
        """

    def map(
        self,
        name: str,
        function: Callable[..., T],
        arguments: Sequence[tuple],
        sizes: Sequence[int] | None = None,
    ) -> list[T]:
        """Call `function` with each tuple of arguments, and return the results in order.

        A call may run on any worker and may be repeated, so it must be idempotent. If the calls
        differ in their work, `sizes` says how, so that their progress can be measured.
        """

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> dict[str, T]:
        """Call a quick function on every worker, and return its results by the worker's name."""

    def lockstep(
        self, program: Program[T], places: Sequence[str], heard: Callable[[Any], None]
    ) -> list[T]:
        """Run rank r of `program` on the worker named `places[r]`, and return each rank's result.

        All ranks must yield equally often. `heard` is called with each report that rank 0 yields.
        Raises `WorkerLostError` if one of the workers dies or freezes.
        """


class InProcess:
    """A `Runtime` without a cluster, in which tasks and ranks are threads of the caller."""

    def __init__(self, threads: int = 1, memory: int = 0, listener: Listener = ignore) -> None:
        self._worker = Worker("this process", threads, memory or memory_limit())
        self._listener = listener

    def emit(self, event: Event) -> None:
        self._listener(event)

    def workers(self, wanted: int = 1, check: FitCheck | None = None) -> list[Worker]:
        if check is not None:
            check([self._worker])
        return [self._worker]

    def team(self, workers: list[Worker], check: FitCheck) -> Team:
        return Team(workers)

    def map(
        self,
        name: str,
        function: Callable[..., T],
        arguments: Sequence[tuple],
        sizes: Sequence[int] | None = None,
    ) -> list[T]:
        if not arguments:
            return []
        counter = TaskCounter(name, len(arguments), sizes, self.emit)
        pool = ThreadPoolExecutor(self._worker.threads, thread_name_prefix="l1dist-task")
        map_calls: Callable = pool.map if self._worker.threads > 1 else map
        results: list[T] = []
        try:
            for result in map_calls(lambda values: function(*values), arguments):
                counter.finish(len(results))
                results.append(result)
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> dict[str, T]:
        return {self._worker.name: function(*arguments)}

    def lockstep(
        self, program: Program[T], places: Sequence[str], heard: Callable[[Any], None]
    ) -> list[T]:
        def run_rank(comm: Comm) -> T:
            steps = program(comm)
            while True:
                end = advance(steps)
                if end.finished:
                    return end.value
                if comm.rank == 0:
                    heard(end.value)
                    self.emit(RoundStarted(end.value.coming))

        self.emit(RoundStarted(FIRST_ROUND))
        # LAPACK's rounding depends on its number of threads, so use one, as a Dask worker does.
        with threadpool_limits(1, "blas"):
            return run_ranks(len(places), run_rank)
