"""What a failure of a disk, an object store or a web server means for the job."""

import errno

from l1dist.errors import InputError, L1DistError, TemporaryError

# Failures that waiting will not mend.
_USER_ERRORS = (
    errno.EACCES,
    errno.EPERM,
    errno.EROFS,
    errno.ENOTDIR,
    errno.EISDIR,
    errno.ENAMETOOLONG,
)
_DISK_FULL = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
# These libraries raise errors that are not `OSError`. Each is optional, so it is known by name.
_NETWORK_LIBRARIES = (
    "botocore.",
    "aiobotocore.",
    "aiohttp.",
    "gcsfs.",
    "google.auth.",
    "google.api_core.",
    "azure.",
)
_TRY_AGAIN = (408, 429)  # the only client errors of HTTP that may pass by themselves


def _network_error(error: BaseException | None) -> BaseException | None:
    """Return the network library's error that `error` is or was caused by, if there is one."""
    while error is not None and not isinstance(error, L1DistError):
        modules = [f"{kind.__module__}." for kind in type(error).__mro__]
        if any(module.startswith(_NETWORK_LIBRARIES) for module in modules):
            return error
        error = error.__cause__
    return None


def _status(error: BaseException) -> int:
    """Return the error's HTTP status, or 0 if it has none."""
    for name in ("status", "status_code", "code"):
        status = getattr(error, name, None)
        if isinstance(status, int):
            return status
    return 0


def hidden_failure(missing: OSError) -> BaseException | None:
    """Return the outage that a driver reported as a missing file, or None if it is missing."""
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
    """Return the error to end the job with, or None if `error` is not a failure of storage.

    A refusal becomes an InputError. Any other failure may pass, and becomes a TemporaryError.
    """
    failure = _storage_failure(error)
    if failure is None:
        return None
    text = str(failure) or type(failure).__name__
    if _is_refusal(failure):
        # S3 also answers 403 for a key that is absent, to a caller who may not list.
        if isinstance(failure, PermissionError) and _network_error(failure) is not None:
            text += " (on S3, s3:ListBucket is needed too)"
        return InputError(f"{text}; check the path, its permissions and the credentials")
    if getattr(failure, "errno", None) in _DISK_FULL:
        remedy = "free some space or change --scratch"
    else:
        remedy = "wait until the store is reachable"
    return TemporaryError(f"{text}; {remedy}, then run the same command to resume")


def _storage_failure(error: BaseException) -> BaseException | None:
    """Return the error that best says how the storage failed, or None if it did not."""
    if isinstance(error, FileNotFoundError):
        return hidden_failure(error) or error
    if isinstance(error, OSError):
        return error
    return _network_error(error)


def _is_refusal(error: BaseException) -> bool:
    """Return whether the path, its permissions or the credentials are at fault."""
    kind = type(error).__name__
    return (
        isinstance(error, PermissionError | FileExistsError)
        or getattr(error, "errno", None) in _USER_ERRORS
        or _status(error) in (400, 401, 403)
        or any(word in kind for word in ("Credentials", "Validation", "Authentication"))
        or "bucket does not exist" in str(error)
        or str(error).startswith("Forbidden: ")  # how gcsfs reports status 403
    )
