"""The form in which people name the clusters of a result."""

from dataclasses import dataclass, field, replace
from typing import Any

from l1dist.errors import InputError
from l1dist.io.table_reader import Table, open_table, quoted
from l1dist.labels.label_cells import cleaned, whole_number


@dataclass(frozen=True)
class ClusterNames:
    """By cluster: its name if it was given one, its size if the form has that, and its line."""

    names: dict[int, str]
    sizes: dict[int, int]
    places: dict[int, str]
    level: int | None
    examples: dict[int, list[str]] = field(default_factory=dict)  # texts, or else ids


def read_cluster_names(name: str, held: Any = None) -> ClusterNames:
    """`held` is a frame, or a dictionary of names by cluster."""
    if isinstance(held, dict) and "cluster" not in held:
        held = {"cluster": list(held), "name": list(held.values())}
    table = open_table(name, ["cluster", "name"], held=held)
    remedy = "export the form with --table classes --for-review"
    wanted = [table.position("cluster", remedy), table.position("name", remedy)]
    more = table.optional("size"), table.optional("level"), table.optional("examples")
    wanted += [at for at in more if at is not None]
    cells = table.read(wanted)
    columns = {at: cleaned(table, column) for at, column in zip(wanted, cells.columns, strict=True)}
    size, level, examples = ([""] * len(cells.lines) if at is None else columns[at] for at in more)
    found, levels = ClusterNames({}, {}, {}, None), set()
    for at, line in enumerate(cells.lines.tolist()):
        cluster, given = _number(table, line, columns[wanted[0]][at]), columns[wanted[1]][at]
        if given and found.names.setdefault(cluster, given) != given:
            raise InputError(
                f"{table.at(line)}: cluster {cluster} is named both {quoted(given)} and "
                f"{quoted(found.names[cluster])}; keep one name"
            )
        found.places[cluster] = table.at(line)
        if count := whole_number(size[at]):
            found.sizes[cluster] = int(count)
        if examples[at]:
            found.examples[cluster] = examples[at].split(" | ")
        if level[at]:
            levels.add(_number(table, line, level[at]))
    if len(levels) > 1:
        raise InputError(f"{name} has clusters of {len(levels)} levels; keep those of one")
    return replace(found, level=levels.pop() if levels else None)


def _number(table: Table, line: int, cell: str) -> int:
    if (number := whole_number(cell)) is None:
        raise InputError(
            f"{table.at(line)}: {quoted(cell)} is not the number of a cluster or a level; "
            "restore it, and write only in the column name"
        )
    return int(number)
