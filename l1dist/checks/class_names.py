"""Checks that each class is one: no placeholder, second spelling or list of other classes.

The rows of a real class lie together. Each check stops at what the labelled rows show, and asks
for less proof where a name is suspect.
"""

import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from l1dist.checks import placeholders, reviews
from l1dist.checks.check import Check
from l1dist.checks.cohesion import Cohesion, apart, beside, of_pair, outside, shifted
from l1dist.checks.reviews import Newcomer
from l1dist.errors import some
from l1dist.evaluation.survey import Survey, nearest
from l1dist.io.table_reader import quoted
from l1dist.labels import spellings
from l1dist.labels.given import GivenLabels

Array = np.ndarray

TYPOS = 3  # a slip that is made more often is a habit
# Classes with this cohesion are so distinct that rows which mix with one belong to it.
DISTINCT = 0.9
# Among other classes that takes so many rows of each name, and this share nearest to the one class.
MANY = 10
HOSTED = 0.8


@dataclass(frozen=True)
class SurveyedLabels:
    """The labels of a job, with a sample of their rows and of the others."""

    survey: Survey
    given: GivenLabels
    rows: int  # of the whole input
    multi_label: bool


def second_spellings(labels: SurveyedLabels) -> str | None:
    """Return a message if two names stand for one class."""
    survey = labels.survey
    given = labels.given
    multi = labels.multi_label
    newcomers = reviews.newcomers(given)
    first_labels = reviews.without(survey, reviews.chosen_rows(given))
    counts = _counts(given)
    pairs = twins(survey, given.classes, counts, multi=multi, new=newcomers, first=first_labels)
    if not multi:
        paired = {code for pair in pairs for code in pair}
        others = {code: each for code, each in newcomers.items() if code not in paired}
        pairs += renamed(survey, given.classes, others)
    by_people = _by_people(given)
    shown = [f"{_shown(given, a)} and {_shown(given, b)}" for a, b in pairs if by_people & {a, b}]
    if not shown:
        return None
    return (
        f"the labels {some(shown)} seem to be one class in two spellings, as after a slip, a "
        "renaming, or a spreadsheet's rewriting of a code; give each class one name"
    )


def failed_lookups(labels: SurveyedLabels) -> str | None:
    """Return a message if a label is what a spreadsheet shows where a look-up found nothing."""
    given = labels.given
    if "#N/A" not in given.classes:
        return None
    return (
        f"the label {_shown(given, given.classes.index('#N/A'))} is a spreadsheet's error; fill in "
        "those cells, or pass --unlabelled='#N/A'"
    )


def verdicts(labels: SurveyedLabels) -> str | None:
    """Return a message if a form answers its suggestions with `ok` or the like."""
    given = labels.given
    found = [code for code in reviews.newcomers(given) if spellings.is_verdict(given.classes[code])]
    if not found:
        return None
    return (
        f"the labels {some([_shown(given, code) for code in found])} are only in forms, and read "
        "as a verdict on the suggestion; write the row's class there"
    )


def placeholder_classes(labels: SurveyedLabels) -> str | None:
    """Return a message if a class stands for "no label"."""
    survey = labels.survey
    given = labels.given
    rows = labels.rows
    multi = labels.multi_label
    names = given.classes
    chosen = reviews.chosen_rows(given)
    first_labels = reviews.without(survey, chosen)
    found = set()
    if len(first_labels.labelled):
        counts = _counts(given, ~np.isin(given.rows, chosen))
        found.update(placeholders.find(first_labels, names, counts, rows, multi=multi))
    missing = spellings.missing(names)
    doubted = {code for code, new in reviews.newcomers(given).items() if new.vague or missing[code]}
    if doubted:
        counts = _counts(given)
        scattered = placeholders.find(survey, names, counts, rows, multi=multi)
        found.update(doubted.intersection(scattered))
    codes = sorted(found & _by_people(given))
    if not codes:
        return None
    options = " ".join(f"--unlabelled={shlex.quote(names[code][:80])}" for code in codes)
    return (
        f"the rows labelled {some([_shown(given, code) for code in codes])} lie among those of the "
        'other classes, as if that meant "no label"; if it does, leave those labels empty or '
        f"pass {options}"
    )


def joined_classes(labels: SurveyedLabels) -> str | None:
    """Return a message if a cell lists several classes, in a job that gives a row one."""
    if labels.multi_label:
        return None
    survey = labels.survey
    given = labels.given
    found = sorted(_by_people(given).intersection(joined(survey, given.classes)))
    if not found:
        return None
    return (
        f"the labels {some([_shown(given, code) for code in found])} join other classes, and their "
        "rows lie among those; write one class in each cell, or write a|b and add --multi-label"
    )


def joined_tags(labels: SurveyedLabels) -> str | None:
    """Return a message if several tags were read as one, since no `|` separates them."""
    if not labels.multi_label:
        return None
    given = labels.given
    found = {code for code, _ in spellings.joins(given.classes)}
    if len(np.unique(given.rows)) == len(given.rows):
        found.update(spellings.unsplit(given.classes))
    if not found:
        return None
    return (
        f"the labels {some([_shown(given, code) for code in sorted(found)])} join several tags, "
        "and would each be read as one; separate tags as in a|b"
    )


