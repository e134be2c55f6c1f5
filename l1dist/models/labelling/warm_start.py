"""Starting the ℓ1 problems from last night's answers.

What is kept is not the answer Q itself, but the shift Q − Y by which the ℓ1 problem smoothed its
targets. Tonight's start is tonight's Y plus that shift, so a new label counts in it at once.
"""

from dataclasses import dataclass

import numpy as np

from l1dist.linalg.shortlists import Shortlist
from l1dist.models.labelling import experts
from l1dist.models.problem import Arrays, Problem

Array = np.ndarray

# Shifts lie between −1 and 1, and are kept in 8 bits as multiples of this.
STEP = np.float32(1 / 127)


def rounded(shift: Array) -> Array:
    """Return a block of Q − Y in 8 bits. The block is overwritten."""
    shift /= STEP
    return np.rint(shift.clip(-127, 127, out=shift), out=shift).astype(np.int8)


@dataclass(frozen=True)
class Shifts:
    """The `rounded` shift of each smoothed expert, by its name, on one shard."""

    shortlist: Shortlist
    by_expert: dict[str, Array]

    def of(self, name: str, shortlist: Shortlist) -> Array | None:
        """Return an expert's Q − Y in the slots of `shortlist`, or None if it has none."""
        if name not in self.by_expert:
            return None
        return shortlist.taken(self.shortlist, self.by_expert[name] * STEP)

    def carried(self) -> dict[str, Array]:
        """Return the arrays by node that the result keeps."""
        arrays = {"shifts": np.stack([self.by_expert[name] for name in self._names], axis=1)}
        if self.shortlist.ids is not None:
            arrays["listed"] = self.shortlist.ids.astype(np.min_scalar_type(self.shortlist.c))
        return arrays

    def model(self, problem: Problem) -> dict[str, Array]:
        """Return the global arrays that say which experts and classes the shifts are of."""
        is_shifted = np.isin(experts.NAMES, self._names)
        return {"is_shifted": is_shifted, "shifted_classes": _classes(problem)}

    @classmethod
    def from_previous(cls, carried: Arrays, model: Arrays, problem: Problem) -> "Shifts | None":
        """Return the shifts of an earlier solve, or None unless it had just the same classes."""
        if "shifts" not in carried:
            return None
        if not np.array_equal(model["shifted_classes"], _classes(problem)):
            return None
        names = [experts.NAMES[index] for index in np.flatnonzero(model["is_shifted"])]
        by_expert = {name: carried["shifts"][:, index] for index, name in enumerate(names)}
        ids = carried["listed"].astype(np.int32) if "listed" in carried else None
        return cls(Shortlist(problem.columns, ids), by_expert)

    @property
    def _names(self) -> list[str]:
        return [name for name in experts.NAMES if name in self.by_expert]


def _classes(problem: Problem) -> Array:
    """Return the result's number for each solved class. A class keeps its number every night."""
    return np.array(problem.places or range(problem.columns))
