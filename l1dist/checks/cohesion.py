"""Whether labelled rows lie together, judged by their nearest labels in a survey.

`own` and `theirs` are two sets of labelled rows, given by their places in the survey.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.evaluation.survey import MUTUAL, NEIGHBOURS, Survey, nearest

Array = np.ndarray

# Rows are far from a class at so many times the squared distance of its own farthest rows.
FAR = 1.2
# The permutation test takes so many shuffles, and has this level of significance.
SHUFFLES = 500
SIGNIFICANT = 0.01
# Rows are outside all classes if, this often, one is farther from a label than a labelled row is.
OUTSIDE = 0.8


@dataclass(frozen=True)
class Cohesion:
    """How often the nearest labels of each class's rows are of that class. Arrays are by class."""

    values: Array  # from 0, as often as by chance, to 1, always
    counts: Array  # of the rows that have a neighbour, if the class has several
    chance: Array  # that a random other label is of the class
    strays: Array  # how many rows have none of their own class near them

    @classmethod
    def of(cls, codes: Array, near: Array, classes: int) -> "Cohesion":
        """Return the cohesion of rows with the classes `codes` and the nearest rows `near`."""
        sizes = np.bincount(codes, minlength=classes)
        # A class of n rows can fill only n − 1 places.
        counted = (near >= 0) & (np.arange(near.shape[1]) < sizes[codes, None] - 1)
        is_same = counted & (codes[near] == codes[:, None])
        same_share = is_same.sum(axis=1) / counted.sum(axis=1).clip(1)
        counts = np.bincount(codes, counted[:, 0], classes)
        chance = (sizes - 1).clip(0) / max(len(codes) - 1, 1)
        above_chance = np.bincount(codes, same_share, classes) / counts.clip(1) - chance
        values = np.where(counts > 0, above_chance / (1 - chance).clip(1e-9), 0)
        return cls(values, counts, chance, np.bincount(codes, same_share == 0, classes))

    @classmethod
    def among(cls, survey: Survey, rows: Array, codes: Array) -> "Cohesion":
        """Return the cohesion of some `rows` alone. `codes` has a class for every labelled row."""
        near = nearest(survey.to_labelled[rows][:, rows], NEIGHBOURS)
        return cls.of(codes[rows], near, int(codes.max()) + 1)

    @property
    def mean(self) -> float:
        """The cohesion of all classes together."""
        weights = self.counts * (1 - self.chance)
        return float(self.values @ weights / max(weights.sum(), 1e-9))

    @property
    def error(self) -> float:
        """The standard error of `mean` where labels fall at random."""
        rows = self.counts.sum()
        chance = self.counts @ self.chance / max(rows, 1)
        places = min(NEIGHBOURS, max(self.counts.max() - 1, 1))
        return MUTUAL * np.sqrt(max(chance, 1e-9) / max((1 - chance) * rows * places, 1e-18))

    def excess(self, code: int) -> float:
        """Return by how many standard errors a class is more cohesive than by chance."""
        chance = self.chance[code]
        count = self.counts[code]
        places = count * min(NEIGHBOURS, count - 1)
        precision = np.sqrt(places * (1 - chance) / max(chance, 1e-9))
        return float(self.values[code] * precision / MUTUAL)

    def shortfall(self, code: int, expected: float) -> float:
        """Return by how many standard errors a class is less cohesive than `expected`."""
        chance = self.chance[code]
        same_share = np.clip(chance + (1 - chance) * expected, 0.1, 0.9)
        variance = same_share * (1 - same_share) / max(self.counts[code], 1e-9)
        error = np.sqrt(variance) / (1 - chance)
        return float((expected - self.values[code]) / error)


def of_pair(survey: Survey, own: Array, theirs: Array) -> Cohesion:
    """Return the cohesion of two sets of rows alone: `theirs` is class 0, and `own` is class 1."""
    codes = np.isin(survey.labelled, own).astype(int)
    return Cohesion.among(survey, np.union1d(own, theirs), codes)


def apart(survey: Survey, own: Array, theirs: Array) -> bool:
    """Return whether the rows `own` show themselves to be another group than `theirs`."""
    if not (len(own) and len(theirs)):
        return False
    pair = of_pair(survey, own, theirs)
    if len(own) > 2 and pair.values[1] > 0.3 and pair.excess(1) > 2.5:
        return True

    # Or they are farther from `theirs` than nearly all of the rows that belong with those.
    D = survey.to_labelled
    to_theirs = D[:, theirs].min(axis=1)
    to_others = D[:, np.setdiff1d(survey.labelled, theirs)].min(axis=1, initial=np.inf)
    nearest_to_theirs = np.setdiff1d(np.flatnonzero(to_theirs < to_others), own)
    usual = to_theirs[np.union1d(nearest_to_theirs, theirs)]
    usual = usual[np.isfinite(usual)]
    if not len(usual):
        return False
    return bool(np.median(to_theirs[own]) > FAR * np.quantile(usual, 0.99))


def beside(survey: Survey, own: Array, theirs: Array) -> bool:
    """Return whether half of the rows `own` have one of `theirs` among their nearest labels.

    The other rows of `own` do not count as near labels.
    """
    if not len(own):
        return False
    others = np.setdiff1d(survey.labelled, own)
    near = nearest(survey.to_labelled[own][:, others], NEIGHBOURS)
    is_theirs = np.isin(others[near], theirs) & (near >= 0)
    return bool(is_theirs.any(axis=1).mean() >= 0.5)


def shifted(survey: Survey, own: Array, theirs: Array) -> bool:
    """Return whether the rows `own` have another mean than `theirs`, by a permutation test.

    In many dimensions, that tells a few rows of a near class better than their neighbours do.
    """
    both = np.append(own, theirs)
    D = survey.to_labelled[both][:, both]
    known = np.isfinite(D)
    D = np.where(known, D, D.max(initial=0, where=known)).astype(float)
    np.fill_diagonal(D, 0)
    contrast = np.append(np.full(len(own), 1 / len(own)), np.full(len(theirs), -1 / len(theirs)))
    shuffled = np.random.default_rng(0).permuted(np.tile(contrast, (SHUFFLES, 1)), axis=1)
    contrasts = np.vstack([contrast, shuffled])
    gaps = -((contrasts @ D) * contrasts).sum(axis=1)  # twice the squared distance of the means
    return bool(np.mean(gaps >= gaps[0] * (1 - 1e-9)) <= SIGNIFICANT)


def outside(survey: Survey, own: Array, others: Array) -> bool:
    """Return whether the rows `own` lie farther from the labelled rows `others` than those do."""
    if len(own) < 3 or not len(others):
        return False
    to_others = survey.to_labelled[:, others].min(axis=1)
    return bool((to_others[own, None] > to_others[others]).mean() > OUTSIDE)
