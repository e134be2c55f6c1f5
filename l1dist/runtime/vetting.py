"""The driver's questions to a cluster that somebody else started, whose processes may differ."""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

from distributed.protocol.pickle import dumps

from l1dist.errors import InputError, WorkerLostError
from l1dist.runtime import code_version, probes
from l1dist.runtime.base import Worker
from l1dist.runtime.connection import Connection
from l1dist.runtime.health import HealthWatch


class Vetting:
    """Refuses processes that run another l1dist, and takes measurements on the workers."""

    def __init__(self, connection: Connection, health: HealthWatch) -> None:
        self._connection = connection
        self._health = health
        self._admitted: set[str] = set()

    def admit_scheduler(self) -> None:
        """Raise an `InputError` unless the scheduler runs this process's l1dist."""
        client = self._connection.client
        question = _without_l1dist(code_version.running_version)
        version = self._connection.ask(lambda: client.run_on_scheduler(question))
        _check_version("the scheduler", version)

    def admit(self, workers: Sequence[Worker]) -> None:
        """Raise an `InputError` unless each worker runs this process's l1dist."""
        new = [worker.name for worker in workers if worker.name not in self._admitted]
        versions = self.ask(new, _without_l1dist(code_version.running_version))
        for address, version in versions.items():
            _check_version(f"worker {address}", version)
        self._admitted.update(versions)

    def measured(self, workers: Sequence[Worker]) -> list[Worker]:
        """Return the admitted workers, with the memory that each holds if it is idle."""
        answers = self.ask([worker.name for worker in workers], probes.idle_memory)
        measured = []
        for worker in workers:
            idle = answers.get(worker.name)
            if idle is not None:
                worker = replace(worker, idle=idle.size, is_disposable=idle.is_disposable)
            measured.append(worker)
        return measured

    def ask(self, addresses: Sequence[str], function: Callable, *arguments: Any) -> dict[str, Any]:
        """Call a function on these workers at once, and return the answers of those not lost."""
        client = self._connection.client
        while addresses:
            request = partial(
                client.run, function, *arguments, workers=list(addresses), on_error="return"
            )
            asking = self._connection.start(request)
            try:
                next(self._health.as_completed([asking], addresses))
            except WorkerLostError:
                asking.cancel()
                running = {worker.name for worker in self._health.check()}
                addresses = [address for address in addresses if address in running]
                continue
            with self._connection.explained():
                return _without_lost_workers(asking.result())
        return {}


def guarded(function: Callable, arguments: Sequence[tuple]) -> list[Callable[[], Any]]:
    """Return a call of `function` for each tuple of arguments, which is safe on any worker.

    A worker may join at any moment, and take a task before the driver has heard of it. Under
    another l1dist, such a call unpickles nothing and returns `NotImplemented`.
    """
    pickles: dict[int, bytes] = {}  # by identity, so that what the calls share is sent once

    def pickled(value: Any) -> bytes | tuple:
        if type(value) is tuple:
            return tuple(pickled(part) for part in value)
        if id(value) not in pickles:
            pickles[id(value)] = dumps(value)
        return pickles[id(value)]

    version = code_version.running_version()
    return [
        _without_l1dist(code_version.call_if_version_is, version, pickled((function, values)))
        for values in arguments
    ]


def _without_l1dist(function: Callable, *arguments: Any) -> Callable[[], Any]:
    """Return a call of a function of `code_version`, whose pickle names only Python's builtins."""
    names = {"source": _source(), "arguments": arguments}
    return partial(eval, f"exec(source) or {function.__name__}(*arguments)", names)


@cache
def _source() -> str:
    return inspect.getsource(code_version)


def _check_version(process: str, version: str) -> None:
    own = code_version.running_version()
    if version == own:
        return
    found = "has no l1dist" if version == code_version.NOT_INSTALLED else f"runs l1dist {version}"
    raise InputError(
        f"{process} {found}, but this job runs l1dist {own}; install l1dist in the same version "
        "for the driver, the scheduler and the workers, and restart them"
    )


def _without_lost_workers(replies: dict[str, Any]) -> dict[str, Any]:
    """Return the replies that are answers. An error other than a lost connection is raised."""
    answers = {}
    for address, reply in replies.items():
        if not isinstance(reply, Exception):
            answers[address] = reply
        elif not isinstance(reply, OSError):
            raise reply
    return answers
