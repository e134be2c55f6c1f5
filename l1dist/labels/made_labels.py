"""Labels that nobody gave: the surest rows of each named cluster, or of each class's name.

A name is no typical row, so it never becomes one. People's labels come first: they move a class
away from its name, and silence the made labels around them that disagree.
"""

from dataclasses import replace

import numpy as np

from l1dist.checks import named_clusters
from l1dist.errors import InputError, SettingsError, some
from l1dist.io import embedded, encoder
from l1dist.io.features import Features
from l1dist.jobs import reruns
from l1dist.jobs.inputs import Held, Inputs
from l1dist.labels.cluster_names import read_cluster_names
from l1dist.labels.given import ClassTable, GivenLabels, check_class_count, in_order
from l1dist.neighbors.space import Space
from l1dist.runtime.run import key_of
from l1dist.store import snapshots
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Result

Array = np.ndarray

# Labels are made among so many rows, drawn at random, and at least so many for each class.
ROWS, ROWS_PER_CLASS = 20_000, 20
# This share of a cluster's rows, or of those nearest to a name, is sure enough to be labelled.
SURE_OF_CLUSTER, SURE_OF_NAME = 0.75, 0.2
BLOCK_VALUES = 1 << 22
# A class gets half as many made labels once people have given it this many.
HALVED_AT = 5
# A given label silences those of other classes among this many nearest made labels.
SILENCED = 10

_NONE = GivenLabels(np.zeros(0, np.int32), np.zeros(0, np.int32), [])


def prepare(inputs: Inputs, held: Held) -> None:
    """Before the graph: check all that can be checked, and make the labels of named clusters."""
    settings, table = inputs.settings, inputs.class_table
    if settings.from_clusters:
        _from_clusters(inputs, held)
    elif table and _by_name(inputs):
        inputs.given = _joined(inputs.given or _NONE, _NONE.rows, _NONE.codes, table.names)
    elif inputs.given is None:
        raise InputError(
            f"{settings.classes} can stand in for labels only with a column of vectors, or with "
            "descriptions on an input from `l1dist embed`, and not under --multi-label or on a "
            "graph without its rows; add --labels"
        )


def complete(inputs: Inputs, graph: StoredGraph) -> None:
    """Once there are points: make the labels of names, and let people's labels come first."""
    given, table = inputs.given, inputs.class_table
    if given is None or given.made is None or not graph.has_points:
        return
    if table and not inputs.settings.from_clusters:
        given = _from_names(inputs, graph, given, table)
        if bare := [
            repr(given.classes[k]) for k in np.setdiff1d(range(len(table.names)), given.codes)
        ]:
            raise InputError(
                f"no unlabelled row is left for the classes {some(bare)}; label one of each, or "
                f"remove them from {inputs.settings.classes}"
            )
    inputs.given = _silenced(given, graph)


def _embedding(inputs: Inputs) -> tuple[str | None, int | None]:
    """The model that embedded the rows, if that is known, and their width, if they have points."""
    source = inputs.source
    if isinstance(source, Result):
        record = source.record["features"] if source.graph.has_points else None
        return (record.get("model"), record["shape"][1]) if record else (None, None)
    return getattr(source, "model", None), getattr(source, "shape", (0, None))[1]


def _by_name(inputs: Inputs) -> bool:
    table, path, (model, width) = inputs.class_table, inputs.settings.classes, _embedding(inputs)
    assert table is not None
    if inputs.settings.multi_label or width is None:
        return False
    if table.vectors is None:
        if usable := bool(table.descriptions and model):
            encoder.require()
        return usable
    if table.vectors.shape[1] != width:
        raise InputError(
            f"{path} has vectors of {table.vectors.shape[1]:,} dimensions, and the rows have "
            f"{width:,}; embed both with one model"
        )
    if model and (own := embedded.record(str(path))) and own.model != model:
        raise InputError(
            f"{path} was embedded by the model {own.model}, and the rows by {model}; use one model"
        )
    return True


