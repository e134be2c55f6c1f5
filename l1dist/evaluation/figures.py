"""The figures of a label job that rest on an audit, or on labels that pass for a random sample."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from l1dist.evaluation import audits, populations, precision, sampling
from l1dist.evaluation.arrivals import TABLE as ARRIVALS
from l1dist.evaluation.arrivals import Arrivals
from l1dist.evaluation.audits import AuditLines
from l1dist.evaluation.corrections import Corrections
from l1dist.evaluation.precision import Cuts
from l1dist.evaluation.survey import Survey, other_rows
from l1dist.labels.given import Audit, GivenLabels
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.models.tagging import sets
from l1dist.runtime.run import Run
from l1dist.settings import Settings
from l1dist.solve.answers import as_sets, unknown
from l1dist.store import files, groups, results
from l1dist.store.packs import Section
from l1dist.store.results import Draft, Result

Array = np.ndarray

MOST_ROWS = 200_000  # whose confidence stands for that of all


@dataclass(frozen=True)
class HeldOutAnswers:
    """The out-of-fold answer of each labelled row. `confidence` is NaN if it had none."""

    rows: Array
    codes: Array
    guess: Array
    confidence: Array
    right: Array

    @classmethod
    def of(cls, table: Mapping[str, Array], given: GivenLabels, places: Array) -> "HeldOutAnswers":
        rows, lines, theirs = np.intersect1d(table["rows"], given.rows, return_indices=True)
        own, guess, sure = given.codes[theirs], table["guess"][lines], table["confidence"][lines]
        codes = np.append(places, -1)[own]
        right = table["right"][lines] if "right" in table else guess == codes
        sure = np.where((guess >= 0) | (sure > 0), sure, np.nan)
        return cls(rows, codes, guess, sure, right)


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
    ) -> dict[str, Any]:
        """Return figures for the summary. Also calibrate the draft, and store what vouches for it.

        `wrong_labels` is the share of the labels that the solve took for wrong.
        """
        draft = self.draft
        held = self.held_out
        random = np.random.default_rng([self.settings.seed, 2])
        sample = other_rows(draft.rows, self.settled, MOST_ROWS, random)
        both = self.written.pick("confidence", np.append(survey.rows, sample))
        of_survey, of_sample = np.split(both, [len(survey.rows)])

        sizes = groups.read(self.written.model(results.TABLES, "classes"), "size")["size"].clip(1)
        found = self._test_of_sample(survey, of_survey, sizes)
        figures = {"representative": found.representative, "thresholds": precision.no_thresholds()}
        if found.representative:
            figures |= _of_sample(
                held, sizes, of_sample, wrong_labels or 0, by_class=found.by_class
            )
        if len(self.made):
            figures |= _without(self.made, held, self.written, draft)
        if len(arrivals.stamps) > 1:
            store_table(draft, ARRIVALS, arrivals.as_table())

        judged = np.ones(draft.rows, bool)
        judged[self.settled] = False
        vouched = judged.copy()
        if found.representative:  # a label that its held-out answer confirms is as good as that
            vouched[held.rows[held.right]] = True
        settled = self.settled
        if self.audit:
            lines = self.audit_lines
            usable = ~np.isnan(lines.confidence)
            coverage = populations.cover(self.audit, usable, judged, arrivals, ids)
            counted = replace(lines, weight=coverage.weights).where(coverage.weights > 0)
            curve = None
            if not counted.blank.all():
                findings = audits.judge(sample, of_sample, counted, coverage)
                run.warn(findings.warnings)
                figures |= {"audit": findings.figures, "thresholds": findings.thresholds}
                store_table(draft, "audit", Section(vars(counted)))
                vouched &= coverage.dense.rows
                curve = findings.curve
            answered = lines.where(~lines.blank & ~np.isin(lines.rows, self.verified))
            corrections = Corrections.of(answered.rows, answered.truth, self.places)
            figures |= _republish(self.written, draft, curve, self.verified, corrections)
            vouched[answered.rows] = True
            settled = np.union1d(settled, self.audit.rows)
        vouched[self.verified] = True
        store_table(draft, "vouched", Section({"bits": np.packbits(vouched)}))
        store_table(draft, "settled", Section({"rows": settled.astype(np.int32)}))
        return figures

    @cached_property
    def written(self) -> Result:
        """The draft, for reading."""
        return Result(self.draft.path, {"summary": {"rows": self.draft.rows}})

    @cached_property
    def places(self) -> Array:
        """Where the given labels' classes are among the result's."""
        return self.given.places_among(self.classes)

    @cached_property
    def held_out(self) -> HeldOutAnswers:
        return HeldOutAnswers.of(self.held_out_table, self.given, self.places)

    @cached_property
    def verified(self) -> Array:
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
        taught = np.setdiff1d(self.given.rows, self.made)
        return self.verified if len(taught) == self.draft.rows else taught

    @cached_property
    def audit_lines(self) -> AuditLines:
        """All lines of the audit, with equal weights.

        A row that also has a label is judged by its held-out answer. If it has none, its
        confidence is NaN.
        """
        audit = self.audit
        assert audit is not None
        held = self.held_out
        multi_label = self.settings.multi_label
        blank = np.array([truth is None for truth in audit.truth])
        answer = self.written.pick("tags" if multi_label else "labels", audit.rows)
        answer = answer.reshape(len(blank), -1)
        confidence = self.written.pick("confidence", audit.rows)

        has_label = np.isin(audit.rows, self.settled)
        lines = np.searchsorted(held.rows, audit.rows[has_label]).clip(0, len(held.rows) - 1)
        was_held = held.rows[lines] == audit.rows[has_label]
        confidence[has_label] = np.where(was_held, held.confidence[lines], np.nan)
        if not multi_label:
            answer[has_label, 0] = held.guess[lines]
        truth = audits.codes_of(audit, self.classes)
        right = ~sets.differ(truth, answer)
        if multi_label:
            right[has_label] = held.right[lines]
        weight = np.ones(len(blank))
        return AuditLines(audit.rows, truth, answer, confidence, right & ~blank, blank, weight)

    def _test_of_sample(self, survey: Survey, confidence: Array, sizes: Array) -> sampling.Sampling:
        """Return whether the labels pass for a random sample. `confidence` is the survey's."""
        given = self.given
        held = self.held_out
        # A group of rows like no known class is a class that the labels missed.
        novel = groups.read(self.written.model(results.TABLES, "novel"), "rows")["rows"]
        if len(self.made) or given.reviewed is not None or len(novel):
            return sampling.Sampling(False)
        lines = np.searchsorted(held.rows, survey.rows[survey.labelled]).clip(0, len(held.rows) - 1)
        confidence[survey.labelled] = held.confidence[lines]
        counts = np.bincount(given.codes[given.codes >= 0], minlength=len(given.classes))
        multi = self.settings.multi_label
        return sampling.judge(survey, counts, sizes[self.places], confidence, multi=multi)


