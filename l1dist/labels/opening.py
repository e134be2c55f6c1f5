"""Reading all that a label job is told: its labels, its audit and its table of classes."""

from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.columns import TEXT
from l1dist.io.digests import digest
from l1dist.io.table_reader import listed
from l1dist.io.watched import WatchedFile
from l1dist.labels import label_patterns
from l1dist.labels.audits import read_audit, without_retired_rows
from l1dist.labels.class_tables import read_class_table, unlabelled_names, without_retired
from l1dist.labels.forms import Form
from l1dist.labels.from_names import described_by_names
from l1dist.labels.given import Audit, ClassTable, GivenLabels, check_class_count, in_order
from l1dist.labels.joins import Target
from l1dist.labels.label_columns import Reading
from l1dist.labels.label_sources import Source, read_sources
from l1dist.labels.merging import merged
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.settings import Settings


@dataclass(frozen=True)
class LabelSources:
    """Where the labels and the audit come from. A source may still be a pattern."""

    labels: list[Source] = field(default_factory=list)
    audit: list[Source] = field(default_factory=list)
    held_classes: Any = None  # the classes, if the caller holds them


@dataclass(frozen=True)
class JobLabels:
    """All that a label job has been told, laid on its rows and under today's names."""

    given: GivenLabels | None = None  # None only until labels have been made in their place
    classes: list[str] = field(default_factory=list)  # of the result, in the order of its codes
    audit: Audit | None = None
    class_table: ClassTable | None = None
    made_from: str | None = None  # a digest of the named clusters that labels were made from
    sources: LabelSources = field(default_factory=LabelSources)
    forms: tuple[Form, ...] = ()  # among the labels and the audits
    warnings: tuple[str, ...] = ()
    watched: WatchedFile | None = None  # all the files that were read
    unlabelled: frozenset[str] = frozenset()  # those of --unlabelled, with their other names
    former_classes: tuple[str, ...] = ()  # those of `classes` that only keep their places

    def after(self, old_classes: list[str]) -> "JobLabels":
        """Return the labels with the classes of a previous result first, in their old places."""
        current = set(self.classes)
        labels = replace(
            self,
            classes=list(dict.fromkeys([*old_classes, *self.classes])),
            former_classes=tuple(name for name in old_classes if name not in current),
        )
        return labels.without_audit_of(old_classes)

    def without_audit_of(self, were_classes: Collection[str]) -> "JobLabels":
        """Return the labels without the audit's lines whose answer is a retired class.

        --unlabelled also has words such as `unsure`, whose lines were skipped and stay blank. So
        a name is a retired class only if it is among those that `were_classes`.
        """
        if self.audit is None:
            return self
        known = set(were_classes)
        retired = {row: names for row, names in self.audit.emptied.items() if known >= set(names)}
        if not retired:
            return self
        names = sorted({name for answer in retired.values() for name in answer})
        warning = (
            f"the audit leaves out {len(retired):,} lines of retired classes ({listed(names)}), "
            "so its figures do not speak of such rows; answer those lines again in a later form"
        )
        audit = without_retired_rows(self.audit, retired)
        return replace(self, audit=audit, warnings=(*self.warnings, warning))

    def fingerprint(self) -> dict[str, str]:
        """Return digests of what was read, by role."""
        found = digests_of(self.given, self.audit, self.class_table)
        if self.made_from:
            found["names"] = self.made_from
        return found


@dataclass(frozen=True)
class _Contents:
    """What one reading of all the files gives."""

    given: GivenLabels
    audit: Audit | None
    table: ClassTable | None  # without the retired classes
    unlabelled: tuple[str, ...]

    def digests(self) -> dict[str, str]:
        return digests_of(self.given, self.audit, self.table)


def read_labels(
    settings: Settings,
    sources: LabelSources,
    target: Target,
    id_column: str | None,
    *,
    can_embed: bool,
) -> JobLabels:
    """Read every source and lay it on the rows of `target`, which collects any findings.

    `id_column` is the name of the input's own column of ids. `can_embed` says whether the rows'
    embedding model is known, so that the classes' names can be placed among them.
    """
    audits = label_patterns.matches(sources.audit)
    audit_names = {name for name, _ in audits}
    other_roles = {settings.classes, settings.names, settings.answers, *audit_names}
    labels = [
        each for each in label_patterns.matches(sources.labels) if each.name not in other_roles
    ]
    matched = LabelSources(labels, audits, sources.held_classes)
    read = _read(settings, matched, target, id_column)
    given = read.given
    audit = read.audit
    table = read.table
    digests = read.digests()

    def is_unchanged() -> bool:
        afresh = replace(target, notes=[], forms=[], findings=[])
        return _read(settings, matched, afresh, id_column).digests() == digests

    paths = [name for name, held in (*labels, *audits) if held is None]
    warnings = list(target.notes)
    if table and can_embed and not (settings.multi_label or settings.from_clusters):
        table = described_by_names(table, given)
    if _can_be_made(settings, table):
        check_class_count(given.classes, _origin(settings), fewest=0)
    else:
        _refuse_too_few(settings, matched, given, target.notes, has_audit=audit is not None)
        unused = sorted(set(table.names) - set(given.classes)) if table else []
        if unused:
            warnings.append(f"no row can get {listed(unused)} until one is labelled so")

    label_forms = tuple(form for form in target.forms if form.name not in audit_names)
    job_labels = JobLabels(
        given=replace(given, forms=label_forms) if len(given.rows) else None,
        classes=in_order(table.names) if table else given.classes,
        audit=audit,
        class_table=table,
        sources=sources,
        forms=tuple(target.forms),
        warnings=tuple(warnings),
        watched=WatchedFile(some(paths), is_unchanged) if paths else None,
        unlabelled=frozenset(read.unlabelled),
    )
    were_classes: set[str] = set()
    if table:
        were_classes |= table.retired
    if audit:
        were_classes |= audit.suggested
    return job_labels.without_audit_of(were_classes)


