"""The records of what a label job is given: labels, votes, an audit and a list of classes."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.table_reader import listed, quoted
from l1dist.labels.forms import Form
from l1dist.labels.label_cells import LabelSet, essence
from l1dist.settings import MAX_CLASSES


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
    verified: np.ndarray | None = None  # marked as certain, so never overruled
    overridden: int = 0  # labels that a later source replaced with another class
    reviewed: np.ndarray | None = None  # known only from a form, so no random sample
    votes: Votes | None = None  # for these rows, `codes` has the majority
    made: np.ndarray | None = None  # made from class names or clusters, and given by nobody
    # The rows, ascending, that any source has verified, even if a later source replaced the label.
    verified_rows: np.ndarray | None = None
    forms: tuple[Form, ...] = ()  # the sources that are forms, in order
    outside_forms: frozenset[str] = frozenset()  # the classes that the other sources name

    def where(self, kept: np.ndarray) -> "GivenLabels":
        """Return the labels on the lines of the mask `kept`."""

        def masked(flags: np.ndarray | None) -> np.ndarray | None:
            return None if flags is None else flags[kept]

        return replace(
            self,
            rows=self.rows[kept],
            codes=self.codes[kept],
            verified=masked(self.verified),
            reviewed=masked(self.reviewed),
            made=masked(self.made),
        )

    def places_among(self, classes: list[str]) -> np.ndarray:
        """Return the position of each of its classes in a longer list."""
        place = {name: code for code, name in enumerate(classes)}
        return np.array([place[name] for name in self.classes])


@dataclass(frozen=True)
class Audit:
    """Row `rows[i]` (ascending) truly has the classes `truth[i]`. None: it was left blank."""

    rows: np.ndarray
    truth: list[LabelSet | None]
    # For each row, the form that drew it: what its column `drawn` says, or else its file's number.
    forms: list[str | int] = field(default_factory=list)
    # The names that a form both suggested and confirmed, so that they were classes then.
    confirmed: frozenset[str] = frozenset()
    gone: dict[str | int, int] = field(default_factory=dict)  # by form, its rows that have left
    by: str = "forms"  # who answered: "forms" for people, or "annotator" for a language model
    suggested: frozenset[str] = frozenset()  # the names that its forms suggested
    # By row, the latest answers that --unlabelled has emptied. They may name a retired class.
    emptied: dict[int, LabelSet] = field(default_factory=dict)
    # For each row whose line was left out because its class is retired, the form that drew it.
    retired: dict[int, str | int] = field(default_factory=dict)


@dataclass(frozen=True)
class ClassTable:
    """The classes that exist, in the table's order. `vectors` has a row for each."""

    names: list[str]
    descriptions: list[str] | None = None
    vectors: np.ndarray | None = None
    also: dict[str, str] = field(default_factory=dict)  # other names, each with its class
    retired: frozenset[str] = frozenset()  # all names of the classes that --unlabelled took out

    def class_of(self, name: str) -> str | None:
        """Return the class that `name` counts as, or None if the table does not have that name."""
        return self._class_by_essence.get(essence(name))

    def renamed(self, name: str) -> str:
        """Return the class that `name` counts as, or else `name` itself."""
        return self.class_of(name) or name

    @cached_property
    def _class_by_essence(self) -> dict[str, str]:
        own_names = {essence(name): name for name in self.names}
        return own_names | {essence(other): name for other, name in self.also.items()}


@dataclass(frozen=True)
class Entries:
    """What one source says: row `rows[i]` has the classes `answers[codes[i]]`.

    A line is a vote of `voters[voter[i]]`, or a label if that is −1. A row has one label at most.
    """

    name: str  # of the source, for messages
    rows: np.ndarray
    codes: np.ndarray
    answers: list[LabelSet]
    verified: np.ndarray  # a mask like `rows`
    voter: np.ndarray
    voters: list[str] = field(default_factory=list)
    is_form: bool = False
    # The rows to which it gives a class that is now retired. That still replaces earlier labels.
    retired_rows: np.ndarray = field(default_factory=lambda: np.zeros(0, int))


def in_order(names: Iterable[str]) -> list[str]:
    """Return the names of classes sorted as text, or by value if all are integers."""
    names = sorted(names)
    are_integers = all(re.fullmatch(r"[-+]?[0-9]{1,100}", name) for name in names)
    return sorted(names, key=int) if are_integers else names


def check_class_count(
    classes: list[str], source: str, notes: Sequence[str] = (), *, fewest: int = 2
) -> None:
    """Raise an InputError if `source` has too few classes or too many. `notes` may say why."""
    if len(classes) < fewest:
        found = f"only one class, {quoted(classes[0])}" if classes else "no labels"
        if notes:
            found += f" ({some(notes)})"
        raise InputError(f"{source} has {found}; label rows of at least two classes")
    if len(classes) > MAX_CLASSES:
        raise InputError(
            f"{source} has {len(classes):,} classes ({listed(classes, 5)}), past the limit of "
            f"{MAX_CLASSES:,}; merge some, or check --label-column"
        )
