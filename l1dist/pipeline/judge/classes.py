"""Checks that each class is one: no placeholder, second spelling or list of other classes.

The rows of a real class lie together. Each check stops at what the labelled rows show, and asks
for less proof where a name is suspect.
"""

import shlex
from dataclasses import dataclass

import numpy as np
from scipy.special import pdtrc

from l1dist.errors import some
from l1dist.io.labels import GivenLabels
from l1dist.io.table_reader import quoted
from l1dist.pipeline.inputs import Inputs
from l1dist.pipeline.judge import spellings
from l1dist.pipeline.judge.survey import Survey, nearest

Array = np.ndarray

NEIGHBOURS = 4
# Neighbours come in mutual pairs, which widens a count's spread by this factor.
MUTUAL = 1.4
MOST_EXAMINED = 5
# A placeholder has under this part of the other classes' cohesion, by so many standard errors.
# The first pair is for any class, the others for a suspect name, and one that fills the table.
PLACEHOLDER = {0: (0.15, 5.0), 1: (0.4, 2.0), 2: (0.8, 2.0)}
LOOSE, TIGHT = 0.6, 0.8  # cohesions of the other classes
LARGE = 0.25  # of the labels
FULL = 0.9  # a table with this share of the rows leaves nothing to label
TYPOS = 3  # a slip that is made more often is a habit
FAR = 1.2  # times the squared distance of a class's farthest row


@dataclass(frozen=True)
class Cohesion:
    """By class: how far its rows' nearest labels are its own, from 0 (by chance) to 1."""

    values: Array
    counts: Array  # of the rows that have a neighbour, if the class has several
    chance: Array
    strays: Array  # the rows with none of their own class near them

    @classmethod
    def of(cls, codes: Array, near: Array, classes: int) -> "Cohesion":
        sizes = np.bincount(codes, minlength=classes)
        # A class of n rows can fill only n − 1 places.
        asked = (near >= 0) & (np.arange(near.shape[1]) < sizes[codes, None] - 1)
        hits = (asked & (codes[near] == codes[:, None])).sum(1) / asked.sum(1).clip(1)
        counts = np.bincount(codes, asked[:, 0], classes)
        chance = (sizes - 1).clip(0) / max(len(codes) - 1, 1)
        values = np.bincount(codes, hits, classes) / counts.clip(1) - chance
        values = np.where(counts > 0, values / (1 - chance).clip(1e-9), 0)
        return cls(values, counts, chance, np.bincount(codes, hits == 0, classes))

    @classmethod
    def among(cls, survey: Survey, rows: Array, codes: Array) -> "Cohesion":
        near = nearest(survey.to_labelled[rows][:, rows], NEIGHBOURS)
        return cls.of(codes[rows], near, int(codes.max()) + 1)

    @property
    def mean(self) -> float:
        weights = self.counts * (1 - self.chance)
        return float(self.values @ weights / max(weights.sum(), 1e-9))

    @property
    def error(self) -> float:
        """The standard error of `mean` where labels fall at random."""
        rows, chance = self.counts.sum(), self.counts @ self.chance / max(self.counts.sum(), 1)
        places = min(NEIGHBOURS, max(self.counts.max() - 1, 1))
        return MUTUAL * np.sqrt(max(chance, 1e-9) / max((1 - chance) * rows * places, 1e-18))

    def excess(self, code: int) -> float:
        """By how many standard errors a class is more cohesive than by chance."""
        chance, count = self.chance[code], self.counts[code]
        places = count * min(NEIGHBOURS, count - 1)
        return float(
            self.values[code] * np.sqrt(places * (1 - chance) / max(chance, 1e-9)) / MUTUAL
        )

    def shortfall(self, code: int, expected: float) -> float:
        """By how many standard errors a class is less cohesive than `expected`."""
        chance = self.chance[code]
        hits = np.clip(chance + (1 - chance) * expected, 0.1, 0.9)
        error = np.sqrt(hits * (1 - hits) / max(self.counts[code], 1e-9)) / (1 - chance)
        return float((expected - self.values[code]) / error)


