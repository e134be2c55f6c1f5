"""Opening the labels of a job, its audit and its table of classes."""

import functools
from dataclasses import replace
from typing import Any

import numpy as np

from l1dist.errors import InputError, some
from l1dist.io.features import Features
from l1dist.io.table_reader import listed
from l1dist.jobs import row_inputs
from l1dist.jobs.inputs import Held, Inputs, label_digests
from l1dist.labels import label_patterns
from l1dist.labels.audits import read_audit
from l1dist.labels.class_tables import read_class_table
from l1dist.labels.forms import Form
from l1dist.labels.given import Audit, ClassTable, GivenLabels, check_class_count, in_order, merged
from l1dist.labels.joins import Target
from l1dist.labels.label_sources import Source, read_sources
from l1dist.labels.label_tables import Reading
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.settings import Settings
from l1dist.store import files


def absolute(settings: Settings, held: Held) -> tuple[Settings, dict[str, str | None]]:
    """The settings with absolute paths of labels and audits, and by role each of their files."""
    update: dict[str, Any] = {}
    roles: dict[str, str | None] = {}
    for role, sources in _sources(settings, held).items():
        names = [files.absolute(name) if value is None else name for name, value in sources]
        if names:
            update[role] = tuple(names) if len(names) > 1 else names[0]
        paths = [name for name, (_, value) in zip(names, sources, strict=True) if value is None]
        for at, (path, _) in enumerate(label_patterns.matches([(path, None) for path in paths])):
            roles[f"{role} {at + 1}" if at else role] = path
    return settings.model_copy(update=update), roles


def _sources(settings: Settings, held: Held) -> dict[str, list[Source]]:
    pairs = {
        "labels": (() if held.labels else settings.label_sources, held.sources),
        "audit": (settings.audit_sources, held.audit),
    }
    return {
        role: list(zip(names, values or [None] * len(names), strict=True))
        for role, (names, values) in pairs.items()
    }


def matched_patterns(settings: Settings) -> list[str]:
    """The patterns of labels and audits that match a file. A result records them."""
    names = (*settings.label_sources, *settings.audit_sources)
    patterns = label_patterns.patterns([(name, None) for name in names])
    return [pattern for pattern in patterns if label_patterns.matches([(pattern, None)])]


def open_labels(inputs: Inputs, held: Held, id_column: str | None) -> list[Form]:
    """Returns the forms among the labels and audits.

    `inputs.given` stays None if there are no labels and they can be made.
    """
    if held.labels:
        inputs.given, inputs.classes = held.labels, held.labels.classes
        return []
    settings, named = inputs.settings, _sources(inputs.settings, held)
    audits = label_patterns.matches(named["audit"])
    taken = {settings.classes, settings.names, *(name for name, _ in audits)}
    labels = [
        source for source in label_patterns.matches(named["labels"]) if source[0] not in taken
    ]
    target = Target(
        inputs.rows,
        inputs.ids,
        inputs.source if isinstance(inputs.source, Features) else None,
        functools.cache(functools.partial(_own_ids, inputs, held)),
        inputs.checks,
        settings.missing_labels == "warn",
    )
    read = functools.partial(_read, settings, held, labels, audits, id_column)
    given, inputs.audit, inputs.class_table = found = read(target)
    if paths := [name for name, value in (*labels, *audits) if value is None]:
        digests = label_digests(*found)
        inputs.rereads[some(paths)] = lambda: (
            label_digests(*read(replace(target, notes=[], forms=[]))) == digests
        )
    inputs.warnings += target.notes
    sources = [*named["labels"], *named["audit"]]
    form_names = {form.name for form in target.forms}
    inputs.checks.judge("unread-form", label_patterns.unread_form(sources, form_names))
    audit_names = {name for name, _ in audits}
    label_forms = tuple(form for form in target.forms if form.name not in audit_names)
    given = replace(given, forms=label_forms)
    inputs.settings = settings.model_copy(  # results record them, and no URL's secrets with them
        update={
            role: tuple(files.redact(name) for name, _ in sources)
            for role, sources in named.items()
            if len(sources) > 1
        }
    )

    table, where = inputs.class_table, " + ".join(settings.label_sources) or str(settings.classes)
    described = table is not None and (table.descriptions or table.vectors is not None)
    if described or settings.from_clusters:
        check_class_count(given.classes, where, fewest=0)
    else:
        hints = ["no file matches, other than audits"] * (not labels and bool(named["labels"]))
        hints += ["it has neither descriptions nor vectors"] * (not named["labels"])
        fewest = 1 if settings.multi_label else 2
        check_class_count(given.classes, where, [*hints, *target.notes], fewest=fewest)
        _check_agreement(inputs, given, where)
        if table and (unused := sorted(set(table.names) - set(given.classes))):
            inputs.warnings.append(f"no row can get {listed(unused)} until one is labelled so")
    inputs.given = given if len(given.rows) else None
    inputs.classes = in_order(table.names) if table else given.classes
    return target.forms


def _own_ids(inputs: Inputs, held: Held) -> dict[str, np.ndarray]:
    """A Series of ids shows the index of the frame that the rows came from."""
    found, index = row_inputs.own_ids(inputs), getattr(held.ids, "index", None)
    if getattr(index, "is_unique", False) and getattr(index, "dtype", None) == np.int64:
        found.setdefault("", np.asarray(index))
    return found


def _read(
    settings: Settings,
    held: Held,
    labels: list[Source],
    audits: list[Source],
    input_ids: str | None,
    target: Target,
) -> tuple[GivenLabels, Audit | None, ClassTable | None]:
    table = read_class_table(settings.classes, held.classes) if settings.classes else None
    reading = Reading(
        settings.id_column,
        settings.label_column,
        settings.unlabelled or (),
        several=[name for name, _ in labels] != list(settings.label_sources[:1])
        or len(settings.label_sources) > 1,
        input_ids=input_ids,
        input=settings.input,
        multi_label=settings.multi_label,
        classes=tuple(table.names) if table else None,
    )
    # An audit outlives rows that it was drawn from, where one night follows another.
    nightly = settings.previous or [name for name, _ in audits] != list(settings.audit_sources)
    lenient = replace(target, skip_missing=target.skip_missing or bool(nightly))
    audit = read_audit(audits, lenient, replace(reading, several=True))
    entries = read_sources(labels, target, reading)
    return merged(entries, multi_label=settings.multi_label), audit, table


def _check_agreement(inputs: Inputs, given: GivenLabels, where: str) -> None:
    counts = np.bincount(given.codes[given.codes >= 0])
    if inputs.settings.min_agreement is None or inputs.audit:
        return
    if counts[counts > 1].sum() < FEWEST_HELD:
        raise InputError(
            f"{where} has {len(given.rows):,} labels, too few for --min-agreement: it needs "
            f"{FEWEST_HELD} in classes that have several; add labels or an audit, or remove the "
            "option"
        )
