"""Checks that each class is one: no placeholder, second spelling or list of other classes.

The rows of a real class lie together. Each check stops at what the labelled rows show, and asks
for less proof where a name is suspect.
"""

import shlex

import numpy as np

from l1dist.errors import some
from l1dist.io.labels import GivenLabels
from l1dist.io.table_reader import quoted
from l1dist.pipeline.inputs import Inputs
from l1dist.pipeline.judge import placeholders, spellings
from l1dist.pipeline.judge.cohesion import Cohesion, apart, beside, of_pair
from l1dist.pipeline.judge.survey import Survey

Array = np.ndarray

TYPOS = 3  # a slip that is made more often is a habit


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
    if found := sorted(named & set(placeholders.find(survey, names, counts, rows, multi=multi))):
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
            one = not apart(survey, own, theirs)
        elif not (len(own) and len(theirs)):
            one = False
        elif counts[rare] <= TYPOS and 3 * counts[rare] <= counts[usual]:
            # Two long names are not so close by chance, but `cat` and `bat` are.
            swapped = sorted(names[rare]) == sorted(names[usual])
            likely = len(names[usual]) > 5 or swapped or beside(survey, own, theirs)
            one = likely and not apart(survey, own, theirs)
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
        if not all(apart(survey, _rows(survey, code), _rows(survey, part)) for part in parts)
    ]
    return found if len(found) > 2 else [code for code in found if "|" not in names[code]]


def _rows(survey: Survey, code: int) -> Array:
    return survey.tags[:, [code]].nonzero()[0]


def _mixed(survey: Survey, own: Array, theirs: Array) -> bool:
    """Whether two sets of rows are one group, which stands apart from the other classes."""
    pair, both = of_pair(survey, own, theirs), np.union1d(own, theirs)
    if len(own) < 3 or pair.mean + 2 * pair.error > 0.5 or pair.mean > 2 * pair.error:
        return False
    whole = Cohesion.among(survey, survey.labelled, np.isin(survey.labelled, both) * 1)
    return bool(whole.values[1] > 0.5)
