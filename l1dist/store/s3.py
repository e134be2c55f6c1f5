"""A file system for S3 whose requests ride out an outage of a minute.

botocore's own retries cannot do that. They draw on a quota that parallel requests soon use up: with
30 attempts allowed, 16 requests at once all gave up within a second. They also count attempts
instead of seconds, so after a long outage each request that cleans up would wait all over again.
"""

import logging
import math
import os
import time
from typing import Any

from botocore import exceptions
from s3fs import S3FileSystem

# A failed request is tried again every PAUSE seconds, until the outage is PATIENCE seconds old.
PAUSE = 2.0
PATIENCE = 70.0
# botocore makes this many attempts by itself, with almost no pause.
_QUICK_ATTEMPTS = 3
_BUSY_STATUSES = (429, 500, 502, 503, 504)

log = logging.getLogger("l1dist")


class Outage:
    """Times the current outage. All of a process's requests share one, so it is waited for once."""

    def __init__(self) -> None:
        self._first_failure = -math.inf
        self._last_failure = -math.inf

    def pause(self, attempts: int, response: Any, caught_exception: Any, **_: Any) -> float | None:
        """Return the seconds to wait before the next attempt, or None to make no more.

        botocore calls this after each attempt, as a handler of its event `needs-retry`.
        """
        if not _is_passing_failure(response, caught_exception):
            self._last_failure = -math.inf
            return None
        now = time.monotonic()
        is_new_outage = now - self._last_failure > PATIENCE / 2
        if is_new_outage:
            self._first_failure = now
        elif self._last_failure <= self._first_failure + 2 * PAUSE < now:  # once for each outage
            log.warning("S3 does not answer; trying again for a minute")
        self._last_failure = now

        outage_seconds = now - self._first_failure
        # A success ends the outage. So a request that fails while others succeed has its own limit.
        request_seconds = (attempts - _QUICK_ATTEMPTS) * PAUSE
        return PAUSE if max(outage_seconds, request_seconds) < PATIENCE else None


def _is_passing_failure(response: Any, error: BaseException | None) -> bool:
    """Return whether an attempt failed because the server was unreachable or busy."""
    if isinstance(error, exceptions.SSLError):
        return False
    if isinstance(error, exceptions.ConnectionError | exceptions.HTTPClientError):
        return True
    return response is not None and response[0].status_code in _BUSY_STATUSES


_outage = Outage()


class PatientS3(S3FileSystem):
    """s3fs with the retries of `Outage`, unless the user has set AWS_MAX_ATTEMPTS."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The legacy mode raises after its last try, before any other handler is asked.
        self.config_kwargs: dict = {"retries": {"mode": "standard"}} | self.config_kwargs

    async def get_s3(self, bucket: str | None = None) -> Any:
        client = await super().get_s3(bucket)
        if "AWS_MAX_ATTEMPTS" not in os.environ:
            client.meta.events.register("needs-retry.s3", _outage.pause, "l1dist-outage")
        return client
