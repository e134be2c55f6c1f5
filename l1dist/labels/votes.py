"""Labels from several sources: Dawid and Skene's model, with one reliability for each source.

A source names the true class with that chance, and else any other. The run's own held-out answer
is one more voter, as in CROWDLAB, so two sources suffice, and they need share no rows.

Before any vote, all classes count as equally likely. A source may look for one rare class only, as
a rule does, so the rarity of what it names is no evidence against it.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from l1dist.labels.given import GivenLabels, Votes

Array = np.ndarray

STEPS = 50
USUAL_RELIABILITY = 0.75
# This part of the model's belief is spread over all classes, since the model can be wrong.
FLOOR = 0.05


@dataclass(frozen=True)
class Ballot:
    """The candidates, by ascending row. Each is a row with a class that a source names for it."""

    rows: Array
    codes: Array
    chance: Array  # that the candidate is true
    chance_by_sources: Array  # the same without the model's answer on that row
    reliability: Array  # by source


def first_election(as_read: GivenLabels) -> GivenLabels:
    """Return the labels that the sources alone elect."""
    assert as_read.votes is not None
    ballot = count(as_read.votes, len(as_read.classes))
    return elected(as_read, ballot, heard_model=False)


def second_election(
    as_read: GivenLabels, held_out: Mapping[str, Array], classes: list[str]
) -> tuple[GivenLabels, Array]:
    """Return the labels that the sources and the model elect, and each source's reliability.

    `held_out` is the first solve's table of given labels, whose codes are places in `classes`.
    """
    assert as_read.votes is not None
    own_code = np.full(len(classes) + 1, -1)
    own_code[as_read.places_among(classes)] = np.arange(len(as_read.classes))
    renumbered = {name: own_code[held_out[name]] for name in ("given", "guess")}
    ballot = count(as_read.votes, len(as_read.classes), {**held_out, **renumbered})
    return elected(as_read, ballot, heard_model=True), ballot.reliability


def count(votes: Votes, classes: int, held: Mapping[str, Array] | None = None) -> Ballot:
    """Estimate the sources' reliabilities and the candidates' chances together, by EM.

    `held` is a solve's table of given labels, with the classes numbered as the votes' are.
    """
    keys = votes.rows.astype(np.int64) * classes + votes.codes
    keys, candidate_of_vote = np.unique(keys, return_inverse=True)
    rows, codes = np.divmod(keys, classes)
    _, starts, row = np.unique(rows, return_index=True, return_inverse=True)
    even = np.full(len(rows), 1 / classes)
    belief = even if held is None else _belief(held, rows, codes, classes)

    def posterior(prior: Array, weights: Array) -> Array:
        evidence = np.bincount(candidate_of_vote, weights[votes.source])
        top = np.maximum.reduceat(evidence, starts).clip(0)
        named = prior * np.exp(evidence - top[row])
        unnamed = (1 - np.bincount(row, prior)).clip(0) * np.exp(-top)
        total = np.bincount(row, named) + unnamed
        return named / total[row].clip(1e-300)

    lines = np.bincount(votes.source, minlength=len(votes.sources))
    reliability = np.full(len(lines), USUAL_RELIABILITY)
    for _ in range(STEPS):
        weights = np.log(reliability * max(classes - 1, 1) / (1 - reliability))
        chance = posterior(belief, weights)
        right = np.bincount(votes.source, chance[candidate_of_vote], len(lines))
        before = reliability
        reliability = (right + 2 * USUAL_RELIABILITY) / (lines + 2)
        if np.abs(reliability - before).max() < 1e-4:
            break
    return Ballot(rows, codes, chance, posterior(even, weights), reliability)


def _belief(held: Mapping[str, Array], rows: Array, codes: Array, c: int) -> Array:
    """The chance that the model gave each candidate, while its row's label was held out."""
    line = np.searchsorted(held["rows"], rows).clip(0, len(held["rows"]) - 1)
    guess = held["guess"][line]
    given = held["given"][line]
    of_guess = held["confidence"][line].astype(float)
    of_given = np.where(given == guess, 0, np.minimum(held["support"][line], 1 - of_guess))
    of_other = (1 - of_guess - of_given) / np.maximum(c - 1 - (given != guess), 1)
    if c == 2:
        of_given = 1 - of_guess
    belief = np.select([codes == guess, codes == given], [of_guess, of_given], of_other)
    was_held = (held["rows"][line] == rows) & (guess >= 0)
    return np.where(was_held, (1 - FLOOR) * belief + FLOOR / c, 1 / c)


def elected(given: GivenLabels, ballot: Ballot, *, heard_model: bool) -> GivenLabels:
    """Give each row with votes its likeliest class, or no label if that is probably wrong.

    A vote that no other contests is dropped only once the model has been heard, and doubts it too.
    """
    order = np.lexsort((-ballot.chance, ballot.rows))
    rows, first, candidates = np.unique(ballot.rows[order], return_index=True, return_counts=True)
    winners = order[first]
    lines = np.searchsorted(given.rows, rows)
    codes = given.codes.copy()
    codes[lines] = ballot.codes[winners]

    is_poor = np.maximum.reduceat(ballot.chance_by_sources[order], first) < 0.5
    is_doubted = heard_model & (ballot.chance[winners] < 0.5)
    is_dropped = is_poor & ((candidates > 1) | is_doubted)
    kept = np.ones(len(given.rows), bool)
    if is_dropped.mean() < 0.5:  # or else the sources are all weak, and the solve must weigh them
        kept[lines[is_dropped]] = False
    kept |= ~np.isin(codes, codes[kept])  # no class is lost

    return replace(given, codes=codes).where(kept)


def agreeing(given: GivenLabels, votes: Votes) -> Array:
    """By source, the share of its tags that the majority has: its reliability under multi-label."""
    width = len(given.classes) + 1
    cast = votes.rows.astype(np.int64) * width + votes.codes
    won = given.rows.astype(np.int64) * width + given.codes
    lines = np.bincount(votes.source, minlength=len(votes.sources))
    return np.bincount(votes.source, np.isin(cast, won), len(lines)) / lines.clip(1)


def moved(before: GivenLabels, after: GivenLabels) -> float:
    """The share of the labelled rows that two elections do not give the same label."""
    _, first, second = np.intersect1d(before.rows, after.rows, return_indices=True)
    same = (before.codes[first] == after.codes[second]).sum()
    return 1 - same / max(len(before.rows), len(after.rows))
