"""What each class or cluster is like, for the table `classes` and for the report."""

from dataclasses import dataclass

import numpy as np

from l1dist.covering.greedy import cover, squares_between
from l1dist.store.results import Result
from l1dist.tables import class_quality
from l1dist.tables.columns import Array, Columns, answer_member, take_lines
from l1dist.tables.index import Index, has_index

EXAMPLES = 5
# A class is described from a sample of its rows. All classes share ALL_SAMPLED rows, but each has
# from FEWEST_SAMPLED to MOST_SAMPLED.
ALL_SAMPLED = 60_000
FEWEST_SAMPLED = 20
MOST_SAMPLED = 1_000
# Its examples are chosen among so many rows of that sample.
CANDIDATES = 100


@dataclass(frozen=True)
class Profiles:
    """Each array has one line for each class or cluster."""

    code: Array
    size: Array
    confidence: Array  # the mean over its rows, or NaN if it was not measured
    agreement: Array  # with its held-out labels, or NaN if it was not measured
    confused: Array  # the code of the class that it is most often taken for, or −1
    typical: Array  # rows that are examples of it and differ from each other, padded with −1
    keywords: Array | None  # a list of words for each, if the result has text
    labels: Array | None  # how many were given, if the result says
    quality: Columns  # what an audit or held-out tags show of it, as the table `classes` has it

    def take(self, lines: Array) -> "Profiles":
        """Return the profiles at some positions."""
        return Profiles(
            code=self.code[lines],
            size=self.size[lines],
            confidence=self.confidence[lines],
            agreement=self.agreement[lines],
            confused=self.confused[lines],
            typical=self.typical[lines],
            keywords=None if self.keywords is None else self.keywords[lines],
            labels=None if self.labels is None else self.labels[lines],
            quality=take_lines(self.quality, lines),
        )


def profiles(result: Result, level: int | None = None) -> Profiles:
    """Return the profile of each class, or of each cluster that has rows at `level`."""
    answer = result.read(answer_member(result))
    confidence = result.read("confidence")
    labels = answer if level is None else result.codes(level)
    # The job measured confidence and agreement for its own answer, and for no other level.
    is_measured = np.array_equal(labels, answer)

    # List each pair of a row and one of its labels.
    labels = labels.reshape(result.rows, -1)
    rows = np.nonzero(labels >= 0)[0]
    codes = labels[labels >= 0]
    size = np.bincount(codes, minlength=len(result.summary["sizes"]) if is_measured else 0)

    mean_confidence = np.full(len(size), np.nan)
    agreement = np.full(len(size), np.nan)
    confused = np.full(len(size), -1)
    if is_measured:
        total = np.bincount(codes, confidence[rows], len(size))
        np.divide(total, size, out=mean_confidence, where=size > 0)
        stored = result.stored_table("classes") or {}
        agreement = stored.get("agreement", agreement)
        confused = stored.get("confused", confused)
    label_counts = None
    quality = {}
    if result.job == "label":
        confused = class_quality.confused_with(result)
        label_counts = class_quality.label_counts(result)
        quality = class_quality.quality_columns(result)

    suspects = result.stored_table("suspects")
    if suspects is not None:  # a row whose label is in doubt describes no class
        is_trusted = ~np.isin(rows, suspects["rows"])
        rows = rows[is_trusted]
        codes = codes[is_trusted]
    samples = _samples(rows, codes, size)
    texts = None
    if result.has("text"):
        texts = _split_like(samples, result.pick("text", np.concatenate(samples)))

    every_code = Profiles(
        code=np.arange(len(size)),
        size=size,
        confidence=mean_confidence,
        agreement=agreement,
        confused=confused,
        typical=_examples(result, samples, texts, confidence),
        keywords=None if texts is None else _keywords(texts),
        labels=label_counts,
        quality=quality,
    )
    # A class that has been merged or retired keeps its place in the store, and so does a cluster
    # that has vanished. A class without rows is shown as long as a label or the audit names it.
    is_shown = size > 0
    if label_counts is None:
        is_shown |= result.has("classes")
    else:
        is_shown |= label_counts > 0
    if "recall" in quality:
        is_shown |= ~np.isnan(quality["recall"])
    return every_code.take(np.flatnonzero(is_shown))


def _samples(rows: Array, codes: Array, size: Array) -> list[Array]:
    """Return some rows of each class, in random order."""
    quota = np.clip(ALL_SAMPLED // max(len(size), 1), FEWEST_SAMPLED, MOST_SAMPLED)
    draw = np.random.default_rng(0).random(len(rows))
    # Only about twice the quota of each class is sorted.
    drawn = np.flatnonzero(draw * size[codes] < 2 * quota)
    drawn = drawn[np.lexsort((draw[drawn], codes[drawn]))]
    ends = np.cumsum(np.bincount(codes[drawn], minlength=len(size)))
    return [part[:quota] for part in np.split(rows[drawn], ends[:-1])]


def _split_like(parts: list[Array], values: Array) -> list[Array]:
    """Return `values` cut into pieces of the same lengths as `parts`."""
    ends = np.cumsum([len(part) for part in parts])
    return np.split(values, ends[:-1])


def _keywords(texts: list[Array]) -> Array:
    """Return a list of keywords for each class, given a sample of its texts."""
    from l1dist.tables.keywords import keywords

    found = keywords([part.tolist() for part in texts])
    return np.fromiter(found, object, len(found))


def _examples(
    result: Result, samples: list[Array], texts: list[Array] | None, confidence: Array
) -> Array:
    """Return a line of rows that cover each class, padded with −1.

    Rows are compared by their points, or without an index by their words. Without either, the rows
    of the highest confidence are taken.
    """
    places = [_candidates(confidence[sample]) for sample in samples]
    candidates = [sample[place] for sample, place in zip(samples, places, strict=True)]
    if has_index(result):
        index = Index(result, "examples")
        candidates = [_without_copies(index, rows) for rows in candidates]
        points = index.points(index.node_of[np.concatenate(candidates)])
        matrices = (squares_between(part, part) for part in _split_like(candidates, points))
    elif texts is not None:
        pairs = zip(texts, places, strict=True)
        matrices = (_jaccard_distances(part[place]) for part, place in pairs)
    else:
        candidates = [rows[np.argsort(-confidence[rows], kind="stable")] for rows in candidates]
        # Rows that are all equally far apart are chosen in their order.
        matrices = (1 - np.eye(len(rows)) for rows in candidates)

    typical = np.full((len(candidates), EXAMPLES), -1)
    for line, rows, matrix in zip(typical, candidates, matrices, strict=True):
        if len(rows):
            chosen = cover(matrix, EXAMPLES)
            line[: len(chosen)] = rows[chosen]
    return typical


def _candidates(confidence: Array) -> Array:
    """Return positions in a sample, without its least confident third, which may not belong."""
    doubtful = len(confidence) // 3 if len(confidence) > 2 * EXAMPLES else 0
    confident = np.argsort(confidence, kind="stable")[doubtful:]
    return np.sort(confident)[:CANDIDATES]


def _without_copies(index: Index, rows: Array) -> Array:
    _, first = np.unique(index.node_of[rows], return_index=True)
    return rows[first]


def _jaccard_distances(texts: Array) -> Array:
    """Return, for each two texts, the share of their words that they do not have in common."""
    from l1dist.tables.keywords import words

    sets = [words(text) for text in texts.tolist()]
    return np.array([[len(a ^ b) / max(len(a | b), 1) for b in sets] for a in sets])
