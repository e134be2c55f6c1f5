"""The result that a job follows, as named by --previous."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from l1dist.errors import InputError
from l1dist.io.row_names import RowNames
from l1dist.labels.given import ClassTable
from l1dist.labels.renames import Renaming
from l1dist.runtime.run import key_of
from l1dist.settings import Settings
from l1dist.store import files, results
from l1dist.store.results import Result

Array = np.ndarray


@dataclass(frozen=True)
class Previous:
    """Last night's result, seen from tonight's rows."""

    result: Result
    tonight: RowNames
    renaming: Renaming | None = None  # of its classes, by tonight's --classes

    @classmethod
    def find(cls, settings: Settings, tonight: RowNames) -> "Previous | None":
        """Return what --previous names, or None if that is nothing yet."""
        result = _find_result(settings)
        if result is None:
            return None
        if result.has("ids") != (tonight.ids is not None):
            state = "was made with --ids" if result.has("ids") else "has no ids"
            raise InputError(
                f"{result.path} {state}, so its rows cannot be matched with this job's; use --ids "
                "in both runs or in neither"
            )
        return cls(result, tonight)

    @property
    def path(self) -> str:
        return self.result.path

    def renamed(self, table: ClassTable | None) -> "Previous":
        """Return it with the renames and merges of a table of classes applied."""
        if table is None or not table.also:
            return self
        return replace(self, renaming=Renaming.of(self.classes, self.sizes, table))

    @property
    def classes(self) -> list[str]:
        """Its classes by code, under tonight's names. A cluster job has none."""
        if self.renaming:
            return self.renaming.names
        return self.result.classes or []

    @cached_property
    def sizes(self) -> list[int]:
        """The number of rows in each of its classes or clusters, after any merges."""
        sizes = self.result.summary["sizes"]
        if not self.renaming or not self.renaming.merges:
            return sizes
        if not self.result.has("tags"):
            return np.bincount(self.renaming.codes, sizes, len(sizes)).astype(int).tolist()
        tags = self.recoded(self.result.read("tags"))  # A row with two merged tags counts once.
        return np.bincount(tags[tags >= 0], minlength=len(sizes)).tolist()

    def recoded(self, labels: Array) -> Array:
        """Return its labels or rows of tags, with one code for classes that are now merged."""
        if self.renaming and self.renaming.merges:
            return self.renaming.recoded(labels)
        return labels

    @property
    def model_folder(self) -> str | None:
        """Its folder `model`, if that holds a fitted model."""
        return self.result.model() if self.result.has_fitted else None

    def places(self) -> Array:
        """Return the place there of each of tonight's rows, or −1."""
        return self.tonight.places_in(self.result, "--previous")

    def labels(self, *, multi_label: bool) -> tuple[Array, Array]:
        """Return tonight's rows that it has too, and its labels or sets of tags for them."""
        places = self.places()
        is_shared = places >= 0
        rows = np.arange(self.tonight.count, dtype=np.int32)[is_shared]
        member = "tags" if multi_label and self.result.has("tags") else "labels"
        answers = self.result.read(member)
        audited = self.result.stored_table("audited")
        if audited is not None:  # they were published with the auditor's label, which never teaches
            answers[audited["rows"]] = audited[member]
        return rows, self.recoded(answers[places[is_shared]])

    def record(self) -> dict[str, Any]:
        """Return what tonight's result records of it."""
        return {"identity": identity(self.result), "sizes": self.sizes}


def identity(result: Result) -> str:
    """Return a name for the content of a result, which does not depend on where it is stored."""
    return key_of(result.key, result.record["previous"])


def _find_result(settings: Settings) -> Result | None:
    path = settings.previous
    if path is None:
        return None
    pattern = results.as_pattern(path)
    if pattern:
        return results.newest(pattern, (settings.job,), other_than=settings.output)
    if files.same(path, settings.output) and not Result.find(path):
        return None  # a job that follows its own output has to start somewhere
    return Result.open(path, (settings.job,))
