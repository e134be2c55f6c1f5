"""What a finished solve reports, and where it has left its answer."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from l1dist.models.problem import History
from l1dist.runtime.tasks import Inbox
from l1dist.store import files, groups, results

Array = np.ndarray


@dataclass(frozen=True)
class AnswerFigures:
    """Counts over all rows of an answer. They are the same on every rank."""

    sizes: list[int]  # the rows of each class or cluster
    answered: int  # the rows that are not unknown
    compared: int  # the rows that the previous result also has
    changed: float | None  # the share of those whose label has changed
    suspects: int | None  # the rows whose given label is in doubt, if the method looks for them
    members: dict[str, list]  # for each array of the answer, its type and the shape of one row


@dataclass(frozen=True)
class SolveOutcome:
    """What rank 0 reports of the whole solve."""

    figures: AnswerFigures
    history: History
    shards: list[dict[str, float]]  # the size and the traffic of each shard, for the summary

    def as_json(self) -> dict[str, Any]:
        """Return the outcome as plain values, which `from_json` reads."""
        return asdict(self)

    @classmethod
    def from_json(cls, saved: Mapping[str, Any]) -> "SolveOutcome":
        return cls(AnswerFigures(**saved["figures"]), History(**saved["history"]), saved["shards"])


@dataclass(frozen=True)
class FinishedSolve:
    """A solve whose answer and model are still in scratch."""

    folder: str
    chunk_rows: int  # the rows in each chunk of the result
    chunks: list[Inbox]  # the answer for each of those chunks
    outcome: SolveOutcome

    @property
    def model_folder(self) -> str:
        """The folder of its model, which is laid out as a result's."""
        return files.join(self.folder, results.MODEL)

    def table(self, name: str) -> Mapping[str, Array]:
        """Return the columns of a table that the solve has left."""
        return groups.read(files.join(self.model_folder, results.TABLES, name)).arrays
