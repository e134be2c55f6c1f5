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
FEWEST = 40


@dataclass(frozen=True)
class HeldOutLabels:
    """The labels of a job, once its solve has tried to tell each from the others."""

    survey: Survey
    table: Mapping[str, Array]  # the solve's table of given labels
    classes: list[str]  # of the result
    multi_label: bool
    given: GivenLabels | None = None  # those of its rows that a run chose have no say


def no_better_than_chance(labels: HeldOutLabels) -> str | None:
    held = labels.table
    names = labels.classes
    chosen = reviews.chosen_rows(labels.given) if labels.given else np.zeros(0, int)
    survey = reviews.without(labels.survey, chosen)
    if not len(survey.labelled):
        return None
    tried = (held["guess"] >= 0) & ~np.isin(held["rows"], chosen)
    given, guess = held["given"][tried], held["guess"][tried]
    seen, expected, count = _by_neighbours(survey)
    if labels.multi_label:
        blind = is_chance(seen, expected, count)
    elif tried.any():
        shares = [np.bincount(codes, minlength=len(names)) / len(codes) for codes in (given, guess)]
        # The nearest labels have a say too, since a few hard labels can mislead a model.
        unrelated = is_chance(seen, expected, count * NEIGHBOURS / MUTUAL**2, hard=1)
        seen, expected, count = (given == guess).mean(), float(shares[0] @ shares[1]), len(given)
        blind = unrelated and is_chance(seen, expected, count)
    else:
        blind = False
    if not blind:
        return None
    missing = [quoted(name) for name in compress(names, spellings.missing(names))]
    hint = f'; if {missing[0]} means "no label", name it with --unlabelled' if missing else ""
    return (
        f"not published: {count:,} held-out labels agree no better than chance ({seen:.0%}, "
        f"against {expected:.0%}); check that labels and rows line up: ids counted from 1, "
        f"--ids, --id-column, or rows that were sorted since{hint}"
    )


def is_chance(seen: float, expected: float, count: float, hard: float = HARD) -> bool:
    """Whether an agreement is like chance, and surely under a κ of `hard`."""
    if count < FEWEST or not 0 < expected < 1:
        return False
    odds = expected / (1 - expected)
    kappa, error = (seen - expected) / (1 - expected), np.sqrt(odds / count)
    enough = count >= 100 or error < hard / 5
    return bool(enough and kappa < min(max(3 * error, min(SLIGHT, odds)), hard - 2.5 * error))


def _by_neighbours(survey: Survey) -> tuple[float, float, int]:
    """How often near rows share a label, how often any two do, and how many rows tell."""
    count = len(survey.labelled)
    near = nearest(survey.to_labelled[:count], NEIGHBOURS)
    rows, ranks = np.nonzero(near >= 0)
    if not len(rows):
        return 0, 0, 0
    tags, near = survey.tags, near[rows, ranks]
    any_rows = np.random.default_rng(0).integers(len(rows), size=(2, 100_000))
    first, second = rows[any_rows[0]], near[any_rows[1]]
    pairs = (rows, near), (first[first != second], second[first != second])
    seen, expected = (((tags[a] * tags[b]).sum(axis=1) > 0).mean() for a, b in pairs)
    return seen, expected, len(np.unique(rows))


CHECKS = (Check("chance", HeldOutLabels, no_better_than_chance, RejectedError),)
