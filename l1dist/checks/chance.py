"""The check that labels have anything to do with their rows."""

from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress

import numpy as np

from l1dist.checks import reviews
from l1dist.checks.check import Check
from l1dist.errors import RejectedError
from l1dist.evaluation.survey import MUTUAL, NEIGHBOURS, Survey, nearest
from l1dist.io.table_reader import quoted
from l1dist.labels import spellings
from l1dist.labels.given import GivenLabels

Array = np.ndarray

# Cohen's κ of labels that are merely hard, as for sentiment. A stop must rule that out.
HARD = 0.25
SLIGHT = 0.05  # a κ under this is chance, however many labels show it
FEWEST = 40  # labels; fewer show nothing


@dataclass(frozen=True)
class HeldOutLabels:
    """The labels of a job, once its solve has tried to tell each from the others."""

    survey: Survey
    table: Mapping[str, Array]  # the solve's table of given labels
    classes: list[str]  # of the result
    multi_label: bool
    given: GivenLabels | None = None  # those of its rows that a run chose have no say


@dataclass(frozen=True)
class _Matches:
    """How often two labellings agree."""

    seen: float
    expected: float  # by chance
    count: int  # of the rows that show it


def no_better_than_chance(labels: HeldOutLabels) -> str | None:
    """Return a message if neither the model nor the nearest labels can tell a row's label."""
    held = labels.table
    names = labels.classes
    chosen = reviews.chosen_rows(labels.given) if labels.given else np.zeros(0, int)
    survey = reviews.without(labels.survey, chosen)
    if not len(survey.labelled):
        return None

    near = _by_neighbours(survey)
    if labels.multi_label:
        shown = near
    else:
        was_held = (held["guess"] >= 0) & ~np.isin(held["rows"], chosen)
        # The nearest labels have a say too, since a few hard labels can mislead a model.
        pairs = near.count * NEIGHBOURS / MUTUAL**2
        if not was_held.any() or not is_chance(near.seen, near.expected, pairs, hard=1):
            return None
        shown = _by_model(held["given"][was_held], held["guess"][was_held], len(names))
    if not is_chance(shown.seen, shown.expected, shown.count):
        return None

    missing = [quoted(name) for name in compress(names, spellings.missing(names))]
    hint = f'; if {missing[0]} means "no label", name it with --unlabelled' if missing else ""
    return (
        f"not published: {shown.count:,} held-out labels agree no better than chance "
        f"({shown.seen:.0%}, against {shown.expected:.0%}); check that labels and rows line up: "
        f"ids counted from 1, --ids, --id-column, or rows that were sorted since{hint}"
    )


def is_chance(seen: float, expected: float, count: float, hard: float = HARD) -> bool:
    """Return whether the agreement seen is like chance, and surely under a κ of `hard`."""
    if count < FEWEST or not 0 < expected < 1:
        return False
    odds = expected / (1 - expected)
    kappa = (seen - expected) / (1 - expected)
    error = np.sqrt(odds / count)
    is_enough = count >= 100 or error < hard / 5
    is_like_chance = kappa < max(3 * error, min(SLIGHT, odds))
    is_under_hard = kappa < hard - 2.5 * error
    return bool(is_enough and is_like_chance and is_under_hard)


def _by_model(given: Array, guess: Array, classes: int) -> _Matches:
    """Return how often the model's held-out answers are the given labels."""
    given_shares = np.bincount(given, minlength=classes) / len(given)
    guess_shares = np.bincount(guess, minlength=classes) / len(guess)
    return _Matches((given == guess).mean(), float(given_shares @ guess_shares), len(given))


def _by_neighbours(survey: Survey) -> _Matches:
    """Return how often a labelled row shares a class with its nearest labelled rows."""
    near = nearest(survey.to_labelled[: len(survey.labelled)], NEIGHBOURS)
    rows, ranks = np.nonzero(near >= 0)
    if not len(rows):
        return _Matches(0, 0, 0)
    neighbours = near[rows, ranks]

    def share_a_class(some: Array, others: Array) -> float:
        in_common = (survey.tags[some] * survey.tags[others]).sum(axis=1)
        return (in_common > 0).mean()

    at_random = np.random.default_rng(0).integers(len(rows), size=(2, 100_000))
    first = rows[at_random[0]]
    second = neighbours[at_random[1]]
    is_pair = first != second
    expected = share_a_class(first[is_pair], second[is_pair])
    return _Matches(share_a_class(rows, neighbours), expected, len(np.unique(rows)))


CHECKS = (Check("chance", HeldOutLabels, no_better_than_chance, RejectedError),)