def check(inputs: Inputs, survey: Survey, given: GivenLabels) -> None:
    if inputs.class_table:
        return  # the user has listed them
    checks, names, rows = inputs.checks, given.classes, inputs.rows
    multi = inputs.settings.multi_label
    counts = np.bincount(given.codes[given.codes >= 0], minlength=len(names))

    made = np.zeros(len(given.rows), bool) if given.made is None else given.made
    named = set(np.unique(given.codes[~made]).tolist())  # by people's labels

    def shown(code: int) -> str:
        return f"{quoted(names[code])} ({counts[code]:,})"

    if pairs := [pair for pair in twins(survey, names, counts, multi=multi) if named & set(pair)]:
        checks.fail(
            "spelling",
            f"the labels {some([f'{shown(a)} and {shown(b)}' for a, b in pairs])} differ only in "
            "case or spelling, and their rows do not lie apart; give each class one name",
        )
    if found := sorted(named & set(placeholders(survey, names, counts, rows, multi=multi))):
        checks.fail(
            "placeholder",
            f"the rows labelled {some([shown(code) for code in found])} lie among those of the "
            'other classes, as if that meant "no label"; if it does, leave those labels empty or '
            f"pass {' '.join(f'--unlabelled={shlex.quote(names[code][:80])}' for code in found)}",
        )
    if found := [] if multi else sorted(named & set(joined(survey, names))):
        checks.fail(
            "joined-labels",
            f"the labels {some([shown(code) for code in found])} join other classes, and their "
            "rows lie among those; write one class in each cell, or write a|b and add "
            "--multi-label",
        )


def placeholders(
    survey: Survey, names: list[str], counts: Array, rows: int, *, multi: bool = False
) -> list[int]:
    codes, usable = survey.codes, survey.tags.sum(axis=1) == 1
    sampled = np.bincount(codes[usable], minlength=len(names))
    if np.count_nonzero(sampled) < 3:
        return []  # with no other classes to compare, `chance` decides
    suspect = np.array([spellings.means_missing(name) for name in names], int)
    doubt = np.zeros(len(names))
    if not multi:
        suspect += (counts.sum() >= FULL * rows) & (2 * counts > counts.sum())
        everyone = Cohesion.among(survey, survey.labelled, codes)
        doubt[: len(everyone.values)] = np.sqrt(everyone.counts) * (0.2 - everyone.values).clip(0)
        doubt[counts.argmax()] += 1  # a majority's rows are neighbours by sheer number
    doubt[suspect > 0], doubt[sampled == 0] = np.inf, 0
    return [
        code
        for code in np.argsort(-doubt, kind="stable")[:MOST_EXAMINED].tolist()
        if doubt[code] and _is_placeholder(survey, usable, code, suspect[code], counts)
    ]


def _is_placeholder(survey: Survey, usable: Array, code: int, suspect: int, counts: Array) -> bool:
    codes = survey.codes
    own, others = (np.flatnonzero(usable & side) for side in (codes == code, codes != code))
    rest = Cohesion.among(survey, others, codes)
    if rest.mean < 3 * rest.error:
        return False
    if len(own) <= 2:
        return bool(suspect and rest.mean > LOOSE / 2 and _among(survey, own, others, codes))
    cohesion = Cohesion.among(survey, np.append(own[: len(others)], others), codes)
    # Where it is as large as the others, their rows tell as much as its own.
    short = cohesion.shortfall(code, rest.mean) * np.sqrt(1 + (2 * len(own) > len(others)))
    part, errors = PLACEHOLDER[suspect]
    if cohesion.values[code] > part * rest.mean or short < errors:
        return False
    if counts[code] > LARGE * counts.sum():
        return True
    if suspect:
        return cohesion.excess(code) < 3
    # Wrong labels give every class some strays, and loose classes often have an "other".
    usual = (counts.sum() - counts[code]) / (len(counts) - 1)
    by_chance = pdtrc(counts[code] - 1, 1.5 * usual * rest.strays.sum() / len(others))
    tight = rest.mean > (LOOSE if counts[code] > 1.5 * usual else TIGHT)
    return bool(cohesion.excess(code) < 2.3 and tight and by_chance * len(counts) < 1e-3)