def _read(
    settings: Settings, matched: LabelSources, target: Target, id_column: str | None
) -> _Contents:
    table = None
    unlabelled = settings.unlabelled or ()
    if settings.classes:
        table = read_class_table(settings.classes, matched.held_classes)
        unlabelled = unlabelled_names(table, unlabelled, settings.classes)
        table = without_retired(table, unlabelled)
    label_names = [name for name, _ in matched.labels]
    is_one_file = len(label_names) <= 1 and label_names == list(settings.label_sources)
    reading = Reading(
        id_column=settings.id_column,
        label_column=settings.label_column,
        unlabelled=unlabelled,
        several=not is_one_file,
        input_ids=id_column,
        input=settings.input,
        multi_label=settings.multi_label,
        classes=table,
    )

    # Where one night follows another, an audit outlives some of the rows that it was drawn from.
    has_audit_pattern = [name for name, _ in matched.audit] != list(settings.audit_sources)
    is_nightly = settings.previous is not None or has_audit_pattern
    audit_target = replace(target, skip_missing=target.skip_missing or is_nightly)
    audit = read_audit(matched.audit, audit_target, replace(reading, several=True))
    entries = read_sources(matched.labels, target, reading)
    given = merged(entries, multi_label=settings.multi_label)
    return _Contents(given, audit, table, unlabelled)


def _can_be_made(settings: Settings, table: ClassTable | None) -> bool:
    """Return whether the job has anything to make labels from, so that it needs no given ones."""
    if settings.from_clusters or settings.answers:
        return True
    return table is not None and (bool(table.descriptions) or table.vectors is not None)


def _origin(settings: Settings) -> str:
    return " + ".join(settings.label_sources) or str(settings.classes)


def _refuse_too_few(
    settings: Settings,
    matched: LabelSources,
    given: GivenLabels,
    notes: list[str],
    *,
    has_audit: bool,
) -> None:
    """Raise if there are too few classes to tell apart, or too few labels for --min-agreement."""
    hints = []
    if not settings.label_sources:
        hints.append("it has neither descriptions nor vectors")
    elif not matched.labels:
        hints.append("no file matches, other than audits")
    fewest = 1 if settings.multi_label else 2
    check_class_count(given.classes, _origin(settings), [*hints, *notes], fewest=fewest)

    counts = np.bincount(given.codes[given.codes >= 0])
    can_hold_out = counts[counts > 1].sum() >= FEWEST_HELD
    if settings.min_agreement is not None and not has_audit and not can_hold_out:
        raise InputError(
            f"{_origin(settings)} has {len(given.rows):,} labels, too few for --min-agreement: it "
            f"needs {FEWEST_HELD} in classes that have several; add labels or an audit, or remove "
            "the option"
        )


def digests_of(
    given: GivenLabels | None, audit: Audit | None = None, table: ClassTable | None = None
) -> dict[str, str]:
    """Return digests by role. Results store them, so the same input must always give the same."""
    found = {}
    if given:
        parts = [given.rows, given.codes, np.array(given.classes, TEXT)]
        if given.verified is not None:
            parts.append(given.verified)
        found["labels"] = digest(*parts)
        if given.reviewed is not None:
            found["reviewed"] = digest(given.reviewed)
        votes = given.votes
        if votes:
            found["votes"] = digest(votes.rows, votes.codes, votes.source, _as_text(votes.sources))
    if audit:
        found["audit"] = digest(audit.rows, _as_text(audit.truth))
        if any(isinstance(form, str) for form in audit.forms):
            found["drawn"] = digest(_as_text(audit.forms))
    if table:
        parts = [_as_text(table.names), _as_text(table.descriptions)]
        if table.vectors is not None:
            parts.append(table.vectors)
        if table.also:
            parts.append(_as_text(sorted(table.also.items())))
        found["classes"] = digest(*parts)
    return found


def _as_text(values: list[Any] | None) -> np.ndarray:
    return np.array([repr(value) for value in values or ()], TEXT)
