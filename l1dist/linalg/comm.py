"""Communication between ranks, over any transport that keeps messages in order.

The operations are those of MPI: `exchange`, `allgather` and `allreduce`, and a few built on them.
Every rank calls the same ones in the same order, so one queue for each sender is enough to match
the messages. A transport supplies `send`, and puts what arrives into the rank's `Mailbox`.
"""

import pickle
import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from l1dist.errors import WorkerLostError

T = TypeVar("T")

# Up to this many ranks, sending to everyone is one hop; beyond, its n² messages cost more.
ALL_TO_ALL_RANKS = 4
# Rank 0 broadcasts down a tree in which each rank has this many children.
BRANCHES = ALL_TO_ALL_RANKS - 1
# Arrays go straight to their ranks among up to this many. Beyond, they are passed on in bundles, so
# that a rank's messages follow the logarithm of the ranks.
RADIX = 8


class Mailbox:
    """Arrays that have arrived for one rank. No wait lasts longer than `deadline` seconds."""

    def __init__(self, deadline: float = 3600.0) -> None:
        self._deadline = deadline
        self._queues: defaultdict[int, deque[np.ndarray]] = defaultdict(deque)
        self._changed = threading.Condition()
        self._aborted: str | None = None

    def put(self, source: int, array: np.ndarray) -> None:
        with self._changed:
            self._queues[source].append(array)
            self._changed.notify_all()

    def abort(self, reason: str) -> None:
        """Make every `take`, now or later, raise `WorkerLostError` with the first reason."""
        with self._changed:
            self._aborted = self._aborted or reason
            self._changed.notify_all()

    def take(self, source: int) -> np.ndarray:
        """Wait for the next array from the rank `source`, and return it."""
        with self._changed:
            queue = self._queues[source]
            self._changed.wait_for(lambda: queue or self._aborted, self._deadline)
            if self._aborted:
                raise WorkerLostError(self._aborted)
            if not queue:
                raise WorkerLostError(f"shard {source} sent nothing for {self._deadline:g} s")
            return queue.popleft()


@dataclass
class Traffic:
    """What one rank has sent, and how long it has waited for the others."""

    bytes_sent: int = 0
    messages: int = 0
    exchanges: int = 0
    reductions: int = 0
    waited: float = 0.0


