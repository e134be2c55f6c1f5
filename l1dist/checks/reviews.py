"""What the forms among the labels mean for the checks.

A run chooses a form's rows because they are hard, so they lie among other classes by design, and
show nothing about a class that the first labels have. A name that only forms have is in doubt.
"""

from dataclasses import dataclass, replace

import numpy as np

from l1dist.evaluation.survey import Survey
from l1dist.labels.forms import Form
from l1dist.labels.given import GivenLabels

Array = np.ndarray


@dataclass(frozen=True)
class Newcomer:
    """A class that only forms have."""

    # Every form that has it as an answer also suggests it, so no form can have brought it in.
    presupposed: bool
    # It answers several suggestions, in forms that confirm none by name, as `ok` does.
    vague: bool


def chosen_rows(given: GivenLabels) -> Array:
    """Return the rows whose only label is from a form.

    If all labels are from forms, the first form is exempt, unless a run's doubts chose its rows.
    """
    if given.reviewed is None:
        return given.rows[:0]
    rows = np.unique(given.rows[given.reviewed])
    first = next((form for form in given.forms if form.answered), None)
    if given.reviewed.all() and first and not first.is_scored:
        return np.setdiff1d(rows, [line.row for line in first.answered])
    return rows


def without(survey: Survey, rows: Array) -> Survey:
    """Return the survey without these labelled rows."""
    kept = ~np.isin(survey.rows, rows)
    if kept.all():
        return survey
    return replace(
        survey,
        rows=survey.rows[kept],
        tags=survey.tags[np.flatnonzero(kept[survey.labelled])],
        points=survey.points[np.flatnonzero(kept)],
        joins=survey.joins[kept],
    )


def newcomers(given: GivenLabels) -> dict[int, Newcomer]:
    """Return the classes that were first named in a review of other labels, by their codes."""
    answered = np.array([line.row for form in given.forms for line in form.answered], int)
    if given.reviewed is not None and given.reviewed.all():
        answered = chosen_rows(given)
    in_review = np.isin(given.rows, answered)
    if in_review.all():
        return {}
    codes = np.setdiff1d(given.codes[in_review], np.append(given.codes[~in_review], -1))
    new = [code for code in codes.tolist() if given.classes[code] not in given.outside_forms]
    return {code: _newcomer(given.classes[code], given.forms) for code in new}


def _newcomer(name: str, forms: tuple[Form, ...]) -> Newcomer:
    having = [form for form in forms if any(name in (line.answer or ()) for line in form.lines)]
    answered = [line for form in having for line in form.answered]
    beside = {line.suggested for line in answered if line.answer == (name,)} - {""}
    confirms = any(line.answer == tuple(sorted(line.suggested.split("|"))) for line in answered)
    suggests = [any(name in line.suggested.split("|") for line in form.lines) for form in having]
    return Newcomer(
        presupposed=bool(having) and all(suggests), vague=len(beside) > 1 and not confirms
    )
