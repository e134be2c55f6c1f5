"""Making several short calls in one task.

An embedded cluster's scheduler shares the workers' cores, and spends about 5 ms on each task.
"""

from collections.abc import Callable, Sequence
from typing import TypeVar

T = TypeVar("T")

LARGEST_BATCH = 8


def batches(calls: int, threads: int) -> list[slice]:
    """Return consecutive batches of so many calls. They shrink, so the threads end together."""
    found = []
    start = 0
    while start < calls:
        half_share = (calls - start) // (2 * threads)
        length = min(max(half_share, 1), LARGEST_BATCH)
        found.append(slice(start, start + length))
        start += length
    return found


def call_each(function: Callable[..., T], arguments: Sequence[tuple]) -> list[T]:
    """Return the result of `function` for each tuple of arguments."""
    return [function(*each) for each in arguments]
