"""What is put to an annotator, and what any kind of annotator must be able to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from l1dist.labels.label_cells import LabelSet


@dataclass(frozen=True)
class Question:
    """One row, as the annotator gets it."""

    row: int
    id: int | str  # the row's number, if the rows have no ids
    text: str | None  # None if the job has no texts
    kept: Mapping[str, Any] = field(default_factory=dict)  # its value in each column of --keep


@dataclass(frozen=True)
class Reply:
    """What the annotator said of one row."""

    said: str  # as it was written
    classes: LabelSet | None  # None if it named no class; empty for "none of the tags"


class Annotator(Protocol):
    """A chat server or a function."""

    name: str  # for messages and the answers file; it holds no secret
    rows_per_call: int
    calls_at_once: int  # with more than one, `ask` is called from several threads

    def ask(self, questions: Sequence[Question]) -> list[Reply]:
        """Return a reply to each question.

        It raises `TemporaryError` in an outage, and `InputError` if trying again cannot help.
        """

    def close(self) -> None:
        """Release any connections."""
