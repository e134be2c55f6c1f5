"""The given labels: what each source says, and all of them merged."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.table_reader import listed, quoted
from l1dist.labels.forms import Form
from l1dist.labels.label_cells import Answer, essence
from l1dist.settings import MAX_CLASSES

# A source that names one tag on so many rows, and never another, is a rule for that tag.
RULE_ROWS = 5
# The fields of `GivenLabels` that have a value for each line.
_BY_LINE = ("rows", "codes", "verified", "reviewed", "made")


@dataclass(frozen=True)
class Votes:
    """`sources[source[i]]` says that row `rows[i]` (ascending) has the class `codes[i]`.

    A source has one vote for a row (one for each tag under `--multi-label`). Rows whose label is
    verified, or came later from a table without sources, have none.
    """

    rows: np.ndarray
    codes: np.ndarray
    source: np.ndarray
    sources: list[str]


@dataclass(frozen=True)
class GivenLabels:
    """Row `rows[i]` (ascending) has the class `classes[codes[i]]`. Each class has a row or a vote.

    Under `--multi-label` a row is repeated for each of its labels, and code −1 is "none of them".
    `verified`, `reviewed` and `made` are masks like `rows`, or None if false throughout.
    """

    rows: np.ndarray
    codes: np.ndarray
    classes: list[str]
    warnings: list[str] = field(default_factory=list)
    verified: np.ndarray | None = None
    overridden: int = 0  # labels that a later source replaced with another class
    reviewed: np.ndarray | None = None  # from a form, so never a random sample
    votes: Votes | None = None  # for these rows, `codes` has the majority
    made: np.ndarray | None = None  # from class names or clusters
    # The rows, ascending, that any source has verified, even if a later source replaced the label.
    verified_rows: np.ndarray | None = None
    forms: tuple[Form, ...] = ()  # the sources that are forms, in order
    outside_forms: frozenset[str] = frozenset()  # the names that the other sources have

    def where(self, kept: np.ndarray) -> "GivenLabels":
        """Return the labels on the lines of the mask `kept`."""
        by_line = {name: getattr(self, name) for name in _BY_LINE}
        return replace(self, **{n: v[kept] for n, v in by_line.items() if v is not None})

    def places_among(self, classes: list[str]) -> np.ndarray:
        """Return the position of each of its classes in a longer list."""
        place = {name: code for code, name in enumerate(classes)}
        return np.array([place[name] for name in self.classes])


@dataclass(frozen=True)
class Audit:
    """Row `rows[i]` (ascending) truly has the classes `truth[i]`. None: it was left blank."""

    rows: np.ndarray
    truth: list[tuple[str, ...] | None]
    # For each row, the form that drew it: what its column `drawn` says, or else its file's number.
    forms: list[str | int] = field(default_factory=list)
    # The names that a form both suggested and confirmed, so that they were classes then.
    confirmed: frozenset[str] = frozenset()
    gone: dict[str | int, int] = field(default_factory=dict)  # by form, its rows that have left


@dataclass(frozen=True)
class ClassTable:
    """The classes that exist, in the table's order. `vectors` has a row for each."""

    names: list[str]
    descriptions: list[str] | None = None
    vectors: np.ndarray | None = None


@dataclass(frozen=True)
class Entries:
    """What one source says: row `rows[i]` has the classes `answers[codes[i]]`.

    A line is a vote of `voters[voter[i]]`, or a label if that is −1. A row has one label at most.
    """

    name: str
    rows: np.ndarray
    codes: np.ndarray
    answers: list[Answer]
    verified: np.ndarray
    voter: np.ndarray
    voters: list[str] = field(default_factory=list)
    is_form: bool = False


_LINE = np.dtype(
    [(name, "i4") for name in ("row", "answer", "voter", "source")]
    + [("verified", "?"), ("form", "?")]
)


def merged(sources: Sequence[Entries], *, multi_label: bool = False) -> GivenLabels:
    """For one row the later source wins, but votes never beat a verified label.

    There may be no labels at all: see `check_class_count`.
    """
    lines, answers, voters = _all_lines(sources)
    lines = lines[np.argsort(lines["row"], kind="stable")]
    # A row that a form only corrects is still one of the first sample, and one of its hardest.
    from_forms = lines["row"][lines["form"]]
    from_forms = from_forms[~np.isin(from_forms, lines["row"][~lines["form"]])]
    labels, votes = lines[lines["voter"] < 0], lines[lines["voter"] >= 0]
    if len(votes):
        votes = votes[np.sort(_last(votes["row"].astype(np.int64) * len(voters) + votes["voter"]))]
        verdicts, sure = _majorities(votes), labels[_last(labels["row"])]
        if multi_label:
            verdicts["answer"] = _tag_majorities(votes, answers)
        sure = sure[sure["verified"]]
        overruled = np.isin(verdicts["row"], sure["row"])
        since = sure["source"][np.searchsorted(sure["row"], verdicts["row"][overruled])]
        overruled[overruled] = since <= verdicts["source"][overruled]
        labels = np.concatenate([labels, verdicts[~overruled]])
        labels = labels[np.lexsort((labels["source"], labels["row"]))]
    replaced = np.diff(labels["row"]) == 0
    overridden = int((replaced & (np.diff(labels["answer"]) != 0)).sum())
    labels = labels[_last(labels["row"])]
    votes = votes[np.isin(votes["row"], labels["row"][labels["voter"] >= 0])]

    used = np.union1d(labels["answer"], votes["answer"])
    classes = in_order({name for answer in used for name in answers[answer]})
    labels, codes = _by_class(labels, answers, classes)
    votes, vote_codes = _by_class(votes, answers, classes)
    ballot = None
    if len(votes):
        names = sorted(voters[at] for at in np.unique(votes["voter"]))
        place = {name: at for at, name in enumerate(names)}
        voter = np.array([place.get(name, -1) for name in voters], np.int32)[votes["voter"]]
        ballot = Votes(votes["row"].copy(), vote_codes, voter, names)
    unreviewed = np.unique(lines["answer"][~lines["form"]])
    reviewed = np.isin(labels["row"], from_forms)
    return GivenLabels(
        labels["row"].copy(),
        codes,
        classes,
        verified=labels["verified"].copy() if labels["verified"].any() else None,
        overridden=overridden,
        reviewed=reviewed if reviewed.any() else None,
        votes=ballot,
        outside_forms=frozenset(name for answer in unreviewed for name in answers[answer]),
        verified_rows=np.unique(lines["row"][lines["verified"]]),
    )


