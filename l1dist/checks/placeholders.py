"""Classes that stand for "no label": their rows lie among those of all the others."""

import numpy as np
from scipy.special import pdtrc

from l1dist.checks.cohesion import Cohesion, apart, beside, outside
from l1dist.evaluation.survey import Survey, nearest
from l1dist.labels import spellings

Array = np.ndarray

MOST_EXAMINED = 5
# A placeholder has under this part of the other classes' cohesion, by so many standard errors:
# any class, one that has a suspect name or most rows of a full table, and one that has both.
BARS = (0.15, 5.0), (0.4, 2.0), (0.8, 2.0)
# A class that has nearly all rows leaves nothing to label. It is real only with this cohesion.
ALONE = 0.6, 0.8  # by whether its name is suspect
LOOSE = 0.3  # under this cohesion of the other classes, a few strays say nothing
# For a class of so many times the usual count, the cohesion that the others must have.
TIGHT = (1, 3, 6), (0.93, 0.55, LOOSE)
LARGE, FULL = 0.25, 0.9  # shares of the labels or rows


def find(
    survey: Survey, names: list[str], counts: Array, rows: int, *, multi: bool = False
) -> list[int]:
    codes, usable = survey.codes, survey.tags.sum(axis=1) == 1
    sampled = np.bincount(codes[usable], minlength=len(names))
    named, largest = np.array(spellings.missing(names), int), int(counts.argmax())
    several, full = np.count_nonzero(sampled) > 2, counts.sum() >= FULL * rows and not multi
    alone = full and counts[largest] >= FULL * rows and (several or named[largest])
    if alone and _balanced(survey, usable, largest).values[largest] < ALONE[named[largest]]:
        return [largest]
    if not several:
        return []  # with no other classes to compare, `chance` decides
    suspect, doubt = named + (full & (2 * counts > counts.sum())), np.zeros(len(names))
    if not multi:
        everyone = Cohesion.among(survey, survey.labelled, codes)
        doubt[: len(everyone.values)] = np.sqrt(everyone.counts) * (0.2 - everyone.values).clip(0)
        doubt[largest] += 1  # a majority's rows are neighbours by sheer number
    doubt[suspect > 0], doubt[sampled == 0] = np.inf, 0
    found = []
    for code in np.argsort(-doubt, kind="stable")[:MOST_EXAMINED].tolist():
        batch = full and named[code] and counts[code] > LARGE * rows
        if (doubt[code] and _is_scattered(survey, usable, code, suspect[code], counts)) or (
            batch and not spellings.is_answer(names[code]) and _spans(survey, code)
        ):
            found.append(code)
    return found


def _balanced(survey: Survey, usable: Array, code: int) -> Cohesion:
    """With no more rows of the class than of the others."""
    own, others = (np.flatnonzero(usable & m) for m in (survey.codes == code, survey.codes != code))
    return Cohesion.among(survey, np.append(own[: len(others)], others), survey.codes)


def _is_scattered(survey: Survey, usable: Array, code: int, suspect: int, counts: Array) -> bool:
    codes = survey.codes
    own, others = (np.flatnonzero(usable & side) for side in (codes == code, codes != code))
    rest = Cohesion.among(survey, others, codes)
    if rest.mean < 3 * rest.error:
        return False
    if outside(survey, own, others):
        return False  # a real "other", whose rows need have nothing in common
    if len(own) <= 2:
        return bool(suspect and rest.mean > LOOSE and _among(survey, own, others, codes))
    cohesion = _balanced(survey, usable, code)
    # Where it is as large as the others, their rows tell as much as its own.
    short = cohesion.shortfall(code, rest.mean) * np.sqrt(1 + (2 * len(own) > len(others)))
    part, errors = BARS[suspect]
    grouped = cohesion.counts[code] - cohesion.strays[code]
    if suspect and not grouped and rest.mean > LOOSE:
        return True
    if cohesion.values[code] > part * rest.mean or short < errors:
        return False
    if counts[code] > LARGE * counts.sum():
        return True
    if suspect:
        return bool(cohesion.excess(code) < 3 or grouped <= 2)  # one pair can be chance
    # Wrong labels give every class some strays, and loose classes often have an "other".
    usual = (counts.sum() - counts[code]) / (len(counts) - 1)
    by_chance = pdtrc(counts[code] - 1, 1.5 * usual * rest.strays.sum() / len(others))
    tight = rest.mean > np.interp(counts[code] / usual, *TIGHT)
    return bool(cohesion.excess(code) < 2.3 and tight and by_chance * len(counts) < 1e-3)


def _among(survey: Survey, own: Array, others: Array, codes: Array) -> bool:
    """Whether each of the rows `own` lies within the class of its nearest other label."""
    near = nearest(survey.to_labelled[own][:, others], 1)[:, 0]
    if len(own) > 1 and beside(survey, own[:1], own[1:]):
        return False
    return bool((near >= 0).all()) and not any(
        apart(survey, own[[at]], others[codes[others] == codes[others[place]]])
        for at, place in enumerate(near)
    )


def _spans(survey: Survey, code: int) -> bool:
    """Whether a class is about as wide as all others together, as a batch without labels is."""
    codes, D = survey.codes, survey.to_labelled[: len(survey.codes)]
    own, known = codes == code, np.isfinite(D)
    others = ~own & ~own[:, None]
    pairs = own & own[:, None], others & (codes == codes[:, None]), others
    width, within, total = (D.sum(where=known & m) / max((known & m).sum(), 1) for m in pairs)
    return bool(0 < within < total and width > (within + total) / 2)
