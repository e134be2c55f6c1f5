"""Passing large arrays between the workers of one machine as files.

TLS takes ten times the CPU that writing and reading a file takes, and a solve sends hundreds of
megabytes. The files lie in the embedded cluster's private folder, and are deleted once read.
"""

import os
import uuid

import dask
import numpy as np

# The key of Dask's configuration that names the folder. Only an embedded cluster sets it.
FOLDER_KEY = "l1dist.spool"
# A smaller array travels as quickly in the message itself.
LEAST_BYTES = 1 << 17


def put(array: np.ndarray) -> str | None:
    """Save an array for another worker and return its path, or None if it must be sent."""
    folder = dask.config.get(FOLDER_KEY, None)
    if folder is None or array.nbytes < LEAST_BYTES:
        return None
    path = os.path.join(folder, f"{uuid.uuid4().hex}.npy")
    try:
        np.save(path, np.ascontiguousarray(array))
    except OSError:  # a small temporary folder must not stop the job
        return None
    return path


def take(path: str) -> np.ndarray:
    """Return the array that `put` saved, and delete its file."""
    array = np.load(path)
    os.remove(path)
    return array
