"""What the lines of an answers file say about today's rows, and today's classes."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from l1dist.annotator.answers_file import AUDIT, NO_TEXT, SAMPLE, AnswerLine, digest_of
from l1dist.errors import InputError
from l1dist.io import ids as row_ids
from l1dist.io.columns import TEXT
from l1dist.io.row_names import RowNames
from l1dist.io.table_reader import quoted
from l1dist.io.text import Text
from l1dist.labels.given import ClassTable
from l1dist.labels.label_cells import LabelSet

Array = np.ndarray

_NO_TAGS = "[]"


def label_cell(classes: LabelSet | None) -> str:
    """Return the cell `label` of a line with these classes."""
    if classes is None:
        return ""
    return "|".join(classes) or _NO_TAGS


@dataclass(frozen=True)
class Vocabulary:
    """The classes by which the cells `label` are read today."""

    table: ClassTable | None  # without one, every name is a class
    retired: Collection[str]  # the names in --unlabelled
    multi_label: bool

    def names_in(self, cell: str) -> list[str]:
        """Return the names in a cell that is not empty."""
        if not self.multi_label:
            return [cell]
        return [] if cell == _NO_TAGS else cell.split("|")

    def is_retired(self, cell: str) -> bool:
        """Return whether a cell names some classes, all of which have been retired."""
        names = self.names_in(cell) if cell else []
        return bool(names) and all(name in self.retired for name in names)

    def classes_in(self, line: AnswerLine, path: str) -> LabelSet | None:
        """Return today's classes for a line of the file at `path`, or None if it has no answer."""
        if not line.label:
            return None
        names = [name for name in self.names_in(line.label) if name not in self.retired]
        if self.table is None:
            return tuple(sorted(names))
        for name in names:
            if self.table.class_of(name) is None:
                raise InputError(
                    f"{path} gives the id {quoted(line.id)} the class {quoted(name)}, which "
                    "--classes does not list; if it was renamed or merged, write it in the column "
                    "`also` of its new class, and if it was split or dropped, name it with "
                    "--unlabelled"
                )
        return tuple(sorted({self.table.renamed(name) for name in names}))


@dataclass(frozen=True)
class RowAnswer:
    """The answer that stands for one of today's rows."""

    line: AnswerLine
    classes: LabelSet | None  # None if the reply was no class, or was lost


@dataclass
class KnownAnswers:
    """The answers by row. They grow while the job asks."""

    path: str
    vocabulary: Vocabulary
    current: dict[int, RowAnswer] = field(default_factory=dict)
    # The rows whose text has changed, or whose class was retired. They may be asked about again.
    outdated: dict[int, AnswerLine] = field(default_factory=dict)
    # By the stamp of each audit, how many of its rows have left.
    gone: Counter[str | int] = field(default_factory=Counter)

    def add(self, row: int, line: AnswerLine) -> None:
        """Take in a line about the present text of a row. A later line wins."""
        if self.vocabulary.is_retired(line.label):
            self.current.pop(row, None)
            self.outdated[row] = line
        else:
            self.outdated.pop(row, None)
            self.current[row] = RowAnswer(line, self.vocabulary.classes_in(line, self.path))

    def place(self, lines: Sequence[AnswerLine], names: RowNames, text: Text | None) -> None:
        """Take in stored lines. Each counts only for a row that has the text that was shown."""
        rows = _rows_by_id(lines, names)
        digests = _digests(rows[rows >= 0], text)
        unplaced = []
        for row, line in zip(rows.tolist(), lines, strict=True):
            if row >= 0 and _is_same_text(line.digest, digests[row]):
                self.add(row, line)
            else:
                unplaced.append((row, line))

        # Row numbers move as rows come and go. Ids that mostly fail have been changed.
        has_lasting_ids = names.ids is not None and 2 * len(unplaced) <= len(lines)
        moved: dict[str, int] = {}
        if unplaced and text and not has_lasting_ids:
            moved = _rows_by_text({line.digest for _, line in unplaced}, text)
        for row, line in unplaced:
            if line.digest in moved:
                self._add_moved(moved[line.digest], line)
            elif row >= 0 and names.ids is not None:
                if row not in self.current:
                    self.outdated[row] = line
            elif line.purpose == AUDIT:
                self.gone[line.drawn] += 1

    def _add_moved(self, row: int, line: AnswerLine) -> None:
        """Take in a line whose text is now in another row, unless that has a line of its own."""
        if row in self.current:
            return
        if line.purpose == AUDIT:  # nothing tells any more which rows it was drawn from
            self.gone[line.drawn] += 1
            line = replace(line, purpose=SAMPLE)
        self.add(row, line)


def _rows_by_id(lines: Sequence[AnswerLine], names: RowNames) -> Array:
    """Return the row that has the id of each line, or −1."""
    if names.ids is not None:
        return row_ids.find(np.array([line.id for line in lines], TEXT), names.ids)
    numbers = [int(line.id) if line.id.isdecimal() else -1 for line in lines]
    return np.array([number if number < names.count else -1 for number in numbers], int)


def _digests(rows: Array, text: Text | None) -> dict[int, str]:
    """Return the digest of each row's text."""
    if text is None:
        return dict.fromkeys(rows.tolist(), NO_TEXT)
    return dict(zip(rows.tolist(), map(digest_of, text.pick(rows)), strict=True))


def _is_same_text(then: str, now: str) -> bool:
    return then == now or NO_TEXT in (then, now)


def _rows_by_text(digests: set[str], text: Text) -> dict[str, int]:
    """Return the first row that has each of these digests, for those that any row has."""
    found: dict[str, int] = {}
    texts = (each for run in text.runs() for each in run.to_pylist())
    for row, digest in enumerate(map(digest_of, texts)):
        if digest in digests:
            found.setdefault(digest, row)
    return found
