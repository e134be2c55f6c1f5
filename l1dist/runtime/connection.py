"""Requests from the driver to a Dask scheduler, with a time limit and with plain errors."""

import asyncio
import concurrent.futures
import contextlib
import logging
from collections.abc import Awaitable, Callable, Iterator
from typing import Any

import dask
from dask.utils import parse_timedelta
from distributed import Client, KilledWorker, default_client

from l1dist.errors import InputError, SettingsError, TemporaryError, WorkerLostError

HOW_TO_RESUME = "check the cluster, then run the same command to resume"

# A request is called on the client's event loop, where the client's methods return awaitables.
Request = Callable[[], Awaitable | None]


def timeout() -> float:
    """Return the seconds for which a worker or the scheduler may be silent or absent."""
    return parse_timedelta(dask.config.get("l1dist.timeout", "60s"))


def current_client() -> Client | None:
    """Return Dask's default client, or None if there is none."""
    try:
        return default_client()
    except ValueError:
        return None


@contextlib.contextmanager
def connect(cluster: Any) -> Iterator[Client]:
    """Yield a new client of a cluster object or a scheduler's address, and close it afterwards."""
    try:
        client = Client(cluster, timeout=timeout(), set_as_default=False)
    except OSError:
        raise TemporaryError(
            f"cannot reach the Dask scheduler at {cluster}; check the address, then run the "
            "same command again"
        ) from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise SettingsError(
            f"cannot use the scheduler {cluster} ({error}); write an address such as "
            "tcp://host:8786, and check Dask's TLS settings"
        ) from None
    # A lost scheduler is reported in one line. Dask would add a traceback for each reconnection.
    with no_tracebacks("distributed.client"):
        try:
            yield client
        finally:
            with contextlib.suppress(Exception):
                client.close(timeout=5)


@contextlib.contextmanager
def no_tracebacks(logger_name: str) -> Iterator[None]:
    """Drop the records of a logger that carry a traceback."""

    def has_no_traceback(record: logging.LogRecord) -> bool:
        return not record.exc_info

    logger = logging.getLogger(logger_name)
    logger.addFilter(has_no_traceback)
    try:
        yield
    finally:
        logger.removeFilter(has_no_traceback)


class Connection:
    """Makes requests through a client. Dask's own blocking calls could wait for ever."""

    def __init__(self, client: Client) -> None:
        self.client = client
        self.timeout = timeout()

    def start(self, request: Request) -> concurrent.futures.Future:
        """Start a request, and return the future of its answer."""

        async def run() -> Any:
            answer = request()
            if answer is None:
                return None
            return await answer

        return asyncio.run_coroutine_threadsafe(run(), self.client.loop.asyncio_loop)

    def ask(self, request: Request) -> Any:
        """Return the answer to a request, which must come within the timeout."""
        with self.explained():
            return self.start(request).result(self.timeout)

    def send(self, request: Request, *, wait: float = 0) -> None:
        """Make a request whose answer does not matter, and wait at most `wait` seconds for it.

        This raises nothing if the cluster is lost. The next call of `ask` will.
        """
        try:
            answer = self.start(request)
        except RuntimeError:  # the client's event loop is closed
            return
        if wait:
            concurrent.futures.wait([answer], wait)

    @contextlib.contextmanager
    def explained(self) -> Iterator[None]:
        """Turn the many ways in which Dask reports a lost scheduler or worker into our errors."""
        try:
            yield
        except KilledWorker as error:
            deaths = error.allowed_failures + 1
            raise WorkerLostError(
                f"{deaths} workers in a row died while they ran the task {error.task}, perhaps "
                f"for lack of memory; {HOW_TO_RESUME}"
            ) from None
        except ModuleNotFoundError as error:
            raise InputError(f"{error}; install l1dist on the scheduler and workers") from None
        except Exception as error:
            request_was_lost = isinstance(error, OSError | concurrent.futures.CancelledError)
            is_connected = self.client.status == "running" and self.client.scheduler is not None
            if request_was_lost or not is_connected:
                raise TemporaryError(
                    f"lost contact with the Dask scheduler; {HOW_TO_RESUME}"
                ) from None
            raise