def twins(
    survey: Survey, names: list[str], counts: Array, *, multi: bool = False
) -> list[tuple[int, int]]:
    """Pairs of classes that are one, the rarer first."""
    alike, found = set(spellings.variants(names, only_case=multi)), []
    slips = set(() if multi else spellings.slips(names))
    if len(slips) > max(len(names) / 2, 20):
        slips.clear()  # these names are codes, and close by design
    for pair in sorted(alike | slips):
        rare, usual = sorted(pair, key=lambda code: counts[code])
        own, theirs = _rows(survey, rare), _rows(survey, usual)
        if pair in alike:
            one = not _apart(survey, own, theirs)
        elif not (len(own) and len(theirs)):
            one = False
        elif counts[rare] <= TYPOS and 3 * counts[rare] <= counts[usual]:
            # Two long names are not so close by chance, but `cat` and `bat` are.
            likely = len(names[usual]) > 5 or _beside(survey, own, theirs)
            one = likely and not _apart(survey, own, theirs)
        else:
            one = _mixed(survey, own, theirs)
        if one:
            found.append((rare, usual))
    return found


def joined(survey: Survey, names: list[str]) -> list[int]:
    """Lists of classes whose rows are no group of their own. One or two `a|b` are just names."""
    found = [
        code
        for code, parts in spellings.joins(names)
        if not all(_apart(survey, _rows(survey, code), _rows(survey, part)) for part in parts)
    ]
    return found if len(found) > 2 else [code for code in found if "|" not in names[code]]


def _rows(survey: Survey, code: int) -> Array:
    return survey.tags[:, [code]].nonzero()[0]


def _pair(survey: Survey, own: Array, theirs: Array) -> Cohesion:
    return Cohesion.among(survey, np.union1d(own, theirs), np.isin(survey.labelled, own) * 1)


def _apart(survey: Survey, own: Array, theirs: Array) -> bool:
    """Whether the rows `own` show themselves to be another group than `theirs`."""
    if not (len(own) and len(theirs)):
        return False
    D, pair = survey.to_labelled, _pair(survey, own, theirs)
    if len(own) > 2 and pair.values[1] > 0.3 and pair.excess(1) > 2.5:
        return True
    # Or they are farther from `theirs` than nearly all of the rows that those are nearest to.
    rows = np.setdiff1d(np.arange(len(D)), own)
    reach = D[:, theirs].min(axis=1)
    rivals = D[:, np.setdiff1d(survey.labelled, theirs)].min(axis=1, initial=np.inf)
    home = np.union1d(rows[reach[rows] < rivals[rows]], theirs)
    usual = reach[home][np.isfinite(reach[home])]
    return bool(len(usual) and np.median(reach[own]) > FAR * np.quantile(usual, 0.99))


def _beside(survey: Survey, own: Array, theirs: Array) -> bool:
    """Whether half of the rows `own` have one of `theirs` among their nearest other labels."""
    others = np.setdiff1d(survey.labelled, own)
    near = nearest(survey.to_labelled[own][:, others], NEIGHBOURS)
    return bool(len(own) and (np.isin(others[near], theirs) & (near >= 0)).any(1).mean() >= 0.5)


def _among(survey: Survey, own: Array, others: Array, codes: Array) -> bool:
    """Whether each of the rows `own` lies within the class of its nearest other label."""
    near = nearest(survey.to_labelled[own][:, others], 1)[:, 0]
    if len(own) > 1 and _beside(survey, own[:1], own[1:]):
        return False
    return bool((near >= 0).all()) and not any(
        _apart(survey, own[[at]], others[codes[others] == codes[others[place]]])
        for at, place in enumerate(near)
    )


def _mixed(survey: Survey, own: Array, theirs: Array) -> bool:
    """Whether two sets of rows are one group, which stands apart from the other classes."""
    pair, both = _pair(survey, own, theirs), np.union1d(own, theirs)
    if len(own) < 3 or pair.mean + 2 * pair.error > 0.5 or pair.mean > 2 * pair.error:
        return False
    whole = Cohesion.among(survey, survey.labelled, np.isin(survey.labelled, both) * 1)
    return bool(whole.values[1] > 0.5)
