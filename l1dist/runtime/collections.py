"""Support for the Dask arrays that users give to the estimators."""

import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np


def is_dask_array(X: object) -> bool:
    """Return whether X is a Dask array, without importing Dask."""
    module = sys.modules.get("dask.array")
    return module is not None and isinstance(X, module.Array)


def with_known_shape(X: Any) -> Any:
    """Return the Dask array X, or a copy with the sizes of its chunks if those were unknown."""
    if np.isnan(X.shape).any():
        return X.copy().compute_chunk_sizes()
    return X


def shared_folder() -> str:
    """Return a folder for all workers: Dask's setting `l1dist.scratch`, or the temporary folder."""
    import dask

    configured = dask.config.get("l1dist.scratch", None)
    return os.fspath(configured or tempfile.gettempdir())


def for_each_block(X: Any, rows: int, consume: Callable[[int, np.ndarray], None]) -> None:
    """Call `consume(first_row, block)` on the workers, for each block of `rows` rows of X."""
    import dask

    blocks = X.rechunk((rows, -1)).to_delayed().ravel()
    delayed_consume = dask.delayed(consume, name="save-rows", pure=False)
    calls = [delayed_consume(index * rows, block) for index, block in enumerate(blocks)]
    dask.compute(*calls)
