"""What the pipeline asks of the place where work runs, and the in-process answer."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from threadpoolctl import threadpool_limits

from l1dist.events import Event, Listener, RoundStarted, TasksDone, ignore
from l1dist.linalg.comm import Comm
from l1dist.linalg.threads import run_ranks
from l1dist.runtime.limits import memory_limit

T = TypeVar("T")


# A rank's work. What it yields between two rounds has `coming`, the name of the next round's tasks.
Program = Callable[[Comm], Generator[Any, None, T]]


@dataclass(frozen=True)
class Worker:
    name: str
    threads: int
    memory: int  # the bytes that it may use; 0 if unlimited


# Raises an `InputError` unless the job fits on these workers.
Check = Callable[[list[Worker]], None]


def advance(steps: Generator[Any, None, Any]) -> tuple[bool, Any]:
    """Run one round: (False, the pause) or (True, the program's result)."""
    try:
        return False, next(steps)
    except StopIteration as end:
        return True, end.value


class Runtime(Protocol):
    def emit(self, event: Event) -> None:
        """Tell the listener and, on a cluster, the dashboard."""

    def workers(self, wanted: int = 1, check: Check | None = None) -> list[Worker]:
        """The live workers, after a short wait if there are fewer than `wanted`.

        If more workers would pass `check`, and more may come, they are waited for.
        """

    def map(self, name: str, function: Callable[..., T], arguments: Sequence[tuple]) -> list[T]:
        """`function(*a)` for each a, anywhere. A call may be repeated, so it must be idempotent."""

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> dict[str, T]:
        """The value of a quick function on each worker."""

    def lockstep(
        self, program: Program[T], places: Sequence[str], heard: Callable[[Any], None]
    ) -> list[T]:
        """Run rank r of `program` on the worker `places[r]`; return each rank's result.

        All ranks must pause equally often. `heard` gets each pause of rank 0. Raises
        `WorkerLostError` if one of the workers dies or freezes.
        """


class InProcess:
    """No cluster: tasks and ranks are threads of the caller."""

    def __init__(self, threads: int = 1, memory: int = 0, listener: Listener = ignore) -> None:
        self._worker = Worker("this process", threads, memory or memory_limit())
        self._listener = listener

    def emit(self, event: Event) -> None:
        self._listener(event)

    def workers(self, wanted: int = 1, check: Check | None = None) -> list[Worker]:
        if check:
            check([self._worker])
        return [self._worker]

    def map(self, name: str, function: Callable[..., T], arguments: Sequence[tuple]) -> list[T]:
        pool = ThreadPoolExecutor(self._worker.threads, thread_name_prefix="l1dist-task")
        each: Callable = pool.map if self._worker.threads > 1 else map
        results: list[T] = []
        if arguments:
            self.emit(TasksDone(name, 0, len(arguments)))
        try:
            for result in each(lambda values: function(*values), arguments):
                results.append(result)
                self.emit(TasksDone(name, len(results), len(arguments)))
        finally:
            pool.shutdown(cancel_futures=True)
        return results

    def everywhere(self, function: Callable[..., T], *arguments: Any) -> dict[str, T]:
        return {self._worker.name: function(*arguments)}

    def lockstep(
        self, program: Program[T], places: Sequence[str], heard: Callable[[Any], None]
    ) -> list[T]:
        def run(comm: Comm) -> T:
            steps = program(comm)
            while True:
                finished, value = advance(steps)
                if finished:
                    return value
                if comm.rank == 0:
                    heard(value)
                    self.emit(RoundStarted(value.coming))

        self.emit(RoundStarted("load"))
        # As on a Dask worker. LAPACK's rounding depends on its thread count, and labels must not.
        with threadpool_limits(1, "blas"):
            return run_ranks(len(places), run)
