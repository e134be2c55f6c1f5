"""The settings of glibc's malloc that workers run with. This module must stay quick to import.

They make malloc reuse freed memory. With Dask's defaults it returns every array to the system.
And each round of a solve has a new thread, whose own arena could not reuse what others freed.
"""

import ctypes
import functools
import platform

TRIM_THRESHOLD = 128 << 20
MMAP_THRESHOLD = 32 << 20
ARENAS = 1

# For a process that is yet to start.
ENVIRONMENT = {
    "MALLOC_TRIM_THRESHOLD_": str(TRIM_THRESHOLD),
    "MALLOC_MMAP_THRESHOLD_": str(MMAP_THRESHOLD),
    "MALLOC_ARENA_MAX": str(ARENAS),
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",  # transparent huge pages, where they are allowed
}
# The parameters of `mallopt`, from <malloc.h>.
M_TRIM_THRESHOLD = -1
M_MMAP_THRESHOLD = -3
M_ARENA_MAX = -8


@functools.cache
def _glibc() -> ctypes.CDLL | None:
    """Return the C library if it is glibc. Others have neither these settings nor the need."""
    name, _ = platform.libc_ver()
    return ctypes.CDLL(None) if name == "glibc" else None


@functools.cache
def configure() -> None:
    """Apply the settings to this running process, all but huge pages, which only its start can."""
    glibc = _glibc()
    if glibc is not None:
        glibc.mallopt(M_TRIM_THRESHOLD, TRIM_THRESHOLD)
        glibc.mallopt(M_MMAP_THRESHOLD, MMAP_THRESHOLD)
        glibc.mallopt(M_ARENA_MAX, ARENAS)


def trim() -> None:
    """Return the memory that this process has freed to the system."""
    glibc = _glibc()
    if glibc is not None:
        glibc.malloc_trim(0)
