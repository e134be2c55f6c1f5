"""Cluster or label millions of embeddings with the ℓ1-norm graph method, on Dask.

The names in `__all__` are the whole public interface. They load on first use, which keeps
`l1dist --help` quick.
"""

import importlib
from typing import TYPE_CHECKING, Any

from l1dist.errors import L1DistError

if TYPE_CHECKING:
    from l1dist.api import build_graph, cluster, embed, label, predict, read_graph, run
    from l1dist.estimators import L1LabelPropagation, L1SpectralClustering
    from l1dist.result import load

__all__ = [
    "L1DistError",
    "L1LabelPropagation",
    "L1SpectralClustering",
    "build_graph",
    "cluster",
    "embed",
    "label",
    "load",
    "predict",
    "read_graph",
    "run",
]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'l1dist' has no attribute {name!r}")
    if name.startswith("L1"):
        module = "estimators"
    elif name == "load":
        module = "result"
    else:
        module = "api"
    return getattr(importlib.import_module(f"l1dist.{module}"), name)


def __dir__() -> list[str]:
    return sorted(__all__)
