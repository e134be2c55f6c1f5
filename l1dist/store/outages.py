"""What a failure of a disk, an object store or a web server means for the job."""

import errno

from l1dist.errors import InputError, L1DistError, TemporaryError

_USER_ERRORS = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ENAMETOOLONG,
)
# Their errors are no `OSError`. They are known by name, as each library is optional.
_NETWORK_LIBRARIES = (
    *("botocore.", "aiobotocore.", "aiohttp."),
    *("gcsfs.", "google.auth.", "google.api_core.", "azure."),
)
_TRY_AGAIN = (408, 429)  # the only client errors of HTTP that pass


def _remote(error: BaseException | None) -> BaseException | None:
    """A network library's error, which a driver may have wrapped in any other."""
    while error is not None and not isinstance(error, L1DistError):
        if any(
            f"{kind.__module__}.".startswith(_NETWORK_LIBRARIES) for kind in type(error).__mro__
        ):
            return error
        error = error.__cause__
    return None


def _status(error: BaseException) -> int:
    """The HTTP status, or 0."""
    for name in ("status", "status_code", "code"):
        if isinstance(status := getattr(error, name, None), int):
            return status
    return 0


def hidden_failure(missing: OSError) -> BaseException | None:
    """The failure that a driver has reported as a missing file, if it is one."""
    cause = missing.__cause__
    if isinstance(cause, ConnectionError | TimeoutError):
        return cause
    # s3fs has told the two apart already; the HTTP and Azure drivers have not.
    if cause is None or not type(cause).__module__.startswith(("aiohttp.", "azure.")):
        return None
    # Many web servers answer 403 for a file that they lack.
    status = _status(cause)
    absent = 400 <= status < 500 and status not in (401, *_TRY_AGAIN)
    return None if absent or "NotFound" in type(cause).__name__ else cause


def storage_error(error: BaseException) -> L1DistError | None:
    """The error to end the job with; None if `error` is no failure of storage."""
    # What an OSError was made from matters only if it is mislabelled as a missing file.
    if isinstance(error, FileNotFoundError):
        error = hidden_failure(error) or error
    elif not isinstance(error, OSError):
        if (remote := _remote(error)) is None:
            return None
        error = remote
    status, text = _status(error), str(error) or type(error).__name__
    refused = (
        isinstance(error, PermissionError | FileExistsError)
        or getattr(error, "errno", None) in _USER_ERRORS
        or status in (400, 401, 403)
        or any(w in type(error).__name__ for w in ("Credentials", "Validation", "Authentication"))
        or "bucket does not exist" in text
        or text.startswith("Forbidden: ")  # gcsfs's 403
    )
    if refused:
        # S3 also answers 403 for a key that is absent, to a caller who may not list.
        text += " (on S3, s3:ListBucket is needed too)" * (
            isinstance(error, PermissionError) and _remote(error) is not None
        )
        return InputError(f"{text}; check the path, its permissions and the credentials")
    full = getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
    remedy = "free some space or change --scratch" if full else "wait until the store is reachable"
    return TemporaryError(f"{text}; {remedy}, then run the same command to resume")
