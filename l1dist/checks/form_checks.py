"""Checks that the answers in forms and audits are all read, and reach the rows that were shown."""

import difflib
import functools
import math
import re
import unicodedata
from collections import defaultdict

import numpy as np

from l1dist.checks.check import Check
from l1dist.checks.stages import OpenedLabels
from l1dist.errors import InputError
from l1dist.io import seals
from l1dist.io.table_reader import quoted
from l1dist.io.text import Text
from l1dist.labels import label_patterns, spellings
from l1dist.labels.forms import Form, FormLine
from l1dist.labels.given import ClassTable
from l1dist.store import files
from l1dist.store.results import Result

# Texts are compared by so many characters, since the report's form has only their start.
COMPARED = 1_000
# A text that keeps this share of its words has been edited, and not replaced.
EDITED = 0.5
# A form is of a result if this share of its lines has the result's confidence and novelty.
OF_RESULT = 0.9


def unread_form(job: OpenedLabels) -> str | None:
    """Return a message if a filled form was saved in another format than its source names."""
    sources = job.labels.sources
    form_names = {form.name for form in job.labels.forms}
    return label_patterns.unread_form([*sources.labels, *sources.audit], form_names)


def moved_rows(job: OpenedLabels) -> str | None:
    """Return a message if a form's line shows another text than its row has now.

    Under an id a text may be rewritten, but it may not turn up in another row.
    """
    text = job.text
    if text is None:
        return None
    has_ids = job.rows.ids is not None
    lines = [line for form in job.labels.forms for line in form.answered if _words(line.text)]
    rows = [line.row for line in lines]
    now = dict(zip(rows, text.pick(np.array(rows, int)), strict=True))
    changed = [line for line in lines if not _is_shown(now[line.row], line.text)]
    if not changed:
        return None
    elsewhere = _among_texts(text, {_words(line.text) for line in changed})
    for line in changed:
        replaced = not has_ids and _is_replaced(line.text, now[line.row])
        if replaced or _words(line.text) in elsewhere:
            remedy = "ids that stay with their rows" if has_ids else "--ids, as row numbers move"
            return (
                f"{line.place} answers for the text {quoted(line.text)}, but that row now has "
                f"{quoted(now[line.row])}; restore the rows' order or correct the form's ids, and "
                f"use {remedy}"
            )
    return None


def _words(text: str) -> tuple[str, ...]:
    """Return what a spreadsheet leaves of a text: its words, without blanks and punctuation."""
    return tuple(re.findall(r"[^\W_]+", unicodedata.normalize("NFKC", text[:COMPARED]).casefold()))


