"""The rows that a report holds and maps: those that it lists, labelled ones, and a sample."""

from dataclasses import dataclass

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, answer_member, take_lines
from l1dist.tables.kinds.map.anchors import id_hashes
from l1dist.tables.kinds.next import open_rows
from l1dist.tables.kinds.suspects import suspects
from l1dist.tables.profiles import Profiles, profiles
from l1dist.tables.stored_labels import StoredLabels

# A report holds at most so many rows, and prefers so many labelled ones to the others.
MOST_ROWS = 25_000
MOST_LABELLED = 5_000
# A list, such as that of the suspects, is cut to this length.
MOST_LISTED = 500
# So many classes are described, each by so many typical rows.
DESCRIBED_CLASSES = 1_000
TYPICAL_ROWS = 3
# A small class is sampled more densely, so that about this many of its rows are held.
CLASS_ROWS = 60


@dataclass(frozen=True)
class RowList:
    """One of the report's lists of rows."""

    head: Columns  # its first lines, with the column `rows`
    total: int  # how many lines the whole list has


@dataclass(frozen=True)
class Selection:
    """What a report shows of a result."""

    rows: Array  # ascending
    lists: dict[str, RowList]  # by name
    classes: Profiles  # those of least agreement first, and then the largest
    # The clusters of each level of --clusters auto, coarsest first. The result's own level is None.
    levels: list[Profiles | None]


def select(result: Result) -> Selection:
    """Return the same selection every time for the same result."""
    classes = _in_order(profiles(result))
    levels = _levels(result)
    given = StoredLabels.of(result)
    labelled = np.zeros(0, int) if given is None else given.rows

    lists = {}
    needed = []
    for described in filter(None, [classes, *levels]):
        typical = typical_rows(described)
        needed.append(typical[typical >= 0])
    for name, table in _whole_lists(result, labelled).items():
        head = take_lines(table, slice(MOST_LISTED))
        lists[name] = RowList(head, total=len(table["rows"]))
        needed.append(head["rows"])
    rows = _sample(result, np.concatenate(needed), labelled)
    return Selection(rows, lists, classes, levels)


def typical_rows(classes: Profiles) -> Array:
    """Return a line of rows for each class that is described, padded with −1."""
    return classes.typical[:DESCRIBED_CLASSES, :TYPICAL_ROWS]


def _in_order(classes: Profiles) -> Profiles:
    return classes.take(np.lexsort((-classes.size, classes.agreement)))


def _levels(result: Result) -> list[Profiles | None]:
    if not result.has("levels"):
        return []
    labels = result.read("labels")
    levels: list[Profiles | None] = []
    for level, codes in enumerate(result.read("levels").T):
        is_own = np.array_equal(codes, labels)
        levels.append(None if is_own else _in_order(profiles(result, level)))
    return levels


def _whole_lists(result: Result, labelled: Array) -> dict[str, Columns]:
    """Return the lists that the result has, by name, with the most urgent rows first."""
    lists = {}
    for name in ("suspects", "next", "novel", "changed"):
        table = result.stored_table(name)
        if table is not None:
            lists[name] = table
    if "suspects" in lists:
        lists["suspects"] = suspects(result)
    if "next" in lists:
        lists["next"] = open_rows(result)
    if lists.get("novel"):
        lists["novel"] = _groups_in_turn(lists["novel"])

    rows = _distinct_unlabelled(result, labelled)
    if result.job != "label":
        confidence = result.read("confidence")[rows]
        lists["unsure"] = {"rows": rows[np.argsort(confidence, kind="stable")]}
    if result.has("novelty"):
        novelty = result.read("novelty")[rows]
        lists["unlike"] = {"rows": rows[np.argsort(-novelty, kind="stable")]}
    return lists


def _groups_in_turn(novel: Columns) -> Columns:
    """Return the table with a few rows of each group first, then a few more of each, and so on."""
    novel = take_lines(novel, np.argsort(novel["group"], kind="stable"))
    group = novel["group"]
    place_in_group = np.arange(len(group)) - np.searchsorted(group, group)
    return take_lines(novel, np.argsort(place_in_group // TYPICAL_ROWS, kind="stable"))


def _distinct_unlabelled(result: Result, labelled: Array) -> Array:
    """Return one row of each set of copies that is neither blank nor labelled."""
    if result.job == "predict":  # a prediction has no graph to tell its copies
        return np.arange(result.rows)
    node_of = result.graph.node_of
    nodes, first_rows = np.unique(node_of, return_index=True)
    return first_rows[(nodes >= 0) & ~np.isin(nodes, node_of[labelled])]


def _sample(result: Result, needed: Array, labelled: Array) -> Array:
    """Return at most MOST_ROWS rows, in ascending order.

    Each row draws a random key, and the lowest keys win. Keys are lowered for small classes, more
    so for labelled rows and the first row of each class, and most for the `needed` rows.
    """
    if result.rows <= MOST_ROWS:
        return np.arange(result.rows)
    # Codes are shifted by one, so that the unknown rows are class 0.
    codes = result.read(answer_member(result)).reshape(result.rows, -1) + 1
    size = np.bincount(codes.ravel())
    size[0] = (codes[:, 0] == 0).sum()
    # A row with several labels counts for the rarest of them.
    rarest = np.where(codes > 0, size[codes], result.rows).argmin(axis=1)
    codes = codes[np.arange(result.rows), rarest]

    quota = min(CLASS_ROWS, MOST_ROWS / 4 / len(size))
    share_of_quota = size * (MOST_ROWS / result.rows / quota)  # what an even sample would hold
    key = _random_keys(result)
    key *= share_of_quota.clip(max=1)[codes]
    preferred = labelled[np.argsort(key[labelled])[:MOST_LABELLED]]
    key[preferred] -= 1
    _, first_of_class = np.unique(codes, return_index=True)
    key[first_of_class] -= 1
    key[needed] = -3
    return np.sort(np.argpartition(key, MOST_ROWS)[:MOST_ROWS])


def _random_keys(result: Result) -> Array:
    """Return a number from 0 to 1 for each row. Its id decides it, so samples outlast a night."""
    chunks = result.chunks("ids") if result.has("ids") else [np.arange(result.rows)]
    return np.concatenate([id_hashes(ids) for ids in chunks]) / 2.0**64
