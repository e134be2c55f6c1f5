"""Whether labelled rows lie together: by their nearest labels, in a survey."""

from dataclasses import dataclass

import numpy as np

from l1dist.evaluation.survey import MUTUAL, NEIGHBOURS, Survey, nearest

Array = np.ndarray

FAR = 1.2  # times the squared distance of a class's farthest rows
SHUFFLES, SIGNIFICANT = 500, 0.01  # of the permutation test
# Rows are outside all classes if, this often, one is farther from a label than a labelled row is.
OUTSIDE = 0.8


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


def of_pair(survey: Survey, own: Array, theirs: Array) -> Cohesion:
    return Cohesion.among(survey, np.union1d(own, theirs), np.isin(survey.labelled, own) * 1)


def apart(survey: Survey, own: Array, theirs: Array) -> bool:
    """Whether the rows `own` show themselves to be another group than `theirs`."""
    if not (len(own) and len(theirs)):
        return False
    D, pair = survey.to_labelled, of_pair(survey, own, theirs)
    if len(own) > 2 and pair.values[1] > 0.3 and pair.excess(1) > 2.5:
        return True
    # Or they are farther from `theirs` than nearly all of the rows that those are nearest to.
    rows = np.setdiff1d(np.arange(len(D)), own)
    reach = D[:, theirs].min(axis=1)
    rivals = D[:, np.setdiff1d(survey.labelled, theirs)].min(axis=1, initial=np.inf)
    home = np.union1d(rows[reach[rows] < rivals[rows]], theirs)
    usual = reach[home][np.isfinite(reach[home])]
    return bool(len(usual) and np.median(reach[own]) > FAR * np.quantile(usual, 0.99))


def beside(survey: Survey, own: Array, theirs: Array) -> bool:
    """Whether half of the rows `own` have one of `theirs` among their nearest other labels."""
    others = np.setdiff1d(survey.labelled, own)
    near = nearest(survey.to_labelled[own][:, others], NEIGHBOURS)
    return bool(len(own) and (np.isin(others[near], theirs) & (near >= 0)).any(1).mean() >= 0.5)


def shifted(survey: Survey, own: Array, theirs: Array) -> bool:
    """Whether the rows `own` have another mean than `theirs`, by a permutation test.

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
    """Whether the rows `own` lie farther from the labelled rows `others` than those do."""
    reach = survey.to_labelled[:, others].min(axis=1, initial=np.inf)
    if len(own) < 3 or not len(others):
        return False
    return bool((reach[own, None] > reach[others]).mean() > OUTSIDE)
