"""S3, with no more requests than are needed, and with each riding out an outage of a minute.

botocore's own retries cannot do that. They draw on a quota that parallel requests soon use up: with
30 attempts allowed, 16 requests at once all gave up within a second. They also count attempts
instead of seconds, so after a long outage each request that cleans up would wait all over again.
"""

import logging
import math
import os
import time
from collections.abc import Sequence
from typing import Any

from botocore import exceptions
from s3fs import S3FileSystem

from l1dist.store.concurrency import AT_ONCE, together
from l1dist.store.object_stores import Store

# A failed request is tried again every PAUSE seconds, until the outage is PATIENCE seconds old.
PAUSE = 2.0
PATIENCE = 70.0
# botocore makes this many attempts by itself, with almost no pause.
_QUICK_ATTEMPTS = 3
_BUSY_STATUSES = (429, 500, 502, 503, 504)
# The most keys that one request can delete.
_DELETE_BATCH = 1000
# A large file is uploaded in parts, of which this many are on their way at once.
_PARTS_AT_ONCE = 10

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
        # With more, s3fs asks for the size of each file before it reads it.
        options["max_concurrency"] = 1
        super().__init__(*arguments, **options)
        # The legacy mode raises after its last try, before any other handler is asked.
        defaults = {"retries": {"mode": "standard"}, "max_pool_connections": 2 * AT_ONCE}
        self.config_kwargs: dict = defaults | self.config_kwargs

    async def _pipe_file(self, *arguments: Any, **options: Any) -> Any:
        options["max_concurrency"] = _PARTS_AT_ONCE
        return await super()._pipe_file(*arguments, **options)

    async def _put_file(self, *arguments: Any, **options: Any) -> Any:
        options["max_concurrency"] = _PARTS_AT_ONCE
        return await super()._put_file(*arguments, **options)

    async def get_s3(self, bucket: str | None = None) -> Any:
        client = await super().get_s3(bucket)
        if "AWS_MAX_ATTEMPTS" not in os.environ:
            client.meta.events.register("needs-retry.s3", _outage.pause, "l1dist-outage")
        return client


class S3Store(Store):
    """Makes one request where s3fs, which does not know a file from a folder, makes several."""

    def file_info(self, path: str) -> dict[str, Any] | None:
        bucket, key, _ = self.fs.split_path(path)
        if not key:
            return None
        try:
            head = self.fs.call_s3("head_object", Bucket=bucket, Key=key, **self.fs.req_kw)
        except FileNotFoundError:
            return None
        return {"name": path, "type": "file", "size": head["ContentLength"]}

    def names(self, folder: str) -> list[str]:
        return [name.rstrip("/") for name in self._list(folder, Delimiter="/") if name]

    def walk(self, folder: str) -> list[str]:
        return [name for name in self._list(folder) if name]

    def _list(self, folder: str, **options: str) -> list[str]:
        """Return the keys below a folder, relative to it. The console's mark of it is ""."""
        bucket, key, _ = self.fs.split_path(folder)
        prefix = f"{key.rstrip('/')}/" if key else ""
        request = {"Bucket": bucket, "Prefix": prefix, **options, **self.fs.req_kw}
        keys = []
        while True:
            try:
                page = self.fs.call_s3("list_objects_v2", **request)
            except FileNotFoundError:
                return []
            keys += [entry["Key"] for entry in page.get("Contents", [])]
            keys += [entry["Prefix"] for entry in page.get("CommonPrefixes", [])]
            if not page.get("IsTruncated"):
                return [found.removeprefix(prefix) for found in keys]
            request["ContinuationToken"] = page["NextContinuationToken"]

    def copy(self, source: str, target: str) -> None:
        """Have the server copy a file of less than 5 GB, as every file of a result is."""
        source_bucket, source_key, _ = self.fs.split_path(source)
        bucket, key, _ = self.fs.split_path(target)
        original = {"Bucket": source_bucket, "Key": source_key}
        self.fs.call_s3("copy_object", Bucket=bucket, Key=key, CopySource=original)

    def remove(self, path: str) -> None:
        below = [f"{path}/{name}" for name in self._list(path)]
        self.remove_files(below or [path])

    def remove_files(self, paths: Sequence[str]) -> None:
        if len(paths) == 1:
            self.remove_file(paths[0])
            return
        starts = range(0, len(paths), _DELETE_BATCH)
        list(together(self._remove_batch, [paths[i : i + _DELETE_BATCH] for i in starts]))

    def _remove_batch(self, paths: Sequence[str]) -> None:
        """Delete files of one bucket by one request.

        Some stores lack that request, and it reports a refused key without an error. So any file
        that it has not confirmed is deleted alone, which raises the error if there is one.
        """
        bucket = self.fs.split_path(paths[0])[0]
        path_of_key = {self.fs.split_path(path)[1]: path for path in paths}
        request = {"Objects": [{"Key": key} for key in path_of_key]}
        try:
            reply = self.fs.call_s3("delete_objects", Bucket=bucket, Delete=request)
        except OSError:
            reply = {}
        deleted = {entry["Key"] for entry in reply.get("Deleted", [])}
        super().remove_files([path for key, path in path_of_key.items() if key not in deleted])
