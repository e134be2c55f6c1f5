"""The ranks of a solve on Dask workers, and the messages that they send to each other.

This module runs on the workers. It is the only user of `Worker.handlers`, which Dask's shuffle
also relies on but which is not public. Connections use the worker's own settings, TLS included.
"""

import asyncio
import contextlib
import math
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
from l1dist.runtime import spool
from l1dist.runtime.base import Program, RoundEnd, advance

# The operations that are added to each worker: receive a peer's messages, and drop an attempt.
STREAM = "l1dist_stream"
ABANDON = "l1dist_abandon"


class Attempt:
    """One worker's part in one attempt at a solve: its ranks, and a connection to each peer.

    `token` names the attempt, and `owner` is the id of the driver's client. Rank r runs on the
    worker whose address is `places[r]`, and waits at most `deadline` seconds for a message.
    """

    def __init__(
        self, worker: Any, token: str, owner: str, places: Sequence[str], deadline: float
    ) -> None:
        self.owner = owner
        self.places = places
        self.steps: dict[int, Generator] = {}  # the running program of each rank on this worker
        self.mailboxes = {
            rank: Mailbox(deadline) for rank, place in enumerate(places) if place == worker.address
        }
        self._worker = worker
        self._token = token
        self._loop = asyncio.get_running_loop()
        self._outboxes: dict[str, asyncio.Queue] = {}
        self._tasks = [asyncio.create_task(self._watch())]

    def comm(self, rank: int) -> Comm:
        """Return the communicator of a rank on this worker."""
        return Comm(rank, len(self.places), self.mailboxes[rank], partial(self._send, rank))

    def _send(self, source: int, rank: int, array: np.ndarray) -> None:
        """Send an array from the rank `source` to `rank`. This runs in the source's thread."""
        # The caller may reuse its array at once, so each way makes a copy.
        if rank in self.mailboxes:
            self.mailboxes[rank].put(source, np.array(array, order="C"))
            return
        path = spool.put(array)
        message = {"from": source, "to": rank, "path": path}
        if path is None:
            message["array"] = to_serialize(np.array(array, order="C"))
        self._loop.call_soon_threadsafe(self._enqueue, self.places[rank], message)

    def _enqueue(self, peer: str, message: dict) -> None:
        if not self._tasks:  # the attempt was closed after the message was sent
            return
        if peer not in self._outboxes:
            self._outboxes[peer] = asyncio.Queue()
            self._tasks.append(asyncio.create_task(self._write(peer)))
        self._outboxes[peer].put_nowait(message)

    async def _write(self, peer: str) -> None:
        """Connect to a peer, and write its messages in order until the attempt is closed."""
        try:
            comm = await connect(peer, **self._worker.connection_args)
            try:
                comm.allow_offload = False  # arrays need no serialising, so a thread gains nothing
                await comm.write({"op": STREAM, "token": self._token, "reply": False})
                while True:
                    message = await self._outboxes[peer].get()
                    await comm.write(message)
            finally:
                comm.abort()
        except Exception as error:
            self.abort(f"lost the connection to worker {peer} ({error})")

    async def read(self, comm: Any) -> None:
        """Put each message from a peer in the mailbox of its rank, until the connection ends."""
        comm.allow_offload = False
        with contextlib.suppress(OSError):
            while True:
                message = await comm.read()
                array = spool.take(message["path"]) if message["path"] else message["array"]
                array = np.require(array, requirements=["ALIGNED", "WRITEABLE"])
                self.mailboxes[message["to"]].put(message["from"], array)
        self.abort("lost the connection to another worker")

    async def _watch(self) -> None:
        """Free the ranks' threads when this worker closes, as it does without its scheduler."""
        while self._worker.status in (Status.running, Status.paused):
            await asyncio.sleep(0.5)
        self.abort("the worker is closing")

    def abort(self, reason: str) -> None:
        """Make every rank on this worker raise an error when it waits for a message."""
        for mailbox in self.mailboxes.values():
            mailbox.abort(reason)

    def close(self) -> None:
        """Stop the ranks, and free their memory and connections."""
        self.abort("the solve was cancelled")
        self.steps.clear()
        while self._tasks:
            self._tasks.pop().cancel()


def _attempts(worker: Any) -> dict[str, Attempt]:
    """Return the attempts that a worker holds, by token."""
    return worker.extensions.setdefault("l1dist", {})


async def open_attempt(
    token: str, owner: str, places: Sequence[str], deadline: float, dask_worker: Any
) -> None:
    """Make this worker ready for an attempt. `Client.run` supplies `dask_worker`."""
    attempts = _attempts(dask_worker)
    # A shard cannot be spilled, so pausing its worker would free nothing, and stall all the others.
    memory = dask_worker.memory_manager
    usual_pause = dask_worker.extensions.setdefault("l1dist-pause", memory.memory_pause_fraction)
    memory.memory_pause_fraction = math.inf

    async def stream(comm: Any, token: str) -> None:
        # Messages of an earlier attempt are dropped.
        if token in attempts:
            await attempts[token].read(comm)
        comm.abort()

    def abandon(owner: str, token: str | None = None) -> None:
        """Drop one attempt, or all those of a client that has gone."""
        for key, attempt in list(attempts.items()):
            if attempt.owner == owner and token in (None, key):
                attempts.pop(key).close()
        if not attempts:
            memory.memory_pause_fraction = usual_pause

    dask_worker.handlers[STREAM] = stream
    dask_worker.handlers[ABANDON] = abandon
    attempts[token] = Attempt(dask_worker, token, owner, places, deadline)


def run_round(token: str, rank: int, program: Program | None) -> RoundEnd:
    """Run one round of a rank, as a Dask task. Only the first round is given the program."""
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
