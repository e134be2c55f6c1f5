"""The figures of a label job that rest on an audit, or on labels that pass for a random sample."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from l1dist.io.labels import Audit, GivenLabels
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.pipeline.inputs import Inputs
from l1dist.pipeline.judge import audits, precision, sampling
from l1dist.pipeline.judge.precision import Cuts
from l1dist.pipeline.judge.survey import Survey, other_rows
from l1dist.runtime.run import Run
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
) -> dict[str, Any]:
    """Store the judge's tables in the draft, calibrate it, and return figures for the summary.

    `table` is the solve's table of given labels.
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
    if not len(made) and given.reviewed is None:
        lines = np.searchsorted(held.rows, survey.rows[survey.labelled]).clip(0, len(held.rows) - 1)
        surveyed[survey.labelled] = held.confidence[lines]
        counts = np.bincount(given.codes[given.codes >= 0], minlength=len(given.classes))
        found = sampling.judge(survey, counts, sizes[places], surveyed, multi=multi)
    figures = {"representative": found.representative, "thresholds": precision.no_thresholds()}
    if found.representative:
        figures |= _of_sample(held, sizes if found.by_class else None, rows)
    if len(made):
        figures |= _without(made, held, written, draft)

    marks = audit and _marked(audit, written, held, settled, inputs)
    if audit and marks and not marks[2].all():
        findings = audits.judge(rows, *marks)
        run.warn(findings.warnings)
        figures |= {"audit": findings.figures, "thresholds": findings.thresholds}
        settled = np.union1d(settled, audit.rows)
        if findings.curve:
            _calibrate(written, draft, findings.curve, verified)
    store(draft, "settled", Section({"rows": settled.astype(np.int32)}))
    return figures


def _marked(
    audit: Audit, written: Result, held: Held, settled: Array, inputs: Inputs
) -> tuple[Array, Array, Array]:
    """By line of the audit: the answer's confidence, whether it is right, and whether it is blank.

    A row that also has a label is judged by its held-out answer, and left out if it has none.
    """
    multi, blank = inputs.settings.multi_label, np.array([truth is None for truth in audit.truth])
    answers = written.pick("tags" if multi else "labels", audit.rows).reshape(len(blank), -1)
    confidence, both = written.pick("confidence", audit.rows), np.isin(audit.rows, settled)
    lines = np.searchsorted(held.rows, audit.rows[both]).clip(0, len(held.rows) - 1)
    confidence[both] = np.where(
        held.rows[lines] == audit.rows[both], held.confidence[lines], np.nan
    )
    answers[both, 0] = held.guess[lines]
    right = audits.marks(audit, answers, inputs.classes or [])
    if multi:
        right[both] = held.right[lines] & ~blank[both]
    kept = ~np.isnan(confidence)
    return confidence[kept], right[kept], blank[kept]


def _of_sample(held: Held, sizes: Array | None, rows: Array) -> dict[str, Any]:
    """Given the `sizes` of the result's classes, each class's labels stand for its rows."""
    tried = ~np.isnan(held.confidence)
    codes, right, each = held.codes[tried], held.right[tried], np.ones(tried.sum())
    figures: dict[str, Any] = {}
    if sizes is not None:
        each = (
            sampling.true_sizes(sizes, codes, held.guess[tried])[codes] / np.bincount(codes)[codes]
        )
        figures["agreement"] = float(np.average(right, weights=each))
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


def _calibrate(written: Result, draft: Draft, curve: dict[str, Array], verified: Array) -> None:
    """The answers by node stay as they are: `predict` reads those, and applies the curve."""
    classes = groups.read(written.model(results.TABLES, "classes")).arrays
    totals = np.zeros((2, len(classes["confidence"]) + 1))
    for start in range(0, draft.rows, draft.chunk_rows):
        stop = min(start + draft.chunk_rows, draft.rows)
        raw, labels = (written.read(name, start, stop) for name in ("confidence", "labels"))
        kept = np.isin(np.arange(start, stop), verified)
        confidence = np.where(kept, raw, precision.calibrated(curve, raw))
        draft.write(start, {"confidence": confidence})
        totals += [np.bincount(labels + 1, each, totals.shape[1]) for each in (confidence, None)]
    store(draft, "classes", Section({**classes, "confidence": (totals[0] / totals[1].clip(1))[1:]}))
    store(draft, "calibration", Section(curve))
