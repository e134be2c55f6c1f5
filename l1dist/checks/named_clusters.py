"""Checks that the names of clusters reach the rows that were named."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from l1dist.checks.check import Check
from l1dist.errors import some
from l1dist.io.features import Features
from l1dist.labels.cluster_names import ClusterNames
from l1dist.labels.from_clusters import NamedClusters
from l1dist.labels.joins import locate
from l1dist.labels.label_evidence import agreement, read_some
from l1dist.neighbors.space import Space
from l1dist.store.results import Result

Array = np.ndarray

# Examples are known by so many characters, since the form cuts them.
START = 150
# With no examples to go by, this share of the rows may have gone to other clusters since the form.
DRIFT = 0.1
# This share of the rows may lie in another cluster than they did, as after a few edits.
EDITED = 0.02
FEWEST_ROWS = 100  # that can show that clusters have nothing to do with their rows


@dataclass(frozen=True)
class ClusterNaming:
    """A form that names the clusters of a result, and the rows that would get those names."""

    named: NamedClusters
    features: Features | None  # the job's rows, unless its input is a graph


def other_clusters(naming: ClusterNaming) -> str | None:
    """Return a message if the form is of other clusters than those of the result."""
    named = naming.named
    fault = misfit(named.form, named.form_path, named.result, named.clusters)
    if fault is None:
        return None
    return (
        f"{fault}, so the form is of another result or level; check --from-clusters, or export "
        "its form again"
    )


def misfit(form: ClusterNames, name: str, result: Result, clusters: Array) -> str | None:
    """Return what shows that the form `name` is not of these clusters, if anything does.

    A result that follows another keeps its clusters' numbers, so an earlier night's form fits it
    as long as the form's examples are still in their clusters.
    """
    sizes = np.bincount(clusters + 1)[1:]
    resized = [k for k in form.names if form.sizes.get(k, sizes[k]) != sizes[k]]
    homes = _clusters_of_examples(form, result, clusters)
    strayed = _strayed(homes)
    follows = result.previous is not None
    if resized and (not follows or (not homes and _drift(form, sizes) > DRIFT)):
        return f"the clusters {some(resized)} have other sizes in {name} than in {result.path}"
    if strayed:
        return f"the examples in {name} of the clusters {some(strayed)} lie in other clusters"
    emptied = [k for k in _emptied(form, homes) if k in resized]
    if emptied:
        return (
            f"the examples in {name} of the clusters {some(emptied)} have left the data, and "
            "those numbers may have passed to other topics"
        )
    return None


def changed_clusters(form: ClusterNames, result: Result, clusters: Array) -> list[int]:
    """Return the named clusters whose numbers may have passed to other rows.

    Their examples lie mostly in other clusters, or have all left the data while others remain.
    """
    homes = _clusters_of_examples(form, result, clusters)
    return _strayed(homes) + _emptied(form, homes)


def _emptied(form: ClusterNames, homes: dict[int, list[set[int]]]) -> list[int]:
    """Return the named clusters whose examples are all gone, unless that is true of most."""
    emptied = [k for k in form.names if k in form.examples and k not in homes]
    return emptied if len(emptied) <= len(homes) else []


def _strayed(homes: dict[int, list[set[int]]]) -> list[int]:
    strayed = []
    for cluster, of_examples in homes.items():
        at_home = sum(cluster in holders for holders in of_examples)
        if 2 * at_home < len(of_examples):
            strayed.append(cluster)
    return strayed


def _drift(form: ClusterNames, sizes: Array) -> float:
    """Return the least share of the rows that has changed cluster, judging by the sizes."""
    listed = [k for k in form.sizes if 0 <= k < len(sizes)]
    before = np.array([form.sizes[k] for k in listed])
    now = sizes[listed]
    return float(np.abs(before / max(before.sum(), 1) - now / max(now.sum(), 1)).sum() / 2)


def _clusters_of_examples(
    form: ClusterNames, result: Result, clusters: Array
) -> dict[int, list[set[int]]]:
    """Return, by named cluster, the clusters that hold each of its examples that `result` has."""
    examples = {k: [text[:START].strip() for text in form.examples.get(k, ())] for k in form.names}
    wanted = sorted({example for each in examples.values() for example in each})
    if not wanted:
        return {}
    holders = defaultdict(set)
    if result.has("text"):
        starts = set(wanted)
        texts = (text for chunk in result.chunks("text") for text in chunk.tolist())
        for text, cluster in zip(texts, clusters.tolist(), strict=True):
            if text[:START].strip() in starts:
                holders[text[:START].strip()].add(cluster)
    else:
        ids = result.read("ids") if result.has("ids") else None
        for example, row in zip(wanted, locate(wanted, ids, result.rows), strict=True):
            if row >= 0:
                holders[example].add(int(clusters[row]))
    found = {k: [holders[e] for e in each if e in holders] for k, each in examples.items()}
    return {k: each for k, each in found.items() if each}


def moved_rows(naming: ClusterNaming) -> str | None:
    """Return a message if the input's rows are not those that the result clustered."""
    features = naming.features
    if features is None:
        return None
    result = naming.named.result
    there = naming.named.places
    clusters = naming.named.clusters
    rows = np.flatnonzero(there >= 0)
    rows = rows[clusters[there[rows]] >= 0]
    by_position = not (result.has("ids") or result.has("index"))
    has_same_width = result.input is not None and result.input.width == features.shape[1]
    if len(rows) and by_position and has_same_width and result.graph.has_points:
        moved = _share_moved(features, result, rows, clusters) > EDITED
    else:  # under its id, a row may have been embedded anew
        several = len(rows) >= FEWEST_ROWS and np.ptp(clusters[there[rows]]) > 0
        moved = several and not agreement(features, rows, clusters[there[rows]]).clear
    if not moved:
        return None
    return (
        f"the rows of {features.path} have moved since {result.path} was made, so the names would "
        "reach other rows; use ids that stay with their rows as --ids in both jobs, or check "
        "--from-clusters"
    )


def _share_moved(features: Features, result: Result, rows: Array, clusters: Array) -> float:
    """Return the share of `rows` that are now nearest to what was a row of another cluster."""
    from sklearn.metrics import pairwise_distances_argmin

    graph = result.graph
    chosen, X = read_some(features, rows)
    rows = rows[chosen]
    before = graph.take("points", "points", graph.node_of[rows].clip(0)).astype(float)
    space = Space.from_arrays(graph.geometry().arrays)
    before = before[:, : len(space.centre)]  # without any word coordinates
    now = (space.project(X) - space.centre) * space.gain / (space.step or 1)
    nearest = pairwise_distances_argmin(np.nan_to_num(now), before)
    return float(np.mean(clusters[rows[nearest]] != clusters[rows]))


CHECKS = (
    Check("other-clusters", ClusterNaming, other_clusters),
    Check("moved-rows", ClusterNaming, moved_rows),
)