def twins(
    survey: Survey,
    names: list[str],
    counts: Array,
    *,
    multi: bool = False,
    new: Collection[int] = (),
    first: Survey | None = None,
) -> list[tuple[int, int]]:
    """Return the pairs of classes whose names are alike, and that are one, with the rarer first.

    The classes `new` are only in forms. Two others are judged by the survey `first`, which lacks
    the rows that a run chose for review. A rare slip is judged wherever its rows are.
    """
    alike = set(spellings.variants(names))
    slips = set() if multi else set(spellings.slips(names))
    if len(slips) > max(len(names) / 2, 20):
        slips.clear()  # these names are codes, and close by design
    extended = set() if multi else set(spellings.extensions(names))
    found = []
    for pair in sorted(alike | slips | extended):
        rare, usual = sorted(pair, key=lambda code: counts[code])
        is_new = rare in new or usual in new
        is_rare_slip = pair in slips and counts[rare] <= TYPOS and 3 * counts[rare] <= counts[usual]
        seen = survey if is_new or first is None else first
        if is_rare_slip and not len(_rows(seen, rare)):
            seen = survey
        own = _rows(seen, rare)
        theirs = _rows(seen, usual)
        if pair in alike:
            is_same_name = spellings.bare(names[rare]) == spellings.bare(names[usual])
            is_one_class = is_same_name or is_new or not apart(seen, own, theirs)
        elif not (len(own) and len(theirs)):
            is_one_class = False
        elif is_rare_slip:
            likely = spellings.is_no_accident(names[rare], names[usual])
            likely = likely or beside(seen, own, theirs)
            is_one_class = (
                likely and not apart(seen, own, theirs) and not shifted(seen, own, theirs)
            )
        else:
            is_one_class = _mixed(seen, own, theirs)
        if is_one_class:
            found.append((rare, usual))
    return found


def renamed(
    survey: Survey, names: list[str], newcomers: Mapping[int, Newcomer]
) -> list[tuple[int, int]]:
    """Return pairs of a class that only forms have, and the known class that its rows are of."""
    known = np.flatnonzero(~np.isin(survey.codes, list(newcomers)))
    if not newcomers or not len(known):
        return []
    distinct = Cohesion.among(survey, known, survey.codes).mean > DISTINCT
    found = []
    for code, newcomer in newcomers.items():
        own = _rows(survey, code)
        near = nearest(survey.to_labelled[own][:, known], 1)[:, 0]
        if not (near >= 0).any():
            continue
        hosts = np.bincount(survey.codes[known[near[near >= 0]]])
        host = int(hosts.argmax())
        theirs = _rows(survey, host)
        rewritten = spellings.is_date(names[code]) and not spellings.is_date(names[host])
        if newcomer.presupposed or rewritten:
            is_one_class = not apart(survey, own, theirs)
        elif distinct and hosts[host] == len(own) >= TYPOS:
            is_one_class = not any(test(survey, own, theirs) for test in (apart, shifted, outside))
        else:
            enough = min(len(own), len(theirs)) >= MANY and hosts[host] >= HOSTED * len(own)
            is_one_class = (
                enough and _mixed(survey, own, theirs) and not shifted(survey, own, theirs)
            )
        if is_one_class:
            found.append((code, host))
    return found


def joined(survey: Survey, names: list[str]) -> list[int]:
    """Return the classes whose name lists other classes, and whose rows are no group of their own.

    One or two names like `a|b` are taken to be just names.
    """
    found = []
    for code, parts in spellings.joins(names):
        own = _rows(survey, code)
        if not all(apart(survey, own, _rows(survey, part)) for part in parts):
            found.append(code)
    if len(found) > 2:
        return found
    return [code for code in found if "|" not in names[code]]


def _counts(given: GivenLabels, lines: Array | slice = slice(None)) -> Array:
    """Return how many labels each class has on some lines."""
    codes = given.codes[lines]
    return np.bincount(codes[codes >= 0], minlength=len(given.classes))


def _by_people(given: GivenLabels) -> set[int]:
    """Return the classes that have a label which was not made from a name or a cluster."""
    codes = given.codes if given.made is None else given.codes[~given.made]
    return set(np.unique(codes).tolist())


def _shown(given: GivenLabels, code: int) -> str:
    """Return a class as a message shows it, with its number of labels."""
    return f"{quoted(given.classes[code])} ({np.count_nonzero(given.codes == code):,})"


def _rows(survey: Survey, code: int) -> Array:
    """Return the places in the survey of a class's labelled rows."""
    return survey.tags[:, [code]].nonzero()[0]


def _mixed(survey: Survey, own: Array, theirs: Array) -> bool:
    """Return whether two sets of rows are one group, which stands apart from the other classes."""
    pair = of_pair(survey, own, theirs)
    if len(own) < 3 or pair.mean + 2 * pair.error > 0.5 or pair.mean > 2 * pair.error:
        return False
    in_either = np.isin(survey.labelled, np.union1d(own, theirs))
    whole = Cohesion.among(survey, survey.labelled, in_either.astype(int))
    return bool(whole.values[1] > 0.5)


CHECKS = (
    Check("joined-labels", SurveyedLabels, joined_tags),
    Check("spelling", SurveyedLabels, second_spellings),
    Check("placeholder", SurveyedLabels, failed_lookups),
    Check("placeholder", SurveyedLabels, verdicts),
    Check("placeholder", SurveyedLabels, placeholder_classes),
    Check("joined-labels", SurveyedLabels, joined_classes),
)
