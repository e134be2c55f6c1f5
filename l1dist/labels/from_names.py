"""Labels from the classes' names: the rows that lie most surely nearest to a name get its class.

A name is no typical row, so it never becomes one. People's labels move a class away from its name.
"""

import re
from dataclasses import dataclass, replace

import numpy as np

from l1dist.embedding import loading
from l1dist.errors import InputError, some
from l1dist.io import embedded
from l1dist.labels import made_labels
from l1dist.labels.given import ClassTable, GivenLabels
from l1dist.neighbors.space import Space
from l1dist.settings import Settings
from l1dist.store.graphs import StoredGraph
from l1dist.store.model_identity import ModelIdentity

Array = np.ndarray

# This share of the rows that are nearest to a name is sure enough to be labelled.
SURE = 0.2
# A class gets half as many made labels once people have given it this many.
HALVED_AT = 5
# Scores are computed for so few rows at once that they have at most this many values.
BLOCK_VALUES = 1 << 22


@dataclass(frozen=True)
class EmbeddedRows:
    """What is known of how the job's rows were embedded."""

    path: str
    model: ModelIdentity | None
    width: int | None  # None if the graph has no points


def described_by_names(table: ClassTable, given: GivenLabels) -> ClassTable:
    """Return the table with its names for descriptions, if a class has nothing else to go by.

    Names that are only codes, such as `7` or `B2`, describe nothing.
    """
    if table.descriptions or table.vectors is not None:
        return table
    all_have_labels = set(table.names) <= {given.classes[code] for code in np.unique(given.codes)}
    are_codes = not any(re.search(r"[^\W\d_]{2}", name) for name in table.names)
    if all_have_labels or are_codes:
        return table
    return replace(table, descriptions=table.names)


def can_make_labels(table: ClassTable, settings: Settings, rows: EmbeddedRows) -> bool:
    """Return whether the classes can be placed among the rows. Raise if their vectors clash."""
    if settings.multi_label or rows.width is None:
        return False
    if table.vectors is None:
        if not table.descriptions or rows.model is None:
            return False
        _class_vectors(table, rows)  # so that a fault shows before the graph is built
        return True
    if table.vectors.shape[1] != rows.width:
        raise InputError(
            f"{settings.classes} has vectors of {table.vectors.shape[1]:,} dimensions, and the "
            f"rows have {rows.width:,}; embed both with one model"
        )
    own = embedded.provenance(str(settings.classes)) if rows.model else None
    if own and rows.model and not own.model.same_as(rows.model):
        raise InputError(
            f"{settings.classes} was embedded by {own.model.described()}, and the rows by "
            f"{rows.model.described(own.model)}; use one model"
        )
    return True


def make_labels(
    given: GivenLabels,
    table: ClassTable,
    settings: Settings,
    rows: EmbeddedRows,
    graph: StoredGraph,
) -> GivenLabels:
    """Return people's labels with the made ones. Raise if a class is left without any."""
    free = np.setdiff1d(np.flatnonzero(graph.node_of >= 0), given.rows, assume_unique=True)
    drawn = made_labels.draw(free, len(given.classes), settings.seed)
    if len(drawn):
        order = {name: at for at, name in enumerate(table.names)}
        vectors = _class_vectors(table, rows)
        space = Space.from_arrays(graph.geometry().arrays)
        names = space.project(vectors)[[order[name] for name in given.classes]]
        names = (names - space.centre) * space.gain / (space.step or 1)
        given = _with_surest(given, names, drawn, graph, settings.seed)

    bare = np.setdiff1d(range(len(table.names)), given.codes)
    if len(bare):
        raise InputError(
            f"no unlabelled row is left for the classes "
            f"{some([repr(given.classes[code]) for code in bare])}; label one of each, or remove "
            f"them from {settings.classes}"
        )
    return given


def _class_vectors(table: ClassTable, rows: EmbeddedRows) -> Array:
    """Return a vector for each class of the table: its own, or that of its description."""
    if table.vectors is not None:
        return table.vectors
    descriptions = [text.replace("_", " ") for text in table.descriptions or ()]
    assert rows.model is not None
    vectors = loading.encoder_of(rows.model).encode(descriptions).vectors
    unread = [repr(table.names[at]) for at in np.flatnonzero(~vectors.any(axis=1))]
    if unread:
        raise InputError(
            f"the model {rows.model.name} cannot read the classes {some(unread)}; give each a "
            "`description` in the language of the texts"
        )
    return vectors


def _with_surest(
    given: GivenLabels, names: Array, rows: Array, graph: StoredGraph, seed: int
) -> GivenLabels:
    """Return the labels with the surest of `rows` for each class. `names` has their points."""
    c = len(given.classes)
    points = made_labels.points_of(graph, rows)
    centre = points.mean(axis=0)
    names = names - centre

    # The nearest name has the largest (x − centre) · direction + offset.
    directions = names - names.mean(axis=0)
    offsets = -(names**2).sum(axis=1) / 2
    lengths = np.linalg.norm(directions, axis=1, keepdims=True)

    # Each of people's labels turns its class's direction. The name counts as one of them.
    lines = made_labels.draw(np.arange(len(given.rows)), c, seed)
    counts = np.bincount(given.codes[lines], minlength=c)
    if len(lines):
        labelled = _unit(made_labels.points_of(graph, given.rows[lines]) - centre)
        np.add.at(directions, given.codes[lines], lengths.mean() * labelled)
    offsets = (offsets - offsets.mean()) / (1 + counts)

    codes, margin = _nearest(points - centre, _unit(directions) * lengths, offsets)
    sure = made_labels.surest(codes, margin, SURE / (1 + counts / HALVED_AT))
    return made_labels.joined(given, rows[sure], codes[sure], given.classes)


def _nearest(points: Array, directions: Array, offsets: Array) -> tuple[Array, Array]:
    """Return each point's best class, and its lead over the second. Every class gets a point."""
    codes = np.empty(len(points), int)
    margin = np.empty(len(points))
    step = max(1, BLOCK_VALUES // len(directions))
    for start in range(0, len(points), step):
        block = slice(start, start + step)
        scores = points[block] @ directions.T + offsets
        codes[block] = scores.argmax(axis=1)
        best_two = np.partition(scores, -2)[:, -2:]
        margin[block] = best_two[:, 1] - best_two[:, 0]
    for code in np.setdiff1d(np.arange(len(directions)), codes):
        spare = np.flatnonzero(np.bincount(codes)[codes] > 1)
        if len(spare):
            codes[spare[(points[spare] @ directions[code]).argmax()]] = code
    return codes, margin


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)
