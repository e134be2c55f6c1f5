"""Dask arrays given to the estimators."""

import os
import sys
import tempfile
from collections.abc import Callable
from typing import Any

import numpy as np

from l1dist.runtime.base import InProcess, Runtime


def is_dask_array(X: object) -> bool:
    return "dask.array" in sys.modules and isinstance(X, sys.modules["dask.array"].Array)


def with_known_shape(X: Any) -> Any:
    return X.copy().compute_chunk_sizes() if np.isnan(X.shape).any() else X


def current_runtime() -> Runtime:
    """The current client's cluster; this process if there is none."""
    from l1dist.runtime.clusters import current_client
    from l1dist.runtime.driver import OnDask

    client = current_client()
    return OnDask(client, "estimator") if client else InProcess()


def shared_folder() -> str:
    """Dask's `l1dist.scratch` setting, which every worker must reach; else a temporary folder."""
    import dask

    return os.fspath(dask.config.get("l1dist.scratch", None) or tempfile.gettempdir())


def for_each_block(X: Any, rows: int, consume: Callable[[int, np.ndarray], None]) -> None:
    """Call `consume(first_row, block)` on the workers, for each run of `rows` rows."""
    import dask

    blocks = X.rechunk((rows, -1)).to_delayed().ravel()
    save = dask.delayed(consume, name="save-rows", pure=False)
    dask.compute(*(save(index * rows, block) for index, block in enumerate(blocks)))
