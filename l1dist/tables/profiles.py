"""What each class or cluster is like: its figures, its keywords, and examples that differ."""

from itertools import islice

import numpy as np

from l1dist.store.results import Result
from l1dist.tables.columns import Array, Columns, answer_member
from l1dist.tables.coverage import cover
from l1dist.tables.index import Index, has_index, squares_between

EXAMPLES = 5
# A class is described from a sample of its rows: all classes share the first number, but each
# has between the other two. Its examples are among the surest of the sample.
ALL_SAMPLED, FEWEST_SAMPLED, MOST_SAMPLED = 60_000, 20, 1_000
CANDIDATES = 100


def profiles(result: Result, level: int | None = None) -> Columns:
    """A line for each class, or for each cluster of a `level`; a vanished cluster has none.

    It has `code`, `size`, `confidence`, `agreement` and `confused`, which are NaN or −1 where they
    were not measured; `typical` rows, padded with −1; and with text, a list of `keywords`.
    """
    answer, confidence = result.read(answer_member(result)), result.read("confidence")
    labels = answer if level is None else result.codes(level)
    is_answer = np.array_equal(labels, answer)
    labels = labels.reshape(result.rows, -1)
    rows, code = np.nonzero(labels >= 0)[0], labels[labels >= 0]
    size = np.bincount(code, minlength=len(result.summary["sizes"]) * is_answer)
    figures = {
        "code": np.arange(len(size)),
        "size": size,
        "confidence": np.full(len(size), np.nan),
        "agreement": np.full(len(size), np.nan),
        "confused": np.full(len(size), -1),
    }
    if is_answer:  # the rest was measured for the result's own labels, and for no other level
        total = np.bincount(code, confidence[rows], len(size))
        np.divide(total, size, out=figures["confidence"], where=size > 0)
        stored = result.stored_table("classes") or {}
        figures |= {name: stored[name] for name in ("agreement", "confused") if name in stored}
    suspects = result.stored_table("suspects")
    if suspects is not None:  # a row whose label is in doubt describes no class
        trusted = ~np.isin(rows, suspects["rows"])
        rows = rows[trusted]
        code = code[trusted]
    samples, texts = _samples(rows, code, size), None
    if result.has("text"):
        from l1dist.tables.keywords import keywords

        texts = _like(samples, result.pick("text", np.concatenate(samples)))
        found = keywords([part.tolist() for part in texts])
        figures["keywords"] = np.fromiter(found, object, len(found))
    figures["typical"] = _examples(result, samples, texts, confidence)
    shown = (size > 0) | result.has("classes")
    return {name: values[: len(size)][shown] for name, values in figures.items()}


def _samples(rows: Array, code: Array, size: Array) -> list[Array]:
    """Some rows of each class, in random order."""
    quota = np.clip(ALL_SAMPLED // max(len(size), 1), FEWEST_SAMPLED, MOST_SAMPLED)
    draw = np.random.default_rng(0).random(len(rows))
    drawn = np.flatnonzero(draw * size[code] < 2 * quota)
    drawn = drawn[np.lexsort((draw[drawn], code[drawn]))]
    ends = np.cumsum(np.bincount(code[drawn], minlength=len(size)))
    return [part[:quota] for part in np.split(rows[drawn], ends[:-1])]


def _like(parts: list[Array], values: Array) -> list[Array]:
    return np.split(values, np.cumsum([len(part) for part in parts])[:-1])


def _examples(
    result: Result, samples: list[Array], texts: list[Array] | None, confidence: Array
) -> Array:
    """Rows that cover each class: by their points, or else their words, or else the surest."""
    places = [_surer(confidence[sample]) for sample in samples]
    rows = [sample[place] for sample, place in zip(samples, places, strict=True)]
    if has_index(result):
        index = Index(result, "examples")
        rows = [part[np.unique(index.node_of[part], return_index=True)[1]] for part in rows]
        points = _like(rows, index.points(index.node_of[np.concatenate(rows)]))
        apart = (squares_between(part, part) for part in points)
    elif texts is not None:
        apart = (_unshared(part[place]) for part, place in zip(texts, places, strict=True))
    else:
        rows = [part[np.argsort(-confidence[part], kind="stable")] for part in rows]
        apart = (1 - np.eye(len(part)) for part in rows)
    typical = np.full((len(rows), EXAMPLES), -1)
    for line, part, squares in zip(typical, rows, apart, strict=True):
        chosen = list(islice(cover(squares), EXAMPLES)) if len(part) else []
        line[: len(chosen)] = part[chosen]
    return typical


def _surer(confidence: Array) -> Array:
    """Places in a sample, without its least sure third, which may not belong."""
    doubtful = len(confidence) // 3 if len(confidence) > 2 * EXAMPLES else 0
    return np.sort(np.argsort(confidence, kind="stable")[doubtful:])[:CANDIDATES]


def _unshared(texts: Array) -> Array:
    """The share of words that each two texts do not have in common."""
    from l1dist.tables.keywords import words

    sets = [words(text) for text in texts.tolist()]
    return np.array([[len(a ^ b) / max(len(a | b), 1) for b in sets] for a in sets])
