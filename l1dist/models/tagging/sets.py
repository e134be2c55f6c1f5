"""Sets of tags, as lines of codes padded with −1. Nothing here communicates."""

import numpy as np
from scipy import sparse

from l1dist.linalg.shortlists import Shortlist

Array = np.ndarray


def of_lines(rows: Array, codes: Array) -> tuple[Array, Array]:
    """Return where each distinct row first occurs among the ascending `rows`, and its set."""
    _, first, line = np.unique(rows, return_index=True, return_inverse=True)
    place = np.arange(len(rows)) - first[line]
    sets = np.full((len(first), place.max(initial=0) + 1), -1, np.int32)
    sets[line, place] = codes
    return first, sets


def lines(sets: Array) -> tuple[Array, Array]:
    """Return a line for each tag: the number of its set, and its code. An empty set has −1."""
    at, place = np.nonzero((sets >= 0) | (np.arange(sets.shape[1]) == 0))
    return at, sets[at, place]


def counts(sets: Array, c: int, weights: Array | None = None) -> Array:
    """Return how many of the sets hold each tag, or the sum of their weights."""
    at, place = np.nonzero(sets >= 0)
    return np.bincount(sets[at, place], None if weights is None else weights[at], c)


def indicators(sets: Array, c: int, at: Array, n: int) -> sparse.csr_array:
    """Return an n × c matrix of how many of the sets `at` each of n places hold each tag."""
    line, place = np.nonzero(sets >= 0)
    entries = np.ones(len(line), np.float32), (at[line], sets[line, place])
    return sparse.csr_array(entries, shape=(n, c))


def marks(listed: Shortlist, sets: Array) -> Array:
    """Return the mask of the slots whose tag is in the row's set."""
    mask = np.zeros((len(sets), listed.width), bool)
    for codes in sets.T:
        mask |= listed.holds(codes)
    return mask


def chosen(listed: Shortlist, mask: Array, P: Array, width: int) -> Array:
    """Return the sets that a mask of slots stands for, each with its likeliest tag first."""
    order = np.argsort(np.where(mask, -P, 1), axis=1, kind="stable")[:, :width]
    return np.take_along_axis(np.where(mask, listed.classes(len(P)), np.int32(-1)), order, axis=1)


def widened(sets: Array, width: int) -> Array:
    """Return the sets, padded to `width`."""
    return np.pad(sets, ((0, 0), (0, width - sets.shape[1])), constant_values=-1)


def differ(first: Array, second: Array) -> Array:
    """Return the mask of the rows whose two sets are not the same."""
    width = max(first.shape[1], second.shape[1])
    return (np.sort(widened(first, width)) != np.sort(widened(second, width))).any(axis=1)


def nearest_classes(
    listed: Shortlist, mask: Array, P: Array, has_untagged: bool
) -> tuple[Array, Array]:
    """Return the two classes that novelty measures each row against.

    If some labelled rows have no tag, they form one more class, whose code is the number of tags.
    """
    best = listed.best(P)
    second = listed.second(P, best)
    untagged = ~mask.any(axis=1) & has_untagged
    return np.where(untagged, np.int32(listed.c), best), np.where(untagged, best, second)


def runner_up(listed: Shortlist, mask: Array, P: Array) -> Array:
    """Return the likeliest tag that each row was not given, or −1 if it has them all."""
    return np.where(mask.all(axis=1), np.int32(-1), listed.best(np.where(mask, -1, P)))
