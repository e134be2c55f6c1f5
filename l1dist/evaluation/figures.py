"""The figures of a label job that rest on an audit, or on labels that pass for a random sample."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from l1dist.evaluation import (
    audits,
    class_sizes,
    label_figures,
    populations,
    precision,
    retired_lines,
    sampling,
)
from l1dist.evaluation.arrivals import TABLE as ARRIVALS
from l1dist.evaluation.arrivals import Arrivals
from l1dist.evaluation.audits import AuditLines, Findings
from l1dist.evaluation.comparisons import CheckedAnswers, micro_f1
from l1dist.evaluation.corrections import Corrections
from l1dist.evaluation.draft_tables import read_table, store_table
from l1dist.evaluation.held_out import HeldOutAnswers
from l1dist.evaluation.populations import Coverage
from l1dist.evaluation.republishing import republish
from l1dist.evaluation.row_counts import count_rows
from l1dist.evaluation.survey import Survey, other_rows
from l1dist.labels.given import Audit, GivenLabels
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.models.tagging import sets
from l1dist.runtime.run import Run
from l1dist.settings import Settings
from l1dist.store.packs import Section
from l1dist.store.results import Draft, Result

Array = np.ndarray
Figures = dict[str, Any]  # some keys of the summary

# The confidence of so many random rows stands for that of all.
MOST_ROWS = 200_000


@dataclass(frozen=True)
class Evaluation:
    """A written answer, and what there is to judge it by."""

    settings: Settings
    draft: Draft
    given: GivenLabels
    classes: list[str]  # of the result
    held_out_table: Mapping[str, Array]  # the solve's table of given labels
    audit: Audit | None

    def figures(
        self,
        run: Run,
        survey: Survey,
        arrivals: Arrivals,
        ids: Array | None,
        wrong_labels: float | None,
    ) -> Figures:
        """Return figures for the summary. With an audit, also calibrate and correct the draft.

        `wrong_labels` is the share of the labels that the solve took for wrong.
        """
        # One pass over the draft reads the confidence of both sets of rows.
        both = self.written.pick("confidence", np.append(survey.rows, self.random_rows))
        survey_confidence, row_confidence = np.split(both, [len(survey.rows)])

        figures = self._of_labels(survey, survey_confidence, row_confidence, wrong_labels or 0)
        if len(arrivals.stamps) > 1:
            store_table(self.draft, ARRIVALS, arrivals.as_table())

        # The thresholds speak for the vouched rows, so only those can be accepted unseen.
        vouched = self._is_judged()
        if figures["representative"]:  # a label that its held-out answer confirms is as good
            vouched[self.held_out.rows[self.held_out.right]] = True
        settled = self.settled
        if self.audit:
            coverage = self._coverage(arrivals, ids)
            findings = self._judge_audit(coverage, row_confidence)
            if findings:
                self._store_class_quality(coverage, findings.lost, arrivals, ids)
                run.warn(findings.warnings)
                figures["audit"] = findings.figures
                figures["thresholds"] = findings.thresholds
                vouched &= coverage.dense.rows
            answered = self._answered_lines()
            corrections = Corrections.of(answered.rows, answered.truth, self.places)
            curve = findings.curve if findings else None
            figures |= republish(self.written, self.draft, curve, self.verified, corrections)
            vouched[corrections.rows] = True
            settled = np.union1d(settled, self.audit.rows)
        vouched[self.verified] = True
        store_table(self.draft, "vouched", Section({"bits": np.packbits(vouched)}))
        store_table(self.draft, "settled", Section({"rows": settled.astype(np.int32)}))
        return figures

    @cached_property
    def written(self) -> Result:
        """The draft, for reading."""
        return Result(self.draft.path, {"summary": {"rows": self.draft.rows}})

    @cached_property
    def places(self) -> Array:
        """The result's number for each class of the given labels."""
        return self.given.places_among(self.classes)

    @cached_property
    def held_out(self) -> HeldOutAnswers:
        """What the model answered for each labelled row without its label."""
        return HeldOutAnswers.of(self.held_out_table, self.given, self.places)

    @cached_property
    def held_tags(self) -> CheckedAnswers:
        """Under --multi-label, the whole set that the model gave each held-out row."""
        return CheckedAnswers.of_tags(self.held_out_table, read_table(self.draft, "held_tags"))

    @cached_property
    def new_names(self) -> list[str]:
        """The names that only the audit has. Their codes follow those of the result's classes."""
        return audits.new_names(self.audit, self.classes) if self.audit else []

    @cached_property
    def verified(self) -> Array:
        """The rows whose label is verified."""
        given = self.given
        return given.rows[:0] if given.verified is None else np.unique(given.rows[given.verified])

    @cached_property
    def made(self) -> Array:
        """The rows whose label came from a class's name or from a cluster."""
        given = self.given
        return given.rows[:0] if given.made is None else given.rows[given.made]

    @cached_property
    def settled(self) -> Array:
        """The rows that the figures leave out: the labelled, or if that is all, the verified."""
        labelled = np.setdiff1d(self.given.rows, self.made)
        return self.verified if len(labelled) == self.draft.rows else labelled

    @cached_property
    def random_rows(self) -> Array:
        """A random sample of the rows that the figures speak of."""
        random = np.random.default_rng([self.settings.seed, 2])
        return other_rows(self.draft.rows, self.settled, MOST_ROWS, random)

    @cached_property
    def audit_lines(self) -> AuditLines:
        """All lines of the audit, with equal weights.

        A row that also has a label is judged by its held-out answer. If it has none, its
        confidence is NaN.
        """
        audit = self.audit
        assert audit is not None
        held = self.held_out
        blank = np.array([truth is None for truth in audit.truth])
        answer = self._answers(audit.rows)
        confidence = self.written.pick("confidence", audit.rows)

        has_label = np.isin(audit.rows, self.settled)
        places = held.places_of(audit.rows[has_label])
        is_there = held.rows[places] == audit.rows[has_label]
        confidence[has_label] = np.where(is_there, held.confidence[places], np.nan)
        if self.settings.multi_label:
            answer = self._with_held_tags(audit.rows, has_label, answer)
        else:
            answer[has_label, 0] = held.guess[places]
        truth = audits.codes_of(audit, [*self.classes, *self.new_names])
        right = ~sets.differ(truth, answer)
        weight = np.ones(len(blank))
        return AuditLines(audit.rows, truth, answer, confidence, right & ~blank, blank, weight)

    @property
    def _answer_member(self) -> str:
        return "tags" if self.settings.multi_label else "labels"

    def _answers(self, rows: Array) -> Array:
        """Return the classes that the draft gives some rows, as a line for each, padded with −1."""
        return np.column_stack([self.written.pick(self._answer_member, rows)])

    def _with_held_tags(self, rows: Array, has_label: Array, tags: Array) -> Array:
        """Return the `tags` of some rows, with the held-out ones for those that have a label."""
        held = self.held_tags.where(np.isin(self.held_tags.rows, rows[has_label]))
        width = max(tags.shape[1], held.answer.shape[1])
        tags = sets.widened(tags, width)
        tags[np.searchsorted(rows, held.rows)] = sets.widened(held.answer, width)
        return tags

    def _is_judged(self) -> Array:
        """Return a new mask of the rows that the figures speak of."""
        is_judged = np.ones(self.draft.rows, bool)
        is_judged[self.settled] = False
        return is_judged

    def _of_labels(
        self, survey: Survey, survey_confidence: Array, row_confidence: Array, wrong_labels: float
    ) -> Figures:
        """Return the figures that the labels give without an audit."""
        sizes = read_table(self.draft, "classes")["size"].clip(1)
        found = self._test_of_sample(survey, survey_confidence, sizes)
        figures: Figures = {
            "representative": found.representative,
            "thresholds": precision.no_thresholds(),
        }
        if found.representative:
            figures |= label_figures.of_random_sample(
                self.held_out, sizes, row_confidence, wrong_labels, by_class=found.by_class
            )
        if len(self.made):
            figures |= label_figures.without_made_labels(self.made, self.held_out, self.draft)
        if self.settings.multi_label:
            held = self.held_tags.where(~np.isin(self.held_tags.rows, self.made))
            if len(held.rows) >= FEWEST_HELD:
                figures["f1"] = micro_f1(held.truth, held.answer, np.ones(len(held.rows)))
        return figures

    def _test_of_sample(self, survey: Survey, confidence: Array, sizes: Array) -> sampling.Sampling:
        """Return whether the labels pass for a random sample. `confidence` is the survey's."""
        given = self.given
        held = self.held_out
        # A group of rows like no known class is a class that the labels missed.
        novel = read_table(self.draft, "novel")["rows"]
        if len(self.made) or given.reviewed is not None or len(novel):
            return sampling.Sampling(False)
        confidence[survey.labelled] = held.confidence[held.places_of(survey.rows[survey.labelled])]
        counts = np.bincount(given.codes[given.codes >= 0], minlength=len(given.classes))
        multi = self.settings.multi_label
        return sampling.judge(survey, counts, sizes[self.places], confidence, multi=multi)

    def _coverage(self, arrivals: Arrivals, ids: Array | None) -> Coverage:
        """Return the rows that the audit stands for, and the weights of its lines."""
        assert self.audit is not None
        usable = ~np.isnan(self.audit_lines.confidence)
        return populations.cover(self.audit, usable, self._is_judged(), arrivals, ids)

    def _counted_lines(self, coverage: Coverage) -> AuditLines:
        """Return the audit's lines that stand for any rows, with their weights."""
        return replace(self.audit_lines, weight=coverage.weights).where(coverage.weights > 0)

    def _judge_audit(self, coverage: Coverage, row_confidence: Array) -> Findings | None:
        """Store the audit's lines that count, and return what they show, if any has an answer."""
        assert self.audit is not None
        lines = self._counted_lines(coverage)
        if lines.blank.all():
            return None
        store_table(self.draft, "audit", Section(vars(lines), self.new_names))
        findings = audits.judge(self.random_rows, row_confidence, lines, coverage, self.audit.by)
        if self.settings.multi_label:
            f1 = audits.f1(lines, findings.lost)
            findings = replace(findings, figures=findings.figures | {"f1": f1})
        return findings

    def _store_class_quality(
        self, coverage: Coverage, lost: int, arrivals: Arrivals, ids: Array | None
    ) -> None:
        """Add each class's true size, precision and recall to the draft's table of classes."""
        audit = self.audit
        assert audit is not None
        counts = count_rows(
            self.written,
            self.draft,
            self._answer_member,
            len(self.classes),
            labelled=self._settled_answers(),
            audited=self._answered_lines(),
            is_covered=coverage.whole.rows,
        )
        lines = self._counted_lines(coverage)
        quality = class_sizes.measure(lines, lost, coverage, counts, audit.by)
        if audit.retired:
            with_retired = replace(self, audit=retired_lines.as_blank(audit))
            coverage = with_retired._coverage(arrivals, ids)
            lines = with_retired._counted_lines(coverage)
            is_retired = np.isin(lines.rows, list(audit.retired))
            quality = retired_lines.allow_for(quality, lines, is_retired, coverage, counts, lost)
        classes = read_table(self.draft, "classes") | vars(quality)
        store_table(self.draft, "classes", Section(classes))

    def _settled_answers(self) -> CheckedAnswers:
        """Return the given and the published classes of the rows that no audit draws."""
        given = self.given.where(np.isin(self.given.rows, self.settled))
        first, codes = sets.of_lines(given.rows, np.append(self.places, -1)[given.codes])
        rows = given.rows[first]
        return CheckedAnswers(rows, codes, self._answers(rows))

    def _answered_lines(self) -> AuditLines:
        """Return the audit's lines that have an answer, except on rows with a verified label."""
        lines = self.audit_lines
        return lines.where(~lines.blank & ~np.isin(lines.rows, self.verified))
