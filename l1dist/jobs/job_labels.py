"""The labels of a label job: those that people gave, and those made from clusters or names."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.checks.named_clusters import ClusterNaming
from l1dist.checks.verdicts import Verdicts
from l1dist.errors import InputError
from l1dist.jobs import paths
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.input_rows import InputRows
from l1dist.jobs.sources import InputSource
from l1dist.labels import from_names, made_labels, opening
from l1dist.labels.from_clusters import NamedClusters
from l1dist.labels.from_names import EmbeddedRows
from l1dist.labels.given import GivenLabels
from l1dist.labels.joins import Target
from l1dist.labels.opening import JobLabels, LabelSources
from l1dist.runtime.run import key_of
from l1dist.settings import Settings
from l1dist.solve.previous import identity
from l1dist.store import cache
from l1dist.store.graphs import StoredGraph


def open_labels(
    settings: Settings, rows: InputRows, data: CallerData, verdicts: Verdicts
) -> JobLabels:
    """Read the labels, the audit and the classes, and make the labels of any named clusters."""
    if data.given:
        return JobLabels(data.given, data.given.classes)
    labels = _read(settings, rows, data, verdicts)
    if settings.from_clusters:
        return _with_named_clusters(labels, settings, rows, data, verdicts)
    if settings.answers:  # an annotator's labels are far better than those made from names
        return labels

    table = labels.class_table
    if table and from_names.can_make_labels(table, settings, _embedded(rows.source)):
        # The labels themselves are made once the rows have points.
        return replace(labels, given=made_labels.with_classes(labels.given, table.names))
    if labels.given is None:
        raise InputError(
            f"{settings.classes} can stand in for labels only with a column of vectors, or with "
            "descriptions on an input from `l1dist embed`, and not under --multi-label or on a "
            "graph without its rows; add --labels"
        )
    return labels


def with_made_labels(
    labels: JobLabels, settings: Settings, source: InputSource, graph: StoredGraph
) -> GivenLabels:
    """Return all labels, now that there is a graph. Made ones give way to people's near them."""
    given = labels.given
    assert given is not None
    if given.made is None or not graph.has_points:
        return given
    if labels.class_table and not settings.from_clusters:
        rows = _embedded(source)
        given = from_names.make_labels(given, labels.class_table, settings, rows, graph)
    return made_labels.without_contradicted(given, graph)


@cache.asking_once()
def _read(settings: Settings, rows: InputRows, data: CallerData, verdicts: Verdicts) -> JobLabels:
    named = paths.label_sources(settings, data)
    sources = LabelSources(named["labels"], named["audit"], data.classes)
    with verdicts.judging() as findings:
        target = Target(
            rows.count,
            rows.names.ids,
            rows.source.features,
            own_ids=functools.cache(functools.partial(_possible_ids, rows, data.ids)),
            skip_missing=settings.missing_labels == "warn",
            findings=findings,
        )
        can_embed = rows.source.model is not None and rows.source.width is not None
        return opening.read_labels(settings, sources, target, rows.id_column, can_embed=can_embed)


def _possible_ids(rows: InputRows, held_ids: Any) -> dict[str, np.ndarray]:
    """Return what could be the rows' ids. A Series of ids also shows its frame's index."""
    found = rows.possible_ids()
    index = getattr(held_ids, "index", None)
    if getattr(index, "is_unique", False) and getattr(index, "dtype", None) == np.int64:
        found.setdefault("", np.asarray(index))
    return found


def _with_named_clusters(
    labels: JobLabels, settings: Settings, rows: InputRows, data: CallerData, verdicts: Verdicts
) -> JobLabels:
    named = NamedClusters.open(settings, data.names, rows.names, labels.class_table)
    verdicts.run(ClusterNaming(named, rows.source.features))
    given = named.labels_beside(labels.given, settings.seed)
    form = named.form
    return replace(
        labels,
        given=given,
        classes=labels.classes if labels.class_table else given.classes,
        made_from=key_of(identity(named.result), form.level, sorted(form.names.items())),
    )


def _embedded(source: InputSource) -> EmbeddedRows:
    return EmbeddedRows(source.path, source.model, source.width)
