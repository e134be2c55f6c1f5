"""The label job with --answers. It asks any annotator first, and then labels like any other."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from l1dist.errors import Finding, InputError
from l1dist.io.table_reader import listed
from l1dist.jobs import rounds
from l1dist.jobs.annotation import Annotation
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.context import Context
from l1dist.jobs.job import Plan
from l1dist.jobs.label import LabelJob
from l1dist.jobs.summaries import Summary
from l1dist.labels.given import GivenLabels, in_order
from l1dist.runtime.run import Run
from l1dist.store import files
from l1dist.store.graphs import StoredGraph
from l1dist.store.results import Draft


@dataclass(frozen=True)
class AnnotatedJob(LabelJob):
    """Its `labels` are those at the start. `annotation` has them as they stand."""

    opened: Annotation | None = None

    @property
    def annotation(self) -> Annotation:
        assert self.opened is not None
        return self.opened

    def with_labels(self, data: CallerData) -> Self:
        people = super().with_labels(data).labels
        annotation = Annotation.open(self.settings, data, self.rows, people)
        labels = annotation.added_to(people)
        given = labels.given
        if given and not labels.class_table:
            labels = replace(labels, classes=given.classes)
        if given and annotation.annotator:
            # No listed class counts as lost, because the job will ask about the rows that had it.
            further = [name for name in labels.classes if name not in given.classes]
            labels = replace(labels, given=replace(given, classes=[*given.classes, *further]))
        return replace(self, labels=labels, opened=annotation)

    def posed(self, data: CallerData) -> Self:
        """Return the job with its problem. Until it has asked, every listed class may get a label.

        So the memory and the options are checked before anything is paid for.
        """
        self._check_answers_are_kept()
        table = self.labels.class_table
        if table is None or self.annotation.annotator is None:
            self._check_classes(self.labels.given)
            return super().posed(data)
        one_each = np.arange(len(table.names), dtype=np.int32)
        stand_in = GivenLabels(one_each, one_each, in_order(table.names))
        return self.with_problem(data, stand_in, self.labels.classes)

    def answer(self, run: Run, graph: StoredGraph, key: str, summary: Summary) -> Draft:
        self.work.keep()  # the graph, so that an annotator's fault does not cost it
        rounds.ask_all(self, self.annotation, run, graph)
        labels = self.annotation.added_to(self.labels)
        given = self._check_classes(labels.given)
        if labels.class_table:
            unused = sorted(set(labels.class_table.names) - set(given.classes))
            if unused:
                run.warn([f"no row can get {listed(unused)}, which no label or answer names"])
        if labels.audit and labels.audit.retired and self.annotation.people.audit is None:
            warning = (
                f"the audit leaves out {len(labels.audit.retired):,} answers of retired classes, "
                "so its figures do not speak of such rows; a later budget asks about them again"
            )
            run.warn([warning])
        answered = replace(self, labels=labels).with_problem(CallerData(), given, labels.classes)
        return LabelJob.answer(answered, run, graph, key, summary)

    def fingerprint(self) -> dict[str, str | None]:
        """The digests are of the answers as they stand, so they change while the job asks.

        Any budget that is left is among them. So a result is up to date only if it has spent its
        budget, or had no use for the rest.
        """
        annotation = self.annotation
        answered = replace(self, labels=annotation.added_to(self.labels))
        found = LabelJob.fingerprint(answered)
        found["answers"] = "read"  # its content counts as labels and as the audit
        left = annotation.budget().left
        if left:
            found["budget"] = str(left)
        return found

    def finished(self, context: Context, summary: Summary) -> Summary:
        return super().finished(context, summary) | {"asked": self.annotation.asked}

    def plan(self) -> Plan:
        plan = super().plan()
        settings = self.settings
        facts = {
            "answers": files.redact(self.annotation.file.path),
            "annotator": files.redact(settings.annotator) if settings.annotator else None,
            "questions": self.annotation.budget().left,
        }
        return replace(plan, facts=plan.facts | facts)

    def _check_classes(self, given: GivenLabels | None) -> GivenLabels:
        """Return the labels, or raise if they have too few classes to tell rows apart."""
        fewest = 1 if self.settings.multi_label else 2
        if given and len(given.classes) >= fewest:
            return given
        found = f"only the class {listed(given.classes)}" if given and given.classes else "no class"
        remedy = "raise --budget" if self.settings.annotator else "check --ids and --text"
        raise InputError(
            f"the answers in {self.annotation.file.path} and any labels give these rows {found}; "
            f"see the replies there, and {remedy}"
        )

    def _check_answers_are_kept(self) -> None:
        """Doubt a job that would pay again for answers which its previous result had."""
        previous = self.previous
        file = self.annotation.file
        if previous and "answers" in previous.result.fingerprints and not file.lines:
            message = (
                f"{previous.path} was made with an annotator's answers, and {file.path} has none; "
                "restore the file, or check --answers"
            )
            self.verdicts.judge(Finding("lost-labels", message))


JOB = AnnotatedJob
