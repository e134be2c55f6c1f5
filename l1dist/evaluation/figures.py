"""The figures of a label job that rest on an audit, or on labels that pass for a random sample."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from l1dist.checks import audit_names
from l1dist.evaluation import audits, populations, precision, sampling
from l1dist.evaluation.arrivals import TABLE as ARRIVALS
from l1dist.evaluation.arrivals import Arrivals
from l1dist.evaluation.audits import AuditLines
from l1dist.evaluation.corrections import Corrections
from l1dist.evaluation.precision import Cuts
from l1dist.evaluation.survey import Survey, other_rows
from l1dist.jobs.inputs import Inputs
from l1dist.labels.given import Audit, GivenLabels
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.models.tagging import sets
from l1dist.runtime.run import Run
from l1dist.solve.answers import as_sets, unknown
from l1dist.store import files, groups, results
from l1dist.store.packs import Section
from l1dist.store.results import Draft, Result

Array = np.ndarray

MOST_ROWS = 200_000  # whose confidence stands for that of all


@dataclass(frozen=True)
class Held:
    """The out-of-fold answer of each labelled row. `confidence` is NaN if it had none."""

    rows: Array
    codes: Array
    guess: Array
    confidence: Array
    right: Array

    @classmethod
    def of(cls, table: Mapping[str, Array], given: GivenLabels, places: Array) -> "Held":
        rows, lines, theirs = np.intersect1d(table["rows"], given.rows, return_indices=True)
        own, guess, sure = given.codes[theirs], table["guess"][lines], table["confidence"][lines]
        codes = np.append(places, -1)[own]
        right = table["right"][lines] if "right" in table else guess == codes
        sure = np.where((guess >= 0) | (sure > 0), sure, np.nan)
        return cls(rows, codes, guess, sure, right)


def places_of(inputs: Inputs, given: GivenLabels) -> Array:
    """Where the given labels' classes are among the result's."""
    place = {name: code for code, name in enumerate(inputs.classes or given.classes)}
    return np.array([place[name] for name in given.classes])


def add(
    run: Run,
    inputs: Inputs,
    draft: Draft,
    given: GivenLabels,
    survey: Survey,
    table: Mapping[str, Array],
    wrong_labels: float | None = None,
) -> dict[str, Any]:
    """Store the judge's tables in the draft, calibrate it, and return figures for the summary.

    `table` is the solve's table of given labels, and `wrong_labels` the share of them that it
    took for wrong.
    """
    places = places_of(inputs, given)
    held = Held.of(table, given, places)
    written, audit = Result(draft.path, {"summary": {"rows": draft.rows}}), inputs.audit
    multi, random = inputs.settings.multi_label, np.random.default_rng([inputs.settings.seed, 2])
    verified = given.rows[:0] if given.verified is None else np.unique(given.rows[given.verified])
    # Figures speak of the unlabelled rows, or else of those whose label nobody has checked.
    made = made_rows(given)
    taught = np.setdiff1d(given.rows, made)
    settled = verified if len(taught) == draft.rows else taught
    asked = np.append(survey.rows, other_rows(draft.rows, settled, MOST_ROWS, random))
    surveyed, rows = np.split(written.pick("confidence", asked), [len(survey.rows)])

    found = sampling.Sampling(False)
    sizes = groups.read(written.model(results.TABLES, "classes"), "size")["size"].clip(1)
    novel = groups.read(written.model(results.TABLES, "novel"), "rows")
    # A group of rows like no known class is a class that the labels missed.
    if not len(made) and given.reviewed is None and not len(novel["rows"]):
        lines = np.searchsorted(held.rows, survey.rows[survey.labelled]).clip(0, len(held.rows) - 1)
        surveyed[survey.labelled] = held.confidence[lines]
        counts = np.bincount(given.codes[given.codes >= 0], minlength=len(given.classes))
        found = sampling.judge(survey, counts, sizes[places], surveyed, multi=multi)
    figures = {"representative": found.representative, "thresholds": precision.no_thresholds()}
    if found.representative:
        figures |= _of_sample(held, sizes, rows, wrong_labels or 0, by_class=found.by_class)
    if len(made):
        figures |= _without(made, held, written, draft)

    arrivals = Arrivals.of_job(inputs)
    if len(arrivals.stamps) > 1:
        store(draft, ARRIVALS, arrivals.as_table())
    judged = np.ones(draft.rows, bool)
    judged[settled] = False
    vouched = judged.copy()
    if found.representative:  # a label that its held-out answer confirms is as good as that answer
        vouched[held.rows[held.right]] = True
    if audit:
        lines = _lines(audit, written, held, settled, inputs)
        _check_names(inputs, given, audit, lines, written)
        usable = ~np.isnan(lines.confidence)
        coverage = populations.cover(audit, usable, judged, arrivals, inputs.ids)
        counted = replace(lines, weight=coverage.weights).where(coverage.weights > 0)
        curve = None
        if not counted.blank.all():
            findings = audits.judge(asked[len(survey.rows) :], rows, counted, coverage)
            run.warn(findings.warnings)
            figures |= {"audit": findings.figures, "thresholds": findings.thresholds}
            store(draft, "audit", Section(vars(counted)))
            vouched &= coverage.dense.rows
            curve = findings.curve
        answered = lines.where(~lines.blank & ~np.isin(lines.rows, verified))
        corrections = Corrections.of(answered.rows, answered.truth, places)
        figures |= _republish(written, draft, curve, verified, corrections)
        vouched[answered.rows] = True
        settled = np.union1d(settled, audit.rows)
    vouched[verified] = True
    store(draft, "vouched", Section({"bits": np.packbits(vouched)}))
    store(draft, "settled", Section({"rows": settled.astype(np.int32)}))
    return figures


def _lines(audit: Audit, written: Result, held: Held, settled: Array, inputs: Inputs) -> AuditLines:
    """Returns all lines of the audit, with equal weights.

    A row that also has a label is judged by its held-out answer. If it has none, its confidence
    is NaN.
    """
    multi = inputs.settings.multi_label
    blank = np.array([truth is None for truth in audit.truth])
    answer = written.pick("tags" if multi else "labels", audit.rows).reshape(len(blank), -1)
    confidence = written.pick("confidence", audit.rows)
    both = np.isin(audit.rows, settled)
    lines = np.searchsorted(held.rows, audit.rows[both]).clip(0, len(held.rows) - 1)
    confidence[both] = np.where(
        held.rows[lines] == audit.rows[both], held.confidence[lines], np.nan
    )
    if not multi:
        answer[both, 0] = held.guess[lines]
    truth = audits.codes_of(audit, inputs.classes or [])
    right = ~sets.differ(truth, answer)
    if multi:
        right[both] = held.right[lines]
    weight = np.ones(len(blank))
    return AuditLines(audit.rows, truth, answer, confidence, right & ~blank, blank, weight)


def _check_names(
    inputs: Inputs, given: GivenLabels, audit: Audit, lines: AuditLines, written: Result
) -> None:
    """Stop if the audit calls a known class by another name."""
    classes = inputs.classes or given.classes
    known = inputs.class_table.names if inputs.class_table else given.classes
    answers = [[classes[code] for code in line if code >= 0] for line in lines.answer.tolist()]
    confidence = np.nan_to_num(lines.confidence)
    has_novelty = files.exists(files.join(written.path, "novelty"))
    novelty = written.pick("novelty", audit.rows) if has_novelty else -confidence
    audit_names.check(inputs.checks, audit, known, answers, confidence, novelty)


def _of_sample(
    held: Held, sizes_of_classes: Array, rows: Array, wrong_labels: float, *, by_class: bool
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


def made_rows(given: GivenLabels) -> Array:
    """The rows whose label came from a class's name or from a cluster."""
    return given.rows[:0] if given.made is None else given.rows[given.made]


def _without(made: Array, held: Held, written: Result, draft: Draft) -> dict[str, Any]:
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
        store(draft, name, Section(columns))
    return {
        "agreement": float(held.right[own].mean()) if own.sum() >= FEWEST_HELD else None,
        "suspects": len(tables["suspects"]["rows"]),
    }


def store(draft: Draft, name: str, table: Section) -> None:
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
    store(draft, "audited", Section({"rows": corrections.rows, **own}))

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
    store(draft, "classes", Section({**classes, "size": sizes, "confidence": mean_confidence}))
    if curve:
        store(draft, "calibration", Section(curve))
    return {"sizes": sizes.tolist(), "unknown": unanswered}
