"""What a result records about how it was made, in its attribute `l1dist`."""

from dataclasses import dataclass
from typing import Any

from l1dist.store.model_identity import ModelIdentity


@dataclass(frozen=True)
class InputRecord:
    """What a result records about the rows that it was made from."""

    path: str  # without any credentials
    rows: int
    width: int  # the number of features
    fingerprint: str | None  # of the rows in their order
    unordered_fingerprint: int | None  # of the rows in any order
    embedding_model: ModelIdentity | None  # the model that made the rows, if that is known
    vector_column: str | None  # the job's --vector-column
    files_key: str | None = None  # names the stored bytes of the rows, and the graph's options


@dataclass(frozen=True)
class PreviousRecord:
    """What a result records about the result that its job was given as --previous."""

    identity: str
    sizes: Any  # the `sizes` of its summary


@dataclass(frozen=True)
class ResultRecord:
    """The record of the result at `path`. None of these properties reads the store."""

    path: str
    record: dict[str, Any]  # the attribute as it is stored; read it through the properties

    @property
    def format(self) -> int:
        """The version of l1dist's format in which the result is stored."""
        return self.record["format"]

    @property
    def settings(self) -> dict[str, Any]:
        """The job's options by name. An option that is newer than the result is absent."""
        return self.record["settings"]

    @property
    def unset_options(self) -> list[str]:
        """The options in `settings` whose values l1dist chose, because the user gave none."""
        return self.record["defaults"]

    @property
    def job(self) -> str:
        """The kind of job that made the result: graph, cluster, label or predict."""
        return self.settings["job"]

    @property
    def summary(self) -> dict[str, Any]:
        """The summary that the job returned."""
        return self.record["summary"]

    @property
    def rows(self) -> int:
        """The number of rows."""
        return self.summary["rows"]

    @property
    def finished(self) -> str:
        """When the job finished, in the form that `results.now` returns."""
        return self.record["finished"]

    @property
    def key(self) -> str:
        """A hash of the job's inputs and of the settings that shape its answer."""
        return self.record["key"]

    @property
    def fingerprints(self) -> dict[str, Any]:
        """The fingerprint of each of the job's inputs, by its role, such as "ids"."""
        return self.record["fingerprint"]

    @property
    def input(self) -> InputRecord | None:
        """The rows that the result was made from, or None if its job was given a graph."""
        stored = self.record["features"]
        if stored is None:
            return None
        rows, width = stored["shape"]
        return InputRecord(
            path=stored["path"],
            rows=rows,
            width=width,
            fingerprint=stored["fingerprint"],
            unordered_fingerprint=stored.get("unordered"),
            embedding_model=ModelIdentity.from_record(stored),
            vector_column=stored.get("column") or self.settings.get("vector_column"),
            files_key=stored.get("files"),
        )

    @property
    def embedding_model(self) -> ModelIdentity | None:
        """The model that embedded the rows, or None if that is not known."""
        return self.input.embedding_model if self.input else None

    @property
    def previous(self) -> PreviousRecord | None:
        """The result that this one follows, or None if its job had no --previous."""
        stored = self.record["previous"]
        if stored is None:
            return None
        return PreviousRecord(stored["identity"], stored["sizes"])

    @property
    def predicted_from(self) -> str | None:
        """The identity of the result that a prediction was made from, if it is recorded."""
        return self.record.get("predicted_from")

    @property
    def label_patterns(self) -> list[str]:
        """The patterns among the job's label sources that matched a file."""
        return self.record.get("patterns", [])

    @property
    def former_classes(self) -> list[str]:
        """The classes that were merged away or retired, and only keep their places."""
        return self.record.get("former_classes", [])

    @property
    def kept_names(self) -> list[str]:
        """The names of the input's columns that the result stores for --keep."""
        return self.record.get("kept", [])

    @property
    def members(self) -> list[str]:
        """The names of the arrays that the result has, such as `labels`."""
        return self.record["members"]

    def has(self, name: str) -> bool:
        """Return whether the result has the member `name`."""
        return name in self.members
