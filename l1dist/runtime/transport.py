"""Ranks on Dask workers, and their messages over Dask's own comms.

This module runs on the workers. It is the only user of `Worker.handlers`, which Dask's shuffle
also relies on but which is not public. Connections use the worker's own settings, TLS included.
"""

import asyncio
import contextlib
from collections.abc import Generator, Sequence
from functools import partial
from typing import Any

import numpy as np
from distributed import get_worker, secede
from distributed.comm import connect
from distributed.core import Status
from distributed.protocol import to_serialize
from threadpoolctl import threadpool_limits

from l1dist.errors import WorkerLostError
from l1dist.linalg.comm import Comm, Mailbox
from l1dist.runtime.base import Program, advance

STREAM, ABANDON = "l1dist_stream", "l1dist_abandon"


class Attempt:
    """One worker's part in one try at a solve: its ranks, and one lasting comm to each peer."""

    def __init__(
        self, worker: Any, token: str, owner: str, places: Sequence[str], deadline: float
    ) -> None:
        self.owner, self.places = owner, places
        self.steps: dict[int, Generator] = {}
        self.mailboxes = {
            rank: Mailbox(deadline) for rank, place in enumerate(places) if place == worker.address
        }
        self._worker, self._token = worker, token
        self._loop = asyncio.get_running_loop()
        self._outboxes: dict[str, asyncio.Queue] = {}
        self._tasks = [asyncio.create_task(self._watch())]

    def comm(self, rank: int) -> Comm:
        return Comm(rank, len(self.places), self.mailboxes[rank], partial(self._send, rank))

    def _send(self, source: int, rank: int, array: np.ndarray) -> None:
        array = np.array(array, order="C")  # the caller may reuse its own before it has left
        if rank in self.mailboxes:
            self.mailboxes[rank].put(source, array)
        else:
            message = {"from": source, "to": rank, "array": to_serialize(array)}
            self._loop.call_soon_threadsafe(self._post, self.places[rank], message)

    def _post(self, peer: str, message: dict) -> None:
        if not self._tasks:  # closed since the message was handed over
            return
        if peer not in self._outboxes:
            self._outboxes[peer] = asyncio.Queue()
            self._tasks.append(asyncio.create_task(self._write(peer)))
        self._outboxes[peer].put_nowait(message)

    async def _write(self, peer: str) -> None:
        try:
            comm = await connect(peer, **self._worker.connection_args)
            try:
                comm.allow_offload = False  # an array's bytes go as they are
                await comm.write({"op": STREAM, "token": self._token, "reply": False})
                while True:
                    await comm.write(await self._outboxes[peer].get())
            finally:
                comm.abort()
        except Exception as error:
            self.abort(f"lost the connection to worker {peer} ({error})")

    async def read(self, comm: Any) -> None:
        comm.allow_offload = False
        with contextlib.suppress(OSError):
            while True:
                message = await comm.read()
                array = np.require(message["array"], requirements=["A", "W"])
                self.mailboxes[message["to"]].put(message["from"], array)
        self.abort("lost the connection to another worker")

    async def _watch(self) -> None:
        """Free the ranks' threads when this worker closes, as it does without its scheduler."""
        while self._worker.status in (Status.running, Status.paused):
            await asyncio.sleep(0.5)
        self.abort("the worker is closing")

    def abort(self, reason: str) -> None:
        for mailbox in self.mailboxes.values():
            mailbox.abort(reason)

    def close(self) -> None:
        self.abort("the solve was called off")
        self.steps.clear()
        while self._tasks:
            self._tasks.pop().cancel()


def _attempts(worker: Any) -> dict[str, Attempt]:
    return worker.extensions.setdefault("l1dist", {})


async def open_attempt(
    token: str, owner: str, places: Sequence[str], deadline: float, dask_worker: Any
) -> None:
    attempts = _attempts(dask_worker)

    async def stream(comm: Any, token: str) -> None:
        # Messages of an earlier try find no attempt, and go nowhere.
        if token in attempts:
            await attempts[token].read(comm)
        comm.abort()

    def abandon(owner: str, token: str | None = None) -> None:
        """Drop one attempt, or all those of a client that has gone."""
        for key in [key for key, found in attempts.items() if found.owner == owner]:
            if token in (None, key):
                attempts.pop(key).close()

    dask_worker.handlers[STREAM] = stream
    dask_worker.handlers[ABANDON] = abandon
    attempts[token] = Attempt(dask_worker, token, owner, places, deadline)


def run_round(token: str, rank: int, program: Program | None) -> tuple[bool, Any]:
    """The task: run a rank up to its next pause. The first round brings the program."""
    attempt = _attempts(get_worker()).get(token)
    if attempt is None or (program is None and rank not in attempt.steps):
        raise WorkerLostError("a worker restarted and lost its shard")
    # A rank waits for its peers. If it kept its slot in the thread pool meanwhile, two jobs on
    # one cluster could each hold a worker that the other needs.
    secede()
    if program is not None:
        threadpool_limits(1, "blas")
        attempt.steps[rank] = program(attempt.comm(rank))
    return advance(attempt.steps[rank])
