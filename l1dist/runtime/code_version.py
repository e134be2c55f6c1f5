"""Which l1dist a process runs.

This file is sent as text to processes that may have another l1dist, or none, and is run there.
So it imports only the standard library.
"""

import hashlib
import importlib
import importlib.metadata
import pickle
from pathlib import Path
from typing import Any

NOT_INSTALLED = "none"


def running_version() -> str:
    """Return this process's version of l1dist, with a digest of its source.

    The digest tells two checkouts of one version apart. The first answer is kept, because a
    process goes on running the code that it has loaded, even after an upgrade on its disk.
    """
    try:
        package = importlib.import_module("l1dist")
        if "_running_version" not in vars(package):
            number = importlib.metadata.version("l1dist")
            digest = _source_digest(Path(package.__path__[0]))
            vars(package)["_running_version"] = f"{number} (source {digest})"
    except ModuleNotFoundError:
        return NOT_INSTALLED
    return vars(package)["_running_version"]


def _source_digest(folder: Path) -> str:
    digest = hashlib.sha256()
    for path in sorted(folder.rglob("[a-z_]*.py")):
        digest.update(path.read_bytes().replace(b"\r\n", b"\n"))
    return digest.hexdigest()[:8]


def call_if_version_is(version: str, pickled_call: tuple) -> Any:
    """Return the result of a call, or `NotImplemented` if this process runs another l1dist."""
    if running_version() != version:
        return NotImplemented
    function, arguments = _unpickled(pickled_call)
    return function(*arguments)


def _unpickled(value: bytes | tuple) -> Any:
    if isinstance(value, tuple):
        return tuple(_unpickled(part) for part in value)
    return pickle.loads(value)