def _name_vectors(inputs: Inputs, table: ClassTable) -> Array:
    if table.vectors is not None:
        return table.vectors
    model = str(_embedding(inputs)[0])
    found = encoder.encode(model, [text.replace("_", " ") for text in table.descriptions or ()])
    rows = embedded.record(inputs.source.path)
    if rows and not encoder.same_model(rows.probe, found.probe):
        raise InputError(
            f"the model {model} has changed since it embedded {inputs.source.path}; restore it, or "
            "embed the texts again"
        )
    return found.vectors


def _from_names(
    inputs: Inputs, graph: StoredGraph, given: GivenLabels, table: ClassTable
) -> GivenLabels:
    space, c = Space.from_arrays(graph.geometry().arrays), len(given.classes)
    free = np.setdiff1d(np.flatnonzero(graph.node_of >= 0), given.rows, assume_unique=True)
    rows = _drawn(free, c, inputs.settings.seed)
    if not len(rows):
        return given
    points = _points(graph, rows)
    centre = points.mean(axis=0)
    order = {name: at for at, name in enumerate(table.names)}
    names = space.project(_name_vectors(inputs, table))[[order[name] for name in given.classes]]
    names = (names - space.centre) * space.gain / (space.step or 1) - centre
    # The nearest name has the largest (x − centre) · towards + head start.
    towards, head_start = names - names.mean(axis=0), -(names**2).sum(axis=1) / 2
    length = np.linalg.norm(towards, axis=1, keepdims=True)
    lines = _drawn(np.arange(len(given.rows)), c, inputs.settings.seed)
    counts = np.bincount(given.codes[lines], minlength=c)
    if len(lines):  # a name counts as one labelled row
        labelled = _unit(_points(graph, given.rows[lines]) - centre)
        np.add.at(towards, given.codes[lines], length.mean() * labelled)
    head_start = (head_start - head_start.mean()) / (1 + counts)
    codes, margin = _nearest(points - centre, _unit(towards) * length, head_start)
    share = SURE_OF_NAME / (1 + counts / HALVED_AT)
    sure = _surest(codes, margin, share)
    return _joined(given, rows[sure], codes[sure], given.classes)


