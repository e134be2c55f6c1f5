"""Judging a sample of the scanned rows, before an index is built on them."""

import math
from dataclasses import dataclass, replace

import numpy as np

from l1dist.checks import feature_checks, stand_ins
from l1dist.checks.blank_rows import BLANK, BlankShare
from l1dist.checks.verdicts import Verdicts
from l1dist.errors import Finding, InputError
from l1dist.io.features import Features
from l1dist.io.text import Text
from l1dist.labels.given import GivenLabels
from l1dist.labels.label_evidence import read_some
from l1dist.neighbors.index.scanner import Scan, read_sample, sample_size
from l1dist.neighbors.rows import is_among
from l1dist.runtime.run import Run
from l1dist.settings import Settings

Array = np.ndarray

# The checks see at most so many rows, and so many values.
MOST_ROWS = 4096
MOST_VALUES = 1 << 21


@dataclass(frozen=True)
class KnownItems:
    """What can show that a repeated vector is a real item, and no stand-in for failed ones."""

    text: Text | None = None
    given: GivenLabels | None = None


@dataclass(frozen=True)
class Examination:
    """What a task has found in the sample."""

    blank: Array  # the stand-in vectors
    blank_share: float  # of the rows
    fault: Finding | None  # of the other rows' features


def judge(
    run: Run,
    verdicts: Verdicts,
    settings: Settings,
    source: Features,
    scan: Scan,
    old_blanks: Array | None,
    items: KnownItems,
) -> Scan:
    """Stop at rows that fail a check, and return the scan with its stand-in vectors.

    `old_blanks` are those of the previous result.
    """
    read = scan.features
    about = Features(read.path, read.shape, read.dtype, 1, names=source.names, model=source.model)
    known = np.zeros((0, 0)) if old_blanks is None else old_blanks

    def examined(real: Array) -> Examination:
        call = (about, settings, scan.sample, scan.constants, known, real)
        return run.runtime.map("checks", examine, [call])[0]

    found = examined(known[:0])
    if np.ptp(found.blank, axis=1).any():
        # Whether a repeated vector is blank depends on the labels, so every job must judge it.
        scan = replace(scan, stored_digest=None)
    real = _real_items(source, found.blank, items)
    if len(real):
        found = examined(real)

    if found.blank_share == 1:
        raise InputError(f"nearly all rows of {read.path} are {BLANK}; check how it was written")
    verdicts.run(BlankShare(read.path, found.blank_share))
    if found.fault:
        verdicts.judge(found.fault)

    # A constant vector is listed even if no row has it. Any other was seen in the sample.
    occur = any(np.ptp(vector) or vector[0] in scan.constants for vector in found.blank)
    return replace(scan, blank=found.blank, has_blanks=occur)


def _real_items(features: Features, blank: Array, items: KnownItems) -> Array:
    """Return the repeated vectors among `blank` that are one real item, such as a short text.

    The rows of such a vector share one text, or several labels that all name one class. Failed
    items have nothing in common.
    """
    repeated = blank[np.ptp(blank, axis=1) > 0]
    if not len(repeated):
        return repeated
    is_real = np.zeros(len(repeated), bool)
    if items.text:
        rows, X = read_some(features, np.arange(features.shape[0]))
        for at, vector in enumerate(repeated):
            copies = rows[is_among(X, vector[None])]
            texts = set(items.text.pick(copies))
            is_real[at] = len(texts) == 1 and bool(texts.pop().strip())
    if items.given:
        lines, X = read_some(features, items.given.rows)
        for at, vector in enumerate(repeated):
            codes = items.given.codes[lines[is_among(X, vector[None])]]
            is_real[at] |= len(codes) >= stand_ins.REPEATS and not np.ptp(codes)
    return repeated[is_real]


def examine(
    features: Features,
    settings: Settings,
    paths: list[str],
    constants: dict[float, int],
    known: Array,
    real: Array,
) -> Examination:
    """The task that reads the sample at `paths`, finds its stand-ins, and checks its other rows.

    The vectors `known` stay stand-ins, and the vectors `real` are none. Nor is anything that
    `embed` wrote, except for an empty text.
    """
    width = features.shape[1]
    most_rows = np.clip(MOST_VALUES // width, 128, MOST_ROWS)
    X = read_sample(paths, known[:0], math.ceil(sample_size(features, settings) / most_rows))

    is_cosine = settings.metric == "cosine"
    if "stand-ins" in (settings.allow or ()):
        blank = np.zeros((int(is_cosine), width))  # zeros have no direction, so they stay unknown
    elif features.model:
        blank = np.zeros((1, width))
    else:
        blank = stand_ins.find(X, constants, known, cosine=is_cosine)
        blank = blank[~is_among(blank, real)]

    others = X[~is_among(X, blank)].astype(float)
    fault = None
    if len(others):
        fault = feature_checks.first_fault(feature_checks.FeatureSample(others, features, settings))
    return Examination(blank, 1 - len(others) / len(X), fault)
