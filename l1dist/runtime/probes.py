"""What a worker measures of itself for the driver: its memory, its speed and the peers it reaches.

This module runs on the workers, through `Client.run`, which supplies `dask_worker`.
"""

import asyncio
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import psutil
from distributed.comm import connect

from l1dist.runtime import allocator

# The name of the tasks that only keep an adaptive cluster from shrinking, or make it grow.
WAITING_TASK = "wait-for-workers"


@dataclass(frozen=True)
class IdleMemory:
    """What a worker holds while it has nothing to do."""

    size: int  # the bytes of its process
    is_disposable: bool  # whether it has a nanny to restart it, and nobody's data to lose


def idle_memory(dask_worker: Any) -> IdleMemory | None:
    """Return what the worker holds after giving back what it can, or None if it is at work."""
    if _is_busy(dask_worker):
        return None
    allocator.trim()
    holds_data = any(not _is_waiting_task(key) for key in dask_worker.state.tasks)
    is_disposable = bool(dask_worker.nanny) and not holds_data
    return IdleMemory(psutil.Process().memory_info().rss, is_disposable)


async def speed(seconds: float, dask_worker: Any) -> float | None:
    """Return the worker's speed over so many seconds, or None if tasks competed with the test."""
    tasks_before = dask_worker.state.executed_count
    if _is_busy(dask_worker):
        return None
    rate = await asyncio.to_thread(_sums_per_second, seconds)
    if _is_busy(dask_worker) or dask_worker.state.executed_count != tasks_before:
        return None
    return rate


def _sums_per_second(seconds: float) -> float:
    began = time.perf_counter()
    count = 0
    while time.perf_counter() - began < seconds:
        sum(range(10_000))
        count += 1
    return count / (time.perf_counter() - began)


async def unreachable(peers: Sequence[str], seconds: float, dask_worker: Any) -> list[str]:
    """Return the peers to which the worker cannot connect within so many seconds."""

    async def is_reached(peer: str) -> bool:
        try:
            connecting = connect(peer, timeout=seconds, **dask_worker.connection_args)
            comm = await asyncio.wait_for(connecting, seconds)  # its handshake has no time limit
        except OSError:
            return False
        comm.abort()
        return True

    others = [peer for peer in peers if peer != dask_worker.address]
    answers = await asyncio.gather(*map(is_reached, others))
    return [peer for peer, reached in zip(others, answers, strict=True) if not reached]


def _is_busy(worker: Any) -> bool:
    """Return whether the worker runs a task, or holds a shard of a solve."""
    running = worker.state.all_running_tasks
    runs_task = any(not _is_waiting_task(task.key) for task in running)
    return runs_task or bool(worker.extensions.get("l1dist"))


def _is_waiting_task(key: object) -> bool:
    return str(key).startswith(WAITING_TASK)
