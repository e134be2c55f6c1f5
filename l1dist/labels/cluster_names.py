"""The form in which people name the clusters of a result."""

from dataclasses import dataclass, field
from typing import Any

from l1dist.errors import InputError
from l1dist.io.table_reader import Table, open_table, quoted
from l1dist.labels.label_cells import cleaned, whole_number


@dataclass(frozen=True)
class ClusterNames:
    """What a form says about each cluster. The dictionaries' keys are the clusters' numbers."""

    names: dict[int, str]  # only of the clusters that were given one
    sizes: dict[int, int]  # empty if the form has no such column
    places: dict[int, str]  # the file and the line, for messages
    level: int | None  # of the hierarchy, if the form says which
    examples: dict[int, list[str]] = field(default_factory=dict)  # texts, or else ids


@dataclass(frozen=True)
class _ClusterLine:
    """The cells of one line of the form. Those of a column that it lacks are empty."""

    place: str
    cluster: str
    name: str
    size: str = ""
    level: str = ""
    examples: str = ""


def read_cluster_names(name: str, held: Any = None) -> ClusterNames:
    """Read the form at the path `name`, or `held`: a frame, or a dictionary of names by cluster."""
    if isinstance(held, dict) and "cluster" not in held:
        held = {"cluster": list(held), "name": list(held.values())}
    names: dict[int, str] = {}
    sizes = {}
    places = {}
    examples = {}
    levels = set()
    for line in _read_lines(open_table(name, ["cluster", "name"], held=held)):
        cluster = _number(line.cluster, line.place)
        places[cluster] = line.place
        if line.name:
            first_name = names.setdefault(cluster, line.name)
            if first_name != line.name:
                raise InputError(
                    f"{line.place}: cluster {cluster} is named both {quoted(line.name)} and "
                    f"{quoted(first_name)}; keep one name"
                )
        size = whole_number(line.size)
        if size:
            sizes[cluster] = int(size)
        if line.examples:
            examples[cluster] = line.examples.split(" | ")
        if line.level:
            levels.add(_number(line.level, line.place))
    if len(levels) > 1:
        raise InputError(f"{name} has clusters of {len(levels)} levels; keep those of one")
    level = levels.pop() if levels else None
    return ClusterNames(names, sizes, places, level, examples)


def _read_lines(table: Table) -> list[_ClusterLine]:
    remedy = "export the form with --table classes --for-review"
    positions = {column: table.position(column, remedy) for column in ("cluster", "name")}
    for column in ("size", "level", "examples"):
        position = table.optional(column)
        if position is not None:
            positions[column] = position
    cells = table.read(list(positions.values()))
    texts = [cleaned(table, values) for values in cells.columns]
    return [
        _ClusterLine(table.at(number), **dict(zip(positions, line, strict=True)))
        for number, *line in zip(cells.lines.tolist(), *texts, strict=True)
    ]


def _number(cell: str, place: str) -> int:
    number = whole_number(cell)
    if number is None:
        raise InputError(
            f"{place}: {quoted(cell)} is not the number of a cluster or a level; restore it, and "
            "write only in the column name"
        )
    return int(number)
