"""Sets of tags, as lines of codes padded with −1. Nothing here communicates."""

import numpy as np
from scipy import sparse

from l1dist.linalg.shortlists import Shortlist

Array = np.ndarray


def of_lines(rows: Array, codes: Array) -> tuple[Array, Array]:
    """Where each distinct row first occurs among the ascending `rows`, and its set."""
    _, first, line = np.unique(rows, return_index=True, return_inverse=True)
    place = np.arange(len(rows)) - first[line]
    sets = np.full((len(first), place.max(initial=0) + 1), -1, np.int32)
    sets[line, place] = codes
    return first, sets


def lines(sets: Array) -> tuple[Array, Array]:
    """The set and the code of each tag. An empty set has one line, with −1."""
    at, place = np.nonzero((sets >= 0) | (np.arange(sets.shape[1]) == 0))
    return at, sets[at, place]


def counts(sets: Array, c: int, weights: Array | None = None) -> Array:
    """By tag, the sets that hold it, or the sum of their weights."""
    at, place = np.nonzero(sets >= 0)
    return np.bincount(sets[at, place], None if weights is None else weights[at], c)


def indicators(sets: Array, c: int, at: Array, n: int) -> sparse.csr_array:
    """n × c: how many of the sets `at` each place hold each tag."""
    line, place = np.nonzero(sets >= 0)
    entries = np.ones(len(line), np.float32), (at[line], sets[line, place])
    return sparse.csr_array(entries, shape=(n, c))


def marks(listed: Shortlist, sets: Array) -> Array:
    """The mask of the slots whose tag is in the row's set."""
    mask = np.zeros((len(sets), listed.width), bool)
    for codes in sets.T:
        mask |= listed.holds(codes)
    return mask


def chosen(listed: Shortlist, mask: Array, P: Array, width: int) -> Array:
    """The sets of a mask of slots, likeliest first."""
    order = np.argsort(np.where(mask, -P, 1), axis=1, kind="stable")[:, :width]
    return np.take_along_axis(np.where(mask, listed.classes(len(P)), np.int32(-1)), order, axis=1)


def widened(sets: Array, width: int) -> Array:
    return np.pad(sets, ((0, 0), (0, width - sets.shape[1])), constant_values=-1)


def differ(first: Array, second: Array) -> Array:
    width = max(first.shape[1], second.shape[1])
    return (np.sort(widened(first, width)) != np.sort(widened(second, width))).any(axis=1)