def _of_sample(
    held: HeldOutAnswers,
    sizes_of_classes: Array,
    rows: Array,
    wrong_labels: float,
    *,
    by_class: bool,
) -> dict[str, Any]:
    """Given the `sizes` of the result's classes, each class's labels stand for its rows."""
    tried = ~np.isnan(held.confidence)
    codes, right, each = held.codes[tried], held.right[tried], np.ones(tried.sum())
    figures: dict[str, Any] = {}
    if by_class:
        each = (
            sampling.true_sizes(sizes_of_classes, codes, held.guess[tried])[codes]
            / np.bincount(codes)[codes]
        )
    agreeing = float(np.average(right, weights=each))
    figures["agreement"] = sampling.accuracy_from(agreeing, wrong_labels, len(sizes_of_classes))
    cuts = Cuts.of(rows)
    return figures | {
        "thresholds": precision.from_labels(cuts, held.confidence[tried], right, each)
    }


def _without(made: Array, held: HeldOutAnswers, written: Result, draft: Draft) -> dict[str, Any]:
    """Made labels are the surest rows, and agree whether or not they are right: none counts."""
    tables = {
        name: dict(groups.read(written.model(results.TABLES, name)).arrays)
        for name in ("given", "suspects", "classes")
    }
    for name in ("given", "suspects"):
        kept = ~np.isin(tables[name]["rows"], made)
        if kept.any() or name == "suspects":
            tables[name] = {column: values[kept] for column, values in tables[name].items()}
    own = ~np.isin(held.rows, made) & ~np.isnan(held.confidence)
    codes, width = held.codes[own] + 1, len(tables["classes"]["size"]) + 1
    with np.errstate(invalid="ignore"):
        agreement = np.bincount(codes, held.right[own], width) / np.bincount(codes, None, width)
    tables["classes"]["agreement"] = agreement[1:]
    for name, columns in tables.items():
        store_table(draft, name, Section(columns))
    return {
        "agreement": float(held.right[own].mean()) if own.sum() >= FEWEST_HELD else None,
        "suspects": len(tables["suspects"]["rows"]),
    }


def store_table(draft: Draft, name: str, table: Section) -> None:
    folder = files.join(draft.path, results.MODEL, results.TABLES)
    groups.write(files.join(folder, name), table)
    groups.write(folder, Section(meta=list(dict.fromkeys([*groups.read(folder).meta, name]))))


def _republish(
    written: Result,
    draft: Draft,
    curve: dict[str, Array] | None,
    verified: Array,
    corrections: Corrections,
) -> dict[str, Any]:
    """Calibrate and correct the draft's rows, and return the figures that this changes.

    The answers by node stay as they are: `predict` reads those, and applies the curve.
    """
    names = sorted({"labels", "confidence", "runner_up", "tags"} & set(files.names(draft.path)))
    if "tags" in names:
        corrections.make_room(written, draft)
    own = {name: written.pick(name, corrections.rows) for name in names}
    store_table(draft, "audited", Section({"rows": corrections.rows, **own}))

    classes = groups.read(written.model(results.TABLES, "classes")).arrays
    sizes = np.zeros(len(classes["size"]), np.int64)
    total_confidence = np.zeros(len(sizes))
    unanswered = 0
    for start in range(0, draft.rows, draft.chunk_rows):
        stop = min(start + draft.chunk_rows, draft.rows)
        members = {name: written.read(name, start, stop) for name in names}
        raw = members["confidence"]
        kept = np.isin(np.arange(start, stop), verified)
        members["confidence"] = np.where(kept, raw, precision.calibrated(curve, raw))
        corrections.apply(start, members)
        draft.write(start, members)
        sizes += sets.counts(as_sets(members), len(sizes))
        total_confidence += sets.counts(as_sets(members), len(sizes), members["confidence"])
        unanswered += int(unknown(members).sum())
    mean_confidence = total_confidence / sizes.clip(1)
    store_table(
        draft, "classes", Section({**classes, "size": sizes, "confidence": mean_confidence})
    )
    if curve:
        store_table(draft, "calibration", Section(curve))
    return {"sizes": sizes.tolist(), "unknown": unanswered}
