"""Running the ranks of a computation as threads of this process."""

from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TypeVar

import numpy as np

from l1dist.linalg.comm import Comm, Mailbox

T = TypeVar("T")


def run_ranks(size: int, program: Callable[[Comm], T]) -> list[T]:
    """Return each rank's result of `program`. The first failure stops the others, and is raised."""
    if size == 1:
        return [program(Comm())]
    mailboxes = [Mailbox() for _ in range(size)]

    def comm(rank: int) -> Comm:
        def send(target: int, array: np.ndarray) -> None:
            mailboxes[target].put(rank, np.array(array))

        return Comm(rank, size, mailboxes[rank], send)

    with ThreadPoolExecutor(size, thread_name_prefix="l1dist-rank") as pool:
        try:
            futures = [pool.submit(program, comm(rank)) for rank in range(size)]
            for future in wait(futures, return_when=FIRST_EXCEPTION).done:
                future.result()
            return [future.result() for future in futures]
        finally:
            for mailbox in mailboxes:
                mailbox.abort("another shard failed")
