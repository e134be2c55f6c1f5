"""Publishing the audited rows with their auditor's labels, once the model has been judged."""

from dataclasses import dataclass

import numpy as np

from l1dist.models.tagging import sets
from l1dist.store.results import Draft, Result

Array = np.ndarray


@dataclass(frozen=True)
class Corrections:
    """The answers that replace the model's."""

    rows: Array  # ascending
    classes: Array  # row × place, padded with −1
    confidence: Array  # 1, or 0 where the row becomes unknown

    @classmethod
    def of(cls, rows: Array, truth: Array, taught: Array) -> "Corrections":
        """Returns the auditor's answers, without the classes that the labels have not `taught`.

        No row can get such a class, so a row that has no other becomes unknown.
        """
        untaught = (truth >= 0) & ~np.isin(truth, taught)
        classes = np.where(untaught, -1, truth)
        order = np.argsort(classes < 0, axis=1, kind="stable")
        classes = np.take_along_axis(classes, order, axis=1)
        return cls(rows, classes, np.where(untaught.any(axis=1), 0, 1).astype(np.float32))

    def make_room(self, written: Result, draft: Draft) -> None:
        """Widen the draft's `tags` if an auditor gave a row more than the model gave any."""
        width = self.classes.shape[1]
        if width > written.read("tags", 0, 1).shape[1]:
            tags = sets.widened(written.read("tags"), width)
            draft.create("tags", columns=width)
            draft.write(0, {"tags": tags})

    def apply(self, start: int, members: dict[str, Array]) -> None:
        """Change a run of the members' rows in place."""
        inside = (self.rows >= start) & (self.rows < start + len(members["labels"]))
        places = self.rows[inside] - start
        classes = self.classes[inside]
        if "runner_up" in members:
            overruled = places[members["labels"][places] != classes[:, 0]]
            members["runner_up"][overruled] = members["labels"][overruled]
        if "tags" in members:
            members["tags"][places] = sets.widened(classes, members["tags"].shape[1])
        members["labels"][places] = classes[:, 0]
        members["confidence"][places] = self.confidence[inside]
