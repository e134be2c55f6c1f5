"""All that a job names, once it is open: its sizes, its fingerprints and its memory."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from l1dist.checks.verdicts import Checks
from l1dist.errors import InputError
from l1dist.io import ids as row_ids
from l1dist.io.columns import TEXT
from l1dist.io.features import ArrayFeatures, Features, GivenGraph
from l1dist.io.text import Text, changed
from l1dist.jobs import memory
from l1dist.labels.given import Audit, ClassTable, GivenLabels
from l1dist.models.problem import Problem
from l1dist.runtime.base import Worker
from l1dist.settings import Settings
from l1dist.solve import footprint
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Result
from l1dist.store.work import Work

Array = np.ndarray


@dataclass(frozen=True)
class Held:
    """Inputs that the caller holds in memory. Their settings are then only names for messages."""

    input: Features | GivenGraph | None = None
    labels: GivenLabels | None = None
    keep: tuple[str, ...] = ()  # dense blocks to store, in the solver's own type
    sources: tuple[Any, ...] = ()  # labels yet to be read: what each source is; None for a path
    audit: tuple[Any, ...] = ()  # likewise, for each of `audit_sources`
    classes: Any = None
    names: Any = None
    ids: Any = None
    text: Any = None
    estimator: bool = False  # it passes the warnings on, and keeps the solver's own types


@dataclass
class Inputs:
    settings: Settings  # with absolute paths, and `previous` resolved
    work: Work
    source: Features | GivenGraph | Result  # a Result here is a graph store
    checks: Checks
    ids: Array | None = None
    index: Array | None = None  # AnnData's own index, kept for write-back if there are no ids
    given: GivenLabels | None = None
    made_from: str | None = None  # a digest of the clusters or names that labels were made from
    audit: Audit | None = None
    class_table: ClassTable | None = None
    previous: Result | None = None
    model: Result | None = None  # what `predict` predicts from
    classes: list[str] | None = None
    problem: Problem | None = None
    text: Text | None = None
    warnings: list[str] = field(default_factory=list)
    reached: list[str] = field(default_factory=list)  # the files and folders that workers read
    # By name, what reads a file of ids, labels or text again and tells whether it is the same.
    rereads: dict[str, Callable[[], bool]] = field(default_factory=dict)

    @property
    def rows(self) -> int:
        return self.source.shape[0] if isinstance(self.source, Features) else self.source.rows

    def feature_names(self) -> list[str] | None:
        """Return the names of the features that the result stores. A prediction stores none."""
        if self.model:
            return None
        if isinstance(self.source, Result):
            return self.source.feature_names()
        if isinstance(self.source, Features) and self.source.names:
            return list(self.source.names)
        return None

    def memory(self, workers: list[Worker], graph: StoredGraph | None = None) -> dict[str, int]:
        """The projected peak of each worker, given the graph if it need not be built."""
        if self.model and isinstance(self.source, Features):
            return memory.predicting(workers, self.source, self.model)
        if isinstance(self.source, Result):
            graph = self.source.graph
        source = None if graph or isinstance(self.source, Result) else self.source
        solve, problem = None, self.problem
        if problem and graph:
            solve = footprint.Solve.of(graph, problem)
        elif problem and source:
            solve = footprint.Solve.expected(source, self.settings, problem)
        needs = memory.project(workers, self.settings, source, solve)
        if isinstance(source, Features) and source.chunk_rows > source.block_rows:
            rechunked = memory.project(workers, self.settings, replace(source, chunk_rows=1), solve)
            for worker in workers:
                if rechunked[worker.name] <= worker.memory < needs[worker.name]:
                    raise InputError(
                        f"the job needs about {footprint.size(needs[worker.name])} of memory on "
                        f"each worker, but {worker.name} can use {footprint.size(worker.memory)}: "
                        f"{source.rechunking}, or raise --memory-limit"
                    )
        return needs

    def driver_memory(self) -> int:
        """The projected peak of this process, with any rows that it holds, as those of a CSV."""
        held = (
            self.source.array.nbytes
            if isinstance(self.source, ArrayFeatures) and self.source.table
            else 0
        )
        return held + memory.driver(self.rows, self.ids, self.index, previous=bool(self.previous))

    def previous_labels(self) -> tuple[Array, Array]:
        """The rows that `previous` also has, and their labels or sets of tags there."""
        assert self.previous is not None
        before = self.rows_in(self.previous, "--previous")
        name = "tags" if self.settings.multi_label and self.previous.has("tags") else "labels"
        rows, before = np.arange(self.rows, dtype=np.int32)[before >= 0], before[before >= 0]
        answers = self.previous.read(name)
        audited = self.previous.stored_table("audited")
        if audited is not None:  # they were published with the auditor's label, which never teaches
            answers[audited["rows"]] = audited[name]
        return rows, answers[before]

    def rows_in(self, result: Result, option: str) -> Array:
        """Each row's place in `result`, or −1: by id, or else AnnData's index, or else position."""
        if self.ids is not None:
            found, start = np.full(self.rows + 1, -1, np.int32), 0  # a spare place for the lost
            for places in row_ids.find_each(result.chunks("ids"), self.ids):
                found[places] = np.arange(start, start := start + len(places))
            found = found[:-1]
            if (found < 0).all():
                raise InputError(
                    f"{result.path} has none of this input's ids; check --ids and {option}"
                )
            return found
        if self.index is not None and result.has("index"):
            found = row_ids.find(self.index, result.read("index"))
            if 0 < (found >= 0).sum() == len(np.unique(found[found >= 0])):
                return found
        found = np.arange(self.rows, dtype=np.int32)
        found[result.rows :] = -1
        return found

    def fingerprints(self) -> dict[str, str | None]:
        """Of ids, labels and text as read, so that saving a table another way changes nothing."""
        more = {
            "text": self.text and self.text.fingerprint,
            "names": self.made_from,
            **label_digests(self.given, self.audit, self.class_table),
        }
        known = {key: value for key, value in more.items() if value}
        return {"ids": None if self.ids is None else digest(self.ids), "labels": None, **known}

    def check_unchanged(self) -> None:
        """Raise `TemporaryError` if ids, labels or text differ from what was read at the start.

        The rows are read later than those, so they could otherwise be of another version.
        """
        for name, is_the_same in self.rereads.items():
            try:
                same = is_the_same()
            except InputError:
                same = False
            if not same:
                raise changed(name)


def label_digests(
    given: GivenLabels | None, audit: Audit | None, table: ClassTable | None
) -> dict[str, str]:
    def text(values: list[Any] | None) -> Array:
        return np.array([repr(value) for value in values or ()], TEXT)

    found = {}
    if given:
        verified = [] if given.verified is None else [given.verified]
        found["labels"] = digest(given.rows, given.codes, np.array(given.classes, TEXT), *verified)
        if given.reviewed is not None:
            found["reviewed"] = digest(given.reviewed)
        if votes := given.votes:
            found["votes"] = digest(votes.rows, votes.codes, votes.source, text(votes.sources))
    if audit:
        found["audit"] = digest(audit.rows, text(audit.truth))
        if any(isinstance(form, str) for form in audit.forms):
            found["drawn"] = digest(text(audit.forms))
    if table:
        vectors = [] if table.vectors is None else [table.vectors]
        found["classes"] = digest(text(table.names), text(table.descriptions), *vectors)
    return found


def digest(*vectors: Array) -> str:
    content = hashlib.sha256()
    for vector in vectors:
        for start in range(0, len(vector), 1 << 18):
            part = vector[start : start + (1 << 18)]
            content.update(
                ascii(part.tolist()).encode() if part.dtype.kind == "T" else part.tobytes()
            )
        content.update(vector.dtype.kind.encode())
    return content.hexdigest()[:32]
