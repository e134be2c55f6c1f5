"""The rows that a report holds: those that it lists, labelled ones, and a sample of the rest."""

from dataclasses import dataclass

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, answer_member
from l1dist.tables.kinds.suspects import suspects
from l1dist.tables.profiles import profiles
from l1dist.tables.stored_labels import StoredLabels

MOST_ROWS, MOST_LABELLED, MOST_LISTED = 25_000, 5_000, 500
DESCRIBED_CLASSES, TYPICAL_ROWS = 1_000, 3
# A small class is sampled more densely, so that about this many of its rows are held.
CLASS_ROWS = 60


@dataclass(frozen=True)
class Selection:
    rows: Array  # ascending
    lists: dict[str, Columns]  # the first lines of each, with their `rows`
    totals: dict[str, int]
    classes: Columns  # their profiles: least agreement first, and then the largest


def select(result: Result) -> Selection:
    figures = profiles(result)
    order = np.lexsort((-figures["size"], figures["agreement"]))
    classes = {name: values[order] for name, values in figures.items()}
    classes["typical"] = classes["typical"][:DESCRIBED_CLASSES, :TYPICAL_ROWS]
    given = StoredLabels.of(result)
    labelled = np.zeros(0, int) if given is None else given.rows
    whole = _lists(result, labelled)
    lists = {name: {k: v[:MOST_LISTED] for k, v in table.items()} for name, table in whole.items()}
    needed = [classes["typical"][classes["typical"] >= 0], *(t["rows"] for t in lists.values())]
    rows = _sample(result, np.concatenate(needed), labelled)
    return Selection(rows, lists, {name: len(t["rows"]) for name, t in whole.items()}, classes)


def _lists(result: Result, labelled: Array) -> dict[str, Columns]:
    stored = {name: result.stored_table(name) for name in ("suspects", "next", "novel", "changed")}
    lists = {name: table for name, table in stored.items() if table is not None}
    if "suspects" in lists:
        lists["suspects"] = suspects(result)
    if novel := lists.get("novel"):  # a few rows of each group, and then more
        order = np.argsort(novel["group"], kind="stable")
        group = novel["group"][order]
        turn = (np.arange(len(group)) - np.searchsorted(group, group)) // TYPICAL_ROWS
        order = order[np.argsort(turn, kind="stable")]
        lists["novel"] = {name: values[order] for name, values in novel.items()}
    rows = np.arange(result.rows)
    if result.job != "predict":  # one of each set of copies, and none that means nothing
        nodes, rows = np.unique(node_of := result.graph.node_of, return_index=True)
        rows = rows[(nodes >= 0) & ~np.isin(nodes, node_of[labelled])]
    doubts = {} if result.job == "label" else {"unsure": -result.read("confidence")}
    doubts |= {"unlike": result.read("novelty")} if result.has("novelty") else {}
    for name, doubt in doubts.items():
        lists[name] = {"rows": rows[np.argsort(-doubt[rows], kind="stable")]}
    return lists


def _sample(result: Result, needed: Array, labelled: Array) -> Array:
    if result.rows <= MOST_ROWS:
        return np.arange(result.rows)
    codes = result.read(answer_member(result)).reshape(result.rows, -1) + 1  # 0 is unknown
    size = np.bincount(codes.ravel())
    size[0] = (codes[:, 0] == 0).sum()
    rarest = np.where(codes > 0, size[codes], result.rows).argmin(axis=1)
    codes = codes[np.arange(result.rows), rarest]
    quota = min(CLASS_ROWS, MOST_ROWS / 4 / len(size))
    turn = np.random.default_rng(0).random(result.rows)
    turn *= (size * (MOST_ROWS / result.rows / quota)).clip(max=1)[codes]
    turn[labelled[np.argsort(turn[labelled])[:MOST_LABELLED]]] -= 1
    turn[np.unique(codes, return_index=True)[1]] -= 1
    turn[needed] = -3
    return np.sort(np.argpartition(turn, MOST_ROWS)[:MOST_ROWS])