def _nearest(points: Array, towards: Array, head_start: Array) -> tuple[Array, Array]:
    """Each point's best class, and its lead over the second. Each class gets a point."""
    codes, margin = np.empty(len(points), int), np.empty(len(points))
    for start in range(0, len(points), step := max(1, BLOCK_VALUES // len(towards))):
        scores, run = (
            points[start : start + step] @ towards.T + head_start,
            slice(start, start + step),
        )
        codes[run], margin[run] = (
            scores.argmax(axis=1),
            np.diff(np.partition(scores, -2)[:, -2:])[:, 0],
        )
    for code in np.setdiff1d(np.arange(len(towards)), codes):
        spare = np.flatnonzero(np.bincount(codes)[codes] > 1)
        if len(spare):
            codes[spare[(points[spare] @ towards[code]).argmax()]] = code
    return codes, margin


def _unit(vectors: Array) -> Array:
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(1e-30)


def _surest(groups: Array, merit: Array, share: Array | float) -> Array:
    """The positions of the best `share` of each group, and at least one."""
    order = np.lexsort((-merit, groups))
    counts = np.bincount(groups, minlength=np.size(share))
    rank = np.arange(len(order)) - (counts.cumsum() - counts)[groups[order]]
    return np.sort(order[rank < (counts * share)[groups[order]]])


def _drawn(rows: Array, classes: int, seed: int) -> Array:
    count = min(len(rows), max(ROWS, ROWS_PER_CLASS * classes))
    return np.sort(np.random.default_rng(seed).choice(rows, count, replace=False))


def _points(graph: StoredGraph, rows: Array) -> Array:
    return graph.take("points", "points", graph.node_of[rows].clip(0)).astype(np.float32)


def _from_clusters(inputs: Inputs, held: Held) -> None:
    settings, table = inputs.settings, inputs.class_table
    if settings.multi_label:
        raise SettingsError("a cluster gives a row one class; remove from_clusters or multi_label")
    result = snapshots.open_result(str(settings.from_clusters), ("cluster",))
    form = read_cluster_names(str(settings.names), held.names)
    with snapshots.unchanged(result):
        clusters, confidence = result.codes(form.level), result.read("confidence")
        there = _same_rows(inputs, result)
    sizes = np.bincount(clusters + 1)[1:]
    for cluster, name in form.names.items():
        if not 0 <= cluster < len(sizes):
            raise InputError(
                f"{form.places[cluster]}: {result.path} has no cluster {cluster}; check "
                "--from-clusters, or export its form again"
            )
        if table and name not in table.names:
            raise InputError(
                f"{form.places[cluster]}: {name!r} is not among the classes of {settings.classes}; "
                "correct it, or add it there"
            )
    unfit = named_clusters.other_clusters(form, str(settings.names), result, clusters)
    inputs.checks.judge("other-clusters", unfit)
    if isinstance(inputs.source, Features):
        moved = named_clusters.moved_rows(inputs.source, result, there, clusters)
        inputs.checks.judge("moved-rows", moved)
    rows = np.flatnonzero(np.append(np.isin(clusters, list(form.names)), False)[there])
    # The first rows of each cluster, so that no small one is missed, and a sample of all.
    order = np.random.default_rng(settings.seed).permutation(len(rows))
    few = ROWS_PER_CLASS / sizes.clip(1)
    rows = np.union1d(rows[_surest(clusters[there[rows]], order, few)], rows[order[:ROWS]])
    rows = rows[_surest(clusters[there[rows]], confidence[there[rows]], SURE_OF_CLUSTER)]
    found, codes = np.unique(clusters[there[rows]], return_inverse=True)
    given = _joined(inputs.given or _NONE, rows, codes, [form.names[k] for k in found.tolist()])
    check_class_count(given.classes, str(settings.names), ["type a name beside each cluster"])
    inputs.given, inputs.classes = given, inputs.classes if table else given.classes
    inputs.made_from = key_of(reruns.identity(result), form.level, sorted(form.names.items()))


def _same_rows(inputs: Inputs, result: Result) -> Array:
    """Each input row's row in `result`, or −1."""
    has_ids = result.has("ids")
    if has_ids != (inputs.ids is not None) or (not has_ids and result.rows > inputs.rows):
        raise InputError(
            f"the rows of {result.path} cannot be matched with this job's; use --ids in both jobs, "
            "or the same input and --ids in neither"
        )
    return inputs.rows_in(result, "--from-clusters")


def _joined(given: GivenLabels, rows: Array, codes: Array, names: list[str]) -> GivenLabels:
    """People's labels, and on other rows the made labels `names[codes]`."""
    classes = in_order({*given.classes, *names})
    place = {name: at for at, name in enumerate(classes)}
    old, new = (np.array([place[n] for n in each], np.int32) for each in (given.classes, names))
    rows, lines = np.unique(np.append(given.rows, rows).astype(np.int32), return_index=True)

    def carried(mask: Array | None) -> Array | None:
        return None if mask is None else np.append(mask, np.zeros(len(codes), bool))[lines]

    return replace(
        given,
        rows=rows,
        codes=np.append(old[given.codes], new[codes])[lines],
        classes=classes,
        verified=carried(given.verified),
        reviewed=carried(given.reviewed),
        votes=given.votes and replace(given.votes, codes=old[given.votes.codes]),
        made=lines >= len(given.rows),
    )


def _silenced(given: GivenLabels, graph: StoredGraph) -> GivenLabels:
    from sklearn.neighbors import NearestNeighbors

    assert given.made is not None
    made, people = np.flatnonzero(given.made), _drawn(np.flatnonzero(~given.made), 0, 0)
    if not len(made) or not len(people):
        return given
    search = NearestNeighbors(n_neighbors=min(SILENCED, len(made)))
    search.fit(_points(graph, given.rows[made]))
    near = made[search.kneighbors(_points(graph, given.rows[people]), return_distance=False)]
    agrees = np.where(given.codes[near] == given.codes[people, None], 1, -1)
    keep = np.bincount(near.ravel(), agrees.ravel(), len(given.rows)) >= 0
    keep |= ~np.isin(given.codes, given.codes[keep])  # no class loses its last labels
    masks = {n: getattr(given, n) for n in ("rows", "codes", "verified", "reviewed", "made")}
    return replace(given, **{n: v[keep] for n, v in masks.items() if v is not None})
