"""The label job: read and check the labels, solve, and say what can be promised of the answer."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from l1dist.checks.audit_names import AuditedRows
from l1dist.checks.blank_rows import LabelledBlanks, refuse_blank_classes
from l1dist.checks.chance import HeldOutLabels
from l1dist.checks.class_names import SurveyedLabels
from l1dist.checks.scanned_rows import KnownItems
from l1dist.checks.stages import OpenedLabels
from l1dist.evaluation import survey as surveys
from l1dist.evaluation.arrivals import Arrivals
from l1dist.evaluation.draft_tables import store_table
from l1dist.evaluation.figures import Evaluation
from l1dist.evaluation.survey import Survey
from l1dist.jobs import job_labels, offered_rows, summaries
from l1dist.jobs.caller_data import CallerData
from l1dist.jobs.job import Plan
from l1dist.jobs.solving import SolvingJob
from l1dist.jobs.sources import ScannedInput
from l1dist.jobs.summaries import Summary
from l1dist.labels import label_patterns, votes
from l1dist.labels.given import GivenLabels
from l1dist.labels.opening import JobLabels
from l1dist.runtime.run import Run
from l1dist.settings import Settings
from l1dist.solve.outcomes import FinishedSolve
from l1dist.store.graphs import StoredGraph
from l1dist.store.packs import Section
from l1dist.store.results import Draft, Result

Array = np.ndarray

# Votes are solved for a second time if the first answer changes more than this share of them.
REVOTED = 0.005


@dataclass(frozen=True)
class LabelJob(SolvingJob):
    """It gives every row a class, or under --multi-label a set of tags."""

    labels: JobLabels = field(default_factory=JobLabels)

    @classmethod
    def open(cls, settings: Settings, data: CallerData) -> Self:
        job = cls.open_input(settings, data)
        job = job.with_labels(data).with_previous()
        labels = job.labels
        if job.previous:
            previous = job.previous.renamed(labels.class_table)
            job = replace(job, previous=previous)
            labels = labels.after(previous.classes)

        earlier = job.previous.result if job.previous else Result.find(job.settings.output)
        rows = job.rows
        job.verdicts.run(
            OpenedLabels(job.settings, labels, rows.names, rows.text, job.previous, earlier)
        )
        return replace(job, labels=labels).posed(data)

    def with_labels(self, data: CallerData) -> Self:
        """Return the job with its labels, its audit and its classes."""
        labels = job_labels.open_labels(self.settings, self.rows, data, self.verdicts)
        return replace(self, labels=labels)

    def posed(self, data: CallerData) -> Self:
        """Return the job with the problem that its labels pose."""
        return self.with_problem(data, self.labels.given, self.labels.classes)

    def answer(self, run: Run, graph: StoredGraph, key: str, summary: Summary) -> Draft:
        settings = self.settings
        classes = self.labels.classes
        graph.read_node_of(run.runtime.map)
        as_read = self._all_labels(graph)

        # Under --multi-label, reading has already taken the majority on each tag.
        weighs_votes = as_read.votes is not None and not settings.multi_label
        given = votes.first_election(as_read) if weighs_votes else as_read
        with run.stage("checks"):
            survey = surveys.take(run, graph, given, settings.seed)
            if self.labels.class_table is None:  # classes that the user has listed are real
                self.verdicts.run(SurveyedLabels(survey, given, graph.rows, settings.multi_label))

        solved = self.solve(run, graph, key, given)
        summary.update(summaries.of_solve(solved.outcome, graph.rows))
        self.judge_failures(solved)
        held_out = solved.table("given")
        self.verdicts.run(HeldOutLabels(survey, held_out, classes, settings.multi_label, given))

        reliability = None
        if weighs_votes:
            # Weigh the votes again, with the model's held-out answers as one more voter.
            elected, reliability = votes.second_election(as_read, held_out, classes)
            solved_for = given
            if votes.moved(given, elected) > REVOTED:
                solved = self._solve_again(run, graph, key, elected, solved, summary)
                solved_for = elected
            _report_dropped(run, summary, len(as_read.rows) - len(solved_for.rows))

        draft = self.write_draft(run, graph, solved, classes)
        with run.stage("checks"):
            self._evaluate(run, draft, given, survey, held_out, summary)
            summary["overridden"] = as_read.overridden
            _store_sources(draft, as_read, reliability)
        return draft

    def _all_labels(self, graph: StoredGraph) -> GivenLabels:
        """Return the labels that were read and those that are made. Stop at any on blank rows."""
        labels = job_labels.with_made_labels(self.labels, self.settings, self.rows.source, graph)
        labels = offered_rows.marked(labels, self.previous)
        blanks = LabelledBlanks(labels, graph.blank_rows(), self.rows.names.ids)
        if len(blanks.blank_rows):
            refuse_blank_classes(blanks)
            self.verdicts.run(blanks)
        return labels

    def _solve_again(
        self,
        run: Run,
        graph: StoredGraph,
        key: str,
        elected: GivenLabels,
        first: FinishedSolve,
        summary: Summary,
    ) -> FinishedSolve:
        """Solve for the labels of the second election, and update `summary`.

        The model had a say in those labels, so they would flatter it. The summary therefore keeps
        the first solve's `agreement` and `wrong_labels`.
        """
        solved = self.solve(run, graph, key, elected, after=first)
        of_first = {name: summary.get(name) for name in ("agreement", "wrong_labels")}
        summary.update(summaries.of_solve(solved.outcome, graph.rows) | of_first)
        self.judge_failures(solved)
        return solved

    def _evaluate(
        self,
        run: Run,
        draft: Draft,
        given: GivenLabels,
        survey: Survey,
        held_out: Mapping[str, Array],
        summary: Summary,
    ) -> None:
        """Add to `summary` what an audit or a fair sample shows, and calibrate the draft by it."""
        labels = self.labels
        evaluation = Evaluation(self.settings, draft, given, labels.classes, held_out, labels.audit)
        if labels.audit:
            known = labels.class_table.names if labels.class_table else given.classes
            self.verdicts.run(AuditedRows.of(evaluation, known))
        arrivals = Arrivals.of_job(self.rows.names, self.previous)
        ids = self.rows.names.ids
        summary.update(evaluation.figures(run, survey, arrivals, ids, summary.get("wrong_labels")))

    def known_items(self) -> KnownItems:
        return KnownItems(self.rows.text, self.labels.given)

    def fingerprint(self) -> dict[str, str | None]:
        return super().fingerprint() | self.labels.fingerprint()

    def check_unchanged(self) -> None:
        super().check_unchanged()
        if self.labels.watched:
            self.labels.watched.check()

    def warnings(self) -> list[str]:
        return [*super().warnings(), *self.labels.warnings]

    def record(self, scanned: ScannedInput) -> dict[str, Any]:
        """The result also records which patterns matched a file, so that a lost folder shows."""
        names = (*self.settings.label_sources, *self.settings.audit_sources)
        patterns = [name for name in names if label_patterns.is_pattern(name)]
        matched = [pattern for pattern in patterns if label_patterns.files_of(pattern)]
        former = list(self.labels.former_classes)
        return super().record(scanned) | {"patterns": matched, "former_classes": former}

    def plan(self) -> Plan:
        plan = super().plan()
        given = self.labels.given
        counts = {"labels": len(given.rows) if given else None, "classes": len(self.labels.classes)}
        return replace(plan, facts=plan.facts | counts)


def _report_dropped(run: Run, summary: Summary, count: int) -> None:
    summary["dropped"] = count
    if count:
        warning = (
            f"the votes on {count:,} rows are probably all wrong, so those rows were treated as "
            "unlabelled; `l1dist export --table sources` shows how reliable each source is"
        )
        run.warn([warning])


def _store_sources(draft: Draft, as_read: GivenLabels, reliability: Array | None) -> None:
    """Store the table `sources`, if there are votes. Without `reliability`, it is by agreement."""
    cast = as_read.votes
    if cast is None:
        return
    if reliability is None:
        reliability = votes.agreeing(as_read, cast)
    lines = np.bincount(cast.source, minlength=len(reliability))
    table = Section({"labels": lines, "reliability": reliability}, cast.sources)
    store_table(draft, "sources", table)


JOB = LabelJob
