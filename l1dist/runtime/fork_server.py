"""A head start for embedded workers: one process loads their libraries, and they are its forks.

Otherwise every worker loads them for itself, and only after the driver has loaded its own. The
fork server is one for the whole program, so only the command line uses it, never the library.
This module must stay quick to import.
"""

import contextlib
import multiprocessing
import multiprocessing.resource_tracker
import os
import signal
import sys
from collections.abc import Iterable, Iterator

import psutil

# Dask's default makes malloc return every array to the system, and fault it in again. And each
# round of a solve has a new thread, whose own arena could not reuse what the search has freed.
MALLOC = {
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_ARENA_MAX": "1",
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # transparent huge pages, where they are allowed
}
# What a nanny would set for a worker. They count when the process starts and its libraries load.
WORKER_ENVIRONMENT = MALLOC | {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "6640",
}

_servers: list[psutil.Process] = []


def start_method() -> str:
    """How Dask should start an embedded worker."""
    return "forkserver" if _servers else "spawn"


@contextlib.contextmanager
def head_start(module: str) -> Iterator[None]:
    """Import `module` in a fork server, in the background. Without one, workers are spawned."""
    # Forking with these libraries loaded is safe only on Linux. And if Dask is here already, the
    # command is being called by another program.
    if sys.platform == "linux" and "distributed" not in sys.modules:
        with contextlib.suppress(OSError, psutil.Error):  # as when TMPDIR is too long for a socket
            _start(module)
    try:
        yield
    finally:
        while _servers:  # it may still be loading, for a job that needed no workers
            with contextlib.suppress(psutil.Error):
                _servers.pop().kill()


def _start(module: str) -> None:
    from multiprocessing import forkserver

    # It must find the modules that this process finds, and none in the current folder.
    path = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    forkserver.set_forkserver_preload([module])
    with sigint_blocked(), restoring(WORKER_ENVIRONMENT | path):
        others = psutil.Process().children()
        os.environ.update(WORKER_ENVIRONMENT | dict(os.environ) | path)
        forkserver.ensure_running()
        _servers.extend(child for child in psutil.Process().children() if child not in others)


@contextlib.contextmanager
def restoring(names: Iterable[str]) -> Iterator[None]:
    """Put these environment variables back afterwards. Others may be other threads' business."""
    before = {name: os.environ.get(name) for name in names}
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


@contextlib.contextmanager
def sigint_blocked() -> Iterator[None]:
    """Workers inherit the mask, so Ctrl-C reaches only the driver, which then stops them."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # starting it later would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
