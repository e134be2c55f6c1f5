"""S3, with requests that ride out an outage. botocore's retries are counted, and end in seconds."""

import logging
import os
import time
from typing import Any

from botocore import exceptions
from s3fs import S3FileSystem

# An outage of a minute is ridden out, by trying each request again after every pause.
PATIENCE, PAUSE = 70.0, 2.0

log = logging.getLogger("l1dist")


class Outage:
    """One clock for all of a process's requests, so that clearing up does not wait again."""

    def __init__(self) -> None:
        self._began = self._last = -float("inf")

    def pause(self, attempts: int, response: Any, caught_exception: Any, **_: Any) -> float | None:
        """botocore's `needs-retry` handler: the seconds until the next try, or None."""
        lost = isinstance(caught_exception, exceptions.ConnectionError | exceptions.HTTPClientError)
        busy = response and response[0].status_code in (429, 500, 502, 503, 504)
        if not (lost or busy) or isinstance(caught_exception, exceptions.SSLError):
            self._last = -float("inf")
            return None
        now = time.monotonic()
        if now - self._last > PATIENCE / 2:
            self._began = now
        elif self._last - self._began <= 2 * PAUSE < now - self._began:
            log.warning("S3 does not answer; trying again for a minute")
        self._last = now
        # Counting too bounds a request that keeps failing while others succeed.
        return PAUSE if max(now - self._began, (attempts - 3) * PAUSE) < PATIENCE else None


_outage = Outage()


class PatientS3(S3FileSystem):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        # The legacy mode raises after its last try, before any other handler is asked.
        self.config_kwargs: dict = {"retries": {"mode": "standard"}} | self.config_kwargs

    async def get_s3(self, bucket: str | None = None) -> Any:
        client = await super().get_s3(bucket)
        if "AWS_MAX_ATTEMPTS" not in os.environ:
            client.meta.events.register("needs-retry.s3", _outage.pause, "l1dist-outage")
        return client
