"""Downloads from the Hugging Face hub, and what their failures mean for a job."""

from collections.abc import Iterator

from huggingface_hub import hf_hub_download
from huggingface_hub.errors import LocalEntryNotFoundError, OfflineModeIsEnabled

from l1dist.errors import InputError, L1DistError, TemporaryError, brief
from l1dist.store import files

_TIMED_OUT = 408
_TOO_MANY_REQUESTS = 429
_SERVER_ERROR = 500


def download(repository: str, revision: str, file_name: str) -> str:
    """Return the path of a file in the hub's local cache, fetching it if it is not there."""
    try:
        return hf_hub_download(repository, file_name, revision=revision)
    except Exception as error:  # the hub passes on the errors of whichever HTTP library it uses
        remedy = (
            f"run `hf download {repository} --revision {revision} --cache-dir FOLDER` on a "
            "machine that has one, copy the folder here, and set HF_HUB_CACHE to it"
        )
        raise explained(error, repository, remedy) from None


def explained(error: Exception, name: str, offline_remedy: str) -> L1DistError:
    """Return the error to raise for a model that did not load. An outage is temporary."""
    causes = list(_causes(error))
    detail = brief(files.redact(str(causes[-1]).strip().partition("\n")[0]))
    offline = f"Without a network, {offline_remedy}"
    if any(map(_is_outage, causes)):
        return TemporaryError(
            f"the model {name} is not in the cache, and the hub did not deliver it ({detail}); "
            f"run the same command again later. {offline}"
        )
    if any(isinstance(cause, OSError) and cause.errno and cause.filename for cause in causes):
        return InputError(
            f"cannot use the files of the model {name} ({detail}); make them readable, or set "
            "HF_HOME to a folder with free space that this user may write to"
        )
    if any(isinstance(cause, LocalEntryNotFoundError | OfflineModeIsEnabled) for cause in causes):
        return InputError(
            f"the model {name} is not in the cache, and cannot be fetched ({detail}); "
            f"check its name. {offline}"
        )
    return InputError(f"cannot load the model {name} ({detail}); check --model. {offline}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield an error, and then each error that led to it."""
    while error is not None:
        yield error
        error = error.__cause__ or error.__context__


def _is_outage(error: BaseException) -> bool:
    if isinstance(error, OfflineModeIsEnabled):
        return False
    status = getattr(getattr(error, "response", None), "status_code", None)
    if status is not None:
        return status in (_TIMED_OUT, _TOO_MANY_REQUESTS) or status >= _SERVER_ERROR
    # httpx and its successor both call a failed connection by this name.
    is_transport = any(kind.__name__ == "TransportError" for kind in type(error).__mro__)
    return is_transport or isinstance(error, ConnectionError | TimeoutError)
