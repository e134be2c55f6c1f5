"""Opening the labels of a job."""

from functools import partial
from typing import Any

import numpy as np

from l1dist.errors import InputError
from l1dist.io.label_tables import Reading
from l1dist.io.labels import GivenLabels, read_labels
from l1dist.models.labelling.folds import FEWEST_HELD
from l1dist.pipeline.inputs import Held, Inputs, label_digests
from l1dist.settings import Settings
from l1dist.store import files


def open_labels(inputs: Inputs, held: Held, id_column: str | None) -> None:
    inputs.given = held.labels or _read_labels(inputs, held.sources, id_column)
    inputs.classes = inputs.given.classes
    inputs.warnings += inputs.given.warnings
    _check_agreement(inputs.settings, inputs.given)


def _read_labels(inputs: Inputs, held: tuple[Any, ...], input_ids: str | None) -> GivenLabels:
    settings, names = inputs.settings, inputs.settings.label_sources
    columns = settings.id_column, settings.label_column
    reading = Reading(
        *columns, settings.unlabelled or (), len(names) > 1, input_ids, settings.input
    )
    sources = list(zip(names, held or [None] * len(names), strict=True))
    skip = settings.missing_labels == "warn"
    read = partial(read_labels, sources, inputs.rows, inputs.ids, reading, skip_missing=skip)
    given = read()
    if paths := [name for name, value in sources if value is None]:
        first = label_digests(given, None, None)
        inputs.rereads[" or ".join(paths)] = lambda: label_digests(read(), None, None) == first
    if len(names) > 1:  # results record them, and no URL's secrets with them
        inputs.settings = settings.model_copy(update={"labels": tuple(map(files.redact, names))})
    return given


def _check_agreement(settings: Settings, given: GivenLabels) -> None:
    counts = np.bincount(given.codes)
    if settings.min_agreement is not None and counts[counts > 1].sum() < FEWEST_HELD:
        raise InputError(
            f"{' + '.join(settings.label_sources)} has {len(given.rows):,} labels, too few for "
            f"--min-agreement: it needs {FEWEST_HELD} in classes that have several; add labels, or "
            "remove the option"
        )
