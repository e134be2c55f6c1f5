"""Classes that stand for "no label": their rows lie among those of all the others."""

import numpy as np
from scipy.special import pdtrc

from l1dist.checks.cohesion import Cohesion, apart, beside, outside
from l1dist.evaluation.survey import Survey, nearest
from l1dist.labels import spellings

Array = np.ndarray

MOST_EXAMINED = 5  # classes
# A class is suspect for two reasons: its name, and having most rows of a fully labelled table.
# A placeholder has under this part of the other classes' cohesion, by so many standard errors.
# Both are listed by the number of such reasons.
COHESION_PARTS = (0.15, 0.4, 0.8)
ERRORS = (5.0, 2.0, 2.0)
# A class that has nearly all rows leaves nothing to label. It is real only with this cohesion,
# or with the second if its name is suspect.
ALONE = 0.6
ALONE_AND_SUSPECT = 0.8
LOOSE = 0.3  # under this cohesion of the other classes, a few strays say nothing
# For a class of so many times the usual count of labels, the cohesion that the others must have.
TIMES_USUAL = (1, 3, 6)
TIGHT = (0.93, 0.55, LOOSE)
LARGE = 0.25  # a class with this share of the labels or rows is large
FULL = 0.9  # a table with labels on this share of the rows is fully labelled


def find(
    survey: Survey, names: list[str], counts: Array, rows: int, *, multi: bool = False
) -> list[int]:
    """Return the codes of the placeholders. Each class has `counts` labels, of `rows` in all."""
    usable = survey.tags.sum(axis=1) == 1  # a row with several tags belongs to no one class
    sampled = np.bincount(survey.codes[usable], minlength=len(names))
    has_suspect_name = np.array(spellings.missing(names), bool)
    largest = int(counts.argmax())
    has_others = np.count_nonzero(sampled) > 2
    is_full = not multi and counts.sum() >= FULL * rows

    is_alone = is_full and counts[largest] >= FULL * rows
    if is_alone and (has_others or has_suspect_name[largest]):
        needed = ALONE_AND_SUSPECT if has_suspect_name[largest] else ALONE
        if _balanced(survey, usable, largest).values[largest] < needed:
            return [largest]
    if not has_others:
        return []  # with no other classes to compare, the check `chance` decides

    reasons = has_suspect_name.astype(int)
    if is_full:
        reasons[2 * counts > counts.sum()] += 1
    doubt = np.zeros(len(names))  # the most doubtful classes are examined
    if not multi:
        of_all = Cohesion.among(survey, survey.labelled, survey.codes)
        doubt[: len(of_all.values)] = np.sqrt(of_all.counts) * (0.2 - of_all.values).clip(0)
        doubt[largest] += 1  # a majority's rows are neighbours by sheer number
    doubt[reasons > 0] = np.inf
    doubt[sampled == 0] = 0

    def is_placeholder(code: int) -> bool:
        if doubt[code] and _is_scattered(survey, usable, code, reasons[code], counts):
            return True
        # A whole batch may have been left without labels, and it can lie apart from the others.
        may_be_batch = is_full and has_suspect_name[code] and counts[code] > LARGE * rows
        return may_be_batch and not spellings.is_answer(names[code]) and _spans(survey, code)

    examined = np.argsort(-doubt, kind="stable")[:MOST_EXAMINED].tolist()
    return [code for code in examined if is_placeholder(code)]


def _own_and_others(survey: Survey, usable: Array, code: int) -> tuple[Array, Array]:
    """Return the `usable` labelled rows of a class, and those of the other classes."""
    is_own = survey.codes == code
    return np.flatnonzero(usable & is_own), np.flatnonzero(usable & ~is_own)


def _balanced(survey: Survey, usable: Array, code: int) -> Cohesion:
    """Return the classes' cohesion, with no more rows of one class than of all the others."""
    own, others = _own_and_others(survey, usable, code)
    return Cohesion.among(survey, np.append(own[: len(others)], others), survey.codes)


def _is_scattered(survey: Survey, usable: Array, code: int, reasons: int, counts: Array) -> bool:
    """Return whether a class's rows lie among the other classes. It is suspect for `reasons`."""
    own, others = _own_and_others(survey, usable, code)
    rest = Cohesion.among(survey, others, survey.codes)
    if rest.mean < 3 * rest.error:
        return False  # no class lies together
    if outside(survey, own, others):
        return False  # a real "other", whose rows need have nothing in common
    is_suspect = reasons > 0
    if len(own) <= 2:
        return bool(is_suspect and rest.mean > LOOSE and _among(survey, own, others))

    cohesion = _balanced(survey, usable, code)
    grouped = cohesion.counts[code] - cohesion.strays[code]  # rows near another of their class
    if is_suspect and not grouped and rest.mean > LOOSE:
        return True
    shortfall = cohesion.shortfall(code, rest.mean)
    if 2 * len(own) > len(others):  # then the others' rows tell as much as its own
        shortfall *= np.sqrt(2)
    if cohesion.values[code] > COHESION_PARTS[reasons] * rest.mean or shortfall < ERRORS[reasons]:
        return False
    if counts[code] > LARGE * counts.sum():
        return True
    if is_suspect:
        return bool(cohesion.excess(code) < 3 or grouped <= 2)  # one pair can be chance

    # Wrong labels give every class some strays, and loose classes often have an "other".
    usual_count = (counts.sum() - counts[code]) / (len(counts) - 1)
    usual_strays = 1.5 * usual_count * rest.strays.sum() / len(others)
    chance_of_so_many = pdtrc(counts[code] - 1, usual_strays) * len(counts)
    others_are_tight = rest.mean > np.interp(counts[code] / usual_count, TIMES_USUAL, TIGHT)
    return bool(cohesion.excess(code) < 2.3 and others_are_tight and chance_of_so_many < 1e-3)


def _among(survey: Survey, own: Array, others: Array) -> bool:
    """Return whether each of the rows `own` lies within the class of its nearest other label."""
    if len(own) > 1 and beside(survey, own[:1], own[1:]):
        return False
    near = nearest(survey.to_labelled[own][:, others], 1)[:, 0]
    if (near < 0).any():
        return False
    codes = survey.codes[others]
    for row, place in zip(own, near, strict=True):
        if apart(survey, np.array([row]), others[codes == codes[place]]):
            return False
    return True


def _spans(survey: Survey, code: int) -> bool:
    """Return whether a class is about as wide as all others together, as a whole batch is."""
    codes = survey.codes
    D = survey.to_labelled[: len(codes)]

    def mean_distance(pairs: Array) -> float:
        counted = pairs & np.isfinite(D)
        return D.sum(where=counted) / max(counted.sum(), 1)

    is_own = codes == code
    other_pairs = ~is_own & ~is_own[:, None]
    width = mean_distance(is_own & is_own[:, None])
    of_one_class = mean_distance(other_pairs & (codes == codes[:, None]))
    of_all_classes = mean_distance(other_pairs)
    return bool(0 < of_one_class < of_all_classes and width > (of_one_class + of_all_classes) / 2)
