"""Judging the scanned rows before an index is built on them."""

from dataclasses import replace

import numpy as np

from l1dist.checks import blank_rows, feature_checks
from l1dist.checks.form_checks import texts_of
from l1dist.errors import InputError, some
from l1dist.io.features import Features
from l1dist.io.table_reader import quoted
from l1dist.jobs.inputs import Inputs
from l1dist.labels.given import GivenLabels
from l1dist.labels.label_evidence import read_some
from l1dist.neighbors.index.scanner import Scan, read_sample, sample_size
from l1dist.neighbors.rows import is_among
from l1dist.runtime.run import Run
from l1dist.settings import Settings
from l1dist.store.graphs import StoredGraph

Array = np.ndarray

# The checks see at most so many rows, and so many values.
MOST_ROWS, MOST_VALUES = 4096, 1 << 21


def checked(run: Run, inputs: Inputs, scan: Scan, known: Array) -> Scan:
    """The scan with its stand-in vectors. `known` are those of the previous result."""
    features, settings = scan.features, inputs.settings
    assert isinstance(inputs.source, Features)
    source = inputs.source
    about = Features(
        features.path, features.shape, features.dtype, 1, names=source.names, model=source.model
    )
    work = [(about, settings, scan.sample, scan.constants, known, known[:0])]
    ((blank, share, fault),) = run.runtime.map("checks", examine, work)
    real = _real_items(inputs, source, blank)
    if len(real):
        work = [(about, settings, scan.sample, scan.constants, known, real)]
        ((blank, share, fault),) = run.runtime.map("checks", examine, work)
    if share == 1:
        raise InputError(
            f"nearly all rows of {features.path} are zeros or another stand-in for failed items; "
            "check how it was written"
        )
    if share > 0.5:
        inputs.checks.fail(
            "mostly-blank",
            f"{share:.0%} of the rows of {features.path} are zeros or another stand-in for failed "
            "items, and would be unknown; check how it was written",
        )
    if fault:
        inputs.checks.fail(*fault)
    constant = any(not np.ptp(vector) and vector[0] in scan.constants for vector in blank)
    return replace(scan, blank=blank, has_blanks=constant or bool(np.ptp(blank, axis=1).any()))


def _real_items(inputs: Inputs, features: Features, blank: Array) -> Array:
    """The repeated vectors among `blank` that are one item over and over, such as a short text.

    The rows of such a vector share one text, or several labels that all name one class. Failed
    items have nothing in common.
    """
    repeated = blank[np.ptp(blank, axis=1) > 0]
    if not len(repeated):
        return repeated
    real = np.zeros(len(repeated), bool)
    if inputs.text:
        rows, X = read_some(features, np.arange(inputs.rows))
        for at, vector in enumerate(repeated):
            texts = set(texts_of(inputs.text, rows[is_among(X, vector[None])].tolist()).values())
            real[at] = len(texts) == 1 and bool(texts.pop().strip())
    if inputs.given:
        lines, X = read_some(features, inputs.given.rows)
        for at, vector in enumerate(repeated):
            codes = inputs.given.codes[lines[is_among(X, vector[None])]]
            real[at] |= len(codes) >= blank_rows.REPEATS and not np.ptp(codes)
    return repeated[real]


def blank_answers(given: GivenLabels, blank: Array, ids: Array | None) -> str | None:
    """A message if a verified label, or a form's, is on a row that can only be unknown."""
    answered = np.array([line.row for form in given.forms for line in form.answered], int)
    if given.verified is not None:
        answered = np.append(answered, given.rows[given.verified])
    lost = np.intersect1d(np.intersect1d(answered, given.rows), blank)
    if not len(lost):
        return None
    shown = [quoted(str(each)) for each in (lost if ids is None else ids[lost]).tolist()]
    return (
        f"the ids {some(shown)} have a verified label or a correction, but their rows are zeros or "
        "another stand-in for failed items, and would be unknown; embed them again, or remove "
        "those labels"
    )


def check_labelled(inputs: Inputs, graph: StoredGraph) -> None:
    """A label on a blank row teaches nothing, so each class needs one on another row."""
    if (given := inputs.given) is None or not len(blank := graph.blank_rows()):
        return
    lost = np.setdiff1d(given.codes[given.codes >= 0], given.codes[~np.isin(given.rows, blank)])
    if len(lost):
        raise InputError(
            f"all rows labelled {some([repr(given.classes[code]) for code in lost])} are zeros or "
            "another stand-in for failed items; embed them again, or label other rows"
        )
    inputs.checks.judge("blank-answers", blank_answers(given, blank, inputs.ids))


def examine(
    features: Features,
    settings: Settings,
    paths: list[str],
    constants: dict,
    known: Array,
    items: Array,
) -> tuple[Array, float, tuple[str, str] | None]:
    """The task that gives the stand-in vectors, their share of the rows, and any failed check.

    The vectors `items` are known to be real. So is all that `embed` wrote, but for an empty text.
    """
    width, cosine = features.shape[1], settings.metric == "cosine"
    every = -(-sample_size(features, settings) // np.clip(MOST_VALUES // width, 128, MOST_ROWS))
    X = read_sample(paths, known[:0], every)
    if "stand-ins" in (settings.allow or ()):
        blank = np.zeros((int(cosine), width))
    elif features.model:
        blank = np.zeros((1, width))
    else:
        blank = blank_rows.stand_ins(X, constants, known, cosine=cosine)
        blank = blank[~is_among(blank, items)]
    real = X[~is_among(X, blank)].astype(float)
    sample = feature_checks.Sample(real, features, settings)
    return blank, 1 - len(real) / len(X), feature_checks.first_fault(sample) if len(real) else None
