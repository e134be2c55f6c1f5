"""The classes of an earlier result, after the renames and merges of today's table of classes."""

from dataclasses import dataclass

import numpy as np

from l1dist.labels.given import ClassTable


@dataclass(frozen=True)
class Renaming:
    """What became of each class of an earlier result. Both fields go by its code there.

    A renamed class keeps its code. Of classes that were merged, one lends its code to the merged
    class, and the others keep their old names and codes, without rows.
    """

    names: list[str]
    codes: np.ndarray  # the code that its rows have now

    @classmethod
    def of(cls, old_names: list[str], sizes: list[int], table: ClassTable) -> "Renaming":
        """Return the renaming of a result that has these classes, with so many rows each."""
        counts_as = [table.renamed(name) for name in old_names]
        # A class that already has today's name keeps its code. Otherwise the largest part does.
        code_of = {name: code for code, name in enumerate(old_names) if counts_as[code] == name}
        for code in sorted(range(len(old_names)), key=lambda code: -sizes[code]):
            code_of.setdefault(counts_as[code], code)
        names = list(old_names)
        for name, code in code_of.items():
            names[code] = name
        return cls(names, np.array([code_of[name] for name in counts_as], np.int32))

    @property
    def merges(self) -> bool:
        """Whether any rows get another code."""
        return bool((self.codes != np.arange(len(self.codes))).any())

    def recoded(self, labels: np.ndarray) -> np.ndarray:
        """Return labels, or rows of tags, with today's codes. The code −1 stays as it is."""
        labels = np.append(self.codes, np.int32(-1))[labels]
        if labels.ndim == 1:
            return labels
        # A row may have had two tags that are now one. Sorting puts the padding last.
        tags = -np.sort(-labels, axis=1)
        tags[:, 1:][tags[:, 1:] == tags[:, :-1]] = -1
        return -np.sort(-tags, axis=1)
