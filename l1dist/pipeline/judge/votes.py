"""Labels from several sources: Dawid and Skene's model, with one reliability for each source.

A source names the true class with that chance, and else any other. The run's own held-out answer
is one more voter, as in CROWDLAB, so two sources suffice, and they need share no rows.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from l1dist.io.labels import GivenLabels, Votes

Array = np.ndarray

STEPS = 50
FLOOR = 0.05  # of the model's belief that is spread over all classes, since it can be wrong


@dataclass(frozen=True)
class Ballot:
    """A candidate is a row with a class that some source names for it."""

    rows: Array
    codes: Array
    chance: Array  # that the candidate is true
    alone: Array  # the same by the sources alone
    reliability: Array  # by source


def count(votes: Votes, classes: int, held: Mapping[str, Array] | None = None) -> Ballot:
    """`held` is a solve's table of given labels, with the classes numbered as the votes' are."""
    keys, candidate = np.unique(votes.rows.astype(np.int64) * classes + votes.codes, False, True)
    rows, codes = np.divmod(keys, classes)
    row = np.unique(rows, return_inverse=True)[1]
    starts = np.flatnonzero(np.diff(row, prepend=-1))
    shares = np.bincount(votes.codes, minlength=classes) + 1.0
    usual = (shares / shares.sum())[codes]
    belief = usual if held is None else _belief(held, rows, codes, usual, classes)

    def posterior(prior: Array, weights: Array) -> Array:
        evidence = np.bincount(candidate, weights[votes.source])
        top = np.maximum.reduceat(evidence, starts).clip(0)
        named = prior * np.exp(evidence - top[row])
        unnamed = (1 - np.bincount(row, prior)).clip(0) * np.exp(-top)
        return named / (np.bincount(row, named) + unnamed)[row].clip(1e-300)

    lines = np.bincount(votes.source, minlength=len(votes.sources))
    reliability = np.full(len(lines), 0.75)
    for _ in range(STEPS):
        weights = np.log(reliability * max(classes - 1, 1) / (1 - reliability))
        chance, before = posterior(belief, weights), reliability
        reliability = (np.bincount(votes.source, chance[candidate], len(lines)) + 1) / (lines + 2)
        if np.abs(reliability - before).max() < 1e-4:
            break
    return Ballot(rows, codes, chance, posterior(usual, weights), reliability)


def _belief(held: Mapping[str, Array], rows: Array, codes: Array, usual: Array, c: int) -> Array:
    """The chance of each candidate before any vote on its row is seen."""
    line = np.searchsorted(held["rows"], rows).clip(0, len(held["rows"]) - 1)
    guess, given = held["guess"][line], held["given"][line]
    sure = held["confidence"][line].astype(float)
    support = np.where(given == guess, 0, np.minimum(held["support"][line], 1 - sure))
    rest = (1 - sure - support) / np.maximum(c - 1 - (given != guess), 1)
    belief = np.select(
        [codes == guess, codes == given], [sure, support if c > 2 else 1 - sure], rest
    )
    known = (held["rows"][line] == rows) & (guess >= 0)
    return np.where(known, (1 - FLOOR) * belief + FLOOR / c, usual)


def elected(given: GivenLabels, ballot: Ballot) -> GivenLabels:
    """Each row with votes gets its likeliest class, or none if its sources are likely wrong.

    The model has no say in which rows go, or the labels that stay would flatter it.
    """
    order = np.lexsort((-ballot.chance, ballot.rows))
    rows, first = np.unique(ballot.rows[order], return_index=True)
    lines = np.searchsorted(given.rows, rows)
    codes, kept = given.codes.copy(), np.ones(len(given.rows), bool)
    codes[lines] = ballot.codes[order[first]]
    if (poor := np.maximum.reduceat(ballot.alone[order], first) < 0.5).mean() < 0.5:
        kept[lines[poor]] = False
    kept |= ~np.isin(codes, codes[kept])  # no class is lost
    masks = {name: getattr(given, name) for name in ("verified", "reviewed", "made")}
    masks = {name: None if mask is None else mask[kept] for name, mask in masks.items()}
    return replace(given, rows=given.rows[kept], codes=codes[kept], **masks)


def agreeing(given: GivenLabels, votes: Votes) -> Array:
    """By source, the share of its tags that the majority has: its reliability under multi-label."""
    width = len(given.classes) + 1
    cast, won = (part.rows.astype(np.int64) * width + part.codes for part in (votes, given))
    lines = np.bincount(votes.source, minlength=len(votes.sources))
    return np.bincount(votes.source, np.isin(cast, won), len(lines)) / lines.clip(1)


def moved(before: GivenLabels, after: GivenLabels) -> float:
    """The share of the labelled rows that two elections do not give the same label."""
    _, first, second = np.intersect1d(before.rows, after.rows, True, True)
    same = (before.codes[first] == after.codes[second]).sum()
    return 1 - same / max(len(before.rows), len(after.rows))