def _all_lines(sources: Sequence[Entries]) -> tuple[np.ndarray, list[Answer], list[str]]:
    """The lines in the sources' order, with one numbering of the answers and of the voters."""
    written = (name for source in sources for names in source.answers for name in names)
    spellings = {name: name for name in written if name == essence(name)}
    answers: dict[Answer, int] = {}
    voters: dict[str, int] = {}
    parts = [np.empty(0, _LINE)]
    for at, source in enumerate(sources):
        spelt = [{spellings.setdefault(essence(n), n) for n in names} for names in source.answers]
        answer = [answers.setdefault(tuple(sorted(names)), len(answers)) for names in spelt]
        voter = [voters.setdefault(name, len(voters)) for name in source.voters]
        parts.append(part := np.empty(len(source.rows), _LINE))
        part["row"], part["answer"] = source.rows, np.array(answer, int)[source.codes]
        part["voter"], part["source"] = np.array([*voter, -1])[source.voter], at
        part["verified"], part["form"] = source.verified, source.is_form
    return np.concatenate(parts), list(answers), list(voters)


def _last(keys: np.ndarray) -> np.ndarray:
    """The last position of each key, in the keys' order."""
    return len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]


def _majorities(votes: np.ndarray) -> np.ndarray:
    """For each row, the last vote for its commonest answer, dated as its last vote of all."""
    pairs = votes["row"].astype(np.int64) * (votes["answer"].max() + 1) + votes["answer"]
    _, pair, counts = np.unique(pairs, return_inverse=True, return_counts=True)
    ranked = votes[np.lexsort((counts[pair], votes["row"]))]
    winners = ranked[_last(ranked["row"])]
    winners["source"] = votes["source"][_last(votes["row"])]
    return winners


def _tag_majorities(votes: np.ndarray, answers: list[Answer]) -> list[int]:
    """For each row, the answer that has each tag which most of its voters gave.

    The votes are in the order of their rows. The last voter breaks a tie, and a rule for one tag
    has no say on the others. An answer that nobody gave is added to `answers`.
    """
    rules = _rules(votes, answers)
    places = {answer: at for at, answer in enumerate(answers)}
    verdicts = []
    lines = votes[["row", "voter", "answer"]].tolist()
    for _, of_row in itertools.groupby(lines, key=lambda line: line[0]):
        cast = [(voter, answers[answer]) for _, voter, answer in of_row]
        elected = []
        for tag in sorted({tag for _, tags in cast for tag in tags}):
            says = [tag in tags for voter, tags in cast if rules.get(voter, tag) == tag]
            lead = 2 * sum(says) - len(says)
            if lead > 0 or (lead == 0 and says[-1]):
                elected.append(tag)
        verdict = tuple(elected)
        if verdict not in places:
            places[verdict] = len(answers)
            answers.append(verdict)
        verdicts.append(places[verdict])
    return verdicts


def _rules(votes: np.ndarray, answers: list[Answer]) -> dict[int, str]:
    """The voters that look for one tag only, each with its tag."""
    named: dict[int, Counter[str]] = defaultdict(Counter)
    for voter, answer in votes[["voter", "answer"]].tolist():
        named[voter].update(answers[answer])
    return {
        voter: next(iter(tags))
        for voter, tags in named.items()
        if len(tags) == 1 and tags.total() >= RULE_ROWS
    }


def _by_class(
    lines: np.ndarray, answers: list[Answer], classes: list[str]
) -> tuple[np.ndarray, np.ndarray]:
    """Each line once for each of its classes, and their codes."""
    place = {name: at for at, name in enumerate(classes)}
    coded = [sorted(place.get(name, -1) for name in answer) or [-1] for answer in answers]
    sizes = np.array([len(codes) for codes in coded], int)
    flat = np.array([code for codes in coded for code in codes], np.int32)
    each = sizes[lines["answer"]]
    offsets = np.repeat(np.cumsum(sizes)[lines["answer"]] - np.cumsum(each), each)
    return np.repeat(lines, each), flat[offsets + np.arange(each.sum())]


def in_order(names: Iterable[str]) -> list[str]:
    """Sorted as text, or by value if all are integers."""
    names = sorted(names)
    whole = all(re.fullmatch(r"[-+]?[0-9]{1,100}", name) for name in names)
    return sorted(names, key=int) if whole else names


def check_class_count(
    classes: list[str], source: str, notes: Sequence[str] = (), *, fewest: int = 2
) -> None:
    if len(classes) < fewest:
        found = f"only one class, {quoted(classes[0])}" if classes else "no labels"
        found += f" ({some(notes)})" * bool(notes)
        raise InputError(f"{source} has {found}; label rows of at least two classes")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} classes ({listed(classes, 5)}), past the limit of "
            f"{MAX_CLASSES:,}; merge some, or check --label-column"
        )
