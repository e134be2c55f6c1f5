"""Importing this mends three faults of numba's cache, for the kernels that are defined afterwards.

1. A kernel holds code from other files, such as `lanes`, but numba looks only at its own.
2. numba refuses to run without a cache that it can write, as in a read-only container.
3. It lists a file before it writes it, and reuses file names, so after a failed or concurrent write
   the list may name another kernel's code.

The locator is a public hook. The rest needs private ones, so numba's version has an upper bound.
"""

import contextlib
import functools
import hashlib
import inspect
import logging
import pkgutil
import sys
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from numba.core import caching, config

_NUMBA_LOCATORS = ",".join(
    f"{kind}CacheLocator" for kind in ("UserProvided", "InTree", "UserWide", "IPython", "Zip")
)
# The cache locators that numba would try without this module: the user's, or else its own.
_NAMES = config.CACHE_LOCATOR_CLASSES or _NUMBA_LOCATORS
_USUAL = [
    pkgutil.resolve_name(name) if "." in name else getattr(caching, name)
    for name in map(str.strip, _NAMES.split(","))
]

log = logging.getLogger("l1dist")


def _is_numba(value: Any) -> bool:
    return type(value).__module__.startswith("numba.")


def _sources(module: str, found: set[str]) -> set[str]:
    """Return `found` with each module of this package whose compiled code `module` comes to use."""
    for value in list(vars(sys.modules[module]).values()):
        if inspect.ismodule(value) and any(map(_is_numba, list(vars(value).values()))):
            other = value.__name__
        else:
            other = getattr(value, "__module__", module) if _is_numba(value) else module
        if other not in found and other.partition(".")[0] == module.partition(".")[0]:
            found.add(other)
            _sources(other, found)
    return found


class _Locator:
    """Finds the folder that numba would, or else one that may at least be read."""

    @staticmethod
    def from_function(function: Callable, file: str) -> Any:
        usual = (kind.from_function(function, file) for kind in _USUAL)
        found: Any = next(filter(None, usual), None)
        if found is None and Path(file).is_file():
            named = bool(config.CACHE_DIR)
            kind = caching.UserProvidedCacheLocator if named else caching.InTreeCacheLocator
            found = kind(function, file)
        module = function.__module__ or ""
        if not module.startswith("l1dist."):
            return found
        others = _sources(module, {module}) - {module}
        if others:
            # A change in any of those files must make the cached kernel out of date.
            paths = [Path(inspect.getfile(sys.modules[name])) for name in sorted(others)]
            text = b"".join(path.read_bytes() for path in paths)
            stamp = found.get_source_stamp(), hashlib.sha256(text).digest()
            found.get_source_stamp = lambda: stamp
        return found


@functools.cache
def _warn_once() -> None:
    log.warning(
        "compiled kernels cannot be cached, so each process compiles them again; set "
        "NUMBA_CACHE_DIR to a folder that can be written, and run `l1dist warmup`"
    )


@contextlib.contextmanager
def _without_the_cache_if_it_fails(cache: Any) -> Iterator[None]:
    try:
        yield
    except OSError:
        _warn_once()


def _fresh_name(index: Any, number: int) -> str:
    """Return a name for a cache file that no other file has had."""
    return index._data_name_pattern.format(number=uuid.uuid4().int >> 72)


config.CACHE_LOCATOR_CLASSES = f"{__name__}._Locator"
caching.IndexDataCacheFile._data_name = _fresh_name
caching.Cache._guard_against_spurious_io_errors = _without_the_cache_if_it_fails
