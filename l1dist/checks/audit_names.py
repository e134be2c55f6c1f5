"""Names that only an audit has: a new class counts as wrong, and a known one stops the job."""

from collections import Counter, defaultdict
from dataclasses import dataclass

import numpy as np

from l1dist.checks.check import Check
from l1dist.checks.class_names import TYPOS
from l1dist.evaluation import audits
from l1dist.evaluation.figures import Evaluation
from l1dist.io.table_reader import listed, quoted
from l1dist.labels import spellings
from l1dist.labels.given import Audit

Array = np.ndarray

FEWEST = 5  # lines with a name, for their rows to tell anything
# How often a row of a new class is odder than a row of a known one, at the least.
ODD = 0.7
RARE = 0.1  # a class's own name is all but absent with under so many lines for each of another
ERRORS = 2.0


@dataclass(frozen=True)
class AuditedRows:
    """An audit, with what the model said of each of its lines."""

    audit: Audit
    known: list[str]  # the classes that the labels, or --classes, have
    answers: list[list[str]]
    confidence: Array
    novelty: Array

    @classmethod
    def of(cls, evaluation: Evaluation, known: list[str]) -> "AuditedRows":
        audit = evaluation.audit
        assert audit is not None
        lines = evaluation.audit_lines
        classes = evaluation.classes
        answers = [[classes[code] for code in line if code >= 0] for line in lines.answer.tolist()]
        novelty = evaluation.written.pick("novelty", audit.rows)
        return cls(audit, known, answers, np.nan_to_num(lines.confidence), novelty)


def mistyped_class(rows: AuditedRows) -> str | None:
    """Return a message if a rare name that is not known is one typo from a class that is."""
    counts = Counter(name for truth in rows.audit.truth for name in truth or ())
    new = audits.new_names(rows.audit, rows.known)
    names = [*rows.known, *(name for name in new if counts[name] <= TYPOS)]
    if len(names) == len(rows.known):
        return None
    for first, second in spellings.slips(names):
        known = names[first]
        slip = names[second]
        if first < len(rows.known) <= second and spellings.is_no_accident(slip, known):
            return (
                f"the audit has {quoted(slip)}, which is no class of the labels, and seems to be "
                f"a slip for {quoted(known)}; correct it, or label some rows {quoted(slip)} if it "
                "is a class of its own"
            )
    return None


def renamed_class(rows: AuditedRows) -> str | None:
    """Return a message if a name that is not known stands for classes that are."""
    audit = rows.audit
    known = rows.known
    answers = rows.answers
    names = sorted({name for truth in audit.truth for name in truth or ()})
    alone = Audit(np.arange(len(names)), [(name,) for name in names])
    codes = audits.codes_of(alone, known)[:, 0]
    as_known = {name: known[c] for name, c in zip(names, codes, strict=True) if c < len(known)}

    confirming = defaultdict(list)  # by class, the lines on which the auditor agrees with it
    # By unknown name and line, the class that it stands in place of.
    replaced: dict[str, dict[int, str]] = defaultdict(dict)
    for line, truth in enumerate(audit.truth):
        said = {as_known[name] for name in truth or () if name in as_known}
        for name in said.intersection(answers[line]):
            confirming[name].append(line)
        unconfirmed = [name for name in answers[line] if name not in said]
        for name in truth or ():
            if name not in as_known and unconfirmed:
                replaced[name][line] = unconfirmed[0]

    for name, classes in replaced.items():
        is_no_new_class = name in audit.confirmed or spellings.is_verdict(name)
        if is_no_new_class or _looks_known(
            audit, classes, confirming, rows.confidence, rows.novelty
        ):
            commonest = [other for other, _ in Counter(classes.values()).most_common()]
            return (
                f"the audit has {quoted(name)}, which is no class of the labels, on "
                f"{len(classes):,} rows that look like {listed(commonest, 3)}, so they would count "
                "as wrong; write each row's class in the audit as the labels spell it, or label "
                f"some rows {quoted(name)} if it is a class of its own"
            )
    return None


def _looks_known(
    audit: Audit,
    classes: dict[int, str],
    confirming: dict[str, list[int]],
    confidence: Array,
    novelty: Array,
) -> bool:
    """Returns whether the rows of some lines are ordinary rows of the `classes` that they got."""
    lines = list(classes)
    if len(lines) < FEWEST:
        return False

    def oddness(peers: list[int]) -> float:
        doubt = -confidence.round(1)  # among rows that are all but certain, the order says nothing
        return max(_outranking(values[lines], values[peers]) for values in (novelty, doubt))

    own = Counter((audit.forms[line], name) for line, name in classes.items())
    agreed = Counter((audit.forms[line], name) for name in confirming for line in confirming[name])
    displacing = sum(count for key, count in own.items() if agreed[key] < RARE * count)
    if 2 * displacing > len(lines):  # the form has this name where it should have theirs
        others = [line for name in confirming for line in confirming[name]]
        return len(others) < FEWEST or oddness(others) < ODD
    peers = [line for name in set(classes.values()) for line in confirming.get(name, [])]
    error = np.sqrt((1 / len(lines) + 1 / len(peers)) / 12)
    return bool(oddness(peers) + ERRORS * error < ODD)


def _outranking(values: Array, others: Array) -> float:
    """Returns how often one of `values` exceeds one of `others`. A tie counts half."""
    ordered = np.sort(others)
    below = np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")
    return float(below.mean() / (2 * len(others)))


CHECKS = (
    Check("spelling", AuditedRows, mistyped_class),
    Check("spelling", AuditedRows, renamed_class),
)
