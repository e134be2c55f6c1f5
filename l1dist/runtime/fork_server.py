"""The fork server, which loads the libraries once so that embedded workers can start as its forks.

Without it, every worker loads them for itself, and only after the driver has loaded its own. A
program has only one fork server, so the command line uses it and the library leaves it alone.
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

from l1dist.runtime import allocator

# A nanny sets these for a worker. A fork would get them too late, so the server starts with them.
WORKER_ENVIRONMENT = allocator.ENVIRONMENT | {
    "OMP_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "PYTHONHASHSEED": "6640",
}

_servers: list[psutil.Process] = []


def start_method() -> str:
    """Return the multiprocessing method by which Dask should start an embedded worker."""
    return "forkserver" if _servers else "spawn"


@contextlib.contextmanager
def head_start(module: str) -> Iterator[None]:
    """Start a fork server that imports `module`, if possible, and kill it afterwards."""
    # Forking with these libraries loaded is safe only on Linux. If Dask is imported already, the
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
    search_path = {"PYTHONPATH": os.pathsep.join(sys.path), "PYTHONSAFEPATH": "1"}
    forkserver.set_forkserver_preload([module])
    with sigint_blocked(), restoring(WORKER_ENVIRONMENT | search_path):
        earlier_children = psutil.Process().children()
        os.environ.update(WORKER_ENVIRONMENT | dict(os.environ) | search_path)
        forkserver.ensure_running()
        for child in psutil.Process().children():
            if child not in earlier_children:
                _servers.append(child)


@contextlib.contextmanager
def restoring(names: Iterable[str]) -> Iterator[None]:
    """Restore these environment variables afterwards, and leave all others as they are then."""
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
    """Block SIGINT. Workers that start meanwhile inherit that, so they ignore Ctrl-C."""
    if not hasattr(signal, "pthread_sigmask"):
        yield
        return
    multiprocessing.resource_tracker.ensure_running()  # starting it later would clear the mask
    before = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
