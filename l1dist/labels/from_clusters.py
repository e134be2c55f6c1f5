"""Labels from named clusters: the surest rows of each cluster get its name."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from l1dist.errors import InputError, SettingsError
from l1dist.io.row_names import RowNames
from l1dist.labels import made_labels
from l1dist.labels.cluster_names import ClusterNames, read_cluster_names
from l1dist.labels.given import ClassTable, GivenLabels, check_class_count
from l1dist.settings import Settings
from l1dist.store import snapshots
from l1dist.store.results import Result

Array = np.ndarray

# This share of a cluster's rows is sure enough to be labelled.
SURE = 0.75


@dataclass(frozen=True)
class NamedClusters:
    """The result of --from-clusters, and the form of --names."""

    result: Result
    form: ClusterNames
    form_path: str
    clusters: Array  # by row of the result, at the form's level
    confidence: Array  # by row of the result
    places: Array  # for each of the job's rows, its row in the result, or −1

    @classmethod
    def open(
        cls, settings: Settings, held_names: Any, rows: RowNames, table: ClassTable | None
    ) -> "NamedClusters":
        """Open both, and refuse a name for a cluster or of a class that does not exist."""
        if settings.multi_label:
            raise SettingsError(
                "a cluster gives a row one class; remove from_clusters or multi_label"
            )
        result = snapshots.open_result(str(settings.from_clusters), ("cluster",))
        form = read_cluster_names(str(settings.names), held_names)
        form = replace(form, names=classes_of_clusters(form, table, settings))
        with snapshots.unchanged(result):
            clusters = result.codes(form.level)
            confidence = result.read("confidence")
            places = _places_in(result, rows)

        for cluster in form.names:
            if not 0 <= cluster <= clusters.max():
                raise InputError(
                    f"{form.places[cluster]}: {result.path} has no cluster {cluster}; check "
                    "--from-clusters, or export its form again"
                )
        return cls(result, form, str(settings.names), clusters, confidence, places)

    def labels_beside(self, given: GivenLabels | None, seed: int) -> GivenLabels:
        """Return people's labels, with made ones on the surest rows of the named clusters."""
        is_named = np.append(np.isin(self.clusters, list(self.form.names)), False)
        rows = np.flatnonzero(is_named[self.places])

        # Take a few rows of each cluster, so that no small one is missed, and a sample of all.
        order = np.random.default_rng(seed).permutation(len(rows))
        sizes = np.bincount(self.clusters + 1)[1:]
        few_of_each = made_labels.ROWS_PER_CLASS / sizes.clip(1)
        of_each = rows[made_labels.surest(self._clusters_of(rows), order, few_of_each)]
        rows = np.union1d(of_each, rows[order[: made_labels.ROWS]])

        confidence = self.confidence[self.places[rows]]
        rows = rows[made_labels.surest(self._clusters_of(rows), confidence, SURE)]
        clusters, codes = np.unique(self._clusters_of(rows), return_inverse=True)
        names = [self.form.names[cluster] for cluster in clusters.tolist()]
        labels = made_labels.joined(given, rows, codes, names)
        check_class_count(labels.classes, self.form_path, ["type a name beside each cluster"])
        return labels

    def _clusters_of(self, rows: Array) -> Array:
        return self.clusters[self.places[rows]]


def classes_of_clusters(
    form: ClusterNames, table: ClassTable | None, settings: Settings
) -> dict[int, str]:
    """Return the class that each cluster's name counts as. A retired class names no cluster."""
    blank = {*(settings.unlabelled or ()), *(table.retired if table else ())}
    classes = {}
    for cluster, name in form.names.items():
        if name in blank:
            continue
        if table and table.class_of(name) is None:
            raise InputError(
                f"{form.places[cluster]}: {name!r} is not among the classes of "
                f"{settings.classes}; correct it, or add it there"
            )
        classes[cluster] = table.renamed(name) if table else name
    return classes


def _places_in(result: Result, rows: RowNames) -> Array:
    has_ids = result.has("ids")
    if has_ids != (rows.ids is not None) or (not has_ids and result.rows > rows.count):
        raise InputError(
            f"the rows of {result.path} cannot be matched with this job's; use --ids in both jobs, "
            "or the same input and --ids in neither"
        )
    return rows.places_in(result, "--from-clusters")
