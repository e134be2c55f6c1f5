"""The topics that came or went since the previous result, which are the report's headline."""

import posixpath
from dataclasses import dataclass, replace

import numpy as np

from l1dist.io.row_names import RowNames
from l1dist.solve.previous import identity
from l1dist.store import files, snapshots
from l1dist.store.results import Result
from l1dist.tables.columns import Array, answer_member
from l1dist.tables.profiles import Profiles, profiles

# A cluster can keep its id while its topic is replaced. That is assumed if it has under this share
# of the rows in common with the other night that a cluster of its size would usually have.
TURNOVER = 0.25
# With fewer rows in common than this to expect, that could be chance.
FEWEST_EXPECTED = 15
# The text that stands for a novel group is cut to this length.
EXAMPLE_LENGTH = 100


@dataclass(frozen=True)
class Topic:
    """A class, a cluster or a novel group that one of two nights has and the other lacks."""

    came: bool  # whether tonight's result is the one that has it
    code: int  # of the class or cluster, or the number of the novel group
    size: int  # its rows on the night that has it
    shared: int | None = None  # how many of those rows both nights have, if that is known
    keeps_code: bool = False  # whether the other night has that code too, mostly for other rows
    keywords: tuple[str, ...] = ()
    is_novel_group: bool = False
    example: str = ""  # a novel group has too few known rows for keywords, and shows one text


@dataclass(frozen=True)
class News:
    """What came and went."""

    topics: list[Topic]  # the largest first
    has_previous: bool  # whether the previous result was still there to be read


def news(result: Result, classes: Profiles) -> News:
    """Return the topics that came or went. Without the previous result, only sizes tell of them."""
    if result.previous is None:
        return News([], has_previous=False)
    now = np.array(result.summary["sizes"], int)
    before = np.array(result.previous.sizes, int)
    now = np.pad(now, (0, max(len(before) - len(now), 0)))
    before = np.pad(before, (0, len(now) - len(before)))

    previous = _previous_result(result)
    added = _only_in(now, before)
    removed = _only_in(before, now)
    if previous is None:
        came = [Topic(True, code, int(now[code])) for code in added]
        went = [Topic(False, code, int(before[code])) for code in removed]
        return News(_largest_first(_described(came, classes) + went), has_previous=False)

    with snapshots.unchanged(previous):
        places = _row_names(result).places_in(previous, "--previous")
        is_shared = places >= 0
        came = _lacking(result, np.flatnonzero(is_shared), added, came=True)
        went = _lacking(previous, places[is_shared], removed, came=False)
        if went:
            went = _described(went, profiles(previous))
    topics = _described(came, classes) + went
    if result.job == "label":
        # A class whose rows have all been replaced is still one topic.
        renewed = {topic.code for topic in came} & {topic.code for topic in went}
        topics = [topic for topic in topics if topic.code not in renewed]
        topics += _arrived_groups(result, is_shared)
    return News(_largest_first(topics), has_previous=True)


def _largest_first(topics: list[Topic]) -> list[Topic]:
    return sorted(topics, key=lambda topic: -topic.size)


def _previous_result(result: Result) -> Result | None:
    """Return the result that this one followed, or None if it was removed or replaced since.

    The two may have been moved together. A report of a local copy asks no object store for it.
    """
    assert result.previous is not None
    recorded = result.settings["previous"]
    paths = [files.join(posixpath.dirname(result.path), posixpath.basename(recorded))]
    if files.is_remote(result.path) or not files.is_remote(recorded):
        paths.append(recorded)
    for path in paths:
        found = Result.find(path)
        if found is None or found.finished >= result.finished:
            continue
        if identity(found) == result.previous.identity:
            return found
    return None


def _row_names(result: Result) -> RowNames:
    ids = result.read("ids") if result.has("ids") else None
    index = result.read("index") if result.has("index") else None
    return RowNames(result.rows, ids, index)


def _only_in(sizes: Array, other_sizes: Array) -> list[int]:
    """Return the codes that have rows by `sizes`, and none by `other_sizes`."""
    return np.flatnonzero((sizes > 0) & (other_sizes == 0)).tolist()


def _lacking(night: Result, shared_rows: Array, absent: list[int], *, came: bool) -> list[Topic]:
    """Return the topics of one night that the other night lacks.

    Those are the codes in `absent`, and those that have far too few of the `shared_rows`.
    """
    sizes = np.array(night.summary["sizes"])
    codes = night.read(answer_member(night))[shared_rows]
    shared = np.bincount(codes[codes >= 0], minlength=len(sizes))
    expected = sizes * len(shared_rows) / night.rows
    is_lacking = (expected >= FEWEST_EXPECTED) & (shared < TURNOVER * expected)
    is_lacking[absent] = True
    return [
        Topic(came, code, int(sizes[code]), int(shared[code]), keeps_code=code not in absent)
        for code in np.flatnonzero(is_lacking).tolist()
    ]


def _described(topics: list[Topic], classes: Profiles) -> list[Topic]:
    """Return the topics with their keywords, if the result has texts."""
    if classes.keywords is None:
        return topics
    by_code = dict(zip(classes.code.tolist(), classes.keywords, strict=True))
    return [replace(topic, keywords=tuple(by_code.get(topic.code, ()))) for topic in topics]


def _arrived_groups(result: Result, is_shared: Array) -> list[Topic]:
    """Return the novel groups of a label job whose typical rows are mostly new tonight."""
    novel = result.stored_table("novel")
    if not novel:
        return []
    topics = []
    for group in np.unique(novel["group"]).tolist():
        lines = np.flatnonzero(novel["group"] == group)
        rows = novel["rows"][lines]
        if is_shared[rows].mean() >= 0.5:
            continue
        text = str(result.pick("text", rows[:1])[0]) if result.has("text") else ""
        size = int(novel["size"][lines[0]])
        example = text if len(text) <= EXAMPLE_LENGTH else f"{text[:EXAMPLE_LENGTH]}…"
        topics.append(Topic(True, group, size, is_novel_group=True, example=example))
    return topics