def _is_shown(text: str, shown: str) -> bool:
    """Return whether a form shows `text`, whole or cut short as the report may."""
    whole = " ".join(_words(text))
    start = " ".join(_words(shown))
    return whole == start or (len(shown) >= COMPARED // 20 and whole.startswith(start))


def _is_replaced(shown: str, text: str) -> bool:
    if not any(map(str.isalpha, shown)):
        return False  # a spreadsheet rewrites numbers and dates
    return difflib.SequenceMatcher(None, _words(shown), _words(text)).ratio() <= EDITED


def _among_texts(text: Text, wanted: set[tuple[str, ...]]) -> set[tuple[str, ...]]:
    """Return those of `wanted` that are the words of some row."""
    found = set()
    for start in range(0, text.column.rows, Text.RUN_ROWS):
        run = text.read(start, min(start + Text.RUN_ROWS, text.column.rows))
        found |= wanted.intersection(map(_words, run.tolist()))
    return found


def typed_over(job: OpenedLabels) -> str | None:
    """Return a message if answers seem to stand in a form's column `suggested`, and not in `label`.

    The result that a form came from knows what it suggested. Without that result, only a form
    that has no label at all is doubted.
    """
    try:
        return _typed_over(job, job.earlier)
    except InputError:
        if job.previous:
            raise
        # OUTPUT is damaged. The job says so later, or mends it under --overwrite.
        return _typed_over(job, None)


def _typed_over(job: OpenedLabels, earlier: Result | None) -> str | None:
    forms = job.labels.forms
    answered = {line.row for form in forms for line in form.answered}
    class_table = job.labels.class_table
    known = [*job.labels.classes, *job.labels.unlabelled]
    if earlier and earlier.classes:
        known += earlier.classes
    unfinished = [form for form in forms if _open_lines(form, answered)]
    places = _places(job, earlier) if earlier and unfinished else None
    for form in unfinished:
        open_lines = _open_lines(form, answered)
        offered = None
        if earlier and places is not None:
            offered = _offered(form, earlier, places, class_table)
        if offered is not None:
            still_there = [line for line in open_lines if line.row in offered]
            changed = [
                line for line in still_there if _key(line.suggested) not in offered[line.row]
            ]
        elif form.answered:
            continue
        elif earlier is None and _was_edited(form):
            return (
                f"{form.name} was changed after it was exported, but has no label; if its column "
                "suggested holds answers, move them to the column label, or else move the file away"
            )
        else:
            changed = _new_names(open_lines, known)
        if changed:
            return (
                f"{changed[0].place}: suggested is {quoted(changed[0].suggested)}, which the run "
                "did not suggest, and label is empty; move such answers to the column label"
            )
    return None


def _open_lines(form: Form, answered: set[int]) -> list[FormLine]:
    """Return the lines that have a suggestion, and whose row no form has answered."""
    return [line for line in form.lines if line.row not in answered and line.suggested]


def _places(job: OpenedLabels, result: Result) -> np.ndarray | None:
    """Return each input row's row in `result` or −1, or None if it did not label these rows."""
    if result.has("ids") != (job.rows.ids is not None) or result.job != "label":
        return None
    try:
        return job.rows.places_in(result, "--previous")
    except InputError:  # they share no id
        return None


@functools.lru_cache(maxsize=1 << 12)
def _key(cell: str) -> frozenset[str]:
    """Return a suggestion's classes, in a form that does not depend on how they were written."""
    names = [] if cell == "[]" else cell.split("|")
    return frozenset(spellings.plain(name) for name in names)


def _was_edited(form: Form) -> bool:
    return files.is_file(form.name) and seals.is_broken(form.name)


def _new_names(lines: list[FormLine], classes: list[str]) -> list[FormLine]:
    """Return the lines that suggest what is no class. A cluster job's form suggests numbers."""
    known = frozenset().union(*map(_key, classes))
    new = [line for line in lines if not _key(line.suggested) <= known]
    is_of_clusters = all(line.suggested.lstrip("-").isdigit() for line in lines)
    return [] if is_of_clusters else new


def _offered(
    form: Form, result: Result, places: np.ndarray, class_table: ClassTable | None
) -> dict[int, set[frozenset[str]]] | None:
    """Return what the tables of `result` suggest for each row, or None if the form is another's."""
    lines = [line for line in form.lines if places[line.row] >= 0]
    there = places[[line.row for line in lines]]
    if len(lines) < OF_RESULT * len(form.lines):
        return None
    if result.has("novelty"):
        novelty = zip(lines, result.pick("novelty", there).tolist(), strict=True)
        if np.mean([_shows(line.novelty, value) for line, value in novelty]) < OF_RESULT:
            return None

    answers = result.pick("tags" if result.has("tags") else "labels", there)
    # Each table is its rows, their suggestions, and the confidences of those.
    tables = [(there, answers, result.pick("confidence", there))]
    for name in ("suspects", "next", "novel"):
        table = result.stored_table(name) or {}
        if "label" not in table:
            continue
        if name == "suspects" and result.has("tags") and np.isin(there, table["rows"]).all():
            return None  # that form's suggestions are put together from several doubts
        confidence = table.get("confidence", np.full(len(table["rows"]), np.nan))
        tables.append((table["rows"], table["label"], confidence))

    old_names = result.classes or []
    names = [class_table.renamed(name) if class_table else name for name in old_names]
    suggestions = defaultdict(set)
    confidences = defaultdict(list)
    for rows, labels, confidence in tables:
        for at in np.flatnonzero(np.isin(rows, there)):
            cell = "|".join(names[code] for code in np.ravel(labels[at]) if code >= 0)
            suggestions[rows[at]].add(_key(cell or "[]"))
            confidences[rows[at]].append(confidence[at])
    same = [
        any(_shows(line.confidence, value) for value in confidences[places[line.row]])
        for line in lines
    ]
    if np.mean(same) < OF_RESULT:
        return None
    # After a class was renamed, the figures are still those of the form.
    sizes = zip(old_names, result.summary["sizes"], strict=False)
    retired = {_key(name) for name, size in sizes if not size}
    return {line.row: suggestions[places[line.row]] | retired for line in lines}


def _shows(cell: str, value: float) -> bool:
    """Return whether a cell holds `value`, as far as a spreadsheet keeps its digits."""
    try:
        return math.isclose(float(cell.replace(",", ".")), value, rel_tol=1e-5)
    except ValueError:
        return math.isnan(value)


CHECKS = (
    Check("unread-form", OpenedLabels, unread_form),
    Check("moved-rows", OpenedLabels, moved_rows),
    Check("typed-over", OpenedLabels, typed_over),
)
