"""A filled form, with what it showed beside each answer. Checks compare that with the input."""

from dataclasses import dataclass
from functools import cached_property

from l1dist.labels.label_cells import LabelSet


@dataclass(frozen=True)
class FormLine:
    """One line of a form whose row is in the input."""

    place: str  # the file and the line, for messages
    row: int
    answer: LabelSet | None  # None if the label was left empty
    suggested: str  # the class that the run suggested, or its tags as `a|b`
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
        """The lines that have a label."""
        return [line for line in self.lines if line.answer is not None]
