"""What a form shows beside its answers, by which a job can tell that they are read as meant."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from l1dist.io.table_reader import named
from l1dist.labels.label_cells import Answer
from l1dist.labels.label_tables import LabelTable


@dataclass(frozen=True)
class FormLine:
    """One line of a form whose row is in the input."""

    place: str  # the file and the line, for messages
    row: int
    answer: Answer | None  # None if the label was left empty
    suggested: str
    confidence: str  # of the suggestion, as the form has it
    novelty: str
    text: str


@dataclass(frozen=True)
class Form:
    """A form of labels, or an audit."""

    name: str
    lines: list[FormLine]
    is_scored: bool  # whether a run ranked its rows, as for `next` and `suspects`

    @cached_property
    def answered(self) -> list[FormLine]:
        return [line for line in self.lines if line.answer is not None]


def read_form(table: LabelTable, rows: np.ndarray) -> Form:
    """The form in `table`. `rows` has the row of each of its lines, or −1."""
    suggested = table.column("suggested")
    confidence = table.column("confidence")
    novelty = table.column("novelty")
    texts = table.column("text")
    lines = []
    for at in np.flatnonzero(rows >= 0).tolist():
        code = table.codes[at]
        line = FormLine(
            place=table.at(at),
            row=int(rows[at]),
            answer=table.answers[code] if code >= 0 else None,
            suggested=suggested[at],
            confidence=confidence[at],
            novelty=novelty[at],
            text=texts[at],
        )
        lines.append(line)
    return Form(table.name, lines, is_scored=bool(named(table.header, "score")))
