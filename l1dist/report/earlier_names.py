"""The names that a report starts from, which its result's clusters were given before."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from l1dist.checks import named_clusters
from l1dist.errors import InputError, some
from l1dist.labels.cluster_names import ClusterNames, read_cluster_names
from l1dist.store import files
from l1dist.store.results import Result

_REMEDY = "give the names of this result's clusters, or write the report without names"


@dataclass(frozen=True)
class EarlierNames:
    """The names in a table, by the numbers of their clusters."""

    level: int | None  # None for the result's own clusters
    names: dict[int, str]
    lost: dict[int, str]  # those of clusters that have gone, or whose number other rows have now


def read_earlier_names(result: Result, names: Any) -> EarlierNames:
    """Return the names in a table, or raise an InputError if they are of other clusters.

    A label job would refuse a table in which a single cluster has changed. A report sets such a
    name aside instead, since the page is where it gets mended.
    """
    if result.job != "cluster":
        raise InputError(
            f"{result.path} was made by a {result.job} job, and names are for the clusters of a "
            "cluster job; write the report without names"
        )
    if isinstance(names, str | os.PathLike):
        source = files.absolute(os.fspath(names))
        form = read_cluster_names(source)
    else:
        source = "names"
        form = read_cluster_names(source, _as_table(names))
    clusters = result.codes(form.level)

    lost = set(form.names) - set(np.unique(clusters[clusters >= 0]).tolist())
    if result.previous is not None:
        lost.update(named_clusters.changed_clusters(form, result, clusters))
    elif lost:
        raise InputError(f"{result.path} has no cluster {some(sorted(lost))}; {_REMEDY}")
    remaining = _without(form, lost)
    if lost and not remaining.names:
        raise InputError(f"none of the clusters in {source} is in {result.path}; {_REMEDY}")
    fault = named_clusters.misfit(remaining, source, result, clusters)
    if fault:
        raise InputError(f"{fault}, so the names are of another result or level; {_REMEDY}")
    lost_names = {cluster: form.names[cluster] for cluster in sorted(lost)}
    return EarlierNames(form.level, remaining.names, lost_names)


def _as_table(names: Any) -> Any:
    """Return a Series, a mapping or a list of names as a dictionary by cluster, or else a frame."""
    import pandas as pd

    if isinstance(names, pd.Series | Mapping):
        return dict(names.items())
    if isinstance(names, list | tuple | np.ndarray):
        return dict(enumerate(names))
    if isinstance(names, pd.DataFrame) and "cluster" not in names and names.index.name == "cluster":
        return names.reset_index()
    return names


def _without(form: ClusterNames, clusters: Collection[int]) -> ClusterNames:
    names = {cluster: name for cluster, name in form.names.items() if cluster not in clusters}
    return replace(form, names=names)