class Comm:
    """One rank's communicator. With no arguments, it is the only rank of a run in this process.

    `send(rank, array)` must copy the array before it returns.
    """

    def __init__(
        self,
        rank: int = 0,
        size: int = 1,
        mailbox: Mailbox | None = None,
        send: Callable[[int, np.ndarray], None] = lambda rank, array: None,
    ) -> None:
        self.rank = rank
        self.size = size
        self.traffic = Traffic()
        self._mailbox = mailbox or Mailbox()
        self._send = send
        self._others = [other for other in range(size) if other != rank]

    def _swap(self, out: Mapping[int, np.ndarray], sources: Iterable[int]) -> list[np.ndarray]:
        """Send `out[rank]` straight to each rank named, and return arrays from `sources`."""
        for rank, array in out.items():
            self._send(rank, array)
            self.traffic.bytes_sent += array.nbytes
            self.traffic.messages += 1
        began = time.perf_counter()
        received = [self._mailbox.take(source) for source in sources]
        self.traffic.waited += time.perf_counter() - began
        return received

    def _deliver(self, out: Mapping[int, np.ndarray], sources: Iterable[int]) -> list[np.ndarray]:
        """Do what `_swap` does, but among many ranks pass the arrays on in bundles.

        This is Bruck's scheme: the distance to an array's target is written in base `RADIX`, and
        each round moves the array on by one digit of it.
        """
        rank = self.rank
        size = self.size
        if size <= RADIX:
            return self._swap(out, sources)
        held = {(rank, target): array for target, array in out.items()}
        unit = 1  # the value of this round's digit
        while unit < size:
            hops = range(0, min(RADIX * unit, size), unit)
            bundles: dict[int, dict] = {hop: {} for hop in hops}
            for (source, target), array in held.items():
                distance = (target - rank) % size
                digit = distance // unit % RADIX
                bundles[digit * unit][source, target] = array
            held = bundles.pop(0)
            outgoing = {(rank + hop) % size: _packed(bundles.pop(hop)) for hop in hops[1:]}
            senders = [(rank - hop) % size for hop in hops[1:]]
            for bundle in self._swap(outgoing, senders):
                held |= pickle.loads(bundle.data)
            unit *= RADIX
        return [held[source, rank] for source in sources]

    def exchange(self, out: Mapping[int, np.ndarray], sources: Iterable[int]) -> list[np.ndarray]:
        """Send `out[rank]` to each rank named; return one array from each of `sources`."""
        self.traffic.exchanges += 1
        return self._deliver(out, sources)

    def allgather(self, array: np.ndarray) -> list[np.ndarray]:
        """Return every rank's array, in the order of the ranks. Their shapes may differ."""
        self.traffic.reductions += 1
        parts = self._deliver(dict.fromkeys(self._others, array), self._others)
        parts.insert(self.rank, array)
        return parts

    def allreduce(self, value: np.ndarray | float | list, op: np.ufunc = np.add) -> np.ndarray:
        """Return `value` combined over the ranks in a fixed order, so all get the same bits."""
        array = np.asarray(value)
        if self.size <= ALL_TO_ALL_RANKS:
            return op.reduce(self.allgather(array))
        # Recursive doubling among the first 2ᵏ ranks, each of which speaks for one later rank too.
        self.traffic.reductions += 1
        rank = self.rank
        core = 1 << (self.size.bit_length() - 1)
        if rank >= core:
            (total,) = self._swap({rank - core: array}, [rank - core])
            return total[()]  # a scalar if it has no dimensions, as on the other ranks
        extra = [rank + core] if rank + core < self.size else []
        total = op.reduce([array, *self._swap({}, extra)])
        for bit in range(core.bit_length() - 1):
            partner = rank ^ (1 << bit)
            (other,) = self._swap({partner: np.asarray(total)}, [partner])
            total = op.reduce([total, other] if rank < partner else [other, total])
        self._swap(dict.fromkeys(extra, np.asarray(total)), [])
        return total

    def from_root(self, compute: Callable[[], np.ndarray | float]) -> np.ndarray:
        """Run `compute` on rank 0 and return its result on all: LAPACK differs by machine."""
        self.traffic.reductions += 1
        rank = self.rank
        if rank == 0:
            array = np.asarray(compute())
        else:
            parent = (rank - 1) // BRANCHES
            (array,) = self._swap({}, [parent])
        children = range(BRANCHES * rank + 1, min(BRANCHES * (rank + 1) + 1, self.size))
        self._swap(dict.fromkeys(children, array), [])
        return array

    def each(self, jobs: Sequence[Callable[[], T]]) -> list[T]:
        """Divide jobs that do not communicate among the ranks. Return all results on every rank."""
        mine = [job() for job in jobs[self.rank :: self.size]]
        if self.size == 1:
            return mine
        found = [pickle.loads(part.data) for part in self.allgather(_packed(mine))]
        return [found[turn % self.size][turn // self.size] for turn in range(len(jobs))]

    def once(self, job: Callable[[], T]) -> T:
        """Run a job that does not communicate on one rank. Return its result on every rank."""
        return self.each([job])[0]

    def concatenate(self, array: np.ndarray) -> np.ndarray:
        """Return every rank's array, joined along the first axis."""
        return np.concatenate(self.allgather(array))


def _packed(value: object) -> np.ndarray:
    """Return `value` pickled into an array of bytes, which holds a repeated array only once."""
    return np.frombuffer(pickle.dumps(value), np.uint8)
